//! What waits to go to one follower, and how much may.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ottla_metadata::{NodeId, PartitionKey};
use ottla_rpc::replication::Item;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::partition::Partition;

/// Beyond this many bytes that a follower has not dealt with, its partitions are fed from the disk instead.
const MAX_UNCONSUMED_BYTES: u64 = 32 << 20;
/// So few chunks of old records are under way at once that new records hardly wait behind them.
const MAX_CATCH_UP_CHUNKS: usize = 3;
const FULL_PUSH_BYTES: usize = 512 << 10;
const FULL_PUSH_ITEMS: usize = 4096;

/// Its locks are taken with a partition's held, and never the other way round.
pub struct Peer {
    pub id: NodeId,
    /// The partitions that this broker leads and that one follows.
    shared: Mutex<HashMap<PartitionKey, Arc<Partition>>>,
    /// `None` while there is no stream.
    outbox: Mutex<Option<Outbox>>,
    any_behind: Notify,
}

#[derive(Default)]
struct Outbox {
    items: VecDeque<Item>,
    /// Each stream has its own, so that one that is ending takes neither wake-ups nor items from the next.
    any_items: Arc<Notify>,
    /// Record bytes, counted from the start of the stream.
    queued: u64,
    consumed: u64,
    behind: VecDeque<Arc<Partition>>,
    /// Where in that count each unconsumed chunk of old records ends.
    catch_up_ends: VecDeque<u64>,
}

impl Outbox {
    fn push(&mut self, item: Item) {
        self.queued += item.records.len() as u64;
        self.items.push_back(item);
        self.any_items.notify_one();
    }
}

impl Peer {
    pub(super) fn new(id: NodeId) -> Self {
        Self { id, shared: Mutex::default(), outbox: Mutex::default(), any_behind: Notify::new() }
    }

    pub fn enlist(&self, partition: Arc<Partition>) {
        self.shared.lock().insert(partition.key, partition);
    }

    pub fn dismiss(&self, key: PartitionKey) {
        self.shared.lock().remove(&key);
    }

    pub(super) fn partition(&self, key: PartitionKey) -> Option<Arc<Partition>> {
        self.shared.lock().get(&key).cloned()
    }

    /// Without a stream the item is dropped: the next stream begins with a probe anyway.
    pub fn send(&self, item: Item) {
        if let Some(outbox) = &mut *self.outbox.lock() {
            outbox.push(item);
        }
    }

    pub fn send_if_room(&self, item: &Item) -> bool {
        let mut outbox = self.outbox.lock();
        let outbox = outbox.as_mut().filter(|outbox| outbox.queued - outbox.consumed < MAX_UNCONSUMED_BYTES);
        outbox.map(|outbox| outbox.push(item.clone())).is_some()
    }

    pub fn send_catch_up(&self, item: Item) {
        if let Some(outbox) = &mut *self.outbox.lock() {
            outbox.push(item);
            outbox.catch_up_ends.push_back(outbox.queued);
        }
    }

    /// Partitions take turns, one chunk each.
    pub fn note_behind(&self, partition: Arc<Partition>) {
        if let Some(outbox) = &mut *self.outbox.lock() {
            outbox.behind.push_back(partition);
            self.any_behind.notify_one();
        }
    }

    pub(super) fn note_consumed(&self, bytes: u64) {
        let Some(outbox) = &mut *self.outbox.lock() else { return };
        outbox.consumed = outbox.queued.min(outbox.consumed.saturating_add(bytes));
        while outbox.catch_up_ends.pop_front_if(|end| *end <= outbox.consumed).is_some() {
            self.any_behind.notify_one();
        }
    }

    pub(super) async fn next_behind(&self) -> Arc<Partition> {
        loop {
            let has_room = |outbox: &&mut Outbox| outbox.catch_up_ends.len() < MAX_CATCH_UP_CHUNKS;
            if let Some(partition) =
                self.outbox.lock().as_mut().filter(has_room).and_then(|outbox| outbox.behind.pop_front())
            {
                return partition;
            }
            self.any_behind.notified().await;
        }
    }

    /// Begins a stream, with a probe for every partition. Gives the token for [`next_items`](Self::next_items).
    pub(super) fn open(&self) -> Arc<Notify> {
        let token = self.outbox.lock().insert(Outbox::default()).any_items.clone();
        self.start_over();
        token
    }

    pub(super) fn close(&self) {
        let closed = self.outbox.lock().take();
        if let Some(outbox) = closed {
            outbox.any_items.notify_one();
            self.start_over();
        }
    }

    fn start_over(&self) {
        let partitions: Vec<_> = self.shared.lock().values().cloned().collect();
        partitions.iter().for_each(|partition| partition.start_over(self));
    }

    /// All that has gathered, up to one message's worth. `None` once the token's stream has ended.
    pub(super) async fn next_items(&self, token: &Arc<Notify>) -> Option<Vec<Item>> {
        loop {
            {
                let mut outbox = self.outbox.lock();
                let outbox = outbox.as_mut().filter(|outbox| Arc::ptr_eq(&outbox.any_items, token))?;
                let (mut items, mut bytes) = (Vec::new(), 0);
                while bytes < FULL_PUSH_BYTES
                    && items.len() < FULL_PUSH_ITEMS
                    && let Some(item) = outbox.items.pop_front()
                {
                    bytes += item.records.len();
                    items.push(item);
                }
                if !items.is_empty() {
                    return Some(items);
                }
            }
            token.notified().await;
        }
    }
}
