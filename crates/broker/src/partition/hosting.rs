//! What a coordinator needs of the partition that holds its state.

use std::sync::Arc;

use bytes::BytesMut;
use ottla_protocol::ErrorCode;

use super::{Acks, Appended, Partition, Role};

const LOAD_BYTES: u64 = 1 << 20;

impl Partition {
    /// The epoch in which this replica leads.
    pub fn leading_epoch(&self) -> Option<i32> {
        let state = self.state.lock();
        matches!(state.role, Role::Leading(_)).then_some(state.metadata.leader_epoch)
    }

    /// Batches from the one that holds `offset`, committed or not; none at the end. Waits for the disk.
    pub fn read_own(self: &Arc<Self>, epoch: i32, offset: i64) -> Result<Vec<u8>, ErrorCode> {
        let seek = {
            let state = &mut *self.state.lock();
            self.wake(state);
            state.log.seek(offset.max(state.log.start_offset()), i64::MAX, LOAD_BYTES)
        };
        seek.map_or(Ok(Vec::new()), |seek| {
            seek.read_checked().map_err(|error| self.read_failed(epoch, i64::MAX, error))
        })
    }

    /// Appends the broker's own batches, if it still leads in `epoch`. The result waits for the whole log to be
    /// committed, even with no batches, since what a coordinator says may rest on any of it.
    pub fn append_own(
        self: &Arc<Self>,
        epoch: i32,
        batches: impl IntoIterator<Item = BytesMut>,
    ) -> Result<Appended, ErrorCode> {
        let state = &mut *self.state.lock();
        if !matches!(&state.role, Role::Leading(leading) if leading.leader.epoch() == epoch) {
            return Err(state.not_leading());
        }
        let base_offset = state.log.end_offset();
        batches.into_iter().try_for_each(|batch| self.write(state, batch).map(drop)).map_err(|refusal| refusal.code)?;
        Ok(state.receipt(Acks::All, base_offset..state.log.end_offset(), -1))
    }
}
