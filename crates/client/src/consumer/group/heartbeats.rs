//! Membership under KIP-848, where heartbeats carry everything.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use ottla_protocol::Uuid;
use ottla_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, PartitionsById, member_epoch,
};
use tokio::time::sleep;

use super::{Partitions, Session};
use crate::{Error, Result, TopicPartition, by_topic};

impl Session {
    pub(super) async fn stay_by_heartbeats(&mut self, assignor: &Option<String>) -> Result<Infallible> {
        self.standing.send_modify(|standing| {
            if standing.member_id.is_empty() {
                standing.member_id = Uuid(fastrand::u128(..).to_be_bytes()).to_string();
            }
        });
        // The ids that topics had when they were assigned. A topic that is made again has another.
        let (mut ids, mut target) = (BTreeMap::<String, Uuid>::new(), Vec::new());
        let mut news = self.standing.subscribe();
        loop {
            let (member_id, epoch, owned) = {
                let standing = news.borrow_and_update();
                // What is assigned may be taken up at any moment, so it counts as owned.
                let owned: Partitions = standing.held.union(&standing.assigned).cloned().collect();
                (standing.member_id.clone(), standing.epoch.unwrap_or(member_epoch::JOIN), owned)
            };
            let owned_by_id = by_topic(owned.iter().map(|key| (key.clone(), key.partition)))
                .filter_map(|(name, partitions)| Some(PartitionsById { topic_id: *ids.get(&name)?, partitions }));
            // Always states everything, so that a lost answer needs no special care.
            let request = ConsumerGroupHeartbeatRequest {
                member_epoch: epoch,
                rebalance_timeout_ms: self.settings.max_poll_interval.as_millis() as i32,
                topic_partitions: Some(owned_by_id.collect()),
                subscribed_topic_names: Some(self.topics().into_keys().collect()),
                server_assignor: assignor.clone(),
                ..self.heartbeat_request(&member_id)
            };
            let response = match self.coordinator.try_ask(&request, checked).await {
                Err(error) if error.is_retriable() => {
                    sleep(self.settings.retry_backoff).await;
                    continue;
                }
                response => response?,
            };
            self.standing.send_modify(|standing| standing.epoch = Some(response.member_epoch));
            target = response.assignment.map_or(target, |assignment| assignment.topic_partitions);
            let is_whole = self.adopt(&target, &mut ids).await;

            let interval = Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64);
            let has_news = news.wait_for(|now| now.held.union(&now.assigned).ne(&owned));
            tokio::select! {
                () = sleep(if is_whole { interval } else { interval.min(self.settings.retry_backoff) }) => {}
                () = async { drop(has_news.await) } => {}
                Ok(()) = self.topics.changed() => {}
            }
        }
    }

    /// Makes the target the assignment. False if a part of it has to wait.
    async fn adopt(&self, target: &[PartitionsById], ids: &mut BTreeMap<String, Uuid>) -> bool {
        let name_of = |id| self.client.routes().topic_name(id);
        if target.iter().any(|topic| name_of(topic.topic_id).is_none()) {
            let names: Vec<_> = self.topics.borrow().iter().flatten().map(|(name, _)| name.clone()).collect();
            drop(self.client.metadata(Some(&names.iter().map(String::as_str).collect::<Vec<_>>()), false).await);
        }
        let mut is_whole = true;
        self.standing.send_modify(|standing| {
            standing.assigned.clear();
            for PartitionsById { topic_id, partitions } in target {
                let is_in_use = |name: &String| {
                    ids.get(name) != Some(topic_id) && standing.held.iter().any(|key| *key.topic == **name)
                };
                let Some(name) = name_of(*topic_id).filter(|name| !is_in_use(name)) else {
                    is_whole = false;
                    continue;
                };
                standing.assigned.extend(partitions.iter().map(|index| TopicPartition::new(&name, *index)));
                ids.insert(name, *topic_id);
            }
        });
        is_whole
    }

    pub(super) async fn leave_by_heartbeat(&self, member_id: &str, steps_out: bool) -> Result<()> {
        let member_epoch = if steps_out { member_epoch::STEP_OUT } else { member_epoch::LEAVE };
        let request = ConsumerGroupHeartbeatRequest { member_epoch, ..self.heartbeat_request(member_id) };
        self.coordinator.ask(&request, checked).await.map(drop)
    }

    fn heartbeat_request(&self, member_id: &str) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group_id: self.coordinator.key.to_string(),
            member_id: member_id.into(),
            instance_id: self.settings.instance_id.clone(),
            ..Default::default()
        }
    }
}

fn checked(response: ConsumerGroupHeartbeatResponse) -> Result<ConsumerGroupHeartbeatResponse> {
    Error::check(response.error_code, response.error_message.clone(), "the group's heartbeat").map(|()| response)
}
