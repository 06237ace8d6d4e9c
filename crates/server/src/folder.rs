//! The data folder: one process at a time, and only ever one node of one cluster.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ottla_log::sealed;
use ottla_metadata::NodeId;
use ottla_protocol::{Uuid, structures};
use parking_lot::Mutex;

use crate::{Fatal, clock, random_id};

const IDENTITY_FILE: &str = "identity";
const STRAY_FOLDER: &str = "stray";

structures! {
    #[derive(Copy)]
    struct Identity {
        node_id: i32,
        folder_id: Uuid,
        /// None until the node has joined a cluster.
        cluster_id: Uuid,
    }
}

pub struct DataFolder {
    path: PathBuf,
    identity: Mutex<Identity>,
    /// The folder itself, locked for as long as the process lives.
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path, node_id: NodeId) -> Result<Self, Fatal> {
        let refuse = |why: String| Fatal(format!("the data folder {} {why}", path.display()));
        let unusable = |error: io::Error| refuse(format!("cannot be used: {error}; choose another with --data-dir"));
        fs::create_dir_all(path).map_err(unusable)?;
        let path = fs::canonicalize(path).map_err(unusable)?;
        let lock = File::open(&path).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refuse("is in use by another process; stop that, or choose another with --data-dir".into())
            }
            TryLockError::Error(error) => unusable(error),
        })?;

        let identity = match fs::read(path.join(IDENTITY_FILE)) {
            Ok(bytes) => sealed::unseal(&bytes).map_err(|error| {
                refuse(format!("has an identity file that cannot be read: {error}; restore it, or empty the folder to refill from other nodes"))
            })?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if let Some(name) = foreign_entry(&path).map_err(unusable)? {
                    return Err(refuse(format!("holds {name:?} and is not Ottla's; choose an empty one with --data-dir")));
                }
                let identity = Identity { node_id, folder_id: random_id(), cluster_id: Uuid::NONE };
                write_durably(&path.join(IDENTITY_FILE), &sealed::seal(&identity)).map_err(unusable)?;
                // Best effort: the parent need not be readable.
                drop(path.parent().map(|parent| File::open(parent)?.sync_all()));
                identity
            }
            Err(error) => return Err(unusable(error)),
        };
        if identity.node_id != node_id {
            let owner = identity.node_id;
            return Err(refuse(format!(
                "belongs to node {owner}, not node {node_id}; pass --node-id {owner} or another --data-dir"
            )));
        }
        Ok(Self { path, identity: Mutex::new(identity), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn id(&self) -> Uuid {
        self.identity.lock().folder_id
    }

    pub fn cluster_id(&self) -> Option<Uuid> {
        Some(self.identity.lock().cluster_id).filter(|id| *id != Uuid::NONE)
    }

    /// Ties the folder to a cluster for good, or fails if it is tied to another.
    pub fn belong_to(&self, cluster_id: Uuid) -> Result<(), Fatal> {
        let mut identity = self.identity.lock();
        if identity.cluster_id == Uuid::NONE {
            identity.cluster_id = cluster_id;
            let path = self.path.join(IDENTITY_FILE);
            write_durably(&path, &sealed::seal(&*identity))
                .map_err(|error| Fatal(format!("cannot write {}: {error}", path.display())))?;
        }
        if identity.cluster_id == cluster_id {
            return Ok(());
        }
        Err(Fatal(format!(
            "the data folder {} belongs to cluster {}, but the voters run cluster {cluster_id}; check --voters and --data-dir",
            self.path.display(),
            identity.cluster_id
        )))
    }

    /// Moves something out of the way without deleting it. Gives its new place.
    pub fn set_aside(&self, path: &Path) -> io::Result<PathBuf> {
        let parent = self.path.join(STRAY_FOLDER).join(clock::unix_ms().to_string());
        fs::create_dir_all(&parent)?;
        let place = parent.join(path.file_name().unwrap_or_default());
        fs::rename(path, &place)?;
        File::open(&self.path)?.sync_all()?;
        Ok(place)
    }
}

/// Something in a folder that file systems and desktops do not put there by themselves.
fn foreign_entry(path: &Path) -> io::Result<Option<String>> {
    let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?.into_iter();
    Ok(names.find(|name| !name.starts_with('.') && name != "lost+found" && name != "identity.new"))
}

/// Replaces a file so that, after any crash, it is whole and either the old or the new.
pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let temporary = path.with_extension("new");
    let mut file = File::create(&temporary)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&temporary, path)?;
    File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &Path, node_id: NodeId) -> String {
        DataFolder::open(path, node_id).err().unwrap().0
    }

    #[test]
    fn a_folder_serves_one_process_one_node_and_one_cluster() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(temporary.path(), 1).unwrap();
        folder.belong_to(Uuid([1; 16])).unwrap();
        assert!(refusal(temporary.path(), 1).contains("in use by another process"));
        drop(folder);
        assert!(refusal(temporary.path(), 2).contains("belongs to node 1"));
        assert!(DataFolder::open(temporary.path(), 1).unwrap().belong_to(Uuid([2; 16])).is_err());
    }

    #[test]
    fn kafkas_folder_is_left_alone() {
        let temporary = tempfile::tempdir().unwrap();
        fs::write(temporary.path().join("meta.properties"), "").unwrap();
        assert!(refusal(temporary.path(), 1).contains("is not Ottla's"));
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 1);
    }
}
