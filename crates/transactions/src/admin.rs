//! Listing and describing transactions.

use ottla_metadata::Image;
use ottla_protocol::ErrorCode;
use ottla_protocol::messages::{DescribedTransaction, ListedTransaction, TopicPartitions};

use crate::Transactions;
use crate::entry::Entry;

/// Kafka's. No transaction here is ever in one of the last two.
pub const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareAbort",
    "PrepareCommit",
    "CompleteAbort",
    "CompleteCommit",
    "PrepareEpochFence",
    "Dead",
];

fn state_name(entry: &Entry) -> String {
    let position = match entry.decision {
        None => usize::from(entry.is_open()),
        Some(decision) => usize::from(decision.commit) + if entry.is_ending() { 2 } else { 4 },
    };
    STATE_NAMES[position].into()
}

impl Transactions {
    /// With a time, only those that are under way and began before it.
    pub fn list(&self, begun_before_ms: Option<i64>) -> Vec<ListedTransaction> {
        let is_wanted = |entry: &Entry| {
            begun_before_ms.is_none_or(|time| !entry.partitions.is_empty() && entry.started_at_ms < time)
        };
        let listed = self.entries.iter().filter(|(_, entry)| is_wanted(entry)).map(|(id, entry)| ListedTransaction {
            transactional_id: id.clone(),
            producer_id: entry.identity.producer_id,
            transaction_state: state_name(entry),
        });
        listed.collect()
    }

    pub fn describe(&self, image: &Image, id: &str) -> Result<DescribedTransaction, ErrorCode> {
        let entry = self.entries.get(id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)?;
        let topics = entry.partitions.chunk_by(|a, b| a.topic_id == b.topic_id).filter_map(|same| {
            Some(TopicPartitions {
                topic: image.topics.get(&same[0].topic_id)?.name.clone(),
                partitions: same.iter().map(|each| each.index).collect(),
            })
        });
        Ok(DescribedTransaction {
            error_code: ErrorCode::NONE,
            transactional_id: id.into(),
            transaction_state: state_name(entry),
            transaction_timeout_ms: entry.timeout_ms,
            transaction_start_time_ms: entry.started_at_ms,
            producer_id: entry.identity.producer_id,
            producer_epoch: entry.identity.epoch,
            topics: topics.collect(),
        })
    }
}
