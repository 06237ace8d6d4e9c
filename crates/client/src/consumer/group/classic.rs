//! Membership of a classic group: all join, the leader assigns, all sync, and heartbeats say when to do it again.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use ottla_protocol::ErrorCode;
use ottla_protocol::embedded::{self, Assignment, CONSUMER_PROTOCOL, Subscription};
use ottla_protocol::messages::*;
use tokio::time::sleep;

use super::assignors::{Assignor, Candidate};
use super::topics::MISSING_TOPIC_INTERVAL;
use super::{Partitions, Session};
use crate::{Error, Result, TopicPartition, by_topic};

const SUBSCRIPTION_VERSION: i16 = 3;
/// How much longer than the rebalance timeout a join may take.
const JOIN_GRACE: Duration = Duration::from_secs(5);

/// How many partitions each topic had when this member, as the leader, shared them out.
type Shared = BTreeMap<String, usize>;

impl Session {
    pub(super) async fn stay_classic(
        &mut self,
        assignors: &[Assignor],
        session_timeout: Duration,
        interval: Duration,
    ) -> Result<Infallible> {
        let is_cooperative = assignors.iter().all(|assignor| *assignor == Assignor::CooperativeSticky);
        loop {
            if !is_cooperative {
                self.standing.send_modify(|standing| standing.assigned.clear());
            }
            self.await_handover(interval).await?;
            let (topics, owned) = (self.topics(), self.standing.borrow().assigned.clone());
            let (assigned, shared) = match self.rebalance(assignors, session_timeout, topics.keys(), &owned).await {
                Err(error) if error.code() == Some(ErrorCode::MEMBER_ID_REQUIRED) => continue,
                Err(error) if error.is_retriable() || error.code() == Some(ErrorCode::REBALANCE_IN_PROGRESS) => {
                    sleep(self.settings.retry_backoff).await;
                    continue;
                }
                outcome => outcome?,
            };
            // What it gave up can go to others only in a second round.
            let is_settled = owned.is_subset(&assigned);
            self.standing.send_modify(|standing| standing.assigned = assigned);
            if is_settled {
                tokio::select! {
                    ended = self.beat_until_rebalance(interval) => ended?,
                    () = self.await_new_topics(&shared) => {}
                }
            }
        }
    }

    /// Keeps the session alive until the consumer has let go of what is no longer assigned.
    async fn await_handover(&self, interval: Duration) -> Result<()> {
        let mut news = self.standing.subscribe();
        let beat = async {
            loop {
                self.beat_until_rebalance(interval).await?;
            }
        };
        tokio::select! {
            () = async { drop(news.wait_for(|standing| standing.held.is_subset(&standing.assigned)).await) } => Ok(()),
            failed = beat => failed,
        }
    }

    async fn beat_until_rebalance(&self, interval: Duration) -> Result<()> {
        let mut pause = interval;
        loop {
            sleep(pause).await;
            let member = self.standing.borrow().member(&self.coordinator, &self.settings);
            let request = HeartbeatRequest {
                group_id: member.group,
                generation_id: member.epoch,
                member_id: member.id,
                group_instance_id: member.instance_id,
            };
            pause = match self.coordinator.try_ask(&request, |answer| self.check(answer.error_code)).await {
                Ok(()) => interval,
                Err(error) if error.code() == Some(ErrorCode::REBALANCE_IN_PROGRESS) => return Ok(()),
                Err(error) if error.is_retriable() => self.settings.retry_backoff,
                Err(error) => return Err(error),
            }
        }
    }

    /// Until this member's topics change or, for the leader, those of any member.
    async fn await_new_topics(&self, shared: &Shared) {
        let mut topics = self.topics.clone();
        let longest = if shared.values().any(|count| *count == 0) { MISSING_TOPIC_INTERVAL } else { Duration::MAX };
        loop {
            tokio::select! {
                Ok(()) = topics.changed() => return,
                () = sleep(self.settings.metadata_max_age.min(longest)), if !shared.is_empty() => {}
                else => std::future::pending().await,
            }
            if self.partition_counts(shared.keys()).await.is_ok_and(|now| now != *shared) {
                return;
            }
        }
    }

    async fn rebalance(
        &self,
        assignors: &[Assignor],
        session_timeout: Duration,
        topics: impl Iterator<Item = &String>,
        owned: &Partitions,
    ) -> Result<(Partitions, Shared)> {
        let (group_id, group_instance_id) = (self.coordinator.key.to_string(), self.settings.instance_id.clone());
        let (member_id, epoch) = (self.standing.borrow().member_id.clone(), self.standing.borrow().epoch);
        let subscription = Subscription {
            topics: topics.cloned().collect(),
            owned_partitions: listed(owned),
            generation_id: epoch.unwrap_or(-1),
            ..Default::default()
        };
        let metadata = embedded::encode_versioned(SUBSCRIPTION_VERSION, &subscription);
        let offer = |assignor: &Assignor| GroupProtocol { name: assignor.name().into(), metadata: metadata.clone() };
        let join = JoinGroupRequest {
            group_id: group_id.clone(),
            session_timeout_ms: session_timeout.as_millis() as i32,
            rebalance_timeout_ms: self.settings.max_poll_interval.as_millis() as i32,
            member_id,
            group_instance_id: group_instance_id.clone(),
            protocol_type: CONSUMER_PROTOCOL.into(),
            protocols: assignors.iter().map(offer).collect(),
            reason: None,
        };
        let patience = self.settings.max_poll_interval + JOIN_GRACE;
        let read = |joined: JoinGroupResponse| {
            if matches!(joined.error_code, ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED) {
                self.standing.send_modify(|standing| standing.member_id.clone_from(&joined.member_id));
            }
            self.check(joined.error_code).map(|()| joined)
        };
        let joined = self.coordinator.try_ask_patiently(&join, patience, read).await?;
        self.standing.send_modify(|standing| standing.epoch = Some(joined.generation_id));

        let (assignments, shared) = self.share_out(&joined).await?;
        let sync = SyncGroupRequest {
            group_id,
            generation_id: joined.generation_id,
            member_id: joined.member_id,
            group_instance_id,
            protocol_type: Some(CONSUMER_PROTOCOL.into()),
            protocol_name: joined.protocol_name,
            assignments,
        };
        let read = |synced: SyncGroupResponse| self.check(synced.error_code).map(|()| synced.assignment);
        let assignment = Assignment::from_bytes(&self.coordinator.try_ask_patiently(&sync, patience, read).await?)
            .map_err(|error| Error::Protocol(format!("the group's leader sent an unreadable assignment: {error}")))?;
        Ok((unlisted(&assignment.assigned_partitions), shared))
    }

    /// Nothing, unless this member is the leader.
    async fn share_out(&self, joined: &JoinGroupResponse) -> Result<(Vec<MemberAssignment>, Shared)> {
        if joined.leader != joined.member_id {
            return Ok(Default::default());
        }
        let mut members: Vec<_> = joined.members.iter().collect();
        // Static members first and by their lasting names, so that a restart moves nothing.
        members
            .sort_by_key(|member| (member.group_instance_id.is_none(), &member.group_instance_id, &member.member_id));
        let candidate = |member: &&JoinedMember| {
            // One that cannot be understood gets nothing, and stops nobody else.
            let subscription = Subscription::from_bytes(&member.metadata).unwrap_or_default();
            Candidate {
                owned: unlisted(&subscription.owned_partitions),
                generation: subscription.generation_id,
                topics: subscription.topics.into_iter().collect(),
            }
        };
        let candidates: Vec<_> = members.iter().map(candidate).collect();
        let topics: BTreeSet<_> = candidates.iter().flat_map(|candidate| &candidate.topics).collect();
        let counts = self.partition_counts(topics.into_iter()).await?;
        let name = joined.protocol_name.as_deref().unwrap_or_default();
        let assignor = Assignor::from_name(name).ok_or_else(|| {
            Error::Protocol(format!("the coordinator chose the assignor {name:?}, which was not offered"))
        })?;
        let shares = if joined.skip_assignment { Vec::new() } else { assignor.assign(&candidates, &counts) };
        let assignments = members.iter().zip(shares).map(|(member, share)| MemberAssignment {
            member_id: member.member_id.clone(),
            assignment: Assignment { assigned_partitions: listed(&share), user_data: None }.to_bytes(),
        });
        Ok((assignments.collect(), counts))
    }

    async fn partition_counts(&self, topics: impl Iterator<Item = &String>) -> Result<Shared> {
        let names: Vec<_> = topics.map(String::as_str).collect();
        let metadata = self.client.metadata(Some(&names), false).await?;
        Ok(metadata.topics.into_iter().map(|topic| (topic.name.unwrap_or_default(), topic.partitions.len())).collect())
    }

    pub(super) async fn leave_classic(&self, member_id: &str) -> Result<()> {
        let (member_id, group_instance_id) = (member_id.to_owned(), self.settings.instance_id.clone());
        let members = vec![LeavingMember { member_id: member_id.clone(), group_instance_id, reason: None }];
        let request = LeaveGroupRequest { group_id: self.coordinator.key.to_string(), member_id, members };
        self.coordinator.ask(&request, |answer| self.check(answer.error_code)).await
    }

    fn check(&self, code: ErrorCode) -> Result<()> {
        let why = match code {
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
                Some("its other members have no assignor in common with this one's partition.assignment.strategy")
            }
            ErrorCode::INVALID_SESSION_TIMEOUT => Some(
                "session.timeout.ms is not between the broker's group.min.session.timeout.ms and \
                 group.max.session.timeout.ms",
            ),
            ErrorCode::FENCED_INSTANCE_ID => Some("another consumer has taken this group.instance.id"),
            _ => None,
        };
        let group = &self.coordinator.key;
        Error::check(code, why.map(|why| format!("cannot be in group {group}: {why}")), format_args!("group {group}"))
    }
}

fn listed(partitions: &Partitions) -> Vec<TopicPartitions> {
    let indexes = partitions.iter().map(|key| (key.clone(), key.partition));
    by_topic(indexes).map(|(topic, partitions)| TopicPartitions { topic, partitions }).collect()
}

fn unlisted(topics: &[TopicPartitions]) -> Partitions {
    topics
        .iter()
        .flat_map(|each| each.partitions.iter().map(|index| TopicPartition::new(&each.topic, *index)))
        .collect()
}
