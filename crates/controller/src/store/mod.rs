//! Raft's durable state: entries and votes in sled, the snapshot in a checksummed file.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ottla_log::sealed::{self, SealError};
use ottla_rpc::controller::Founding;
use ottla_server::write_durably;
use prost::Message as _;
use raft::prelude::{Entry, HardState, Snapshot};

use crate::quorum::{Durable, Saved};

const STATE_KEY: &[u8] = b"state";
const ENTRY_PREFIX: &[u8] = b"entry";
const SNAPSHOT_FILE: &str = "snapshot";
/// Holds the count of writes outside sled, which silently drops whatever follows a damaged record.
const WITNESS_FILE: &str = "witness";
const CACHE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Unreadable(SealError),
    #[error("{0}")]
    Damaged(String),
}

#[derive(Clone, PartialEq, prost::Message)]
struct State {
    #[prost(uint64, tag = "1")]
    raft_id: u64,
    #[prost(uint64, tag = "2")]
    writes: u64,
    #[prost(uint64, tag = "3")]
    term: u64,
    #[prost(uint64, tag = "4")]
    vote: u64,
    #[prost(uint64, tag = "5")]
    commit: u64,
    #[prost(uint64, tag = "6")]
    snapshot_index: u64,
    #[prost(uint64, tag = "7")]
    last_index: u64,
    #[prost(message, optional, tag = "8")]
    founding: Option<Founding>,
}

pub struct Store {
    path: PathBuf,
    tree: sled::Db,
    /// sled's own flush does not survive a power loss, so its file is synced through this handle.
    tree_file: File,
    synced_blobs: HashSet<OsString>,
    witness: File,
    state: State,
}

impl Store {
    pub fn open(path: &Path) -> Result<(Self, Saved), StoreError> {
        let tree =
            sled::Config::new().path(path.join("sled")).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let witnessed = fs::read(path.join(WITNESS_FILE)).ok().and_then(|bytes| sealed::unseal::<u64>(&bytes).ok());
        let state = match tree.get(STATE_KEY)? {
            Some(bytes) => {
                State::decode(unseal(&bytes, "the vote")?).map_err(|_| damaged("the vote cannot be decoded"))?
            }
            None => State::default(),
        };
        if witnessed.is_some_and(|writes| writes > state.writes) {
            return Err(damaged("its latest writes are missing"));
        }
        let tree_file = File::open(path.join("sled/db"))?;
        let witness = File::options().write(true).create(true).truncate(false).open(path.join(WITNESS_FILE))?;
        let mut store = Self { path: path.to_owned(), tree, tree_file, synced_blobs: HashSet::new(), witness, state };
        let saved = store.load()?;
        Ok((store, saved))
    }

    fn load(&mut self) -> Result<Saved, StoreError> {
        let snapshot: Option<Snapshot> = match fs::read(self.path.join(SNAPSHOT_FILE)) {
            Ok(bytes) => Some(parse(&bytes, "the snapshot")?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        let (index, term) =
            snapshot.as_ref().map_or((0, 0), |snapshot| (snapshot.get_metadata().index, snapshot.get_metadata().term));
        let stored = self.tree.scan_prefix(ENTRY_PREFIX).map(|item| parse(&item?.1, "an entry"));
        let mut entries: Vec<Entry> = stored.collect::<Result<_, _>>()?;
        let State { snapshot_index, last_index, .. } = self.state;
        if index < snapshot_index || !entries.iter().map(|entry| entry.index).eq(snapshot_index + 1..=last_index) {
            return Err(damaged("the snapshot or some entries are missing"));
        }
        if self.state.raft_id == 0 && snapshot.is_some() {
            return Err(damaged("the vote is missing"));
        }

        let mut hard_state =
            HardState { term: self.state.term, vote: self.state.vote, commit: self.state.commit, ..Default::default() };
        if index > snapshot_index {
            // The process died between writing the snapshot and trimming the log.
            let keep_later = entries.iter().any(|entry| (entry.index, entry.term) == (index, term));
            entries.retain(|entry| keep_later && entry.index > index);
            hard_state.commit = hard_state.commit.max(index);
            if hard_state.term < term {
                (hard_state.term, hard_state.vote) = (term, raft::INVALID_ID);
            }
            self.trim(index, &hard_state, keep_later)?;
        }
        Ok(Saved { hard_state, snapshot, entries })
    }

    /// 0 in a new store.
    pub fn raft_id(&self) -> u64 {
        self.state.raft_id
    }

    pub fn founding(&self) -> Option<&Founding> {
        self.state.founding.as_ref()
    }

    /// How many durable writes the store has ever made.
    pub fn writes(&self) -> u64 {
        self.state.writes
    }

    pub fn set_identity(&mut self, raft_id: u64, founding: Option<Founding>) -> io::Result<()> {
        (self.state.raft_id, self.state.founding) = (raft_id, founding);
        self.write(sled::Batch::default())?;
        let folders = [self.path.join("sled/conf"), self.path.join("sled"), self.path.clone(), self.path.join("..")];
        folders.iter().try_for_each(|path| File::open(path)?.sync_all())
    }

    fn trim(&mut self, index: u64, hard_state: &HardState, keep_later: bool) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        let last_dropped = if keep_later { index } else { self.state.last_index };
        (self.state.snapshot_index + 1..=last_dropped).for_each(|index| batch.remove(entry_key(index)));
        self.state.snapshot_index = index;
        self.state.last_index = if keep_later { self.state.last_index.max(index) } else { index };
        self.write_with(batch, hard_state)
    }

    fn write_with(&mut self, batch: sled::Batch, hard_state: &HardState) -> io::Result<()> {
        (self.state.term, self.state.vote, self.state.commit) = (hard_state.term, hard_state.vote, hard_state.commit);
        self.write(batch)
    }

    fn write(&mut self, mut batch: sled::Batch) -> io::Result<()> {
        self.state.writes += 1;
        batch.insert(STATE_KEY, sealed::seal_bytes(&self.state.encode_to_vec()));
        self.tree.apply_batch(batch)?;
        self.tree.flush()?;
        self.sync_blobs()?;
        self.tree_file.sync_data()?;
        // Not synced: it may lag behind sled, but can never be ahead.
        self.witness.write_all_at(&sealed::seal(&self.state.writes), 0)
    }

    /// sled puts large pages in files of their own, and never syncs those.
    fn sync_blobs(&mut self) -> io::Result<()> {
        let folder = self.path.join("sled/blobs");
        let names: HashSet<_> =
            fs::read_dir(&folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        for name in names.difference(&self.synced_blobs) {
            match File::open(folder.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                blob => blob?.sync_data()?,
            }
        }
        if !names.is_subset(&self.synced_blobs) {
            File::open(&folder)?.sync_all()?;
        }
        self.synced_blobs = names;
        Ok(())
    }
}

impl Durable for Store {
    fn save(&mut self, hard_state: &HardState, entries: &[Entry]) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for entry in entries {
            batch.insert(entry_key(entry.index), seal(entry)?);
        }
        if let Some(last) = entries.last() {
            (last.index + 1..=self.state.last_index).for_each(|index| batch.remove(entry_key(index)));
            self.state.last_index = last.index;
        }
        self.write_with(batch, hard_state)
    }

    fn save_snapshot(&mut self, snapshot: &Snapshot, hard_state: &HardState, keep_later: bool) -> io::Result<()> {
        write_durably(&self.path.join(SNAPSHOT_FILE), &seal(snapshot)?)?;
        self.trim(snapshot.get_metadata().index, hard_state, keep_later)
    }
}

fn entry_key(index: u64) -> Vec<u8> {
    [ENTRY_PREFIX, &index.to_be_bytes()].concat()
}

fn seal(message: &impl protobuf::Message) -> io::Result<Vec<u8>> {
    Ok(sealed::seal_bytes(&message.write_to_bytes()?))
}

fn unseal<'a>(bytes: &'a [u8], what: &str) -> Result<&'a [u8], StoreError> {
    sealed::unseal_bytes(bytes).map_err(|error| match error {
        SealError::Broken => damaged(&format!("{what} does not match its checksum")),
        newer => StoreError::Unreadable(newer),
    })
}

fn parse<T: protobuf::Message>(bytes: &[u8], what: &str) -> Result<T, StoreError> {
    T::parse_from_bytes(unseal(bytes, what)?).map_err(|_| damaged(&format!("{what} cannot be decoded")))
}

fn damaged(fault: &str) -> StoreError {
    StoreError::Damaged(fault.to_owned())
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error)
                if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) =>
            {
                Self::Io(error)
            }
            other => Self::Damaged(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests;
