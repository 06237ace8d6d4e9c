//! Produce and InitProducerId.

use super::Endpoint;
use crate::wire::Records;
use crate::{ErrorCode, Uuid};

messages! {
    struct ProduceRequest {
        transactional_id: Option<String>,
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<ProduceTopic>,
    }
    struct ProduceTopic {
        name: String [..=12],
        topic_id: Uuid [13..],
        partition_data: Vec<ProducePartition>,
    }
    struct ProducePartition {
        index: i32,
        records: Records,
    }

    struct ProduceResponse {
        responses: Vec<ProducedTopic>,
        throttle_time_ms: i32,
    } tagged {
        0 => node_endpoints: Vec<Endpoint> [10..],
    }
    struct ProducedTopic {
        name: String [..=12],
        topic_id: Uuid [13..],
        partition_responses: Vec<ProducedPartition>,
    }
    struct ProducedPartition {
        index: i32,
        error_code: ErrorCode,
        base_offset: i64 = -1,
        log_append_time_ms: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<RecordError> [8..],
        error_message: Option<String> [8..],
    } tagged {
        0 => current_leader: CurrentLeader [10..],
    }
    struct RecordError {
        batch_index: i32,
        batch_index_error_message: Option<String>,
    }
    struct CurrentLeader {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    struct InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }
    struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16 = -1,
    }
}
