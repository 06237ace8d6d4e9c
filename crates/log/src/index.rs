//! A segment's sparse index by offset and time.
//!
//! Its file is never synced. The checkpoint holds a checksum of it, and a file that differs is rebuilt.

use ottla_protocol::structures;

pub(crate) const INTERVAL_BYTES: u64 = 16 * 1024;
const FORMAT_VERSION: [u8; 2] = [0, 1];
const ENTRY_BYTES: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Entry {
    /// Of the batch that begins at `position`.
    pub offset: i64,
    pub position: u64,
    pub max_timestamp_before: i64,
}

structures! {
    /// Identifies the first `count` entries.
    #[derive(Copy)]
    struct Digest {
        count: u32,
        crc: u32,
    }
}

#[derive(Default)]
pub(crate) struct Index {
    /// The entries that are not in memory. They come before `entries`.
    pub absent: Digest,
    pub entries: Vec<Entry>,
    /// The entries that have been handed out for writing.
    pub stored: Digest,
}

/// Bytes to write at a position of the index file.
pub(crate) struct Patch {
    pub position: u64,
    pub bytes: Vec<u8>,
}

impl Entry {
    fn encode(&self) -> [u8; ENTRY_BYTES] {
        let words = [self.offset, self.position as i64, self.max_timestamp_before].map(i64::to_be_bytes);
        std::array::from_fn(|at| words[at / 8][at % 8])
    }
}

impl Digest {
    fn extended(self, entries: &[Entry]) -> Self {
        let chain = |crc: u32, entry: &Entry| crc.rotate_left(1) ^ crc_fast::crc32_iscsi(&entry.encode());
        Self { count: self.count + entries.len() as u32, crc: entries.iter().fold(self.crc, chain) }
    }
}

impl Index {
    pub fn on_disk(digest: Digest) -> Self {
        Self { absent: digest, entries: Vec::new(), stored: digest }
    }

    pub fn take_unstored(&mut self) -> Option<Patch> {
        let unstored = &self.entries[(self.stored.count - self.absent.count) as usize..];
        let patch = (!unstored.is_empty()).then(|| Patch::new(self.stored.count, unstored));
        self.stored = self.stored.extended(unstored);
        patch
    }

    /// Frees the entries that can be read back.
    pub fn unload(&mut self) {
        self.entries = self.entries.split_off((self.stored.count - self.absent.count) as usize);
        self.absent = self.stored;
    }

    /// The index must be loaded.
    pub fn cut_from(&mut self, position: u64) {
        self.entries.retain(|entry| entry.position < position);
        self.stored = Digest::default().extended(&self.entries[..self.entries.len().min(self.stored.count as usize)]);
    }
}

impl Patch {
    pub fn new(first_entry: u32, entries: &[Entry]) -> Self {
        let (position, prefix) = match first_entry as usize {
            0 => (0, &FORMAT_VERSION[..]),
            first => (FORMAT_VERSION.len() + first * ENTRY_BYTES, &[][..]),
        };
        Self {
            position: position as u64,
            bytes: prefix.iter().copied().chain(entries.iter().flat_map(Entry::encode)).collect(),
        }
    }
}

/// The entries at the start of an index file, if they are the expected ones.
pub(crate) fn decode(file: &[u8], expected: Digest) -> Option<Vec<Entry>> {
    let bytes = file.strip_prefix(&FORMAT_VERSION)?.get(..expected.count as usize * ENTRY_BYTES)?;
    let entry = |words: &[[u8; 8]; 3]| {
        let [offset, position, max_timestamp_before] = words.map(i64::from_be_bytes);
        Entry { offset, position: position as u64, max_timestamp_before }
    };
    let entries: Vec<_> = bytes.as_chunks::<8>().0.as_chunks::<3>().0.iter().map(entry).collect();
    (Digest::default().extended(&entries) == expected).then_some(entries)
}
