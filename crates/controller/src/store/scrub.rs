//! Checks the store of a running controller, and writes it anew from memory, which holds all of it.

use ottla_log::disk::OsDisk;
use ottla_rpc::admin::finding::Remedy;
use ottla_rpc::admin::{Finding, ScrubReport};

use super::*;

const COPY_FOLDER: &str = "copy";

/// The store's files as they were before a rewrite. Only opening a tree shows what is in its files, and the one in use
/// cannot be opened twice.
pub struct Copy {
    disk: Arc<dyn Disk>,
    open_tree: OpenTree,
    store: PathBuf,
    writes: u64,
    copied: io::Result<u64>,
    rewritten: Result<(), StoreError>,
}

impl Store {
    /// `saved` must be all that the store should hold. After an error the store must not be used again.
    ///
    /// It is rewritten whether or not it is damaged, which also gives back the space that sled has not reused.
    pub fn rewrite(&mut self, saved: &Saved) -> io::Result<Copy> {
        let cleared = self.remove_leftovers();
        let copied = copy_folder(&*self.disk, &self.path, &self.path.join(COPY_FOLDER));
        let rewritten = match cleared.map_err(StoreError::from).and_then(|()| self.prepare_next(saved)) {
            Ok((tree, state)) => {
                let old = self.path.join(tree_folder(self.generation));
                self.generation += 1;
                self.disk.replace(&self.path.join(GENERATION_FILE), &sealed::seal(&self.generation))?;
                (self.tree, self.state) = (tree, state);
                self.witness = self.disk.create(&self.path.join(WITNESS_FILE))?;
                self.note_writes()?;
                // sled may still be writing there. What stays goes at the next scrub or start.
                drop(self.disk.remove_folder(&old));
                Ok(())
            }
            Err(error) => Err(error),
        };
        let (disk, store) = (self.disk.clone(), self.path.clone());
        Ok(Copy { disk, open_tree: self.open_tree, store, writes: self.state.writes, copied, rewritten })
    }

    /// If this fails, as on a full disk, the present tree is as good as before. The snapshot may be ahead of it.
    fn prepare_next(&self, saved: &Saved) -> Result<(Box<dyn Tree>, State), StoreError> {
        // The count of writes stands still, so the old tree and the new are both whole to the witness.
        let (mut state, folder) = (self.state.clone(), self.path.join(tree_folder(self.generation + 1)));
        if let Some(snapshot) = &saved.snapshot {
            self.disk.replace(&self.path.join(SNAPSHOT_FILE), &seal(snapshot)?)?;
            state.snapshot_index = snapshot.get_metadata().index;
        }
        state.last_index = saved.entries.last().map_or(state.snapshot_index, |entry| entry.index);
        state.set(&saved.hard_state);
        let mut tree = (self.open_tree)(&self.disk, &folder)?;
        tree.apply([insertions(&saved.entries)?, vec![state.edit()]].concat())?;
        tree.sync()?;
        self.disk.sync_folder(&folder)?;
        self.disk.sync_folder(&self.path)?;
        Ok((tree, state))
    }

    pub(super) fn remove_leftovers(&self) -> io::Result<()> {
        let folders = self.disk.list_folders(&self.path)?;
        let leftovers = folders.iter().filter(|name| *name == COPY_FOLDER || name.starts_with("sled-"));
        leftovers
            .filter(|name| **name != tree_folder(self.generation))
            .try_for_each(|name| self.disk.remove_folder(&self.path.join(name)))
    }
}

impl Copy {
    /// Opens the copy as a start would have opened the store, and then deletes it.
    pub fn inspect(self) -> ScrubReport {
        let path = self.store.join(COPY_FOLDER);
        let checked = self.copied.map_err(StoreError::from).and_then(|bytes| {
            let (found, _) = Store::open(self.disk.clone(), self.open_tree, &path)?;
            if found.state.writes < self.writes { Err(damaged("its latest writes are missing")) } else { Ok(bytes) }
        });
        drop(self.disk.remove_folder(&path));
        let store = self.store.display();
        let (fault, remedy) = match (checked, self.rewritten) {
            (Ok(checked_bytes), Ok(())) => return ScrubReport { checked_bytes, findings: Vec::new() },
            (_, Err(error)) => (format!("{store} cannot be scrubbed: {error}"), Remedy::None),
            (Err(StoreError::Io(error)), _) => (format!("{store} could not be checked: {error}"), Remedy::Rewritten),
            (Err(error), _) => (format!("{store} was damaged: {error}"), Remedy::Rewritten),
        };
        tracing::warn!("{fault}{}", if remedy == Remedy::Rewritten { "; it has been written anew" } else { "" });
        ScrubReport { checked_bytes: 0, findings: vec![Finding { fault, remedy: remedy.into() }] }
    }
}

/// Opens a copy, in the empty folder `scratch`, of a store that no node is using. Gives its size.
pub fn verify_store(store: &Path, scratch: &Path) -> Result<u64, StoreError> {
    let bytes = copy_folder(&OsDisk, store, scratch)?;
    Store::open(Arc::new(OsDisk), open_sled, scratch).map(|_| bytes)
}

pub(super) fn copy_folder(disk: &dyn Disk, from: &Path, to: &Path) -> io::Result<u64> {
    let (folders, mut bytes) = (disk.list_folders(from)?, 0);
    disk.create_folder(to)?;
    for (name, size) in disk.list(from)? {
        if let Some(content) = read_if_there(disk, &from.join(&name))? {
            disk.create(&to.join(name))?.write_at(&content, 0)?;
            bytes += size;
        }
    }
    folders.iter().try_fold(bytes, |bytes, name| Ok(bytes + copy_folder(disk, &from.join(name), &to.join(name))?))
}
