//! What a partition remembers of idempotent producers, to recognise a retry and keep their order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ottla_protocol::records::{BatchHeader, Marker, NO_PRODUCER};
use ottla_protocol::{ErrorCode, Refusal, structures};

use crate::transactions::Aborted;

pub(crate) const NO_TRANSACTION: i64 = -1;
/// Clients keep at most this many batches in flight to a partition.
const REMEMBERED_BATCHES: usize = 5;

structures! {
    struct Producer {
        id: i64,
        epoch: i16,
        /// By the broker's clock, since a record's own time may be anything.
        seen_at_ms: i64,
        batches: Vec<WrittenBatch>,
        /// The first offset of its open transaction.
        transaction_start: i64 = NO_TRANSACTION,
        /// These three are of its last marker.
        last_marker_offset: i64 = -1,
        last_marker_ms: i64 = -1,
        coordinator_epoch: i32 = -1,
    }
    struct WrittenBatch {
        base_sequence: i32,
        last_sequence: i32,
        base_offset: i64,
        end_offset: i64,
        max_timestamp: i64,
    }
    /// How a producer stood before the batch at `offset`.
    struct Undo {
        offset: i64,
        id: i64,
        before: Option<Producer>,
        is_marker: bool,
    }
    struct StoredProducers {
        producers: Vec<Producer>,
        undo: Vec<Undo>,
        aborted: Vec<Aborted>,
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Producers {
    pub(crate) by_id: BTreeMap<i64, Producer>,
    /// One entry for each batch above the high watermark, so that cutting them needs no replay.
    undo: VecDeque<Undo>,
    /// The first offsets of the transactions that are open, or whose markers are above the high watermark.
    pub(crate) unstable: BTreeSet<i64>,
    /// In the order of their markers.
    pub(crate) aborted: Vec<Aborted>,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Next,
    /// Nothing is known of the producer, so any sequence number may be its next.
    Unknown,
    /// The batch is in the log already.
    Retry {
        base_offset: i64,
        end_offset: i64,
        max_timestamp: i64,
    },
}

impl Undo {
    fn ended_transaction(&self) -> Option<i64> {
        self.before
            .as_ref()
            .map(|before| before.transaction_start)
            .filter(|start| self.is_marker && *start != NO_TRANSACTION)
    }
}

impl Producers {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn knows(&self, id: i64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn admit(&self, batch: &BatchHeader) -> Result<Admission, Refusal> {
        if batch.producer_id == NO_PRODUCER {
            return Ok(Admission::Next);
        }
        let Some(producer) = self.by_id.get(&batch.producer_id) else { return Ok(Admission::Unknown) };
        if batch.producer_epoch < producer.epoch {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH
                .because(format!("producer {} has moved on to epoch {}", producer.id, producer.epoch)));
        }
        let known = if batch.producer_epoch == producer.epoch { &producer.batches[..] } else { &[] };
        let is_same = |written: &&WrittenBatch| {
            (written.base_sequence, written.last_sequence) == (batch.base_sequence, batch.last_sequence())
        };
        if let Some(&WrittenBatch { base_offset, end_offset, max_timestamp, .. }) = known.iter().find(is_same) {
            return Ok(Admission::Retry { base_offset, end_offset, max_timestamp });
        }
        match known.last().map_or(0, |last| last.last_sequence.wrapping_add(1) & i32::MAX) {
            expected if expected == batch.base_sequence => Ok(Admission::Next),
            expected => Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                .because(format!("expected sequence number {expected}, not {}", batch.base_sequence))),
        }
    }

    pub(crate) fn observe(&mut self, batch: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        let id = batch.producer_id;
        if id == NO_PRODUCER {
            return;
        }
        self.undo.push_back(Undo {
            offset: batch.base_offset,
            id,
            before: self.by_id.get(&id).cloned(),
            is_marker: marker.is_some(),
        });
        let producer = self.by_id.entry(id).or_insert_with(|| Producer { id, ..Producer::default() });
        if producer.epoch != batch.producer_epoch {
            producer.batches.clear();
        }
        (producer.epoch, producer.seen_at_ms) = (batch.producer_epoch, now_ms);
        if let Some(marker) = marker {
            (producer.last_marker_offset, producer.last_marker_ms) = (batch.base_offset, marker.decided_at_ms);
            producer.coordinator_epoch = marker.coordinator_epoch;
            let first_offset = std::mem::replace(&mut producer.transaction_start, NO_TRANSACTION);
            if first_offset != NO_TRANSACTION && !marker.commit {
                let ended_before =
                    self.unstable.iter().copied().find(|start| *start != first_offset).unwrap_or(batch.end_offset());
                self.aborted.push(Aborted {
                    producer_id: id,
                    first_offset,
                    marker_offset: batch.base_offset,
                    ended_before,
                });
            }
            return;
        }
        if batch.is_transactional() && producer.transaction_start == NO_TRANSACTION {
            producer.transaction_start = batch.base_offset;
            self.unstable.insert(batch.base_offset);
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        producer.batches.push(WrittenBatch {
            base_sequence: batch.base_sequence,
            last_sequence: batch.last_sequence(),
            base_offset: batch.base_offset,
            end_offset: batch.end_offset(),
            max_timestamp: batch.max_timestamp,
        });
    }

    /// The base offsets of the batches from which a replica that refills learns the producers.
    pub(crate) fn remembered_batches(&self) -> impl Iterator<Item = i64> {
        self.by_id.values().flat_map(|producer| {
            producer.batches.iter().map(|batch| batch.base_offset).chain([producer.last_marker_offset])
        })
    }

    pub(crate) fn commit_before(&mut self, offset: i64) {
        while let Some(undo) = self.undo.pop_front_if(|undo| undo.offset < offset) {
            undo.ended_transaction().into_iter().for_each(|start| _ = self.unstable.remove(&start));
        }
    }

    /// For a cut at or above the high watermark.
    pub(crate) fn cut_from(&mut self, offset: i64) {
        while let Some(Undo { id, before, .. }) = self.undo.pop_back_if(|undo| undo.offset >= offset) {
            match before {
                Some(producer) => self.by_id.insert(id, producer),
                None => self.by_id.remove(&id),
            };
        }
        self.unstable.split_off(&offset);
        self.aborted.truncate(self.aborted.partition_point(|aborted| aborted.marker_offset < offset));
    }

    /// True if any was forgotten. Retention plays no part in this.
    pub(crate) fn forget_idle_since(&mut self, time_ms: i64) -> bool {
        let before = self.by_id.len();
        self.by_id.retain(|_, producer| producer.seen_at_ms >= time_ms || producer.transaction_start != NO_TRANSACTION);
        self.by_id.len() < before
    }

    pub(crate) fn to_stored(&self) -> StoredProducers {
        StoredProducers {
            producers: self.by_id.values().cloned().collect(),
            undo: self.undo.iter().cloned().collect(),
            aborted: self.aborted.clone(),
        }
    }

    pub(crate) fn from_stored(stored: StoredProducers) -> Self {
        let open =
            stored.producers.iter().map(|producer| producer.transaction_start).filter(|start| *start != NO_TRANSACTION);
        let unstable = open.chain(stored.undo.iter().filter_map(Undo::ended_transaction)).collect();
        Self {
            unstable,
            aborted: stored.aborted,
            by_id: stored.producers.into_iter().map(|producer| (producer.id, producer)).collect(),
            undo: stored.undo.into(),
        }
    }
}
