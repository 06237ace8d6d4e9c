//! DescribeProducers, DescribeTransactions, ListTransactions and WriteTxnMarkers.

use super::{TopicOutcome, TopicPartitions};
use crate::ErrorCode;

messages! {
    struct DescribeProducersRequest {
        topics: Vec<TopicIndexes>,
    }
    struct TopicIndexes {
        name: String,
        partition_indexes: Vec<i32>,
    }
    struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicProducers>,
    }
    struct TopicProducers {
        name: String,
        partitions: Vec<PartitionProducers>,
    }
    struct PartitionProducers {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        active_producers: Vec<ActiveProducer>,
    }
    struct ActiveProducer {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        current_txn_start_offset: i64 = -1,
    }

    struct DescribeTransactionsRequest {
        transactional_ids: Vec<String>,
    }
    struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<DescribedTransaction>,
    }
    struct DescribedTransaction {
        error_code: ErrorCode,
        transactional_id: String,
        transaction_state: String,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TopicPartitions>,
    }

    struct ListTransactionsRequest {
        state_filters: Vec<String>,
        producer_id_filters: Vec<i64>,
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<String> [2..],
    }
    struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<ListedTransaction>,
    }
    struct ListedTransaction {
        transactional_id: String,
        producer_id: i64,
        transaction_state: String,
    }

    struct WriteTxnMarkersRequest {
        markers: Vec<WantedMarker>,
    }
    struct WantedMarker {
        producer_id: i64,
        producer_epoch: i16,
        transaction_result: bool,
        topics: Vec<TopicIndexes>,
        coordinator_epoch: i32,
        transaction_version: i8 [2..],
    }
    struct WriteTxnMarkersResponse {
        markers: Vec<WrittenMarker>,
    }
    struct WrittenMarker {
        producer_id: i64,
        topics: Vec<TopicOutcome>,
    }
}
