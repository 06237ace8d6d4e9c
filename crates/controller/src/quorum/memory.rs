//! Raft's view of what is stored, all of it in memory: snapshots keep the log short.

use std::sync::Arc;

use ottla_metadata::{Image, schema};
use prost::Message as _;
use raft::prelude::{ConfState, Entry, HardState, Snapshot};
use raft::{Error, GetEntriesContext, RaftState, StorageError};

use super::Saved;

#[derive(Default)]
pub(super) struct Memory {
    pub hard_state: HardState,
    /// The index and term that `entries` follow.
    base: (u64, u64),
    entries: Vec<Entry>,
    /// The state after the entry at `applied`.
    pub applied: u64,
    pub image: Arc<Image>,
    pub members: ConfState,
}

impl Memory {
    pub fn new(saved: Saved) -> Self {
        let mut memory = Self { hard_state: saved.hard_state, ..Self::default() };
        saved.snapshot.iter().for_each(|snapshot| memory.restore(snapshot));
        memory.append(&saved.entries);
        memory
    }

    pub fn restore(&mut self, snapshot: &Snapshot) {
        let metadata = snapshot.get_metadata();
        let state = schema::Snapshot::decode(snapshot.get_data()).expect("a snapshot that passed its checksum decodes");
        (self.base, self.applied) = ((metadata.index, metadata.term), metadata.index);
        self.entries.clear();
        self.image =
            Arc::new(Image::from_snapshot(&state).expect("the metadata is from a newer release; run that release"));
        self.members = metadata.get_conf_state().clone();
        self.hard_state.commit = self.hard_state.commit.max(metadata.index);
    }

    pub fn append(&mut self, entries: &[Entry]) {
        if let Some(first) = entries.first() {
            self.entries.truncate((first.index - self.base.0 - 1) as usize);
            self.entries.extend_from_slice(entries);
        }
    }

    pub fn applied_term(&self) -> u64 {
        raft::Storage::term(self, self.applied).expect("the applied entry is in the log")
    }

    pub fn applied_snapshot(&self) -> Snapshot {
        make_snapshot(&self.image, self.applied, self.applied_term(), self.members.clone())
    }

    /// The shortest that a store could hold to give this again.
    pub fn saved(&self) -> Saved {
        Saved {
            hard_state: self.hard_state.clone(),
            snapshot: (self.applied > 0).then(|| self.applied_snapshot()),
            entries: self.entries[(self.applied - self.base.0) as usize..].to_vec(),
        }
    }

    pub fn drop_applied_entries(&mut self) {
        let base = (self.applied, self.applied_term());
        self.entries.drain(..(base.0 - self.base.0) as usize);
        self.base = base;
    }
}

pub(super) fn make_snapshot(image: &Image, index: u64, term: u64, members: ConfState) -> Snapshot {
    let mut snapshot = Snapshot { data: image.to_snapshot().encode_to_vec().into(), ..Snapshot::default() };
    let metadata = snapshot.mut_metadata();
    (metadata.index, metadata.term) = (index, term);
    metadata.set_conf_state(members);
    snapshot
}

impl raft::Storage for Memory {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let position =
            |index: u64| index.checked_sub(self.base.0 + 1).map(|at| at as usize).ok_or(StorageError::Compacted);
        let mut entries = self.entries.get(position(low)?..position(high)?).ok_or(StorageError::Unavailable)?.to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.0).ok_or(StorageError::Compacted)? {
            0 => Ok(self.base.1),
            after => self
                .entries
                .get(after as usize - 1)
                .map(|entry| entry.term)
                .ok_or(Error::Store(StorageError::Unavailable)),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.entries.len() as u64)
    }

    /// Made on demand, because a new learner refuses a snapshot that does not list it.
    fn snapshot(&self, request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        if self.applied < request_index {
            return Err(Error::Store(StorageError::SnapshotTemporarilyUnavailable));
        }
        Ok(self.applied_snapshot())
    }
}
