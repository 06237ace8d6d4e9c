//! What clients have been told of each partition. None of it may ever be contradicted.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::{Place, Record};
use crate::plan::{LEDGER, TABLE};
use crate::world::fail;

#[derive(Default)]
pub struct Told {
    /// The records that were acknowledged or read, by offset.
    pub committed: BTreeMap<i64, Record>,
    /// Of idempotent producers' records, by value.
    offsets: BTreeMap<u64, i64>,
    /// The highest end that the leader of each epoch has shown.
    ends: BTreeMap<i32, i64>,
}

thread_local! {
    static HISTORY: RefCell<BTreeMap<Place, Told>> = RefCell::default();
}

pub fn with<T>(place: Place, look: impl FnOnce(&mut Told) -> T) -> T {
    HISTORY.with_borrow_mut(|history| look(history.entry(place).or_default()))
}

/// A record was acknowledged at this offset, or read there.
pub fn committed(place: Place, offset: i64, record: Record) {
    with(place, |told| {
        if let Some(other) = told.committed.insert(offset, record).filter(|other| *other != record) {
            fail(format!("{place:?} had {other:?} at offset {offset}, and now has {record:?}"));
        }
        if let Some(other) =
            record.value.and_then(|value| told.offsets.insert(value, offset)).filter(|other| *other != offset)
        {
            fail(format!("{place:?} has {record:?} at both {other} and {offset}"));
        }
    })
}

/// The least that a leader in `epoch` may give as the end, from now on. A deposed one knows no better.
pub fn least_end(place: Place, epoch: i32) -> i64 {
    with(place, |told| told.ends.range(..=epoch).map(|(_, end)| *end).max().unwrap_or(0))
}

pub fn end_shown(place: Place, epoch: i32, end: i64) {
    with(place, |told| _ = told.ends.entry(epoch).and_modify(|known| *known = end.max(*known)).or_insert(end));
}

/// `found` is all that a consumer got from `start` to the end, once all was quiet.
pub fn check_whole(place: Place, start: i64, found: &BTreeMap<i64, Record>) {
    with(place, |told| match place.0 {
        TABLE if latest_values(found) != latest_values(&told.committed) => {
            fail(format!("{place:?} holds {:?}, not {:?}", latest_values(found), latest_values(&told.committed)))
        }
        // The transactions have a check of their own.
        TABLE | LEDGER => {}
        _ => {
            if let Some((offset, record)) =
                told.committed.range(start..).find(|(offset, _)| !found.contains_key(offset))
            {
                fail(format!("{place:?} has lost {record:?} at offset {offset}"));
            }
        }
    })
}

pub fn latest_values(records: &BTreeMap<i64, Record>) -> BTreeMap<u32, u64> {
    let latest: BTreeMap<_, _> = records.values().map(|record| (record.key, record.value)).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

pub fn summary() -> String {
    let records: usize = HISTORY.with_borrow(|history| history.values().map(|told| told.committed.len()).sum());
    format!("{records} records and {} transactions", super::transactions::count())
}
