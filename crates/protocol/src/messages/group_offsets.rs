//! A group's offsets: OffsetCommit, OffsetFetch and OffsetDelete.

use crate::{ErrorCode, Uuid};

messages! {
    struct OffsetCommitRequest {
        group_id: String,
        generation_id_or_member_epoch: i32 = -1,
        member_id: String,
        group_instance_id: Option<String> [7..],
        retention_time_ms: i64 [..=4] = -1,
        topics: Vec<CommitTopic>,
    }
    struct CommitTopic {
        name: String [..=9],
        topic_id: Uuid [10..],
        partitions: Vec<CommitPartition>,
    }
    struct CommitPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [6..] = -1,
        committed_metadata: Option<String>,
    }

    struct OffsetCommitResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<TopicOutcome>,
    }
    struct TopicOutcome {
        name: String [..=9],
        topic_id: Uuid [10..],
        partitions: Vec<PartitionOutcome>,
    }
    struct PartitionOutcome {
        partition_index: i32,
        error_code: ErrorCode,
    }

    struct OffsetFetchRequest {
        group_id: String [..=7],
        topics: Option<Vec<OffsetFetchTopic>> [..=7, null_from 2] = Some(Vec::new()),
        groups: Vec<OffsetFetchGroup> [8..],
        require_stable: bool [7..],
    }
    struct OffsetFetchGroup {
        group_id: String,
        member_id: Option<String> [9..],
        member_epoch: i32 [9..] = -1,
        topics: Option<Vec<OffsetFetchTopic>>,
    }
    struct OffsetFetchTopic {
        name: String [..=9],
        topic_id: Uuid [10..],
        partition_indexes: Vec<i32>,
    }

    struct OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<CommittedTopic> [..=7],
        error_code: ErrorCode [2..=7],
        groups: Vec<CommittedGroup> [8..],
    }
    struct CommittedGroup {
        group_id: String,
        topics: Vec<CommittedTopic>,
        error_code: ErrorCode,
    }
    struct CommittedTopic {
        name: String [..=9],
        topic_id: Uuid [10..],
        partitions: Vec<CommittedPartition>,
    }
    struct CommittedPartition {
        partition_index: i32,
        committed_offset: i64 = -1,
        committed_leader_epoch: i32 [5..] = -1,
        metadata: Option<String> = Some(String::new()),
        error_code: ErrorCode,
    }

    struct OffsetDeleteRequest {
        group_id: String,
        topics: Vec<OffsetDeleteTopic>,
    }
    struct OffsetDeleteTopic {
        name: String,
        partitions: Vec<PartitionIndex>,
    }
    struct PartitionIndex {
        partition_index: i32,
    }
    struct OffsetDeleteResponse {
        error_code: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<TopicOutcome>,
    }
}
