//! DescribeCluster, DescribeQuorum and DescribeLogDirs.

use super::OPERATIONS_NOT_REQUESTED;
use crate::{ErrorCode, Uuid};

/// The name under which DescribeQuorum knows the controllers' log.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

messages! {
    struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }
    struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<DescribedBroker>,
        cluster_authorized_operations: i32 = OPERATIONS_NOT_REQUESTED,
    }
    struct DescribedBroker {
        broker_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
        is_fenced: bool [2..],
    }

    struct DescribeQuorumRequest {
        topics: Vec<QuorumQueryTopic>,
    }
    struct QuorumQueryTopic {
        topic_name: String,
        partitions: Vec<QuorumQueryPartition>,
    }
    struct QuorumQueryPartition {
        partition_index: i32,
    }

    struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<String> [2..] = Some(String::new()),
        topics: Vec<QuorumTopic>,
        nodes: Vec<QuorumNode> [2..],
    }
    struct QuorumTopic {
        topic_name: String,
        partitions: Vec<QuorumPartition>,
    }
    struct QuorumPartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String> [2..] = Some(String::new()),
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
        high_watermark: i64 = -1,
        current_voters: Vec<QuorumReplica>,
        observers: Vec<QuorumReplica>,
    }
    struct QuorumReplica {
        replica_id: i32,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }
    struct QuorumNode {
        node_id: i32,
        listeners: Vec<QuorumListener>,
    }
    struct QuorumListener {
        name: String,
        host: String,
        port: u16,
    }

    struct DescribeLogDirsRequest {
        topics: Option<Vec<TopicPartitions>>,
    }
    struct TopicPartitions {
        topic: String,
        partitions: Vec<i32>,
    }

    struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [3..],
        results: Vec<LogDir>,
    }
    struct LogDir {
        error_code: ErrorCode,
        log_dir: String,
        topics: Vec<LogDirTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
        is_cordoned: bool [5..],
    }
    struct LogDirTopic {
        name: String,
        partitions: Vec<LogDirPartition>,
    }
    struct LogDirPartition {
        partition_index: i32,
        partition_size: i64,
        offset_lag: i64,
        is_future_key: bool,
    }
}
