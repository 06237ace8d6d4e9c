//! A producer's transaction: AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit and EndTxn.

use super::{CommitPartition, TopicOutcome};
use crate::ErrorCode;

messages! {
    struct AddPartitionsToTxnRequest {
        transactions: Vec<TransactionPartitions> [4..],
        v3_and_below_transactional_id: String [..=3],
        v3_and_below_producer_id: i64 [..=3],
        v3_and_below_producer_epoch: i16 [..=3],
        v3_and_below_topics: Vec<TransactionTopic> [..=3],
    }
    struct TransactionPartitions {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        verify_only: bool,
        topics: Vec<TransactionTopic>,
    }
    struct TransactionTopic {
        name: String,
        partitions: Vec<i32>,
    }

    struct AddPartitionsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [4..],
        results_by_transaction: Vec<AddedToTransaction> [4..],
        results_by_topic_v3_and_below: Vec<AddedTopic> [..=3],
    }
    struct AddedToTransaction {
        transactional_id: String,
        topic_results: Vec<AddedTopic>,
    }
    struct AddedTopic {
        name: String,
        results_by_partition: Vec<AddedPartition>,
    }
    struct AddedPartition {
        partition_index: i32,
        partition_error_code: ErrorCode,
    }

    struct AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }
    struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }

    struct TxnOffsetCommitRequest {
        transactional_id: String,
        group_id: String,
        producer_id: i64,
        producer_epoch: i16,
        generation_id: i32 [3..] = -1,
        member_id: String [3..],
        group_instance_id: Option<String> [3..],
        topics: Vec<TxnCommitTopic>,
    }
    struct TxnCommitTopic {
        name: String,
        partitions: Vec<TxnCommitPartition>,
    }
    struct TxnCommitPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [2..] = -1,
        committed_metadata: Option<String>,
    }
    struct TxnOffsetCommitResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicOutcome>,
    }

    struct EndTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }
    struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}

impl From<TxnCommitPartition> for CommitPartition {
    fn from(
        TxnCommitPartition { partition_index, committed_offset, committed_leader_epoch, committed_metadata }: TxnCommitPartition,
    ) -> Self {
        Self { partition_index, committed_offset, committed_leader_epoch, committed_metadata }
    }
}
