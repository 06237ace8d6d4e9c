//! A consumer that shares its topics' partitions with the other members of a group.

use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, Uuid};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::membership::{self, Held, Membership, Standing};
use super::{ConsumedRecord, Consumer, Isolation, Start};
use crate::client::{REQUEST_TIMEOUT, retry};
use crate::coordinator::Coordinator;
use crate::{Admin, Client, Error, Offsets, Result, TopicPartition};

/// It speaks the protocol of KIP-848, and can join a group of classic members too.
///
/// Partitions change hands only inside [`poll`](Self::poll). So if each poll's records are committed before the
/// next poll, no record is read twice unless a member dies.
pub struct GroupConsumer {
    client: Client,
    consumer: Consumer,
    first: Start,
    coordinator: Coordinator,
    member_id: String,
    topics: Vec<String>,
    standing: watch::Receiver<Standing>,
    held: watch::Sender<Held>,
    names: BTreeMap<(Uuid, i32), TopicPartition>,
    heartbeats: JoinHandle<()>,
}

/// A member as it stood at one moment, for [`Producer::send_offsets_to_transaction`](crate::Producer).
#[derive(Debug, Clone)]
pub struct GroupMember {
    pub(crate) group: String,
    pub(crate) id: String,
    pub(crate) epoch: i32,
}

impl GroupConsumer {
    /// `first` is where to begin in a partition for which the group has no offset. From an offset whose records are
    /// gone it goes on with the oldest, so that it skips nothing that is still there.
    pub fn join(client: &Client, group: &str, topics: &[&str], first: Start, isolation: Isolation) -> Self {
        let (coordinator, member_id) =
            (Coordinator::new(client, group), Uuid(fastrand::u128(..).to_be_bytes()).to_string());
        let (topics, (told, standing), held): (Vec<_>, _, watch::Sender<_>) = (
            topics.iter().map(ToString::to_string).collect(),
            watch::channel(Standing::default()),
            watch::Sender::default(),
        );
        let membership = Membership {
            coordinator: coordinator.clone(),
            member_id: member_id.clone(),
            topics: topics.clone(),
            standing: told,
            held: held.subscribe(),
        };
        let (consumer, heartbeats) =
            (Consumer::new(client, Start::Beginning, isolation), tokio::spawn(membership.keep()));
        Self {
            client: client.clone(),
            consumer,
            first,
            coordinator,
            member_id,
            topics,
            standing,
            held,
            names: BTreeMap::new(),
            heartbeats,
        }
    }

    /// Waits for at least one record. Safe to cancel.
    pub async fn poll(&mut self) -> Result<Vec<ConsumedRecord>> {
        loop {
            let standing = self.standing.borrow_and_update().clone();
            match self.adopt(standing).await {
                Err(Error::TimedOut { last, .. }) => tracing::warn!("still trying to take up partitions: {last}"),
                Err(error) if error.is_retriable() => tracing::warn!("still trying to take up partitions: {error}"),
                Err(error) => return Err(error),
                Ok(()) => tokio::select! {
                    records = self.consumer.poll() => return records,
                    _ = self.standing.changed() => {}
                },
            }
        }
    }

    pub fn member(&self) -> GroupMember {
        let Standing { epoch, life, .. } = *self.standing.borrow();
        // Once it has been thrown out, no epoch is right for what it read before.
        let epoch = if life == self.held.borrow().0 { epoch } else { 0 };
        GroupMember { group: self.coordinator.key.to_string(), id: self.member_id.clone(), epoch }
    }

    /// See [`Consumer::stalled`].
    pub fn stalled(&self) -> impl Iterator<Item = (&TopicPartition, &Error)> {
        self.consumer.stalled()
    }

    async fn adopt(&mut self, Standing { assigned, life, failure, .. }: Standing) -> Result<()> {
        failure.map_or(Ok(()), Err)?;
        let is_same_life = self.held.borrow().0 == life;
        self.names
            .extract_if(.., |key, _| !is_same_life || !assigned.contains(key))
            .for_each(|(_, partition)| self.consumer.unassign(&partition));
        // Claimed before they are taken up, or the coordinator could hand them on meanwhile.
        let now = (life, assigned.clone());
        self.held.send_if_modified(|held| std::mem::replace(held, now) != *held);
        if self.names.len() == assigned.len() {
            return Ok(());
        }

        let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
        let mut gained = BTreeMap::new();
        for topic in retry(REQUEST_TIMEOUT, || self.client.metadata(Some(&topics), false)).await?.topics {
            let keys = assigned.iter().filter(|key| key.0 == topic.topic_id && !self.names.contains_key(key));
            gained
                .extend(keys.map(|key| (*key, TopicPartition::new(topic.name.as_deref().unwrap_or_default(), key.1))));
        }
        let mut offsets = self.coordinator.committed(true).await?;
        if self.first == Start::End {
            // Committed at once, or records that come before the first commit could be skipped by the next owner.
            let unread: Vec<_> =
                gained.values().filter(|partition| !offsets.contains_key(partition)).cloned().collect();
            let ends = Admin::new(&self.client).offsets(&unread, self.consumer.isolation.end(), REQUEST_TIMEOUT).await;
            let ends = ends.into_iter().map(|(partition, end)| Ok((partition, end?))).collect::<Result<Offsets>>()?;
            if !self.commit(&ends).await? {
                return Ok(());
            }
            offsets.extend(ends);
        }
        for (key, partition) in gained {
            self.consumer
                .assign(partition.clone(), offsets.get(&partition).map_or(self.first, |offset| Start::Offset(*offset)));
            self.names.insert(key, partition);
        }
        Ok(())
    }

    /// Each offset is that of the next record to read. False if the group has gone on without this member; then
    /// the records will be read again, and the next poll joins anew.
    pub async fn commit(&self, offsets: &Offsets) -> Result<bool> {
        let mut standing = self.standing.clone();
        while !offsets.is_empty() {
            let Standing { epoch, life, .. } = *standing.borrow_and_update();
            if life != self.held.borrow().0 {
                return Ok(false);
            }
            match self.coordinator.commit(Some((&self.member_id, epoch)), offsets).await {
                // A heartbeat's answer with the new epoch is on its way.
                Err(error)
                    if error.code() == Some(ErrorCode::STALE_MEMBER_EPOCH) && standing.changed().await.is_ok() => {}
                Err(error) if membership::is_thrown_out(&error) => return Ok(false),
                result => return result.map(|()| true),
            }
        }
        Ok(true)
    }

    /// Hands the partitions to the others at once. If it is only dropped, they wait for its session to end.
    pub async fn leave(self) -> Result<()> {
        self.heartbeats.abort();
        membership::leave(&self.coordinator, &self.member_id).await
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        self.heartbeats.abort();
    }
}
