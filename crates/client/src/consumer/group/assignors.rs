//! How the leader of a classic group shares out the partitions.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Partitions;
use crate::TopicPartition;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Assignor {
    Range,
    RoundRobin,
    CooperativeSticky,
}

#[derive(Clone, Default)]
pub struct Candidate {
    pub topics: BTreeSet<String>,
    pub owned: Partitions,
    /// In which it was given what it owns.
    pub generation: i32,
}

impl Assignor {
    /// The protocol's name, or that of Java's class in lower case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.trim_start_matches("org.apache.kafka.clients.consumer.") {
            "range" | "rangeassignor" => Some(Self::Range),
            "roundrobin" | "round-robin" | "roundrobinassignor" => Some(Self::RoundRobin),
            "cooperative-sticky" | "cooperativestickyassignor" => Some(Self::CooperativeSticky),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// A share for each member, in their order.
    pub fn assign(self, members: &[Candidate], counts: &BTreeMap<String, usize>) -> Vec<Partitions> {
        let topics = counts.iter().map(|(name, count)| Topic {
            partitions: (0..*count as i32).map(|index| TopicPartition::new(name, index)).collect(),
            readers: (0..members.len()).filter(|member| members[*member].topics.contains(name)).collect(),
        });
        let topics: Vec<_> = topics.filter(|topic| !topic.readers.is_empty()).collect();
        let mut shares = vec![Partitions::new(); members.len()];
        match self {
            Self::Range => topics.into_iter().for_each(|topic| range(topic, &mut shares)),
            Self::RoundRobin => round_robin(topics, &mut shares),
            Self::CooperativeSticky => sticky(topics, members, &mut shares),
        }
        shares
    }
}

struct Topic {
    partitions: Vec<TopicPartition>,
    readers: Vec<usize>,
}

fn range(Topic { partitions, readers }: Topic, shares: &mut [Partitions]) {
    let (each, extra) = (partitions.len() / readers.len(), partitions.len() % readers.len());
    let mut partitions = partitions.into_iter();
    for (turn, reader) in readers.into_iter().enumerate() {
        shares[reader].extend(partitions.by_ref().take(each + usize::from(turn < extra)));
    }
}

fn round_robin(topics: Vec<Topic>, shares: &mut [Partitions]) {
    let mut next = 0;
    for Topic { partitions, readers } in topics {
        for partition in partitions {
            let reader = *readers.get(readers.partition_point(|reader| *reader < next)).unwrap_or(&readers[0]);
            shares[reader].insert(partition);
            next = reader + 1;
        }
    }
}

/// As even as the subscriptions allow, moving little. A partition that must move is given to nobody in this round, so
/// that its owner lets go first.
fn sticky(mut topics: Vec<Topic>, members: &[Candidate], shares: &mut [Partitions]) {
    let mut by_age: Vec<_> = members.iter().enumerate().collect();
    by_age.sort_by_key(|(_, member)| member.generation);
    // Of two that claim a partition, the one with the newer generation is right.
    let owners: HashMap<_, _> =
        by_age.iter().flat_map(|(index, member)| member.owned.iter().map(|partition| (partition, *index))).collect();
    topics.sort_by_key(|topic| topic.readers.len());
    let mut plan: Vec<_> = (topics.iter())
        .flat_map(|Topic { partitions, readers }| partitions.iter().map(move |partition| (partition, readers)))
        .map(|(key, readers)| (key, readers, owners.get(key).copied().filter(|owner| readers.contains(owner))))
        .collect();
    // Those without an owner come first, so they are the first to be placed and to be moved.
    plan.sort_by_key(|(.., reader)| reader.is_some());
    let mut loads = vec![0_usize; members.len()];
    plan.iter().filter_map(|(.., reader)| *reader).for_each(|reader| loads[reader] += 1);

    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        // Only the fullest that can give does so, or a member would give and then have to be given.
        let lightest = |readers: &[usize], loads: &[usize]| {
            *readers.iter().min_by_key(|reader| loads[**reader]).expect("a topic has readers")
        };
        let excess = |readers: &[usize], reader: Option<usize>, loads: &[usize]| {
            reader.map_or(Some(usize::MAX), |it| (loads[it] > loads[lightest(readers, loads)] + 1).then_some(loads[it]))
        };
        let fullest = plan.iter().filter_map(|(_, readers, reader)| excess(readers, *reader, &loads)).max();
        for (_, readers, reader) in plan.iter_mut().filter(|_| fullest.is_some()) {
            if excess(readers, *reader, &loads) == fullest {
                let taker = lightest(readers, &loads);
                reader.replace(taker).into_iter().for_each(|giver| loads[giver] -= 1);
                (loads[taker], has_moved) = (loads[taker] + 1, true);
            }
        }
    }
    for (partition, _, reader) in plan {
        if let Some(reader) = reader.filter(|reader| owners.get(partition).is_none_or(|owner| owner == reader)) {
            shares[reader].insert(partition.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(topics: &[&str]) -> Candidate {
        Candidate { topics: topics.iter().map(ToString::to_string).collect(), ..Default::default() }
    }

    fn shown(shares: &[Partitions]) -> Vec<String> {
        shares.iter().map(|share| share.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn range_and_round_robin_share_as_kafkas_do() {
        let (members, counts) = (vec![member(&["a", "b"]); 2], [("a".into(), 3), ("b".into(), 3)].into());
        assert_eq!(shown(&Assignor::Range.assign(&members, &counts)), ["a-0 a-1 b-0 b-1", "a-2 b-2"]);
        assert_eq!(shown(&Assignor::RoundRobin.assign(&members, &counts)), ["a-0 a-2 b-1", "a-1 b-0 b-2"]);
    }

    #[test]
    fn sticky_settles_in_two_rounds_with_the_fewest_moves_and_never_two_owners() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..100 {
            let (counts, mut members) = ([("a".into(), random.usize(1..40)), ("b".into(), 3)].into(), Vec::new());
            for _ in 0..12 {
                if members.len() > 1 && random.bool() {
                    members.remove(random.usize(..members.len()));
                } else {
                    members.push(member(&["a", "b"]));
                }
                let before: Vec<_> = members.iter().map(|member: &Candidate| member.owned.clone()).collect();
                for _ in 0..2 {
                    let shares = Assignor::CooperativeSticky.assign(&members, &counts);
                    for (index, share) in shares.iter().enumerate() {
                        let mut others = members.iter().enumerate().filter(|(other, _)| *other != index);
                        assert!(others.all(|(_, other)| other.owned.is_disjoint(share)));
                    }
                    members.iter_mut().zip(shares).for_each(|(member, share)| member.owned = share);
                }
                let sizes: Vec<_> = members.iter().map(|member| member.owned.len()).collect();
                assert_eq!(sizes.iter().sum::<usize>(), counts.values().sum::<usize>());
                assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1);
                let only_gains_or_gives =
                    |(old, new): (&Partitions, &Candidate)| old.is_subset(&new.owned) || new.owned.is_subset(old);
                assert!(before.iter().zip(&members).all(only_gains_or_gives));
            }
        }
    }
}
