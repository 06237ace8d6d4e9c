//! Positions in a log: ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use crate::ErrorCode;

/// The values of `timestamp` in ListOffsets that are not times.
pub mod offset_query {
    pub const LATEST: i64 = -1;
    pub const EARLIEST: i64 = -2;
    pub const LARGEST_TIME: i64 = -3;
    pub const EARLIEST_LOCAL: i64 = -4;
    pub const LATEST_TIERED: i64 = -5;
    pub const EARLIEST_PENDING_UPLOAD: i64 = -6;
}

messages! {
    struct ListOffsetsRequest {
        replica_id: i32 = -1,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }
    struct ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }
    struct ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
    }

    struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListedTopicOffsets>,
    }
    struct ListedTopicOffsets {
        name: String,
        partitions: Vec<ListedOffset>,
    }
    struct ListedOffset {
        partition_index: i32,
        error_code: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }

    struct DeleteRecordsRequest {
        topics: Vec<DeleteRecordsTopic>,
        timeout_ms: i32,
    }
    struct DeleteRecordsTopic {
        name: String,
        partitions: Vec<DeleteRecordsPartition>,
    }
    struct DeleteRecordsPartition {
        partition_index: i32,
        offset: i64,
    }

    struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<TrimmedTopic>,
    }
    struct TrimmedTopic {
        name: String,
        partitions: Vec<TrimmedPartition>,
    }
    struct TrimmedPartition {
        partition_index: i32,
        low_watermark: i64,
        error_code: ErrorCode,
    }

    struct OffsetForLeaderEpochRequest {
        replica_id: i32 [3..] = -2,
        topics: Vec<EpochQueryTopic>,
    }
    struct EpochQueryTopic {
        topic: String,
        partitions: Vec<EpochQuery>,
    }
    struct EpochQuery {
        partition: i32,
        current_leader_epoch: i32 = -1,
        leader_epoch: i32,
    }

    struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<EpochEndTopic>,
    }
    struct EpochEndTopic {
        topic: String,
        partitions: Vec<EpochEnd>,
    }
    struct EpochEnd {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: i32 = -1,
        end_offset: i64 = -1,
    }
}
