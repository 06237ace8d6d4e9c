//! Giving an internal topic more copies when the first client came before the other brokers did.

use super::Draft;
use crate::schema::Partition;

impl Draft {
    /// One more replica at a time, and only for partitions whose replicas are all in sync, so writes never stop.
    pub(crate) fn add_missing_copies(&mut self) {
        let copies = self.image.default_copies();
        let growing = [crate::OFFSETS_TOPIC, crate::TRANSACTIONS_TOPIC]
            .into_iter()
            .filter_map(|name| self.image.topic_named(name));
        let short = growing.filter(|topic| topic.has_default_copies).flat_map(|topic| topic.keyed_partitions());
        let grown = short
            .filter(|(_, present)| present.replicas.len() < copies && present.isr.len() == present.replicas.len())
            .filter_map(|(key, present)| {
                let others: Vec<_> = self
                    .image
                    .brokers
                    .values()
                    .filter(|broker| !broker.fenced && !present.replicas.contains(&broker.id))
                    .collect();
                let (turn, mut replicas) = (key.index as usize, present.replicas.clone());
                // The newcomer is preferred for its share of the partitions.
                let position = if turn % (replicas.len() + 1) == replicas.len() { 0 } else { replicas.len() };
                replicas.insert(position, others.get(turn.checked_rem(others.len())?)?.id);
                Some((
                    key,
                    Partition { replicas, partition_epoch: present.partition_epoch + 1, ..Partition::clone(present) },
                ))
            });
        for (key, partition) in grown.collect::<Vec<_>>() {
            self.set_partition(key, partition);
        }
    }
}
