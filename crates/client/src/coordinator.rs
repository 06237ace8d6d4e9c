//! Requests to the coordinator of a group or a transaction, wherever it has moved.

use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::messages::*;
use ottla_protocol::{ErrorCode, Request};
use parking_lot::Mutex;

use crate::client::{Lane, REQUEST_TIMEOUT, retry};
use crate::{Client, Error, Offsets, Result, TopicPartition, by_topic, routes};

/// A coordinator answers within twice the five seconds that it waits for a load and for a commit.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(11);

#[derive(Clone)]
pub struct Coordinator {
    client: Client,
    /// The group's id, or the transactional id.
    pub key: Arc<str>,
    key_type: i8,
    broker: Arc<Mutex<Option<i32>>>,
}

impl Coordinator {
    pub fn new(client: &Client, group: &str) -> Self {
        Self { client: client.clone(), key: group.into(), key_type: 0, broker: Arc::default() }
    }

    pub fn of_transaction(client: &Client, id: &str) -> Self {
        Self { key_type: 1, ..Self::new(client, id) }
    }

    async fn find(&self) -> Result<i32> {
        let request = FindCoordinatorRequest {
            key: self.key.to_string(),
            key_type: self.key_type,
            coordinator_keys: vec![self.key.to_string()],
        };
        let FindCoordinatorResponse { error_code, error_message, node_id, host, port, coordinators, .. } =
            self.client.ask_any(&request).await?;
        let older = || ottla_protocol::messages::Coordinator {
            key: String::new(),
            node_id,
            host,
            port,
            error_code,
            error_message,
        };
        let found = coordinators.into_iter().next().unwrap_or_else(older);
        Error::check(found.error_code, found.error_message, "finding the coordinator")?;
        self.client.routes().brokers.insert(found.node_id, routes::address(&found.host, found.port));
        Ok(found.node_id)
    }

    /// One attempt. `read` turns the response into a result; after a retriable error the coordinator is found anew.
    pub async fn try_ask<R: Request, T>(&self, request: &R, read: impl Fn(R::Response) -> Result<T>) -> Result<T> {
        let attempt = async {
            let known = *self.broker.lock();
            let broker = match known {
                Some(broker) => broker,
                None => self.find().await?,
            };
            *self.broker.lock() = Some(broker);
            read(self.client.broker(broker, Lane::Coordinator).await?.send(request, ATTEMPT_TIMEOUT).await?)
        };
        attempt.await.inspect_err(|error| {
            if error.is_retriable() {
                *self.broker.lock() = None;
                self.client.ask_another_next();
            }
        })
    }

    pub async fn ask<R: Request, T>(&self, request: &R, read: impl Fn(R::Response) -> Result<T>) -> Result<T> {
        retry(REQUEST_TIMEOUT, || self.try_ask(request, &read)).await
    }

    /// Every offset that the group has committed. With `require_stable`, it waits for transactions that may move them.
    pub async fn committed(&self, require_stable: bool) -> Result<Offsets> {
        let group_id = self.key.to_string();
        let groups = vec![OffsetFetchGroup { group_id: group_id.clone(), ..Default::default() }];
        let read = |response: OffsetFetchResponse| {
            let (error_code, topics) = response
                .groups
                .into_iter()
                .next()
                .map_or((response.error_code, response.topics), |g| (g.error_code, g.topics));
            Error::check(error_code, None, "fetching offsets")?;
            let mut offsets = Offsets::new();
            for (topic, committed) in
                topics.iter().flat_map(|topic| topic.partitions.iter().map(move |each| (topic, each)))
            {
                let partition = TopicPartition::new(&topic.name, committed.partition_index);
                Error::check(committed.error_code, None, &partition)?;
                offsets.extend((committed.committed_offset >= 0).then_some((partition, committed.committed_offset)));
            }
            Ok(offsets)
        };
        self.ask(&OffsetFetchRequest { group_id, topics: None, groups, require_stable }, read).await
    }

    /// `member` is an id and an epoch. Without one, the group must have no members.
    pub async fn commit(&self, member: Option<(&str, i32)>, offsets: &Offsets) -> Result<()> {
        let (member_id, epoch) = member.unwrap_or(("", -1));
        let partitions = offsets.iter().map(|(key, offset)| {
            (
                key.clone(),
                CommitPartition { partition_index: key.partition, committed_offset: *offset, ..Default::default() },
            )
        });
        let request = OffsetCommitRequest {
            group_id: self.key.to_string(),
            generation_id_or_member_epoch: epoch,
            member_id: member_id.into(),
            topics: by_topic(partitions)
                .map(|(name, partitions)| CommitTopic { name, partitions, ..Default::default() })
                .collect(),
            ..Default::default()
        };
        let read = |response: OffsetCommitResponse| {
            let codes =
                response.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code);
            Error::check(
                codes.into_iter().find(|code| code.is_error()).unwrap_or(ErrorCode::NONE),
                None,
                "committing offsets",
            )
        };
        self.ask(&request, read).await
    }
}
