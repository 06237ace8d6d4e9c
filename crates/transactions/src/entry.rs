//! All that is known of one transactional id. It is stored whole at each change.

use ottla_metadata::PartitionKey;
use ottla_protocol::{Uuid, structures};

use crate::{Ending, Settings};

/// No producer is given this epoch, so that there is always one left for a marker that fences it.
pub const SPENT_EPOCH: i16 = i16::MAX;

structures! {
    #[derive(Copy)]
    struct Identity {
        producer_id: i64,
        epoch: i16,
    }
    #[derive(Copy)]
    struct Decision {
        commit: bool,
        /// What the markers carry.
        identity: Identity,
        /// Later than that of the decision before, whatever the clocks say.
        decided_at_ms: i64,
    }
    #[derive(Copy, Eq, PartialOrd, Ord)]
    struct Participant {
        topic_id: Uuid,
        index: i32,
    }
    struct Entry {
        identity: Identity,
        /// What the same producer had before its last bump, so that a request whose answer was lost can be repeated.
        previous: Option<Identity>,
        timeout_ms: i32,
        /// In order. Not empty while a transaction is open or its markers are being written.
        partitions: Vec<Participant>,
        /// Of the transaction that these partitions belong to, or else of the last. `None` while one is open.
        decision: Option<Decision>,
        last_decided_at_ms: i64,
        started_at_ms: i64 = -1,
        updated_at_ms: i64,
    }
}

impl From<PartitionKey> for Participant {
    fn from(PartitionKey { topic_id, index }: PartitionKey) -> Self {
        Self { topic_id, index }
    }
}

impl Entry {
    pub fn is_open(&self) -> bool {
        !self.partitions.is_empty() && self.decision.is_none()
    }

    pub fn is_ending(&self) -> bool {
        !self.partitions.is_empty() && self.decision.is_some()
    }

    pub fn keys(&self) -> impl Iterator<Item = PartitionKey> {
        self.partitions.iter().map(|&Participant { topic_id, index }| PartitionKey { topic_id, index })
    }

    pub fn ending(&self, id: &str) -> Option<Ending> {
        self.decision.filter(|_| self.is_ending()).map(|decision| Ending {
            transactional_id: id.into(),
            decision,
            partitions: self.keys().collect(),
        })
    }

    pub fn deadline(&self, settings: &Settings) -> Option<i64> {
        let time = if self.is_open() {
            self.started_at_ms + i64::from(self.timeout_ms)
        } else {
            self.updated_at_ms + settings.id_life_ms
        };
        (!self.is_ending()).then_some(time)
    }

    pub fn bump(&mut self, previous: Option<Identity>) {
        (self.identity.epoch, self.previous) = (self.identity.epoch.saturating_add(1), previous);
    }

    pub fn decide(&mut self, commit: bool, now_ms: i64) {
        // Two, which leaves room for an operator's marker in between.
        self.last_decided_at_ms = now_ms.max(self.last_decided_at_ms + 2);
        self.decision = Some(Decision { commit, identity: self.identity, decided_at_ms: self.last_decided_at_ms });
    }

    /// The markers carry a higher epoch, so every partition refuses what the producer still sends.
    pub fn abort_and_fence(&mut self, previous: Option<Identity>, now_ms: i64) {
        self.bump(previous);
        self.decide(false, now_ms);
    }

    pub fn completed(&self) -> Self {
        Self { partitions: Vec::new(), ..self.clone() }
    }
}
