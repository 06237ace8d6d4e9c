//! Which leader wrote which part of a log.

ottla_protocol::structures! {
    #[derive(Copy)]
    struct EpochStart {
        epoch: i32,
        start_offset: i64,
    }
}

/// Rising epochs, each with its first offset.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Epochs(pub Vec<EpochStart>);

impl Epochs {
    /// -1 if there is none.
    pub fn last(&self) -> i32 {
        self.0.last().map_or(-1, |last| last.epoch)
    }

    /// The epoch of the record at `offset`, or -1.
    pub fn at(&self, offset: i64) -> i32 {
        self.0[..self.0.partition_point(|entry| entry.start_offset <= offset)].last().map_or(-1, |entry| entry.epoch)
    }

    pub fn observe(&mut self, epoch: i32, start_offset: i64) {
        if epoch > self.last() {
            self.0.push(EpochStart { epoch, start_offset });
        }
    }

    /// The largest epoch not above `epoch`, and where it ends. With none, `epoch` and the first offset known.
    pub fn end_of(&self, epoch: i32, log_end: i64) -> (i32, i64) {
        let next = self.0.partition_point(|entry| entry.epoch <= epoch);
        let found = next.checked_sub(1).map_or(epoch, |position| self.0[position].epoch);
        (found, self.0.get(next).map_or(log_end, |entry| entry.start_offset))
    }

    /// Where this log and a leader's stop being the same, if they share any epoch.
    ///
    /// The leader's last epoch has no end, since it goes on writing. So a late copy of a probe cuts nothing.
    pub fn shared_end(&self, log_end: i64, leader: &Epochs) -> Option<i64> {
        let is_shared =
            |entry: &&EpochStart| leader.0.binary_search_by_key(&entry.epoch, |theirs| theirs.epoch).is_ok();
        let epoch = self.0.iter().rfind(is_shared)?.epoch;
        Some(self.end_of(epoch, log_end).1.min(leader.end_of(epoch, i64::MAX).1))
    }

    pub(crate) fn cut_from(&mut self, offset: i64) {
        self.0.retain(|entry| entry.start_offset < offset);
    }

    /// Keeps the epoch of the record before `offset`, so that an emptied log still knows its last epoch.
    pub(crate) fn forget_before(&mut self, offset: i64) {
        let older = self.0.partition_point(|entry| entry.start_offset < offset);
        self.0.drain(..older.saturating_sub(1));
    }
}
