//! Stands in for sled, which has threads and files of its own. Like sled, it silently drops a damaged write and all
//! that follow.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use ottla_controller::{Edit, Item, StoreError, Tree};
use ottla_log::disk::{Disk, File};

struct Journal {
    items: BTreeMap<Vec<u8>, Vec<u8>>,
    file: Arc<dyn File>,
    size: u64,
}

pub fn open(disk: &Arc<dyn Disk>, path: &Path) -> Result<Box<dyn Tree>, StoreError> {
    disk.create_folder(path)?;
    let mut journal = Journal { items: BTreeMap::new(), file: disk.create(&path.join("db"))?, size: 0 };
    let bytes = disk.read(&path.join("db"))?;
    let mut rest = &bytes[..];
    while let Some((checksum, mut edits)) = take(&mut rest).zip(take(&mut rest))
        && checksum == crc_fast::crc32_iscsi(edits).to_be_bytes()
    {
        while let Some((key, value)) = take(&mut edits).zip(take(&mut edits)) {
            journal.edit((key.to_vec(), Some(value.to_vec()).filter(|value| !value.is_empty())));
        }
        journal.size = (bytes.len() - rest.len()) as u64;
    }
    journal.file.truncate(journal.size)?;
    Ok(Box::new(journal))
}

fn put(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..length as usize)
}

impl Journal {
    fn edit(&mut self, (key, value): Edit) {
        match value {
            Some(value) => self.items.insert(key, value),
            None => self.items.remove(&key),
        };
    }
}

impl Tree for Journal {
    fn items(&self) -> Result<Vec<Item>, StoreError> {
        Ok(self.items.clone().into_iter().collect())
    }

    fn apply(&mut self, edits: Vec<Edit>) -> io::Result<()> {
        let parts = edits.iter().flat_map(|(key, value)| [put(key), put(value.as_deref().unwrap_or_default())]);
        let body = parts.collect::<Vec<_>>().concat();
        let write = [put(&crc_fast::crc32_iscsi(&body).to_be_bytes()), put(&body)].concat();
        self.file.write_at(&write, self.size)?;
        self.size += write.len() as u64;
        edits.into_iter().for_each(|edit| self.edit(edit));
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync()
    }
}
