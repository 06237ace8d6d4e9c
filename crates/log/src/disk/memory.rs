use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, File};

/// A disk in memory that can lose power, for tests.
#[derive(Default)]
pub struct MemoryDisk(Mutex<Names>);

#[derive(Default)]
struct Names {
    visible: BTreeMap<PathBuf, Arc<MemoryFile>>,
    durable: BTreeMap<PathBuf, Arc<MemoryFile>>,
}

#[derive(Default)]
struct MemoryFile(Mutex<Content>);

#[derive(Default)]
struct Content {
    visible: Vec<u8>,
    durable: Vec<u8>,
}

impl MemoryDisk {
    /// Keeps what was synced, and a torn part of the rest. `choose(n)` picks a number below `n`.
    pub fn lose_power(&self, mut choose: impl FnMut(usize) -> usize) {
        let names = &mut *self.0.lock();
        let mut kept = BTreeMap::new();
        for path in names.visible.keys().chain(names.durable.keys()).collect::<std::collections::BTreeSet<_>>() {
            let Some(file) = [&names.visible, &names.durable][choose(2)].get(path) else { continue };
            let Content { visible, durable } = &*file.0.lock();
            let written = choose(visible.len() + 1);
            let mut bytes = [&visible[..written], durable.get(written..).unwrap_or_default()].concat();
            if choose(2) == 0 {
                bytes.resize(visible.len(), 0);
            }
            kept.insert(
                path.clone(),
                Arc::new(MemoryFile(Mutex::new(Content { durable: bytes.clone(), visible: bytes }))),
            );
        }
        *names = Names { durable: kept.clone(), visible: kept };
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.0.lock().visible.get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.0.lock().visible.entry(path.to_owned()).or_default().clone())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().visible.remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn create_folder(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>> {
        let names = self.0.lock();
        let inside = names.visible.iter().filter(|(path, _)| path.parent() == Some(folder));
        inside
            .map(|(path, file)| Ok((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), file.size()?)))
            .collect()
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let Names { visible, durable } = &mut *self.0.lock();
        durable.retain(|path, _| path.parent() != Some(folder));
        let inside = visible.iter().filter(|(path, _)| path.parent() == Some(folder));
        durable.extend(inside.map(|(path, file)| (path.clone(), file.clone())));
        Ok(())
    }
}

impl File for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let range = position as usize..position as usize + buffer.len();
        buffer.copy_from_slice(self.0.lock().visible.get(range).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let (visible, end) = (&mut self.0.lock().visible, position as usize + bytes.len());
        visible.resize(visible.len().max(end), 0);
        visible[position as usize..end].copy_from_slice(bytes);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().visible.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.lock().visible.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Content { visible, durable } = &mut *self.0.lock();
        durable.clone_from(visible);
        Ok(())
    }
}
