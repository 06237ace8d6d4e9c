//! Looking at single records without becoming their reader.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;

use super::{Isolation, ask, decode};
use crate::{Admin, Offsets, TopicPartition};

/// Markers and the gaps that compaction leaves take a fetch each, as does each response's size limit.
const MAX_ROUNDS: usize = 32;
/// Enough for most batches. A larger one comes when it is first in its response.
const PEEK_BYTES: i32 = 64 << 10;

impl Admin {
    /// The timestamp of the first record at or after each offset. Partitions that have none, or that cannot be
    /// read at present, are left out.
    pub async fn record_times(&self, offsets: &Offsets) -> BTreeMap<TopicPartition, i64> {
        let (mut open, mut times) = (offsets.clone(), BTreeMap::new());
        for _ in 0..MAX_ROUNDS {
            let mut by_leader: HashMap<i32, Vec<_>> = HashMap::new();
            for (partition, offset) in &open {
                self.client
                    .routes()
                    .leader(partition)
                    .into_iter()
                    .for_each(|leader| by_leader.entry(leader).or_default().push((partition.clone(), *offset)));
            }
            let answers =
                join_all(by_leader.iter().map(|(leader, wanted)| {
                    ask(&self.client, Isolation::ReadUncommitted, *leader, wanted, 0, PEEK_BYTES)
                }))
                .await;
            let asked = std::mem::take(&mut open);
            for (partition, fetched) in
                answers.into_iter().flatten().flatten().filter(|(_, fetched)| !fetched.error_code.is_error())
            {
                let (Some(mut offset), mut records) = (asked.get(&partition).copied(), Vec::new()) else { continue };
                let end = fetched.high_watermark;
                let is_sound = decode::decode(&partition, fetched, &mut offset, &mut records).is_ok();
                match records.first() {
                    Some(first) => drop(times.insert(partition, first.timestamp)),
                    None => open.extend((is_sound && offset < end).then_some((partition, offset))),
                }
            }
        }
        times
    }
}
