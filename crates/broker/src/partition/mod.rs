//! One replica: its log and its role, behind one lock. The files beside this one handle its events.

mod damage;
mod following;
mod fullness;
mod hosting;
mod measuring;
mod probing;
mod pushing;
mod reading;
mod syncing;
mod transacting;
mod trimming;
mod writing;

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

pub use damage::Cursor;
use ottla_log::{Log, LogError, Roll};
use ottla_metadata::schema::{self, LogReport};
use ottla_metadata::settings::TopicSettings;
use ottla_metadata::{NO_LEADER, PartitionKey};
use ottla_protocol::ErrorCode;
use ottla_replication::{Leader, acknowledgeable};
use ottla_server::clock;
use parking_lot::Mutex;
pub use probing::STUCK_AFTER;
pub use reading::{Bounds, Position, Reader};
use tokio::sync::Notify;
pub use writing::{Acks, Appended, Permit};

use self::following::Following;
use self::pushing::Leading;
use crate::node::Node;
use crate::storage::{self, LogEnd, Stored};

pub struct Partition {
    pub key: PartitionKey,
    is_internal: bool,
    node: Arc<Node>,
    state: Mutex<State>,
    /// Held across a sync, which runs without `state`. Taken before `state`.
    sync_turn: Mutex<()>,
    /// Until then, old records are taken to be on the disk rather than in the page cache.
    pub cold_until: AtomicU64,
}

struct State {
    log: Log,
    /// Once set, the replica serves nothing until another has refilled it.
    damage: Option<String>,
    /// Damage that this replica lives with, since no other is known to hold its records.
    quarantined: Option<String>,
    settings: Arc<TopicSettings>,
    metadata: Arc<schema::Partition>,
    min_isr: usize,
    role: Role,
    /// What this replica vouches for: its end, or less while `flush.messages` waits for a sync.
    own_offset: i64,
    /// Older records were copied for a move. The copy that they came from may be deleted once they are acknowledged.
    copied_before: i64,
    /// On a follower: what the leader last said that every replica holds.
    replicated_before: i64,
    /// Fetches that wait for the high watermark to move.
    watchers: Vec<Weak<Notify>>,
    readers: probing::Readers,
    schedule: syncing::Schedule,
}

enum Role {
    /// There is no leader, or this replica is too damaged to be it.
    Idle,
    Leading(Box<Leading>),
    Following(Following),
    /// The replica is deleted or moved away, or the broker is stopping.
    Closed,
}

impl Partition {
    pub fn new(
        node: Arc<Node>,
        key: PartitionKey,
        is_internal: bool,
        Stored { log, damage }: Stored,
        settings: Arc<TopicSettings>,
    ) -> Arc<Self> {
        let metadata = Arc::new(schema::Partition { leader: NO_LEADER, leader_epoch: -1, ..Default::default() });
        let state = State {
            log,
            damage,
            quarantined: None,
            settings,
            metadata,
            min_isr: 1,
            role: Role::Idle,
            own_offset: 0,
            copied_before: 0,
            replicated_before: 0,
            watchers: Vec::new(),
            readers: Default::default(),
            schedule: Default::default(),
        };
        Arc::new(Self {
            key,
            is_internal,
            node,
            state: Mutex::new(state),
            sync_turn: Mutex::new(()),
            cold_until: 0.into(),
        })
    }

    /// Takes up the role that committed metadata gives. Without a leader, says how far this replica reaches.
    pub fn assume(
        self: &Arc<Self>,
        metadata: &Arc<schema::Partition>,
        min_isr: usize,
        settings: &Arc<TopicSettings>,
    ) -> Option<LogReport> {
        let (state, now) = (&mut *self.state.lock(), clock::uptime_ms());
        let epochs_passed =
            metadata.leader_epoch - std::mem::replace(&mut state.metadata, metadata.clone()).leader_epoch;
        (state.settings, state.min_isr) = (settings.clone(), min_isr);
        state.check_epochs();
        if epochs_passed != 0 {
            let mut role = match (metadata.leader, &state.damage) {
                (NO_LEADER, _) => Role::Idle,
                (leader, _) if leader != self.node.id => Role::Following(Following::default()),
                (_, None) => Role::Leading(Leading::new(Leader::new(metadata, min_isr, state.log.end_offset(), now))),
                (_, Some(damage)) => {
                    tracing::error!(
                        "{damage}, and no other replica can lead; restore the folder, or move it away to go on without its records"
                    );
                    Role::Idle
                }
            };
            // Nobody else has led in between, so what was appended stands, and its producers need not send it again.
            if let (Role::Leading(old), Role::Leading(new), 1) = (&mut state.role, &mut role, epochs_passed) {
                new.waiting = std::mem::take(&mut old.waiting);
            }
            self.change_role(state, role);
        }
        if let Role::Leading(leading) = &mut state.role {
            leading.leader.update(metadata, min_isr, now);
            leading.newcomers = metadata.adding().filter(|id| !metadata.isr.contains(id)).collect();
            self.enlist_followers(leading, &state.log);
            self.review_isr(leading, &state.log, now);
        }
        if matches!(state.role, Role::Following(_)) && !metadata.isr.contains(&self.node.id) {
            // Its readers must go back to the leader.
            state.wake_watchers();
        }
        self.give_up_if_replaceable(state);
        self.advance(state);
        (metadata.leader == NO_LEADER).then(|| {
            // A damaged log ranks below an empty one, which can at least lead.
            let (last_batch_epoch, end_offset) =
                if state.damage.is_some() { (-1, -1) } else { (state.log.epochs().last(), state.log.end_offset()) };
            LogReport {
                topic_id: self.key.topic_id.to_bytes(),
                index: self.key.index,
                leader_epoch: metadata.leader_epoch,
                last_batch_epoch,
                end_offset,
            }
        })
    }

    /// Dropping a leader's state fails its waiting writes, so none is acknowledged after another has led.
    fn change_role(&self, state: &mut State, role: Role) {
        if let Role::Leading(leading) = std::mem::replace(&mut state.role, role) {
            leading.dismiss_followers(self.key);
        }
        state.readers = Default::default();
        state.wake_watchers();
    }

    /// Passes on whatever the log's growth, a sync or an acknowledgement has made possible.
    fn advance(self: &Arc<Self>, state: &mut State) {
        state.own_offset = state.acknowledgeable().max(state.own_offset).min(state.log.end_offset());
        let State { log, role, own_offset, .. } = state;
        match role {
            Role::Leading(leading) => {
                let moved = leading.leader.committable(*own_offset).is_some_and(|offset| log.commit(offset));
                leading.waiting.answer(*own_offset, log.high_watermark(), leading.leader.has_enough_replicas());
                if moved {
                    self.announce_to_those_read(leading, log);
                    state.wake_watchers();
                }
            }
            Role::Following(following) => {
                following.acknowledge(self.key, state.metadata.leader_epoch, log.start_offset(), *own_offset)
            }
            Role::Idle => {}
            Role::Closed => return,
        }
        self.schedule_upkeep(state);
    }

    /// Stops using the log for good. Gives its folder, if it has one.
    pub fn abandon(&self) -> Option<PathBuf> {
        let state = &mut *self.state.lock();
        self.change_role(state, Role::Closed);
        state.log.close();
        (state.log.has_files() || state.damage.is_some()).then(|| state.log.path().to_owned())
    }

    /// Takes no more appends, and syncs what it has. A damaged log is left out, so that the next start is unclean.
    pub fn close(&self) -> Result<Option<LogEnd>, LogError> {
        let (_turn, state) = (self.sync_turn.lock(), &mut *self.state.lock());
        self.change_role(state, Role::Closed);
        state.log.sync()?;
        Ok(storage::log_end(&state.log).filter(|_| state.damage.is_none()))
    }
}

impl State {
    fn is_newcomer(&self, id: i32) -> bool {
        self.metadata.adding().any(|added| added == id) && !self.metadata.isr.contains(&id)
    }

    fn acknowledgeable(&self) -> i64 {
        let awaits_sync = self.log.synced_offset() < self.copied_before;
        acknowledgeable(&self.log, if awaits_sync { 1 } else { self.settings.flush_messages })
    }

    fn roll(&self) -> Roll {
        Roll { bytes: self.settings.segment_bytes, age_ms: self.settings.segment_ms }
    }

    fn wake_watchers(&mut self) {
        self.watchers.drain(..).filter_map(|watcher| watcher.upgrade()).for_each(|watcher| watcher.notify_one());
    }

    /// The error for a client that took this replica for the leader.
    fn not_leading(&self) -> ErrorCode {
        if self.damage.is_some() { ErrorCode::KAFKA_STORAGE_ERROR } else { ErrorCode::NOT_LEADER_OR_FOLLOWER }
    }
}
