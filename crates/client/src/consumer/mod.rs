//! Reading partitions from their leaders.

mod decode;
mod group;
mod membership;
mod peek;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::ErrorCode;
use ottla_protocol::messages::{FetchPartition, FetchRequest, FetchTopic, FetchedPartition};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub use self::group::{GroupConsumer, GroupMember};
use crate::admin::OffsetAt;
use crate::client::{Lane, RETRY_DELAY, WARNING_DELAY};
use crate::{Admin, Client, Error, Result, TopicPartition, by_topic};

const MAX_WAIT_MS: i32 = 500;
const PARTITION_FETCH_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 16 << 20;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConsumedRecord {
    pub partition: TopicPartition,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// The time is the broker's rather than the producer's.
    pub has_log_append_time: bool,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    Beginning,
    End,
    Offset(i64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Isolation {
    /// Every record, even of transactions that are open or were aborted.
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

impl Isolation {
    /// Where a partition ends for a reader at this level.
    pub fn end(self) -> OffsetAt {
        if self == Self::ReadCommitted { OffsetAt::LastStable } else { OffsetAt::Latest }
    }
}

pub struct Consumer {
    client: Client,
    isolation: Isolation,
    /// Where to go on from a position that is out of range.
    reset: Start,
    positions: BTreeMap<TopicPartition, Start>,
    /// The partitions that a task is working on.
    busy: HashSet<TopicPartition>,
    /// At most one fetch per leader, since the second would wait behind the first.
    busy_leaders: HashSet<i32>,
    tasks: JoinSet<Done>,
    /// The partitions whose last attempt failed: when to warn of it, and why.
    stalled: BTreeMap<TopicPartition, (Option<Instant>, Error)>,
    /// Reported once the records before it have been.
    failure: Option<Error>,
}

/// A task's results, each with the position that it started from.
struct Done {
    leader: Option<i32>,
    results: Vec<(TopicPartition, Start, Result<Progress>)>,
}

enum Progress {
    Located(i64),
    Fetched(Box<FetchedPartition>),
}

impl Consumer {
    /// `reset` is `Beginning` or `End`: where to go on when the records at a position are gone.
    pub fn new(client: &Client, reset: Start, isolation: Isolation) -> Self {
        let (positions, busy, busy_leaders, tasks, stalled, failure) = Default::default();
        Self { client: client.clone(), isolation, reset, positions, busy, busy_leaders, tasks, stalled, failure }
    }

    /// Begins to read a partition, or moves to another place in it.
    pub fn assign(&mut self, partition: TopicPartition, start: Start) {
        self.positions.insert(partition, start);
    }

    pub fn unassign(&mut self, partition: &TopicPartition) {
        self.positions.remove(partition);
        self.stalled.remove(partition);
    }

    /// The partitions that cannot be read at present, each with its last failure. `poll` keeps trying them.
    pub fn stalled(&self) -> impl Iterator<Item = (&TopicPartition, &Error)> {
        self.stalled.iter().map(|(partition, (_, error))| (partition, error))
    }

    /// Waits for at least one record, through any broker's failure. Safe to cancel.
    pub async fn poll(&mut self) -> Result<Vec<ConsumedRecord>> {
        loop {
            let records = self.advance().await?;
            if !records.is_empty() {
                return Ok(records);
            }
        }
    }

    /// The offset of the next record to be given. `None` until a start at the beginning or end has been looked up.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        if let Some(Start::Offset(offset)) = self.positions.get(partition) { Some(*offset) } else { None }
    }

    /// Like [`poll`](Self::poll), but it also returns when only a position may have moved, as past a marker.
    pub async fn advance(&mut self) -> Result<Vec<ConsumedRecord>> {
        let mut records = Vec::new();
        self.failure.take().map_or(Ok(()), Err)?;
        self.start_tasks();
        let Some(done) = self.tasks.join_next().await else { return std::future::pending().await };
        let done = done.map_err(|_| Error::Invalid("the runtime is shutting down".into()))?;
        self.busy_leaders.retain(|leader| Some(*leader) != done.leader);
        for (partition, from, result) in done.results {
            self.busy.remove(&partition);
            if self.positions.get(&partition) == Some(&from) {
                self.failure = self.take(&partition, result, &mut records).err().or(self.failure.take());
            }
        }
        // The next fetch runs while the caller works.
        self.start_tasks();
        Ok(records)
    }

    fn take(
        &mut self,
        partition: &TopicPartition,
        result: Result<Progress>,
        records: &mut Vec<ConsumedRecord>,
    ) -> Result<()> {
        let Some(position) = self.positions.get_mut(partition) else { return Ok(()) };
        let stalled = self.stalled.remove(partition);
        match (result, position) {
            (Ok(Progress::Located(offset)), position) => *position = Start::Offset(offset),
            (Ok(Progress::Fetched(fetched)), Start::Offset(offset)) => {
                decode::decode(partition, *fetched, offset, records).map_err(|error| {
                    Error::Protocol(format!("{partition} cannot be read at offset {offset}: {error}"))
                })?;
            }
            (Err(error), position)
                if error.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE) && !matches!(self.reset, Start::Offset(_)) =>
            {
                tracing::warn!(
                    "{partition} no longer has the next record; going on from its {}",
                    if self.reset == Start::End { "end" } else { "oldest" }
                );
                *position = self.reset;
            }
            (Err(error), _) if !error.is_retriable() => return Err(error),
            (Err(error), _) => {
                let mut warn_at = stalled.map_or(Some(Instant::now() + WARNING_DELAY), |(warn_at, _)| warn_at);
                if warn_at.take_if(|time| *time <= Instant::now()).is_some() {
                    tracing::warn!("still trying to read {partition}: {error}");
                }
                self.stalled.insert(partition.clone(), (warn_at, error));
            }
            (Ok(Progress::Fetched(_)), _) => {}
        }
        Ok(())
    }

    fn start_tasks(&mut self) {
        let mut fetches: HashMap<Option<i32>, Vec<(TopicPartition, i64)>> = HashMap::new();
        let (mut beginnings, mut ends) = (Vec::new(), Vec::new());
        for (partition, position) in &self.positions {
            let leader = self.client.routes().leader(partition).ok();
            let must_wait = matches!(position, Start::Offset(_))
                && leader.is_some_and(|leader| self.busy_leaders.contains(&leader));
            if must_wait || !self.busy.insert(partition.clone()) {
                continue;
            }
            match position {
                Start::Beginning => beginnings.push(partition.clone()),
                Start::End => ends.push(partition.clone()),
                Start::Offset(offset) => fetches.entry(leader).or_default().push((partition.clone(), *offset)),
            }
        }
        for (start, partitions) in
            [(Start::Beginning, beginnings), (Start::End, ends)].into_iter().filter(|(_, all)| !all.is_empty())
        {
            self.tasks.spawn(locate(Admin::new(&self.client), self.isolation, start, partitions));
        }
        for (leader, wanted) in fetches {
            self.busy_leaders.extend(leader);
            self.tasks.spawn(fetch(self.client.clone(), self.isolation, leader, wanted));
        }
    }
}

async fn locate(admin: Admin, isolation: Isolation, start: Start, partitions: Vec<TopicPartition>) -> Done {
    let at = if start == Start::Beginning { OffsetAt::Earliest } else { isolation.end() };
    let offsets = admin.offsets(&partitions, at, Duration::from_millis(MAX_WAIT_MS as u64)).await;
    Done {
        leader: None,
        results: offsets
            .into_iter()
            .map(|(partition, offset)| (partition, start, offset.map(Progress::Located)))
            .collect(),
    }
}

async fn fetch(
    client: Client,
    isolation: Isolation,
    leader: Option<i32>,
    mut wanted: Vec<(TopicPartition, i64)>,
) -> Done {
    // The first in a request is served first, so none may always be last.
    fastrand::shuffle(&mut wanted);
    let mut answers = match leader {
        Some(leader) => ask(&client, isolation, leader, &wanted, MAX_WAIT_MS, PARTITION_FETCH_BYTES).await,
        None => Err(Error::refused(ErrorCode::LEADER_NOT_AVAILABLE, "no leader")),
    };
    let results = wanted.into_iter().map(|(partition, offset)| {
        let fetched = answers
            .as_mut()
            .map_err(|error| error.clone())
            .and_then(|all| all.remove(&partition).ok_or_else(|| Error::unanswered(&partition)));
        let checked = fetched.and_then(|fetched| {
            Error::check(fetched.error_code, None, &partition).map(|()| Progress::Fetched(Box::new(fetched)))
        });
        (partition, Start::Offset(offset), checked)
    });
    let results: Vec<_> = results.collect();
    let failed: Vec<_> = results
        .iter()
        .filter(|(.., result)| result.as_ref().is_err_and(Error::is_retriable))
        .map(|(key, ..)| key)
        .collect();
    if !failed.is_empty() {
        sleep(RETRY_DELAY * 2).await;
        client.refresh(failed).await;
    }
    Done { leader, results }
}

async fn ask(
    client: &Client,
    isolation: Isolation,
    leader: i32,
    wanted: &[(TopicPartition, i64)],
    max_wait_ms: i32,
    partition_max_bytes: i32,
) -> Result<HashMap<TopicPartition, FetchedPartition>> {
    let partitions = wanted.iter().map(|(key, fetch_offset)| {
        let fetch_offset = *fetch_offset;
        (
            key.clone(),
            FetchPartition { partition: key.partition, fetch_offset, partition_max_bytes, ..Default::default() },
        )
    });
    let mut topics: Vec<_> = by_topic(partitions)
        .map(|(topic, partitions)| FetchTopic { topic, partitions, ..Default::default() })
        .collect();
    fastrand::shuffle(&mut topics);
    let request = FetchRequest {
        max_wait_ms,
        min_bytes: 1,
        isolation_level: isolation as i8,
        max_bytes: FETCH_BYTES,
        topics,
        ..Default::default()
    };
    let response = client.ask_leader(leader, Lane::Fetch, &wanted[0].0, &request).await?;
    Error::check(response.error_code, None, "fetching")?;
    let mut answers = HashMap::new();
    for topic in response.responses {
        answers.extend(
            topic
                .partitions
                .into_iter()
                .map(|fetched| (TopicPartition::new(&topic.topic, fetched.partition_index), fetched)),
        );
    }
    Ok(answers)
}
