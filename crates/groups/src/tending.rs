//! What a coordinator does unasked for groups that wait for something, and what it must learn from the logs for that.

use std::collections::{BTreeMap, BTreeSet};

use ottla_metadata::{Image, PartitionKey};
use ottla_protocol::messages::{Obstacle, obstacle};

use crate::stalls::DueSkip;
use crate::{Groups, Members, Turn};

/// Does a record wait for the group in this partition, before `until`?
#[derive(Debug, Clone)]
pub struct Question {
    pub group: String,
    pub key: PartitionKey,
    pub committed: Option<i64>,
    pub until: i64,
    pub(crate) doubt: Doubt,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Doubt {
    /// Of this new partition.
    Boundary(PartitionKey),
    Departure,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Finding {
    pub first_waiting: Option<i64>,
    /// For how long nobody has fetched from before the boundary. 0 unless the partition is being read.
    pub old_records_unread_ms: i64,
}

/// A group at one partition.
pub struct Standing {
    pub key: PartitionKey,
    pub committed: Option<i64>,
    /// The client id of its owner.
    pub owner: Option<String>,
    pub crashes: i32,
    /// Since the group's last rebalance.
    pub undisturbed_ms: i64,
}

impl Members {
    /// With the client id of each one's owner.
    fn owners(&self, image: &Image) -> BTreeMap<PartitionKey, &str> {
        match self {
            Self::Consumer(group) => group
                .members
                .values()
                .flat_map(|member| member.assigned.keys().map(|key| (*key, &*member.profile.client_id)))
                .collect(),
            Self::Classic(group) => group
                .members
                .values()
                .flat_map(|member| group.partitions_of(image, member).into_iter().map(|key| (key, &*member.client_id)))
                .collect(),
        }
    }
}

impl Groups {
    pub fn needs_tending(&self) -> bool {
        !self.tended.is_empty()
    }

    pub fn tend(&mut self, turn: &mut Turn) -> Vec<Question> {
        let mut questions = Vec::new();
        for id in self.tended.clone() {
            let count = questions.len();
            if let Some(group) = self.groups.get_mut(&id) {
                questions.extend(group.tend_growths(&id, turn).into_iter().chain(group.tend_stalls(&id, turn)));
                self.review(&id, turn);
            }
            let holds = self.groups.get(&id).map(|group| &group.holds);
            if questions.len() == count
                && !holds.is_some_and(|it| it.is_waiting || it.needs_review || !it.bounces.is_empty())
            {
                self.tended.remove(&id);
            }
        }
        questions
    }

    pub fn learn(&mut self, turn: &mut Turn, answers: &[(Question, Finding)]) -> Vec<DueSkip> {
        let mut skips = Vec::new();
        for same in answers.chunk_by(|a, b| a.0.group == b.0.group) {
            let (id, mut passed) = (&same[0].0.group, Vec::new());
            let Some(group) = self.groups.get_mut(id) else { continue };
            for (question, finding) in same {
                match question.doubt {
                    _ if group.offsets.committed(turn.image, question.key) != question.committed => {}
                    Doubt::Boundary(child) => passed.extend(group.has_passed(turn, question, finding).then_some(child)),
                    Doubt::Departure => skips.extend(group.judge_departure(turn, question, finding.first_waiting)),
                }
            }
            group.release(id, turn, &passed);
            self.review(id, turn);
        }
        skips
    }

    /// Has the group assign anew, if that would change who has a partition that is or was held.
    fn review(&mut self, id: &str, turn: &mut Turn) {
        let Some(group) =
            self.groups.get(id).filter(|group| group.holds.needs_review || !group.holds.bounces.is_empty())
        else {
            return;
        };
        let children: Vec<_> =
            group.grown_topics(turn).into_iter().flat_map(|topic| turn.image.children_in(topic.id)).collect();
        self.change(id, turn, |members, scope| match members {
            _ if members.is_empty() || !members.is_plain() => {
                (scope.holds.needs_review, scope.holds.bounces) = Default::default()
            }
            Members::Classic(group) => group.review(scope, &children),
            Members::Consumer(group) => group.review(scope, &children),
        });
    }

    /// Of the partitions that a member owns or has crashed on.
    pub fn standings(&self, turn: &Turn, id: &str) -> Vec<Standing> {
        let Some(group) = self.groups.get(id) else { return Vec::new() };
        let (owners, undisturbed_ms) = (group.members.owners(turn.image), turn.unix_ms - group.members.changed_at_ms());
        let standing = |key| {
            let (committed, owner) =
                (group.offsets.committed(turn.image, key), owners.get(&key).map(|it| it.to_string()));
            Standing { key, committed, owner, crashes: group.stalls.crashes(key, committed, turn.now), undisturbed_ms }
        };
        owners
            .keys()
            .copied()
            .chain(group.stalls.partitions())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(standing)
            .collect()
    }

    /// The new partitions that it waits for, and the grown topics in which it cannot be made to wait.
    pub fn waits(&self, turn: &Turn, id: &str) -> Vec<Obstacle> {
        let Some(group) = self.groups.get(id) else { return Vec::new() };
        let waits = group.waiting(id, turn).into_iter().map(|(child, parent)| Obstacle {
            kind: obstacle::GROWTH.into(),
            topic: turn.image.topics[&child.topic_id].name.clone(),
            partition: child.index,
            committed: group.offsets.committed(turn.image, parent.key).unwrap_or(-1),
            parent: parent.key.index,
            offset: parent.boundary.unwrap_or(-1),
            count: 0,
        });
        let unguarded = group.grown_topics(turn).into_iter().filter(|_| !group.members.is_plain());
        waits
            .chain(unguarded.map(|topic| Obstacle {
                kind: obstacle::UNGUARDED.into(),
                topic: topic.name.clone(),
                ..Obstacle::default()
            }))
            .collect()
    }
}
