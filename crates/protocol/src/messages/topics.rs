//! CreateTopics, DeleteTopics and CreatePartitions.

use super::ConfigValue;
use crate::{ErrorCode, Uuid};

messages! {
    struct CreateTopicsRequest {
        topics: Vec<NewTopic>,
        timeout_ms: i32 = 60_000,
        validate_only: bool,
    }
    struct NewTopic {
        name: String,
        num_partitions: i32 = -1,
        replication_factor: i16 = -1,
        assignments: Vec<NewTopicAssignment>,
        configs: Vec<ConfigValue>,
    }
    struct NewTopicAssignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }

    struct CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<CreatedTopic>,
    }
    struct CreatedTopic {
        name: String,
        topic_id: Uuid [7..],
        error_code: ErrorCode,
        error_message: Option<String>,
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatedTopicConfig>> [5..] = Some(Vec::new()),
    } tagged {
        0 => topic_config_error_code: ErrorCode [5..],
    }
    struct CreatedTopicConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }

    struct DeleteTopicsRequest {
        topics: Vec<TopicToDelete> [6..],
        topic_names: Vec<String> [..=5],
        timeout_ms: i32,
    }
    struct TopicToDelete {
        name: Option<String>,
        topic_id: Uuid,
    }

    struct DeleteTopicsResponse {
        throttle_time_ms: i32,
        responses: Vec<DeletedTopic>,
    }
    struct DeletedTopic {
        name: Option<String> [0.., null_from 6],
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: Option<String> [5..],
    }

    struct CreatePartitionsRequest {
        topics: Vec<NewPartitions>,
        timeout_ms: i32,
        validate_only: bool,
    }
    struct NewPartitions {
        name: String,
        count: i32,
        assignments: Option<Vec<NewPartitionAssignment>>,
    }
    struct NewPartitionAssignment {
        broker_ids: Vec<i32>,
    }

    struct CreatePartitionsResponse {
        throttle_time_ms: i32,
        results: Vec<CreatedPartitions>,
    }
    struct CreatedPartitions {
        name: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
