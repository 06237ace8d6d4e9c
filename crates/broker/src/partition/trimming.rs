//! Taking old records away: retention, DeleteRecords and compaction.

use std::sync::Arc;

use ottla_log::{CompactionRules, LogError};
use ottla_protocol::records::{BatchHeader, NO_PRODUCER};
use ottla_protocol::{ErrorCode, Refusal};
use ottla_server::{clock, random_id};

use super::{Partition, Role, State};

/// In DeleteRecords: everything that is committed.
const UP_TO_HIGH_WATERMARK: i64 = -1;

impl State {
    fn replicated_before(&self) -> i64 {
        match &self.role {
            Role::Leading(leading) => leading.leader.replicated_before(&self.log),
            _ => self.replicated_before,
        }
    }
}

/// Longer than clients go on sending a batch again by default, so that eviction lets no duplicate in.
const EVICTABLE_AFTER_MS: i64 = 300_000;

impl Partition {
    /// The leader alone applies retention. Followers take their start from it.
    pub fn expire(self: &Arc<Self>, now_ms: i64) {
        let state = &mut *self.state.lock();
        state.log.forget_producers_idle_since(now_ms - self.node.producer_life_ms);
        self.evict_if_crowded(state, now_ms);
        if let Role::Leading(_) = state.role {
            let start = state.log.retained_from(state.settings.retention_ms, state.settings.retention_bytes, now_ms);
            self.move_start(state, start);
        }
        if state.log.needs_checkpoint() {
            self.advance(state);
        }
    }

    fn evict_if_crowded(&self, state: &mut State, now_ms: i64) {
        if state.log.producers().count() >= self.node.max_producers {
            let idle_ms = EVICTABLE_AFTER_MS.min(self.node.producer_life_ms);
            state.log.forget_producers_idle_since(now_ms - idle_ms);
        }
    }

    pub(super) fn make_room_for(&self, state: &mut State, batch: &BatchHeader) -> Result<(), Refusal> {
        if batch.producer_id == NO_PRODUCER || state.log.producers().knows(batch.producer_id) {
            return Ok(());
        }
        self.evict_if_crowded(state, clock::unix_ms());
        let limit = self.node.max_producers;
        if state.log.producers().count() < limit {
            return Ok(());
        }
        Err(ErrorCode::POLICY_VIOLATION.because(format!(
            "{limit} producers have written to this partition lately; reuse them, or raise producer.id.max.count"
        )))
    }

    pub(super) fn move_start(&self, state: &mut State, offset: i64) {
        if state.log.advance_start(offset) {
            // The checkpoint is what frees the disk.
            state.schedule.checkpoint_soon();
        }
    }

    /// Raises the start durably, and gives it. Waits for the disk.
    pub fn delete_before(self: &Arc<Self>, offset: i64) -> Result<i64, ErrorCode> {
        let start = {
            let state = &mut *self.state.lock();
            let offset = match (&state.role, state.log.high_watermark()) {
                (Role::Leading(_), high_watermark) if offset == UP_TO_HIGH_WATERMARK => high_watermark,
                (Role::Leading(_), high_watermark) if (0..=high_watermark).contains(&offset) => offset,
                (Role::Leading(_), _) => return Err(ErrorCode::OFFSET_OUT_OF_RANGE),
                _ => return Err(state.not_leading()),
            };
            self.move_start(state, offset);
            state.log.start_offset()
        };
        self.sync(true);
        Ok(start)
    }

    /// Whether the whole ISR starts at `offset` or later, so that no next leader shows the records again.
    pub fn isr_starts_from(&self, offset: i64) -> Result<bool, ErrorCode> {
        let state = self.state.lock();
        let Role::Leading(leading) = &state.role else { return Err(state.not_leading()) };
        Ok(state.metadata.isr.iter().all(|id| *id == self.node.id || leading.follower_start(*id) >= offset))
    }

    /// Runs one pass of compaction if one is due. Each replica compacts its own log. Waits for the disk.
    pub fn compact(self: &Arc<Self>, key_map_bytes: usize) {
        let standing = |state: &State| (state.metadata.leader_epoch, state.log.start_offset());
        let before = standing(&self.state.lock());
        let Err(error) = self.run_pass(key_map_bytes) else { return };
        let state = &mut *self.state.lock();
        // Otherwise the log may have been cut or removed under the pass, which is no fault.
        if !matches!(state.role, Role::Closed) && standing(state) == before {
            self.fault(state, error);
        }
    }

    fn run_pass(self: &Arc<Self>, key_map_bytes: usize) -> Result<(), LogError> {
        let pass = {
            let state = &mut *self.state.lock();
            let is_open = matches!(state.role, Role::Leading(_) | Role::Following(_)) && state.damage.is_none();
            let Some(settings) = state.settings.compaction.as_ref().filter(|_| is_open) else { return Ok(()) };
            let rules = CompactionRules {
                roll: state.roll(),
                min_dirty_ratio: settings.min_dirty_ratio,
                min_lag_ms: settings.min_lag_ms,
                max_lag_ms: settings.max_lag_ms,
                tombstone_life_ms: settings.tombstone_life_ms,
                replicated_before: state.replicated_before(),
                max_span_ms: state.settings.retention_ms.map_or(i64::MAX, |retention_ms| retention_ms / 4),
                key_map_bytes,
                seed: random_id().0,
            };
            state.log.begin_compaction(rules, clock::unix_ms())?
        };
        let Some(mut pass) = pass else { return Ok(()) };
        while let Some(rewritten) = pass.step()? {
            let mut state = self.state.lock();
            // A replica that was wiped during the pass no longer has what the pass may have purged.
            let is_stale = rewritten.purged_before() > state.replicated_before();
            if is_stale || matches!(state.role, Role::Closed) {
                rewritten.discard();
                break;
            }
            if !state.log.install(rewritten, clock::unix_ms()) {
                break;
            }
            drop(state);
            // Frees the old segments before the next are copied.
            self.sync(true);
        }
        Ok(())
    }
}
