//! The ordered map under the Raft store. It is sled, except in the simulator.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_log::disk::{Disk, File};

use super::StoreError;

const CACHE_BYTES: u64 = 1 << 20;

pub type Item = (Vec<u8>, Vec<u8>);
/// A key with no value is removed.
pub type Edit = (Vec<u8>, Option<Vec<u8>>);
/// Makes the folder if it is missing.
pub type OpenTree = fn(&Arc<dyn Disk>, &Path) -> Result<Box<dyn Tree>, StoreError>;

pub trait Tree: Send {
    /// In the order of their keys.
    fn items(&self) -> Result<Vec<Item>, StoreError>;
    /// After a crash, either all of them have happened or none.
    fn apply(&mut self, edits: Vec<Edit>) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

struct Sled {
    tree: sled::Db,
    disk: Arc<dyn Disk>,
    /// sled's own flush does not survive a power loss, so its file is synced through this handle.
    file: Arc<dyn File>,
    blobs: PathBuf,
    synced_blobs: HashSet<String>,
}

pub fn open_sled(disk: &Arc<dyn Disk>, path: &Path) -> Result<Box<dyn Tree>, StoreError> {
    let tree = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
    disk.open(&path.join("conf"))?.sync()?;
    let (file, blobs) = (disk.open(&path.join("db"))?, path.join("blobs"));
    Ok(Box::new(Sled { tree, disk: disk.clone(), file, blobs, synced_blobs: HashSet::new() }))
}

impl Tree for Sled {
    fn items(&self) -> Result<Vec<Item>, StoreError> {
        self.tree.iter().map(|item| Ok(item.map(|(key, value)| (key.to_vec(), value.to_vec()))?)).collect()
    }

    fn apply(&mut self, edits: Vec<Edit>) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in edits {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.tree.apply_batch(batch)?;
        Ok(self.tree.flush().map(drop)?)
    }

    fn sync(&mut self) -> io::Result<()> {
        // sled puts large pages in files of their own, and never syncs those.
        let names: HashSet<_> = self.disk.list(&self.blobs)?.into_iter().map(|(name, _)| name).collect();
        for name in names.difference(&self.synced_blobs) {
            match self.disk.open(&self.blobs.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                blob => blob?.sync()?,
            }
        }
        if !names.is_subset(&self.synced_blobs) {
            self.disk.sync_folder(&self.blobs)?;
        }
        self.synced_blobs = names;
        self.file.sync()
    }
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error)
                if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) =>
            {
                Self::Io(error)
            }
            sled::Error::Corruption { .. } => Self::Damaged("sled cannot read its files".into()),
            other => Self::Damaged(other.to_string()),
        }
    }
}
