//! The latest offset of each key, in a fixed amount of memory.

use siphasher::sip128::SipHasher13;

const SLOT_BYTES: usize = size_of::<u128>() + size_of::<u32>();

/// Keys are known by a 128-bit hash with a secret seed, so nobody can make two of them collide.
pub struct KeyMap {
    hasher: SipHasher13,
    /// 0 is a free slot.
    hashes: Vec<u128>,
    offsets_after_base: Vec<u32>,
    base: i64,
    room: usize,
}

impl KeyMap {
    pub fn new(base: i64, most_keys: usize, most_bytes: usize, seed: [u8; 16]) -> Self {
        let slots = (most_keys.saturating_mul(2) + 4).min(most_bytes / SLOT_BYTES).max(4);
        Self {
            hasher: SipHasher13::new_with_key(&seed),
            hashes: vec![0; slots],
            offsets_after_base: vec![0; slots],
            base,
            room: slots / 4 * 3,
        }
    }

    /// The key's hash, and the slot that has it or would take it.
    fn find(&self, key: &[u8]) -> (u128, usize) {
        let hash = self.hasher.hash(key).as_u128().max(1);
        let mut slot = hash as usize % self.hashes.len();
        while self.hashes[slot] != 0 && self.hashes[slot] != hash {
            slot = (slot + 1) % self.hashes.len();
        }
        (hash, slot)
    }

    /// False if the map is full.
    pub fn insert(&mut self, key: &[u8], offset: i64) -> bool {
        let (hash, slot) = self.find(key);
        let (Ok(after_base), Some(room)) =
            (u32::try_from(offset - self.base), self.room.checked_sub(usize::from(self.hashes[slot] == 0)))
        else {
            return false;
        };
        (self.hashes[slot], self.offsets_after_base[slot], self.room) = (hash, after_base, room);
        true
    }

    pub fn latest(&self, key: &[u8]) -> Option<i64> {
        let (_, slot) = self.find(key);
        (self.hashes[slot] != 0).then(|| self.base + i64::from(self.offsets_after_base[slot]))
    }
}
