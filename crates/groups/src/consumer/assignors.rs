//! The two ways to share out partitions. Members are known by their position.

use std::collections::BTreeSet;

use ottla_metadata::PartitionKey;

use super::Partitions;
use crate::stored::TopicSize;

pub const UNIFORM: &str = "uniform";
pub const RANGE: &str = "range";

pub struct Subscribers {
    pub topic: TopicSize,
    /// In order, and never empty.
    pub members: Vec<usize>,
}

/// Each topic is cut into runs, so members that read the same topics get the same numbers of each, as joins need.
pub fn range(topics: &[Subscribers], member_count: usize) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); member_count];
    for Subscribers { topic, members } in topics {
        let (count, mut indexes) = (topic.partitions as usize, 0..topic.partitions);
        for (turn, member) in members.iter().enumerate() {
            let share = count / members.len() + usize::from(turn < count % members.len());
            targets[*member]
                .extend(indexes.by_ref().take(share).map(|index| PartitionKey { topic_id: topic.id, index }));
        }
    }
    targets
}

/// As even as the subscriptions allow, and a partition moves only if that makes it more even.
pub fn uniform(topics: &[Subscribers], before: &[&Partitions]) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); before.len()];
    let keys = |topic: &TopicSize| {
        PartitionKey { topic_id: topic.id, index: 0 }..PartitionKey { topic_id: topic.id, index: topic.partitions }
    };
    let mut orphans = Vec::new();
    for each in topics {
        let mut free: BTreeSet<i32> = (0..each.topic.partitions).collect();
        for member in &each.members {
            targets[*member]
                .extend(before[*member].range(keys(&each.topic)).filter(|partition| free.remove(&partition.index)));
        }
        orphans.push((each, free));
    }
    // Topics with few subscribers first, since the others can make up for them.
    orphans.sort_by_key(|(each, _)| each.members.len());
    for (each, free) in orphans {
        let mut by_load: BTreeSet<_> = each.members.iter().map(|member| (targets[*member].len(), *member)).collect();
        for index in free {
            let Some((load, member)) = by_load.pop_first() else { break };
            targets[member].insert(PartitionKey { topic_id: each.topic.id, index });
            by_load.insert((load + 1, member));
        }
    }

    // Always from the fullest member that can give, so nobody gives one up only to be given another.
    // Each move lowers the sum of the squared loads, so this ends.
    let mut by_load: BTreeSet<_> = targets.iter().map(Partitions::len).zip(0..).collect();
    loop {
        let least_load = by_load.first().map_or(0, |(load, _)| *load);
        let next_move =
            by_load.iter().rev().take_while(|(load, _)| *load > least_load + 1).find_map(|&(load, giver)| {
                by_load.iter().take_while(|(other, _)| other + 1 < load).find_map(|&(_, taker)| {
                    let shared = topics.iter().filter(|each| each.members.binary_search(&taker).is_ok());
                    shared
                        .filter_map(|each| targets[giver].range(keys(&each.topic)).next_back())
                        .next()
                        .map(|partition| (giver, taker, *partition))
                })
            });
        let Some((giver, taker, partition)) = next_move else { return targets };
        [giver, taker].iter().for_each(|member| _ = by_load.remove(&(targets[*member].len(), *member)));
        targets[giver].remove(&partition);
        targets[taker].insert(partition);
        by_load.extend([giver, taker].map(|member| (targets[member].len(), member)));
    }
}

#[cfg(test)]
mod tests {
    use ottla_protocol::Uuid;

    use super::*;

    fn topics(sizes: &[i32], members: impl Fn(usize) -> Vec<usize>) -> Vec<Subscribers> {
        let topic = |(number, partitions): (usize, &i32)| Subscribers {
            topic: TopicSize { id: Uuid([number as u8; 16]), partitions: *partitions },
            members: members(number),
        };
        sizes.iter().enumerate().map(topic).collect()
    }

    #[test]
    fn a_newcomer_takes_its_share_and_nothing_else_moves() {
        let mut targets = Vec::new();
        for count in 1..=25 {
            targets.push(Partitions::new());
            let after = uniform(&topics(&[40, 7, 13], |_| (0..count).collect()), &targets.iter().collect::<Vec<_>>());
            assert!(after.iter().all(|target| [60 / count, 60usize.div_ceil(count)].contains(&target.len())));
            assert_eq!(after.iter().flatten().collect::<BTreeSet<_>>().len(), 60);
            assert!(after.iter().zip(&targets).take(count - 1).all(|(now, before)| now.is_subset(before)));
            targets = after;
        }
    }

    #[test]
    fn members_get_only_what_they_subscribe_to() {
        let targets =
            uniform(&topics(&[8, 4], |topic| [vec![0, 1], vec![1, 2]][topic].clone()), &[&Partitions::new(); 3]);
        assert!(
            targets[0].iter().all(|key| key.topic_id.0[0] == 0) && targets[2].iter().all(|key| key.topic_id.0[0] == 1)
        );
        assert!(targets.iter().all(|target| (3..=5).contains(&target.len())));
    }

    #[test]
    fn ranges_line_up_across_topics() {
        let indexes = |target: &Partitions| target.iter().map(|key| key.index).collect::<Vec<_>>();
        assert_eq!(
            range(&topics(&[3, 3], |_| vec![0, 1]), 2).iter().map(indexes).collect::<Vec<_>>(),
            [vec![0, 1, 0, 1], vec![2, 2]]
        );
    }
}
