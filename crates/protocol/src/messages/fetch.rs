//! Fetch. The tagged fields that only Kafka's own replicas use are skipped like any unknown tag.

use super::{CurrentLeader, Endpoint};
use crate::wire::Records;
use crate::{ErrorCode, Uuid};

messages! {
    struct FetchRequest {
        replica_id: i32 [..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    }
    struct FetchTopic {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchPartition>,
    }
    struct FetchPartition {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
    }
    struct ForgottenTopic {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<i32>,
    }

    struct FetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [7..],
        session_id: i32 [7..],
        responses: Vec<FetchedTopic>,
    } tagged {
        0 => node_endpoints: Vec<Endpoint> [16..],
    }
    struct FetchedTopic {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchedPartition>,
    }
    struct FetchedPartition {
        partition_index: i32,
        error_code: ErrorCode,
        high_watermark: i64 = -1,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        aborted_transactions: Option<Vec<AbortedTransaction>>,
        preferred_read_replica: i32 [11..] = -1,
        records: Records,
    } tagged {
        0 => diverging_epoch: DivergingEpoch [12..],
        1 => current_leader: CurrentLeader [12..],
    }
    struct AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }
    struct DivergingEpoch {
        epoch: i32 = -1,
        end_offset: i64 = -1,
    }
}

/// The `isolation_level` that hides aborted and undecided records.
pub const READ_COMMITTED: i8 = 1;
