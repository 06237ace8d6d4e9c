//! Consumers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_protocol::ErrorCode;
use ottla_protocol::messages::*;

use super::wire::{Wire, is_passing};
use super::{goes_on, groups, workers};
use crate::check::batches::{self, Batch};
use crate::check::{Place, Record, history, transactions, truth};
use crate::plan::{LEDGER, Plan, TABLE, TOMBSTONE_LIFE_MS, TRIMMED};
use crate::world::{after, fail, now, one_in, pick, span};

struct Fetched {
    records: Vec<(i64, Record)>,
    next_offset: i64,
    /// Nothing is left to read, and no transaction is open.
    is_at_end: bool,
}

/// Under `read_committed`. `None` if the client must try again.
async fn fetch(wire: &mut Wire, place: Place, fetch_offset: i64) -> Option<Fetched> {
    let ((node, current_leader_epoch), partition_max_bytes) = (wire.leader(place).await, pick(1..=8000) as i32);
    let wanted = FetchPartition {
        partition: place.1,
        current_leader_epoch,
        fetch_offset,
        partition_max_bytes,
        ..Default::default()
    };
    let topics = vec![FetchTopic { topic: place.0.into(), partitions: vec![wanted], ..Default::default() }];
    let request =
        FetchRequest { max_wait_ms: 200, min_bytes: 1, isolation_level: READ_COMMITTED, topics, ..Default::default() };
    let answer = wire.ask(node, 12, &request).await?.responses.pop()?.partitions.pop()?;
    match answer.error_code {
        ErrorCode::NONE => {}
        ErrorCode::OFFSET_OUT_OF_RANGE => {
            let (start, _) = list_offset(wire, place, offset_query::EARLIEST).await?;
            if start > fetch_offset && place.0 != TRIMMED {
                fail(format!("{place:?} begins at {start}"));
            }
            return (start > fetch_offset).then_some(Fetched {
                records: Vec::new(),
                next_offset: start,
                is_at_end: false,
            });
        }
        code if is_passing(code) => return None,
        code => fail(format!("a fetch of {place:?} failed with {code:?}")),
    }
    history::end_shown(place, current_leader_epoch, answer.high_watermark);
    let (bytes, aborted) = (answer.records.into_bytes(), answer.aborted_transactions.unwrap_or_default());
    let mut rest = &bytes[..];
    let batches = batches::take(&mut rest);
    let is_in_order = batches.first().is_none_or(|first| (first.base_offset..first.end_offset).contains(&fetch_offset))
        && batches.windows(2).all(|pair| pair[0].end_offset == pair[1].base_offset);
    let next_offset = batches.last().map_or(fetch_offset, |last| last.end_offset);
    if !rest.is_empty() || !is_in_order || next_offset > answer.last_stable_offset.max(fetch_offset) {
        return if truth::was_damaged(node) {
            None
        } else {
            fail(format!("node {node} served bad batches of {place:?}"))
        };
    } else if truth::was_damaged(node)
        && batches.first().is_some_and(|first| first.base_offset < fetch_offset && !first.records.is_empty())
    {
        return None;
    }
    let records = without_aborted(batches, &aborted).filter(|(offset, _)| *offset >= fetch_offset).collect::<Vec<_>>();
    for (offset, record) in &records {
        history::committed(place, *offset, *record);
        transactions::seen(record);
    }
    Some(Fetched { records, next_offset, is_at_end: next_offset == answer.high_watermark })
}

/// As Kafka's consumer does it: a producer's batches are dropped from an aborted transaction's start to its marker.
fn without_aborted(batches: Vec<Batch>, aborted: &[AbortedTransaction]) -> impl Iterator<Item = (i64, Record)> {
    let (mut ahead, mut aborting) = (aborted.to_vec(), BTreeSet::new());
    let is_shown = move |batch: &Batch| {
        aborting.extend(ahead.extract_if(.., |each| each.first_offset < batch.end_offset).map(|each| each.producer_id));
        if batch.is_control && batch.records.first().is_some_and(|(_, marker)| marker.key == 0) {
            aborting.remove(&batch.producer_id);
        }
        !(batch.is_control || batch.is_transactional && aborting.contains(&batch.producer_id))
    };
    batches.into_iter().filter(is_shown).flat_map(|batch| batch.records)
}

/// With the epoch of the leader that gave it.
async fn list_offset(wire: &mut Wire, place: Place, timestamp: i64) -> Option<(i64, i32)> {
    let (node, current_leader_epoch) = wire.leader(place).await;
    let partitions = vec![ListOffsetsPartition { partition_index: place.1, current_leader_epoch, timestamp }];
    let request = ListOffsetsRequest {
        topics: vec![ListOffsetsTopic { name: place.0.into(), partitions }],
        ..Default::default()
    };
    let answer = wire.ask(node, 7, &request).await?.topics.pop()?.partitions.pop()?;
    (answer.error_code == ErrorCode::NONE).then_some((answer.offset, current_leader_epoch))
}

/// Keeps up with the end, and now and then begins again.
pub async fn follow(mut wire: Wire, place: Place) {
    let mut offset = 0;
    while goes_on() {
        match fetch(&mut wire, place, offset).await {
            Some(fetched) => offset = if one_in(50) { 0 } else { fetched.next_offset },
            None => wire.back_off().await,
        }
        after(span(1500)).await;
    }
}

pub async fn watch_end(mut wire: Wire, place: Place) {
    while goes_on() {
        let (_, epoch) = wire.leader(place).await;
        let least = history::least_end(place, epoch);
        match list_offset(&mut wire, place, offset_query::LATEST).await {
            Some((end, _)) if end < least => fail(format!("the end of {place:?} went back from {least} to {end}")),
            Some((end, epoch)) => history::end_shown(place, epoch, end),
            None => wire.back_off().await,
        }
        after(span(600)).await;
    }
}

/// Once all is quiet. It never ends if a transaction stays open.
pub async fn read_everything(plan: Arc<Plan>) {
    let (mut wire, mut ledger) = (Wire::new(&plan), Vec::new());
    // First, since it waits for the last transaction that has offsets.
    let next_number = loop {
        match groups::fetch_offset(&mut wire, workers::GROUP_ID).await {
            Some(offset) => break offset.max(0),
            None => wire.back_off().await,
        }
    };
    for place in plan.places() {
        let (mut found, mut start, mut offset) = (BTreeMap::new(), 0, 0);
        let mut began = None;
        loop {
            let (node, epoch) = wire.leader(place).await;
            // Each replica drops a tombstone by itself, so only a quick reader of one replica is sure to meet it.
            let (first_epoch, began_at) = *began.get_or_insert((epoch, now()));
            if place.0 == TABLE && (epoch != first_epoch || now() > began_at + TOMBSTONE_LIFE_MS) {
                (found, offset, began) = (BTreeMap::new(), 0, None);
                continue;
            }
            let is_current = truth::leading_epoch(node, place) == Some(epoch);
            let end = list_offset(&mut wire, place, offset_query::LATEST).await.filter(|_| is_current);
            let Some(((end, _), fetched)) = end.zip(fetch(&mut wire, place, offset).await) else {
                wire.back_off().await;
                continue;
            };
            if place.0 == TRIMMED && fetched.records.is_empty() && fetched.next_offset > offset {
                start = fetched.next_offset;
            }
            found.extend(fetched.records);
            offset = fetched.next_offset;
            if fetched.is_at_end && offset >= end {
                break;
            }
        }
        history::check_whole(place, start, &found);
        ledger.extend(found.into_values().filter(|_| place.0 == LEDGER));
    }
    transactions::check_whole(ledger.into_iter(), next_number);
}
