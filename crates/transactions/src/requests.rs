//! A producer's requests. Each can be repeated after a lost answer, and one that fails changes nothing.

use ottla_metadata::PartitionKey;
use ottla_protocol::ErrorCode;

use crate::entry::{Entry, Participant, SPENT_EPOCH};
use crate::{Identity, Obstacle, Transactions, Turn};

const FENCED: Obstacle = Obstacle::Refused(ErrorCode::PRODUCER_FENCED);
const ILLEGAL: Obstacle = Obstacle::Refused(ErrorCode::INVALID_TXN_STATE);

impl Transactions {
    /// `claimed` is what a producer that is already running has now (KIP-360). A new one fences all before it.
    pub fn init(
        &mut self,
        turn: &mut Turn,
        id: &str,
        timeout_ms: i32,
        claimed: Option<Identity>,
    ) -> Result<Identity, Obstacle> {
        if !(1..=self.settings.max_timeout_ms).contains(&timeout_ms) {
            return Err(Obstacle::Refused(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
        } else if self.entries.len() >= self.settings.max_ids && !self.entries.contains_key(id) {
            return Err(Obstacle::Refused(ErrorCode::POLICY_VIOLATION));
        }
        let unborn = || Entry {
            identity: Identity { producer_id: -1, epoch: SPENT_EPOCH },
            previous: claimed,
            ..Entry::default()
        };
        let mut entry = self.entries.get(id).cloned().unwrap_or_else(unborn);
        let is_repeat = claimed.is_some() && claimed == entry.previous;
        if claimed.is_some_and(|claimed| claimed != entry.identity) && !is_repeat {
            return Err(FENCED);
        } else if entry.is_ending() {
            return Err(Obstacle::Ending);
        } else if is_repeat && entry.identity.epoch < SPENT_EPOCH {
            return Ok(entry.identity);
        } else if entry.is_open() {
            entry.abort_and_fence(claimed, turn.unix_ms);
            self.put(turn, id, Some(entry));
            return Err(Obstacle::Ending);
        }
        entry.bump(claimed);
        renew_if_spent(&mut entry, turn)?;
        let identity = entry.identity;
        self.put(turn, id, Some(Entry { timeout_ms, decision: None, started_at_ms: -1, ..entry }));
        Ok(identity)
    }

    fn current(&self, id: &str, claimed: Identity) -> Result<&Entry, Obstacle> {
        let is_known = |entry: &&Entry| {
            [Some(entry.identity), entry.previous]
                .iter()
                .flatten()
                .any(|known| known.producer_id == claimed.producer_id)
        };
        let entry =
            self.entries.get(id).filter(is_known).ok_or(Obstacle::Refused(ErrorCode::INVALID_PRODUCER_ID_MAPPING))?;
        if entry.identity == claimed && claimed.epoch < SPENT_EPOCH { Ok(entry) } else { Err(FENCED) }
    }

    /// Makes the partitions part of the open transaction, or with `verify_only` checks that they are.
    /// Gives the time at which the producer's last transaction was decided.
    pub fn add(
        &mut self,
        turn: &mut Turn,
        id: &str,
        claimed: Identity,
        partitions: &[PartitionKey],
        verify_only: bool,
    ) -> Result<i64, Obstacle> {
        let entry = self.current(id, claimed)?;
        let last_decided_at_ms = entry.last_decided_at_ms;
        if partitions.is_empty()
            || entry.is_open() && partitions.iter().all(|key| entry.partitions.binary_search(&(*key).into()).is_ok())
        {
            return Ok(last_decided_at_ms);
        } else if verify_only {
            return Err(ILLEGAL);
        } else if entry.is_ending() {
            return Err(Obstacle::Ending);
        }
        let mut entry = Entry {
            decision: None,
            started_at_ms: if entry.is_open() { entry.started_at_ms } else { turn.unix_ms },
            ..entry.clone()
        };
        entry.partitions.extend(partitions.iter().copied().map(Participant::from));
        entry.partitions.sort_unstable();
        entry.partitions.dedup();
        self.put(turn, id, Some(entry));
        Ok(last_decided_at_ms)
    }

    /// The decision is final once its record is committed; the markers follow. With `bumps` (protocol v2) the
    /// producer goes on under a new epoch, so that nothing it sent in this transaction can touch the next.
    pub fn end(
        &mut self,
        turn: &mut Turn,
        id: &str,
        claimed: Identity,
        commit: bool,
        bumps: bool,
    ) -> Result<Identity, Obstacle> {
        let was_decided_so = |entry: &Entry| entry.decision.is_some_and(|decision| decision.commit == commit);
        if let Some(entry) =
            self.entries.get(id).filter(|entry| bumps && entry.previous == Some(claimed) && was_decided_so(entry))
        {
            let mut entry = entry.clone();
            if entry.identity.epoch == SPENT_EPOCH {
                // A timeout took the last epoch.
                Some(()).filter(|()| !entry.is_ending()).ok_or(Obstacle::Ending)?;
                renew_if_spent(&mut entry, turn)?;
                self.put(turn, id, Some(entry.clone()));
            }
            return Ok(entry.identity);
        }
        let mut entry = self.current(id, claimed)?.clone();
        match (entry.is_open(), bumps) {
            (true, _) => {}
            (false, false) if was_decided_so(&entry) => {
                // To a deposed coordinator, the end of a later transaction would look just like this.
                turn.prove_leadership();
                return Ok(claimed);
            }
            (false, false) => return Err(ILLEGAL),
            (false, true) if entry.is_ending() => return Err(Obstacle::Ending),
            (false, true) if commit => return Err(ILLEGAL),
            // The client cannot know whether a write of its reached a leader, so it may abort nothing.
            (false, true) => {}
        }
        if bumps {
            entry.bump(Some(claimed));
        } else {
            entry.previous = None;
        }
        entry.decide(commit, turn.unix_ms);
        renew_if_spent(&mut entry, turn)?;
        let identity = entry.identity;
        self.put(turn, id, Some(entry));
        Ok(identity)
    }
}

fn renew_if_spent(entry: &mut Entry, turn: &mut Turn) -> Result<(), Obstacle> {
    if entry.identity.epoch == SPENT_EPOCH {
        entry.identity = Identity { producer_id: turn.spare_id.take().ok_or(Obstacle::NeedsId)?, epoch: 0 };
    }
    Ok(())
}
