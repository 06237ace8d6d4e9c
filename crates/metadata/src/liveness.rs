//! What the leading controller knows only in memory: who is alive, and how far their logs reach.

use std::collections::BTreeMap;

use crate::decide::Draft;
use crate::schema::{BrokerEpoch, LogReport, Partition, Register};
use crate::{Image, NO_LEADER, NodeId, PartitionKey};

/// How long an election waits for the remaining candidates once enough have answered.
const ELECTION_PATIENCE_MS: u64 = 3000;
/// A gap this long between two decisions means that the controller itself was not running.
const OWN_PAUSE_MS: u64 = 1000;

#[derive(Debug, Clone, Copy)]
pub struct Timings {
    pub session_timeout_ms: u64,
    /// How often leadership goes back to preferred replicas, and how long one must have been up.
    pub preferred_leader_interval_ms: Option<u64>,
}

/// Made anew by each leader of the quorum. Times are milliseconds on a clock that never goes back.
#[derive(Debug)]
pub struct Liveness {
    timings: Timings,
    sessions: BTreeMap<NodeId, Session>,
    /// When a broker last asked to register.
    registering: BTreeMap<NodeId, u64>,
    inquiries: BTreeMap<PartitionKey, Inquiry>,
    decided_at: u64,
    balanced_at: u64,
}

#[derive(Debug)]
struct Session {
    epoch: i64,
    heard_at: u64,
    up_since: u64,
    state: State,
}

#[derive(Debug, PartialEq)]
enum State {
    /// No word since this controller began to lead, or since the broker's connection ended.
    Unknown,
    CatchingUp,
    Running,
    Stopping,
    /// Its connection ended and its port refuses.
    Dead,
}

/// The answers of the replicas of a partition that has no leader.
#[derive(Debug)]
struct Inquiry {
    leader_epoch: i32,
    first_answer_at: u64,
    /// By broker: its epoch, and the epoch and end of its last batch.
    answers: BTreeMap<NodeId, (i64, (i32, i64))>,
}

impl Liveness {
    pub fn new(timings: Timings, now: u64) -> Self {
        let (sessions, registering, inquiries) = Default::default();
        Self { timings, sessions, registering, inquiries, decided_at: now, balanced_at: now }
    }

    fn session(&mut self, broker: BrokerEpoch, now: u64) -> Option<&mut Session> {
        let new = || Session { epoch: broker.epoch, heard_at: now, up_since: now, state: State::Unknown };
        let session = self.sessions.entry(broker.id).or_insert_with(new);
        if session.epoch < broker.epoch {
            *session = new();
        }
        (session.epoch == broker.epoch).then_some(session)
    }

    pub fn heartbeat(&mut self, broker: BrokerEpoch, version: i64, stopping: bool, now: u64) {
        let timeout_ms = self.timings.session_timeout_ms;
        let Some(session) = self.session(broker, now) else { return };
        let state = match (stopping, version >= broker.epoch) {
            (true, _) => State::Stopping,
            (false, true) => State::Running,
            (false, false) => State::CatchingUp,
        };
        if session.state != state || now.saturating_sub(session.heard_at) > timeout_ms {
            session.up_since = now;
        }
        (session.state, session.heard_at) = (state, now);
    }

    pub fn disconnected(&mut self, broker: BrokerEpoch, now: u64) {
        if let Some(session) = self.session(broker, now).filter(|session| session.state != State::Stopping) {
            session.state = State::Unknown;
        }
    }

    /// The unfenced brokers whose port is worth trying, because they have no connection.
    pub fn unaccounted<'a>(&'a self, image: &'a Image) -> impl Iterator<Item = BrokerEpoch> + 'a {
        let live = image.brokers.values().filter(|broker| !broker.fenced);
        live.map(|broker| BrokerEpoch { id: broker.id, epoch: broker.epoch }).filter(|broker| {
            self.sessions
                .get(&broker.id)
                .is_none_or(|session| session.epoch != broker.epoch || session.state == State::Unknown)
        })
    }

    pub fn port_refused(&mut self, broker: BrokerEpoch, now: u64) {
        if let Some(session) = self.session(broker, now).filter(|session| session.state == State::Unknown) {
            session.state = State::Dead;
        }
    }

    /// Whether a registration should go ahead now.
    ///
    /// After a whole cluster was killed, brokers that stay away must be fenced before the others register.
    /// Otherwise the returning ones leave a full ISR, stop being candidates, and wait for the absent one.
    pub fn admits(&mut self, image: &Image, register: &Register, now: u64) -> bool {
        let Some(id) = register.broker.as_ref().map(|broker| broker.id) else { return true };
        self.registering.retain(|_, asked_at| now.saturating_sub(*asked_at) < OWN_PAUSE_MS);
        self.registering.insert(id, now);
        self.unaccounted(image).all(|broker| self.registering.contains_key(&broker.id))
    }

    pub fn report(&mut self, broker: BrokerEpoch, report: &LogReport, now: u64) {
        let new = || Inquiry { leader_epoch: report.leader_epoch, first_answer_at: now, answers: BTreeMap::new() };
        let inquiry = self.inquiries.entry(PartitionKey::new(&report.topic_id, report.index)).or_insert_with(new);
        if inquiry.leader_epoch < report.leader_epoch {
            *inquiry = new();
        }
        let is_newest = inquiry.answers.get(&broker.id).is_none_or(|(epoch, _)| *epoch <= broker.epoch);
        if inquiry.leader_epoch == report.leader_epoch && is_newest {
            inquiry.answers.insert(broker.id, (broker.epoch, (report.last_batch_epoch, report.end_offset)));
        }
    }

    /// Fences, unfences and elects as the time and the heartbeats demand.
    pub fn decide(&mut self, draft: &mut Draft, now: u64) {
        let gap_ms = now.saturating_sub(std::mem::replace(&mut self.decided_at, now));
        if gap_ms > OWN_PAUSE_MS {
            self.sessions.values_mut().for_each(|session| session.heard_at = now.min(session.heard_at + gap_ms));
        }
        let brokers: Vec<_> =
            draft.image().brokers.values().map(|b| BrokerEpoch { id: b.id, epoch: b.epoch }).collect();
        let timeout_ms = self.timings.session_timeout_ms;
        for broker in brokers {
            let Some(session) = self.session(broker, now) else { continue };
            match session.state {
                _ if now.saturating_sub(session.heard_at) > timeout_ms => draft.fence(broker.id),
                State::Dead | State::Stopping => draft.fence(broker.id),
                State::Running => draft.unfence(broker.id),
                State::Unknown | State::CatchingUp => {}
            }
        }
        self.inquiries.retain(|key, inquiry| inquiry.conclude(draft, *key, now));

        draft.add_missing_copies();

        if let Some(interval_ms) = self.timings.preferred_leader_interval_ms
            && now >= self.balanced_at + interval_ms
        {
            self.balanced_at = now;
            draft.restore_preferred_leaders(|id| {
                self.sessions.get(&id).is_some_and(|s| s.state == State::Running && now >= s.up_since + interval_ms)
            });
        }
    }
}

impl Inquiry {
    /// Elects a leader if the answers allow it. False once the inquiry is of no more use.
    fn conclude(&self, draft: &mut Draft, key: PartitionKey, now: u64) -> bool {
        let image = draft.image();
        let Some((topic, partition)) = image.partition(key) else { return false };
        if partition.leader != NO_LEADER || partition.leader_epoch != self.leader_epoch {
            return partition.leader_epoch < self.leader_epoch;
        }
        let Partition { replicas, eligible, restarted, .. } = &**partition;
        let reach = |id: &NodeId| {
            let (epoch, reach) = self.answers.get(id)?;
            image.live_broker(*id).filter(|broker| broker.epoch == *epoch).map(|_| (*reach, *id))
        };
        // Among equals `max` takes the last, so the reversal favours the preferred replica.
        let best = |is_asked: &dyn Fn(&NodeId) -> bool| {
            let answers: Vec<_> = replicas.iter().rev().filter(|id| is_asked(id)).filter_map(reach).collect();
            (answers.len(), answers.iter().max_by_key(|(reach, _)| *reach).map(|(_, id)| *id))
        };
        let has_waited = now >= self.first_answer_at + ELECTION_PATIENCE_MS;
        let (answered, best_of_all) = best(&|_| true);
        let choice = match best(&|id| eligible.contains(id) || restarted.contains(id)) {
            // An empty log may be a lost disk, so any other replica that answers in time is heard too.
            (count, Some(id)) if count == eligible.len() + restarted.len() && self.answers[&id].1 <= (-1, 0) => {
                best_of_all.filter(|_| has_waited || answered == replicas.len()).map(|id| (id, false))
            }
            (count, Some(id)) if count == eligible.len() + restarted.len() => Some((id, false)),
            (count, Some(id)) if has_waited && count >= image.min_isr(topic, replicas) => Some((id, false)),
            _ if has_waited && image.allows_unclean_election(topic, replicas) => best_of_all.map(|id| (id, true)),
            _ => None,
        };
        if let Some((leader, unclean)) = choice {
            draft.elect_after_asking(key, leader, unclean);
        }
        true
    }
}
