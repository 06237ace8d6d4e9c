//! One round of requests to one leader.

use std::collections::HashMap;

use ottla_protocol::messages::*;

use super::settings::FetchLimits;
use crate::client::Lane;
use crate::coordinator::Mark;
use crate::{Client, Error, Result, TopicPartition, by_topic};

pub struct Wanted {
    pub partition: TopicPartition,
    pub from: Mark,
    /// The leader's epoch. A leader of any other refuses.
    pub leader_epoch: i32,
    /// Whether this leader is known to have the records before `from`.
    pub is_checked: bool,
}

pub enum Answer {
    Records(Box<FetchedPartition>),
    /// The leader's log parts here from the one that was read. The offset is -1 if it cannot say where.
    PartsAt(Mark),
}

pub async fn fetch(
    client: &Client,
    limits: FetchLimits,
    leader: i32,
    mut wanted: Vec<Wanted>,
) -> HashMap<TopicPartition, Result<Answer>> {
    let unchecked: Vec<_> = wanted.iter().filter(|each| !each.is_checked && each.from.epoch >= 0).collect();
    let mut answers = HashMap::new();
    if !unchecked.is_empty() {
        let mut ends = epoch_ends(client, limits, leader, &unchecked).await;
        for Wanted { partition, from, .. } in unchecked {
            match take(&mut ends, partition) {
                Ok(end) if end.offset >= from.offset => {}
                other => drop(answers.insert(partition.clone(), other.map(Answer::PartsAt))),
            }
        }
    }
    wanted.retain(|each| !answers.contains_key(&each.partition));
    if !wanted.is_empty() {
        // The first in a request is served first, so none may always be last.
        fastrand::shuffle(&mut wanted);
        let mut fetched = records(client, limits, leader, &wanted).await;
        for Wanted { partition, .. } in wanted {
            let answer = take(&mut fetched, &partition).map(|fetched| Answer::Records(Box::new(fetched)));
            answers.insert(partition, answer);
        }
    }
    answers
}

type Answers<T> = Result<HashMap<TopicPartition, Result<T>>>;

fn take<T>(answers: &mut Answers<T>, partition: &TopicPartition) -> Result<T> {
    answers.as_mut().map_err(|error| error.clone())?.remove(partition).ok_or_else(|| Error::unanswered(partition))?
}

async fn epoch_ends(client: &Client, limits: FetchLimits, leader: i32, wanted: &[&Wanted]) -> Answers<Mark> {
    let queries = wanted.iter().map(|Wanted { partition, from, leader_epoch, .. }| {
        let query = EpochQuery {
            partition: partition.partition,
            current_leader_epoch: *leader_epoch,
            leader_epoch: from.epoch,
        };
        (partition.clone(), query)
    });
    let topics = by_topic(queries).map(|(topic, partitions)| EpochQueryTopic { topic, partitions }).collect();
    let request = OffsetForLeaderEpochRequest { replica_id: -1, topics };
    let response =
        client.ask_leader(leader, Lane::Fetch, &wanted[0].partition, &request, limits.request_timeout).await?;
    let all = response.topics.iter().flat_map(|topic| topic.partitions.iter().map(|end| (&topic.topic, end)));
    let read = |(topic, end): (&String, &EpochEnd)| {
        let (partition, mark) =
            (TopicPartition::new(topic, end.partition), Mark { offset: end.end_offset, epoch: end.leader_epoch });
        let result = Error::check(end.error_code, None, &partition).map(|()| mark);
        (partition, result)
    };
    Ok(all.map(read).collect())
}

pub async fn records(
    client: &Client,
    limits: FetchLimits,
    leader: i32,
    wanted: &[Wanted],
) -> Answers<FetchedPartition> {
    let partitions = wanted.iter().map(|each| {
        let asked = FetchPartition {
            partition: each.partition.partition,
            current_leader_epoch: each.leader_epoch,
            fetch_offset: each.from.offset,
            partition_max_bytes: limits.partition_bytes,
            ..Default::default()
        };
        (each.partition.clone(), asked)
    });
    let mut topics: Vec<_> = by_topic(partitions)
        .map(|(topic, partitions)| FetchTopic { topic, partitions, ..Default::default() })
        .collect();
    fastrand::shuffle(&mut topics);
    let request = FetchRequest {
        max_wait_ms: limits.max_wait.as_millis() as i32,
        min_bytes: limits.min_bytes,
        isolation_level: limits.reads_committed.into(),
        max_bytes: limits.max_bytes,
        topics,
        ..Default::default()
    };
    let patience = limits.request_timeout + limits.max_wait;
    let response = client.ask_leader(leader, Lane::Fetch, &wanted[0].partition, &request, patience).await?;
    Error::check(response.error_code, None, "fetching")?;
    let mut answers = HashMap::new();
    for FetchedTopic { topic, partitions, .. } in response.responses {
        for fetched in partitions {
            let partition = TopicPartition::new(&topic, fetched.partition_index);
            let result = Error::check(fetched.error_code, None, &partition).map(|()| fetched);
            answers.insert(partition, result);
        }
    }
    Ok(answers)
}
