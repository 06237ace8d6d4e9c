//! What a partition remembers of idempotent producers, to recognise a retry and keep their order.

use std::collections::{BTreeMap, VecDeque};

use ottla_protocol::records::{BatchHeader, NO_PRODUCER};
use ottla_protocol::{ErrorCode, Refusal, structures};

/// Clients keep at most this many batches in flight to a partition.
const REMEMBERED_BATCHES: usize = 5;

structures! {
    struct Producer {
        id: i64,
        epoch: i16,
        /// By the broker's clock, since a record's own time may be anything.
        seen_at_ms: i64,
        batches: Vec<WrittenBatch>,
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
    }
    struct StoredProducers {
        producers: Vec<Producer>,
        undo: Vec<Undo>,
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// One entry for each batch above the high watermark, so that cutting them needs no replay.
    undo: VecDeque<Undo>,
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

impl Producers {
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

    pub(crate) fn observe(&mut self, batch: &BatchHeader, now_ms: i64) {
        let id = batch.producer_id;
        if id == NO_PRODUCER {
            return;
        }
        self.undo.push_back(Undo { offset: batch.base_offset, id, before: self.by_id.get(&id).cloned() });
        let producer = self.by_id.entry(id).or_insert_with(|| Producer { id, ..Producer::default() });
        if producer.epoch != batch.producer_epoch {
            producer.batches.clear();
        }
        (producer.epoch, producer.seen_at_ms) = (batch.producer_epoch, now_ms);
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

    /// The base offsets of the batches whose retries would be recognised.
    pub(crate) fn remembered_batches(&self) -> impl Iterator<Item = i64> {
        self.by_id.values().flat_map(|producer| &producer.batches).map(|batch| batch.base_offset)
    }

    pub(crate) fn commit_before(&mut self, offset: i64) {
        while self.undo.pop_front_if(|undo| undo.offset < offset).is_some() {}
    }

    /// Exact for a cut at or above the high watermark. Below it, producers that it touches are forgotten.
    pub(crate) fn cut_from(&mut self, offset: i64) {
        while let Some(Undo { id, before, .. }) = self.undo.pop_back_if(|undo| undo.offset >= offset) {
            match before {
                Some(producer) => self.by_id.insert(id, producer),
                None => self.by_id.remove(&id),
            };
        }
        self.by_id.retain(|_, producer| producer.batches.last().is_none_or(|last| last.base_offset < offset));
    }

    /// True if any was forgotten. Retention plays no part in this.
    pub(crate) fn forget_idle_since(&mut self, time_ms: i64) -> bool {
        let before = self.by_id.len();
        self.by_id.retain(|_, producer| producer.seen_at_ms >= time_ms);
        self.by_id.len() < before
    }

    pub(crate) fn to_stored(&self) -> StoredProducers {
        StoredProducers { producers: self.by_id.values().cloned().collect(), undo: self.undo.iter().cloned().collect() }
    }

    pub(crate) fn from_stored(stored: StoredProducers) -> Self {
        Self {
            by_id: stored.producers.into_iter().map(|producer| (producer.id, producer)).collect(),
            undo: stored.undo.into(),
        }
    }
}
