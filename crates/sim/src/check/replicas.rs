//! What lies on the disks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ottla_log::disk::Disk;

use super::{Place, Record, batches, history, truth};
use crate::machine::{DATA_FOLDER, Machine};
use crate::plan::{PLAIN, Plan, TABLE};
use crate::world::fail;

#[derive(Default, PartialEq)]
struct Replica {
    records: BTreeMap<i64, Record>,
    /// The epoch of each batch, by its offset.
    epochs: BTreeMap<i64, i32>,
    broken_file: Option<String>,
}

fn read(machine: &Machine, (topic, index): Place) -> Replica {
    let (folder, mut replica) = (PathBuf::from(format!("{DATA_FOLDER}/{topic}-{index}")), Replica::default());
    for (name, _) in machine.disk.list(&folder).into_iter().flatten().filter(|(name, _)| name.ends_with(".log")) {
        let mut bytes = &machine.disk.read(&folder.join(&name)).unwrap_or_default()[..];
        for batch in batches::take(&mut bytes) {
            replica.epochs.insert(batch.base_offset, batch.leader_epoch);
            replica.records.extend(batch.records.into_iter().filter(|_| !batch.is_control));
        }
        replica.broken_file = replica.broken_file.or((!bytes.is_empty()).then_some(name));
    }
    replica
}

/// At any moment, every member of the ISR and the ELR holds all that is committed.
pub fn check_members(plan: &Plan, machines: &[Machine]) {
    for place in plan.places().filter(|place| place.0 == PLAIN) {
        let Some(partition) = truth::partition(place) else { continue };
        let members = partition.isr.iter().chain(&partition.eligible);
        for id in members.filter(|id| truth::is_registered(**id) && !truth::was_damaged(**id)) {
            let held = read(&machines[*id as usize - 1], place).records;
            history::with(place, |told| {
                if let Some((offset, record)) =
                    told.committed.iter().find(|(offset, record)| held.get(offset) != Some(record))
                {
                    fail(format!("node {id} lacks {record:?} at offset {offset} of {place:?}, which is {partition:?}"));
                }
            });
        }
    }
}

/// What keeps the replicas from being whole and alike. With no faults and no writes, it must go away.
pub fn disagreement(plan: &Plan, machines: &[Machine]) -> Option<String> {
    plan.places().find_map(|place| {
        let ids = truth::partition(place)?.replicas.clone();
        let replicas: Vec<_> = ids.iter().map(|id| read(&machines[*id as usize - 1], place)).collect();
        ids.iter().zip(&replicas).find_map(|(id, replica)| {
            let fault = history::with(place, |told| match &replica.broken_file {
                Some(name) => Some(format!("has damage in {name}")),
                None if place.0 == TABLE
                    && history::latest_values(&replica.records) != history::latest_values(&told.committed) =>
                {
                    Some("has other values than were written last".into())
                }
                None if place.0 == PLAIN
                    && (*replica != replicas[0]
                        || told.committed.keys().any(|offset| !replica.records.contains_key(offset))) =>
                {
                    Some("differs from what was read, or from another replica".into())
                }
                None => {
                    let differs = |(offset, record): &(&i64, &Record)| {
                        told.committed.get(offset).is_some_and(|known| known != *record)
                    };
                    replica.records.iter().find(differs).map(|(offset, _)| format!("has another record at {offset}"))
                }
            });
            Some(format!("{place:?} on node {id} {}", fault?))
        })
    })
}
