use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use ottla_protocol::messages::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic, offset_query};
use tokio::time::{Instant, sleep};

use super::Admin;
use crate::client::{Lane, REQUEST_TIMEOUT, RETRY_DELAY};
use crate::{Error, Result, TopicPartition, by_topic};

#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum OffsetAt {
    Earliest,
    Latest,
    /// Where a reader of committed records must stop: the latest, or the start of the oldest open transaction.
    LastStable,
    /// The first record at or after this time, in milliseconds since 1970. The offset is -1 if there is none.
    Time(i64),
}

impl Admin {
    /// An offset, or the last failure, for each partition. Partitions without a leader are retried for `patience`.
    pub async fn offsets(
        &self,
        partitions: &[TopicPartition],
        at: OffsetAt,
        patience: Duration,
    ) -> BTreeMap<TopicPartition, Result<i64>> {
        let (started, mut results, mut open) = (Instant::now(), BTreeMap::new(), partitions.to_vec());
        for attempt in 0.. {
            let mut by_leader: HashMap<i32, Vec<TopicPartition>> = HashMap::new();
            for partition in open {
                match self.client.routes().leader(&partition) {
                    Ok(leader) => by_leader.entry(leader).or_default().push(partition),
                    Err(error) => drop(results.insert(partition, Err(error))),
                }
            }
            results.extend(
                join_all(by_leader.iter().map(|(leader, led)| self.ask_offsets(*leader, led, at)))
                    .await
                    .into_iter()
                    .flatten(),
            );
            let failed = results.iter().filter(|(_, result)| result.as_ref().is_err_and(Error::is_retriable));
            open = failed.map(|(partition, _)| partition.clone()).collect();
            if open.is_empty() || attempt > 0 && started.elapsed() >= patience {
                break;
            }
            if attempt > 0 {
                sleep(RETRY_DELAY * 2).await;
            }
            self.client.refresh(&open).await;
        }
        results
    }

    async fn ask_offsets(
        &self,
        leader: i32,
        partitions: &[TopicPartition],
        at: OffsetAt,
    ) -> Vec<(TopicPartition, Result<i64>)> {
        let timestamp = match at {
            OffsetAt::Earliest => offset_query::EARLIEST,
            OffsetAt::Latest | OffsetAt::LastStable => offset_query::LATEST,
            OffsetAt::Time(time) => time.max(0),
        };
        let query = |key: &TopicPartition| {
            (key.clone(), ListOffsetsPartition { partition_index: key.partition, timestamp, ..Default::default() })
        };
        let topics = by_topic(partitions.iter().map(query))
            .map(|(name, partitions)| ListOffsetsTopic { name, partitions })
            .collect();
        let request = ListOffsetsRequest {
            topics,
            isolation_level: (at == OffsetAt::LastStable).into(),
            timeout_ms: super::CHANGE_TIMEOUT_MS,
            ..Default::default()
        };
        let answers = self.client.ask_leader(leader, Lane::Quick, &partitions[0], &request, REQUEST_TIMEOUT).await.map(
            |response| {
                let all = response
                    .topics
                    .iter()
                    .flat_map(|topic| topic.partitions.iter().map(|listed| (&topic.name, listed)));
                all.map(|(topic, listed)| {
                    (TopicPartition::new(topic, listed.partition_index), (listed.error_code, listed.offset))
                })
                .collect::<HashMap<_, _>>()
            },
        );
        let result = |partition| {
            let (code, offset) =
                *answers.as_ref().map_err(Clone::clone)?.get(partition).ok_or_else(|| Error::unanswered(partition))?;
            Error::check(code, None, partition).map(|()| offset)
        };
        partitions.iter().map(|partition| (partition.clone(), result(partition))).collect()
    }
}
