//! Listing, describing and deleting groups.

use ottla_metadata::{Image, PartitionKey};
use ottla_protocol::ErrorCode;
use ottla_protocol::embedded::CONSUMER_PROTOCOL;
use ottla_protocol::messages::*;

use crate::classic::State;
use crate::consumer::by_topic;
use crate::{Groups, Members, Turn};

impl Groups {
    pub fn list(&self) -> Vec<ListedGroup> {
        let groups = self.groups.iter().map(|(id, group)| {
            let [protocol_type, group_state, group_type] = match &group.members {
                Members::Classic(group) => [&group.protocol_type, group.state_name(), "classic"],
                Members::Consumer(group) => [CONSUMER_PROTOCOL, group.state_name(), "consumer"],
            }
            .map(str::to_owned);
            ListedGroup { group_id: id.clone(), protocol_type, group_state, group_type }
        });
        groups.collect()
    }

    /// `None` if there is no such group. One under KIP-848 is described too, for tools that know only this request.
    pub fn describe_as_classic(&self, image: &Image, id: &str) -> Option<DescribedClassicGroup> {
        let found = self.groups.get(id)?;
        let mut described = DescribedClassicGroup {
            group_id: id.into(),
            last_rebalance: found.last_rebalance.clone(),
            ..Default::default()
        };
        match &found.members {
            Members::Classic(group) => {
                let protocol = group.protocol.as_deref().filter(|_| group.state == State::Stable);
                (described.group_state, described.protocol_type) =
                    (group.state_name().into(), group.protocol_type.clone());
                described.protocol_data = protocol.unwrap_or_default().into();
                described.members.extend(group.members.iter().map(|(id, member)| DescribedClassicMember {
                    member_id: id.clone(),
                    group_instance_id: member.instance_id.clone(),
                    client_id: member.client_id.clone(),
                    client_host: member.client_host.clone(),
                    member_metadata: member.metadata(protocol),
                    member_assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
                }));
            }
            Members::Consumer(group) => {
                described.group_state = group.state_name().replace("Reconciling", "CompletingRebalance");
                (described.protocol_type, described.protocol_data) =
                    (CONSUMER_PROTOCOL.into(), group.assignor().into());
                described.members.extend(group.members.iter().map(|(id, member)| DescribedClassicMember {
                    member_id: id.clone(),
                    group_instance_id: member.profile.instance_id.clone(),
                    client_id: member.profile.client_id.clone(),
                    client_host: member.profile.client_host.clone(),
                    member_metadata: Default::default(),
                    member_assignment: member.classic_assignment(image),
                }));
            }
        }
        Some(described)
    }

    /// `None` unless it is a group under KIP-848.
    pub fn describe_consumer(&self, image: &Image, id: &str) -> Option<DescribedConsumerGroup> {
        let found = self.groups.get(id)?;
        let Members::Consumer(group) = &found.members else { return None };
        let members = group.members.iter().map(|(id, member)| DescribedConsumer {
            member_id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            rack_id: member.profile.rack_id.clone(),
            member_epoch: member.epoch,
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            subscribed_topic_names: member.profile.topics.clone(),
            subscribed_topic_regex: member.profile.regex.clone(),
            assignment: named(image, member.assigned.keys()),
            target_assignment: named(image, &member.target),
            member_type: member.profile.classic.is_none().into(),
        });
        Some(DescribedConsumerGroup {
            group_id: id.into(),
            group_state: group.state_name().into(),
            group_epoch: group.epoch,
            assignment_epoch: group.epoch,
            assignor_name: group.assignor().into(),
            members: members.collect(),
            last_rebalance: found.last_rebalance.clone(),
            ..Default::default()
        })
    }

    pub fn delete(&mut self, turn: &mut Turn, id: &str) -> Result<(), ErrorCode> {
        if !self.groups.get(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?.members.is_empty() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        self.remove(id, turn);
        Ok(())
    }
}

fn named<'a>(image: &Image, partitions: impl IntoIterator<Item = &'a PartitionKey>) -> DescribedAssignment {
    let name = |(topic_id, partitions)| {
        Some(NamedPartitions { topic_id, topic_name: image.topics.get(&topic_id)?.name.clone(), partitions })
    };
    DescribedAssignment { topic_partitions: by_topic(partitions).into_iter().filter_map(name).collect() }
}
