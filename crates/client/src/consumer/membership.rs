//! Staying in a group under KIP-848: heartbeats in the background, and what they bring.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, PartitionsById, member_epoch,
};
use ottla_protocol::{ErrorCode, Uuid};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::client::RETRY_DELAY;
use crate::coordinator::Coordinator;
use crate::{Error, Result};

/// How long the coordinator waits for this member to give a partition up.
const REBALANCE_TIMEOUT_MS: i32 = 300_000;

pub type Partitions = BTreeSet<(Uuid, i32)>;

/// What the coordinator last said.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Standing {
    pub epoch: i32,
    pub assigned: Partitions,
    /// Rises when the member is thrown out. What it held until then may have been read by others since.
    pub life: u64,
    pub failure: Option<Error>,
}

/// What the consumer is reading, and in which life it was given that.
pub type Held = (u64, Partitions);

pub struct Membership {
    pub coordinator: Coordinator,
    pub member_id: String,
    pub topics: Vec<String>,
    pub standing: watch::Sender<Standing>,
    pub held: watch::Receiver<Held>,
}

impl Membership {
    pub async fn keep(mut self) {
        loop {
            let Standing { epoch, life, .. } = *self.standing.borrow();
            // It joins again only once the consumer has let go of everything.
            let Ok(held) = self.held.wait_for(|(held_in, _)| *held_in == life).await.map(|held| held.1.clone()) else {
                return;
            };
            match self.heartbeat(epoch, &held).await {
                Ok(response) => {
                    let topics = response.assignment.map(|assignment| assignment.topic_partitions.into_iter());
                    let assigned = topics.map(|topics| {
                        topics.flat_map(|t| t.partitions.into_iter().map(move |index| (t.topic_id, index))).collect()
                    });
                    self.standing.send_modify(|standing| {
                        standing.epoch = response.member_epoch;
                        standing.assigned = assigned.unwrap_or_else(|| std::mem::take(&mut standing.assigned));
                    });
                    drop(
                        timeout(
                            Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64),
                            self.held.changed(),
                        )
                        .await,
                    );
                }
                Err(error) if is_thrown_out(&error) => {
                    tracing::warn!("joining group {} again: {error}", self.coordinator.key);
                    self.standing.send_replace(Standing { life: life + 1, ..Standing::default() });
                }
                Err(error) if error.is_retriable() => sleep(RETRY_DELAY * 2).await,
                Err(error) => return self.standing.send_modify(|standing| standing.failure = Some(error)),
            }
        }
    }

    /// Always states everything, so that a lost answer needs no special care.
    async fn heartbeat(&self, member_epoch: i32, held: &Partitions) -> Result<ConsumerGroupHeartbeatResponse> {
        let held: Vec<_> = held.iter().collect();
        let by_topic = held
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| PartitionsById { topic_id: same[0].0, partitions: same.iter().map(|key| key.1).collect() });
        let request = ConsumerGroupHeartbeatRequest {
            member_epoch,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            subscribed_topic_names: Some(self.topics.clone()),
            topic_partitions: Some(by_topic.collect()),
            ..request(&self.coordinator, &self.member_id)
        };
        self.coordinator.try_ask(&request, checked).await
    }
}

pub fn is_thrown_out(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_MEMBER_EPOCH))
}

pub async fn leave(coordinator: &Coordinator, member_id: &str) -> Result<()> {
    match coordinator
        .ask(
            &ConsumerGroupHeartbeatRequest { member_epoch: member_epoch::LEAVE, ..request(coordinator, member_id) },
            checked,
        )
        .await
    {
        Err(error) if !is_thrown_out(&error) => Err(error),
        _ => Ok(()),
    }
}

fn request(coordinator: &Coordinator, member_id: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: coordinator.key.to_string(),
        member_id: member_id.into(),
        ..Default::default()
    }
}

fn checked(response: ConsumerGroupHeartbeatResponse) -> Result<ConsumerGroupHeartbeatResponse> {
    Error::check(response.error_code, response.error_message.clone(), "the group's heartbeat").map(|()| response)
}
