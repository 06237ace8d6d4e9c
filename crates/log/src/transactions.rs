//! What a partition knows of transactions: which are open, which were aborted, and what may join or end one.

use std::ops::Range;

use ottla_protocol::messages::{AbortedTransaction, ActiveProducer};
use ottla_protocol::records::{BatchHeader, Marker};
use ottla_protocol::{ErrorCode, structures};

use crate::Producers;
use crate::producers::NO_TRANSACTION;

structures! {
    #[derive(Copy)]
    struct Aborted {
        producer_id: i64,
        first_offset: i64,
        marker_offset: i64,
        /// Every transaction that began before this had ended by the marker, so a search can stop here.
        ended_before: i64,
    }
}

impl Producers {
    /// The first offset of the oldest transaction whose marker is not committed yet.
    pub(crate) fn first_unstable(&self) -> Option<i64> {
        self.unstable.first().copied()
    }

    /// Whether the batch would begin its transaction here, which only the coordinator can vouch for (KIP-890).
    pub fn needs_verification(&self, batch: &BatchHeader) -> bool {
        let is_open = |producer: &crate::producers::Producer| {
            producer.transaction_start != NO_TRANSACTION && producer.epoch == batch.producer_epoch
        };
        batch.is_transactional() && !self.by_id.get(&batch.producer_id).is_some_and(is_open)
    }

    /// To be checked under the same lock as the append. `verified` is the coordinator's word: the time at which
    /// the producer's last transaction was decided. A marker later than that has ended the present one.
    pub fn check_transaction(&self, batch: &BatchHeader, verified: Option<i64>) -> Result<(), ErrorCode> {
        let known = self.by_id.get(&batch.producer_id);
        let is_open = known.is_some_and(|producer| producer.transaction_start != NO_TRANSACTION);
        let is_vouched_for =
            verified.is_some_and(|decided_at_ms| known.is_none_or(|producer| producer.last_marker_ms <= decided_at_ms));
        match (batch.is_transactional(), self.needs_verification(batch)) {
            _ if known.is_some_and(|producer| batch.producer_epoch < producer.epoch) => {
                Err(ErrorCode::INVALID_PRODUCER_EPOCH)
            }
            (true, false) => Ok(()),
            (is_transactional, _) if !is_open && (is_vouched_for || !is_transactional) => Ok(()),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// False if the log has this marker already. A late copy must not end the producer's next transaction.
    pub fn wants_marker(&self, marker: &Marker) -> Result<bool, ErrorCode> {
        match self.by_id.get(&marker.producer_id) {
            Some(producer) if marker.decided_at_ms <= producer.last_marker_ms => Ok(false),
            Some(producer) if marker.coordinator_epoch < producer.coordinator_epoch => {
                Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
            }
            // Nothing of that epoch is here to end, and refusing would block the coordinator for ever.
            Some(producer)
                if marker.producer_epoch < producer.epoch && producer.transaction_start == NO_TRANSACTION =>
            {
                Ok(false)
            }
            Some(producer) if marker.producer_epoch < producer.epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            _ => Ok(true),
        }
    }

    /// An operator's marker for a transaction that hangs. Its time leaves the coordinator's next markers valid.
    pub fn abort_marker(&self, producer_id: i64, producer_epoch: i16) -> Result<Marker, ErrorCode> {
        let open = self.by_id.get(&producer_id).filter(|producer| producer.transaction_start != NO_TRANSACTION);
        let producer = Some(open.ok_or(ErrorCode::INVALID_TXN_STATE)?)
            .filter(|open| open.epoch == producer_epoch)
            .ok_or(ErrorCode::INVALID_PRODUCER_EPOCH)?;
        let (coordinator_epoch, decided_at_ms) = (producer.coordinator_epoch, producer.last_marker_ms + 1);
        Ok(Marker { producer_id, producer_epoch, commit: false, coordinator_epoch, decided_at_ms })
    }

    /// The aborted transactions that have a part in `offsets`.
    pub fn aborted_in(&self, offsets: Range<i64>) -> Vec<AbortedTransaction> {
        let mut found = Vec::new();
        for aborted in &self.aborted[self.aborted.partition_point(|aborted| aborted.marker_offset < offsets.start)..] {
            let Aborted { producer_id, first_offset, ended_before, .. } = *aborted;
            found.extend((first_offset < offsets.end).then_some(AbortedTransaction { producer_id, first_offset }));
            if ended_before >= offsets.end {
                break;
            }
        }
        found
    }

    pub fn describe(&self) -> Vec<ActiveProducer> {
        let producers = self.by_id.values().map(|producer| ActiveProducer {
            producer_id: producer.id,
            producer_epoch: producer.epoch.into(),
            last_sequence: producer.batches.last().map_or(-1, |last| last.last_sequence),
            last_timestamp: producer.seen_at_ms,
            coordinator_epoch: producer.coordinator_epoch,
            current_txn_start_offset: producer.transaction_start,
        });
        producers.collect()
    }
}
