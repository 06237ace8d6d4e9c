//! A replica's work in the background: syncs, checkpoints, and coming to rest.

use std::sync::Arc;

use ottla_server::clock;

use super::{Partition, Role, State};

/// The recovery point is at most about this far behind.
const CHECKPOINT_DELAY_MS: u64 = 5000;
/// Files that go unused for between once and twice this are closed.
const RELEASE_INTERVAL_MS: u64 = 5000;
const COMPLAINT_INTERVAL_MS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Schedule {
    is_tended: bool,
    is_flushing: bool,
    is_checkpointing: bool,
    checkpoint_at: Option<u64>,
    release_at: u64,
    complain_at: u64,
}

impl Schedule {
    pub fn checkpoint_soon(&mut self) {
        self.checkpoint_at = Some(0);
    }

    /// A full disk fails every write, and one line now and then says enough.
    pub fn may_complain(&mut self, now: u64) -> bool {
        let may = now >= self.complain_at;
        if may {
            self.complain_at = now + COMPLAINT_INTERVAL_MS;
        }
        may
    }
}

impl Partition {
    pub(super) fn wake(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.schedule.is_tended, true) {
            self.node.upkeep.watch(self.clone());
        }
    }

    pub(super) fn schedule_upkeep(self: &Arc<Self>, state: &mut State) {
        self.wake(state);
        if state.log.needs_checkpoint() && state.schedule.checkpoint_at.is_none() {
            state.schedule.checkpoint_at =
                Some(clock::uptime_ms() + CHECKPOINT_DELAY_MS.min(state.settings.flush_ms as u64));
        }
        if state.own_offset < state.log.end_offset() && !std::mem::replace(&mut state.schedule.is_flushing, true) {
            let partition = self.clone();
            ottla_host::blocking_on(&self.node.data, move || partition.sync(false));
        }
    }

    /// Everything appended while one sync runs shares the next.
    pub(super) fn sync(self: &Arc<Self>, with_checkpoint: bool) {
        let _turn = self.sync_turn.lock();
        let job = {
            let state = &mut *self.state.lock();
            if with_checkpoint {
                state.schedule.checkpoint_at = None;
            }
            state.log.begin_sync(with_checkpoint)
        };
        let synced = job.map(|job| job.map(|job| job.run()));
        let state = &mut *self.state.lock();
        let result = synced.and_then(|synced| synced.map_or(Ok(()), |synced| state.log.finish_sync(synced)));
        state.schedule.is_checkpointing &= !with_checkpoint;
        match result {
            Ok(()) => {
                state.schedule.is_flushing = false;
                self.advance(state);
            }
            Err(_) if matches!(state.role, Role::Closed) => {}
            // A write failed, since a failed sync ends the process. The next checkpoint tries again.
            Err(error) => {
                self.fault(state, error);
                state.schedule.checkpoint_at = Some(clock::uptime_ms() + CHECKPOINT_DELAY_MS);
            }
        }
    }

    /// One tick. False once the partition is at rest.
    pub fn tend(self: &Arc<Self>, now: u64) -> bool {
        let State { role, log, schedule, .. } = &mut *self.state.lock();
        let awaits_followers = match role {
            Role::Closed => return false,
            Role::Leading(leading) => self.tend_followers(leading, log, now),
            Role::Idle | Role::Following(_) => false,
        };
        if schedule.checkpoint_at.is_some_and(|time| time <= now)
            && !std::mem::replace(&mut schedule.is_checkpointing, true)
        {
            let partition = self.clone();
            self.node.data.spawn(async move {
                let node = partition.node.clone();
                let _slot = node.upkeep.checkpoint_slots.acquire().await;
                ottla_host::blocking(move || partition.sync(true)).await
            });
        }
        let has_let_go = now >= schedule.release_at && {
            schedule.release_at = now + RELEASE_INTERVAL_MS;
            log.release_unused()
        };
        schedule.is_tended =
            awaits_followers || !has_let_go || schedule.checkpoint_at.is_some() || schedule.is_checkpointing;
        schedule.is_tended
    }
}
