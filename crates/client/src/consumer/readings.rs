//! Where each partition is being read, what has been fetched ahead of that, and the tasks that fetch more.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use ottla_protocol::ErrorCode;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::decode::Unread;
use super::fetch::{self, Answer, Wanted};
use super::locate::{Sought, locate};
use super::settings::Settings;
use super::{ConsumedRecord, Position};
use crate::client::WARNING_DELAY;
use crate::coordinator::{Coordinator, Mark, Marks};
use crate::{Admin, Client, Error, Result, TopicPartition};

pub struct Readings {
    client: Client,
    settings: Arc<Settings>,
    coordinator: Option<Coordinator>,
    readings: BTreeMap<TopicPartition, Reading>,
    /// Oldest first, each with the leader that it came from.
    unread: VecDeque<(TopicPartition, i32, Unread)>,
    tasks: JoinSet<Done>,
    /// At most one fetch per leader, since the second would wait behind the first.
    busy_leaders: HashSet<i32>,
    last_ticket: u64,
    may_have_work: bool,
    /// Reported once the records before it have been.
    failure: Option<Error>,
    /// Rises whenever a position moves.
    pub moves: u64,
}

struct Reading {
    place: Place,
    is_paused: bool,
    /// Of the task whose result it waits for. Any other result is out of date.
    ticket: Option<u64>,
    /// Since the last attempt failed: when to warn of it, and why.
    stalled: Option<(Option<Instant>, Error)>,
}

#[derive(Clone, Copy)]
enum Place {
    Sought(Sought),
    /// `checked_in` is the epoch of the last leader that was known to have everything before `ahead`.
    At {
        given: Mark,
        ahead: Mark,
        checked_in: Option<i32>,
    },
}

impl Place {
    fn at(mark: Mark) -> Self {
        Self::At { given: mark, ahead: mark, checked_in: None }
    }
}

struct Done {
    ticket: u64,
    leader: Option<i32>,
    results: Vec<(TopicPartition, Result<Progress>)>,
}

enum Progress {
    Located(Mark),
    Answered { leader: i32, leader_epoch: i32, answer: Answer },
    None,
}

impl Readings {
    pub fn new(client: Client, settings: Arc<Settings>, coordinator: Option<Coordinator>) -> Self {
        let (readings, unread, tasks, busy_leaders, last_ticket, may_have_work, failure, moves) = Default::default();
        Self {
            client,
            settings,
            coordinator,
            readings,
            unread,
            tasks,
            busy_leaders,
            last_ticket,
            may_have_work,
            failure,
            moves,
        }
    }

    pub fn add(&mut self, partition: TopicPartition, first: Option<Position>) {
        let place = Place::Sought(Sought::Committed(first));
        self.readings.entry(partition).or_insert(Reading { place, is_paused: false, ticket: None, stalled: None });
        self.may_have_work = true;
    }

    pub fn remove(&mut self, partition: &TopicPartition) {
        self.readings.remove(partition);
        self.unread.retain(|(key, ..)| key != partition);
        self.may_have_work = true;
    }

    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.readings.keys()
    }

    pub fn position(&self, partition: &TopicPartition) -> Option<Mark> {
        if let Place::At { given, .. } = self.readings.get(partition)?.place { Some(given) } else { None }
    }

    pub fn positions(&self) -> Marks {
        self.readings.keys().filter_map(|key| Some((key.clone(), self.position(key)?))).collect()
    }

    pub fn stalled(&self) -> impl Iterator<Item = (&TopicPartition, &Error)> {
        self.readings.iter().filter_map(|(key, reading)| Some((key, &reading.stalled.as_ref()?.1)))
    }

    pub fn seek(&mut self, partition: &TopicPartition, position: Position) -> Result<()> {
        let place = match position {
            Position::Offset(offset @ ..0) => return Err(Error::Invalid(format!("there is no offset {offset}"))),
            Position::Offset(offset) => Place::at(Mark::at(offset)),
            other => Place::Sought(Sought::Position(other)),
        };
        self.restart(partition, Some(place)).map(drop)
    }

    pub fn set_paused(&mut self, partition: &TopicPartition, is_paused: bool) -> Result<()> {
        if self.readings.get(partition).is_none_or(|reading| reading.is_paused != is_paused) {
            self.restart(partition, None)?.is_paused = is_paused;
        }
        Ok(())
    }

    /// Forgets what has been fetched ahead, and goes on from a new place or from the position.
    fn restart(&mut self, partition: &TopicPartition, place: Option<Place>) -> Result<&mut Reading> {
        let unassigned = || Error::Invalid(format!("{partition} is not assigned to this consumer"));
        let reading = self.readings.get_mut(partition).ok_or_else(unassigned)?;
        self.unread.retain(|(key, ..)| key != partition);
        reading.place = match (place, reading.place) {
            (None, Place::At { given, .. }) => Place::at(given),
            (place, old) => place.unwrap_or(old),
        };
        (reading.ticket, self.may_have_work, self.moves) = (None, true, self.moves + u64::from(place.is_some()));
        Ok(reading)
    }

    /// Returns as soon as it has records, or something else has happened. Safe to cancel.
    pub async fn advance(&mut self, most: usize) -> Result<Vec<ConsumedRecord>> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.unread.is_empty() {
            self.start_tasks();
            let Some(done) = self.tasks.join_next().await else { return std::future::pending().await };
            self.absorb(done.map_err(|_| Error::Invalid("the runtime is shutting down".into()))?);
        }
        while let Some(Ok(done)) = self.tasks.try_join_next() {
            self.absorb(done);
        }
        let records = self.give(most);
        // The next fetch runs while the caller works.
        self.start_tasks();
        Ok(records)
    }

    fn give(&mut self, most: usize) -> Vec<ConsumedRecord> {
        let mut records = Vec::new();
        while let Some((partition, _, unread)) = self.unread.front_mut().filter(|_| records.len() < most) {
            let Some(Reading { place: Place::At { given, .. }, .. }) = self.readings.get_mut(partition) else {
                unreachable!("a partition's unread records go when its position does")
            };
            self.moves += 1;
            match unread.take(partition, given, most, &mut records) {
                Ok(false) => break,
                Ok(true) => (_, self.may_have_work) = (self.unread.pop_front(), true),
                Err(error) => {
                    let (partition, offset) = (partition.clone(), given.offset);
                    drop(self.restart(&partition, None));
                    self.failure =
                        Some(Error::Unreadable { partition, offset, bytes: None, reason: error.to_string() });
                    break;
                }
            }
        }
        records
    }

    fn absorb(&mut self, Done { ticket, leader, results }: Done) {
        self.busy_leaders.retain(|busy| Some(*busy) != leader);
        self.may_have_work = true;
        for (partition, result) in results {
            let Some(reading) = self.readings.get_mut(&partition).filter(|each| each.ticket == Some(ticket)) else {
                continue;
            };
            reading.ticket = None;
            let stalled = reading.stalled.take();
            match result {
                Ok(progress) => self.failure = self.progress(partition, progress).err().or(self.failure.take()),
                Err(error) if error.is_retriable() || matches!(error, Error::TimedOut { .. }) => {
                    let mut warn_at = stalled.map_or(Some(Instant::now() + WARNING_DELAY), |(warn_at, _)| warn_at);
                    if warn_at.take_if(|time| *time <= Instant::now()).is_some() {
                        tracing::warn!("still trying to read {partition}: {error}");
                    }
                    reading.stalled = Some((warn_at, error));
                }
                Err(error) if error.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE) => {
                    self.failure = self.lose_place(partition, Mark::at(-1)).err().or(self.failure.take());
                }
                Err(error) => self.failure = Some(error),
            }
        }
    }

    fn progress(&mut self, partition: TopicPartition, progress: Progress) -> Result<()> {
        match progress {
            Progress::None => {}
            Progress::Located(mark) => _ = self.restart(&partition, Some(Place::at(mark)))?,
            Progress::Answered { answer: Answer::PartsAt(fork), .. } => self.lose_place(partition, fork)?,
            Progress::Answered { leader, leader_epoch, answer: Answer::Records(fetched) } => {
                if let Some(Reading { place: Place::At { ahead, checked_in, .. }, .. }) =
                    self.readings.get_mut(&partition)
                {
                    let unread = Unread::new(*fetched);
                    *ahead = unread.end().filter(|end| end.offset > ahead.offset).unwrap_or(*ahead);
                    *checked_in = Some(leader_epoch);
                    self.unread.extend((unread.size() > 0).then_some((partition, leader, unread)));
                }
            }
        }
        Ok(())
    }

    /// The log does not hold the place that was asked for. `fork` is where it was cut, or has the offset -1.
    fn lose_place(&mut self, partition: TopicPartition, fork: Mark) -> Result<()> {
        let Some(Place::At { given, ahead, .. }) = self.readings.get(&partition).map(|reading| reading.place) else {
            return Ok(());
        };
        if given != ahead && fork.offset >= 0 {
            // The caller may not have seen what was cut. The next round asks about its own position.
            return self.restart(&partition, None).map(drop);
        } else if given != ahead && self.unread.iter().any(|(key, ..)| *key == partition) {
            // What was fetched in time is given first, and the next round finds the same.
            return Ok(());
        }
        let (key, position) = (partition.clone(), given.offset);
        let error = match fork.offset {
            ..0 => Error::OutOfRange { partition, position },
            cut_at => Error::Truncated { partition, position, cut_at },
        };
        let Some(reset) = self.settings.reset else { return Err(error) };
        let (place, onward) = match reset {
            _ if fork.offset >= 0 => (Place::at(fork), "there"),
            Position::End => (Place::Sought(Sought::Position(reset)), "its end"),
            _ => (Place::Sought(Sought::Position(reset)), "its oldest"),
        };
        tracing::warn!("{error}; going on from {onward}");
        self.restart(&key, Some(place)).map(drop)
    }

    fn start_tasks(&mut self) {
        if !std::mem::take(&mut self.may_have_work) {
            return;
        }
        // A leader is asked again only when little of its last answer is left. That bounds the memory, and keeps a
        // fetch of idle partitions alone from holding up the busy ones.
        let mut unread_bytes: HashMap<i32, usize> = HashMap::new();
        self.unread.iter().for_each(|(_, leader, unread)| *unread_bytes.entry(*leader).or_default() += unread.size());
        let is_free = |leader| {
            !self.busy_leaders.contains(&leader)
                && unread_bytes.get(&leader).is_none_or(|bytes| *bytes <= self.settings.fetch.partition_bytes as usize)
        };
        self.last_ticket += 1;
        let (ticket, mut sought) = (self.last_ticket, Vec::new());
        let mut fetches: HashMap<Option<i32>, Vec<Wanted>> = HashMap::new();
        for (partition, reading) in self.readings.iter_mut().filter(|(_, reading)| reading.ticket.is_none()) {
            let (leader, leader_epoch) = self.client.routes().leader_and_epoch(partition).unzip();
            match reading.place {
                Place::Sought(at) => sought.push((partition.clone(), at)),
                Place::At { ahead, checked_in, .. } if !reading.is_paused && leader.is_none_or(is_free) => {
                    fetches.entry(leader).or_default().push(Wanted {
                        partition: partition.clone(),
                        from: ahead,
                        leader_epoch: leader_epoch.unwrap_or(-1),
                        is_checked: checked_in == leader_epoch,
                    });
                }
                Place::At { .. } => continue,
            }
            reading.ticket = Some(ticket);
        }
        if !sought.is_empty() {
            let (admin, coordinator, settings) =
                (Admin::new(&self.client), self.coordinator.clone(), self.settings.clone());
            self.tasks.spawn(async move {
                let found = locate(&admin, coordinator.as_ref(), &settings, sought).await.into_iter();
                let results = found.map(|(partition, mark)| (partition, mark.map(Progress::Located))).collect();
                Done { ticket, leader: None, results }
            });
        }
        for (leader, wanted) in fetches {
            self.busy_leaders.extend(leader);
            self.tasks.spawn(fetch_from(self.client.clone(), self.settings.clone(), ticket, leader, wanted));
        }
    }
}

async fn fetch_from(
    client: Client,
    settings: Arc<Settings>,
    ticket: u64,
    leader: Option<i32>,
    wanted: Vec<Wanted>,
) -> Done {
    let asked: Vec<_> = wanted.iter().map(|each| (each.partition.clone(), each.leader_epoch)).collect();
    let mut answers = match leader {
        Some(leader) => fetch::fetch(&client, settings.fetch, leader, wanted).await,
        None => HashMap::new(),
    };
    let results = asked.into_iter().map(|(partition, leader_epoch)| {
        let result = match (leader, answers.remove(&partition)) {
            (None, _) => client.routes().leader(&partition).map(|_| Progress::None),
            (Some(leader), Some(answer)) => answer.map(|answer| Progress::Answered { leader, leader_epoch, answer }),
            (_, None) => Ok(Progress::None),
        };
        (partition, result)
    });
    let results: Vec<_> = results.collect();
    let failed = results.iter().filter(|(_, result)| result.as_ref().is_err_and(Error::is_retriable));
    let failed: Vec<_> = failed.map(|(partition, _)| partition).collect();
    if !failed.is_empty() {
        client.refresh(failed.iter().copied()).await;
        // Without a pause, unless the new metadata names another leader to try.
        let has_moved = |key: &&TopicPartition| client.routes().leader(key).is_ok_and(|now| Some(now) != leader);
        if !failed.iter().all(has_moved) {
            sleep(settings.retry_backoff).await;
        }
    }
    Done { ticket, leader, results }
}
