//! Producers outside transactions.

use std::cell::Cell;
use std::collections::VecDeque;

use ottla_protocol::ErrorCode;
use ottla_protocol::messages::*;
use ottla_protocol::records::{BatchBuilder, BatchHeader, Codec};
use ottla_protocol::wire::Records;

use super::goes_on;
use super::wire::{Wire, is_passing};
use crate::check::{Place, Record, history, truth};
use crate::plan::TABLE;
use crate::world::{self, after, among, fail, one_in, pick};

const MAX_IN_FLIGHT: u64 = 5;

thread_local! {
    /// Above the values of transactions.
    static LAST_VALUE: Cell<u64> = const { Cell::new(1 << 32) };
}

fn new_record(key_count: u64) -> Record {
    LAST_VALUE.set(LAST_VALUE.get() + 1);
    Record { key: pick(0..=key_count - 1) as u32, value: Some(LAST_VALUE.get()) }
}

pub fn request((topic, index): Place, acks: i16, header: BatchHeader, records: &[Record]) -> ProduceRequest {
    let mut builder = BatchBuilder::default();
    builder.header = header;
    for Record { key, value } in records {
        let value = value.map(|value| value.to_be_bytes().repeat(1 + value as usize % 7));
        builder.push(world::wall_ms(), Some(&key.to_be_bytes()), value.as_deref(), &[]);
    }
    let partition_data = vec![ProducePartition { index, records: Records::Inline(builder.finish(Codec::None)) }];
    let topic_data = vec![ProduceTopic { name: topic.into(), partition_data, ..Default::default() }];
    ProduceRequest { transactional_id: None, acks, timeout_ms: 3000, topic_data }
}

pub struct Outcome(Place, Result<i64, ErrorCode>);

impl Outcome {
    /// Tells the checker where the batch is, if it was written.
    pub fn tell(self, records: &[Record]) -> Result<i64, ErrorCode> {
        tracing::debug!("{:?}: {:?} and on: {:?}", self.0, records[0], self.1);
        (self.1?..).zip(records).for_each(|(offset, record)| history::committed(self.0, offset, *record));
        self.1
    }
}

/// For as many of the requests as were answered. They must have `acks=all`.
pub async fn send(wire: &mut Wire, place: Place, version: i16, requests: &[ProduceRequest]) -> Vec<Outcome> {
    let (node, _) = wire.leader(place).await;
    let epoch = truth::leading_epoch(node, place);
    let responses = wire.ask_all(node, version, requests).await;
    let is_current = epoch.is_some() && epoch == truth::leading_epoch(node, place);
    let outcome = |response: &ProduceResponse| {
        let ProducedPartition { error_code, base_offset, .. } = response.responses[0].partition_responses[0];
        match (error_code, base_offset) {
            (ErrorCode::NONE, 0..) => Ok(base_offset),
            (ErrorCode::NONE, _) | (_, 0..) => {
                fail(format!("{place:?} answered with {error_code:?} and offset {base_offset}"))
            }
            // A deposed leader lacks the batches before. Real clients never go back to one.
            (ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, _) if !is_current => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            // Even behind a batch that was refused, since librdkafka would then write duplicates under a new epoch.
            (ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, _) => fail(format!("{place:?} called a batch out of order")),
            _ => Err(error_code),
        }
    };
    responses.iter().map(|response| Outcome(place, outcome(response))).collect()
}

/// An idempotent producer with several batches in flight. It sends each until it is acknowledged.
pub async fn write_once(mut wire: Wire, place: Place) {
    let producer_id = loop {
        let (node, _) = wire.leader(place).await;
        match wire.ask(node, 4, &InitProducerIdRequest::default()).await {
            Some(response) if response.error_code == ErrorCode::NONE => break response.producer_id,
            _ => wire.back_off().await,
        }
    };
    let (mut unacknowledged, mut base_sequence, mut last_offset) = (VecDeque::new(), 0, -1);
    let (pace_ms, window) = (among(&[400, 1200, 3000]), pick(1..=MAX_IN_FLIGHT));
    while goes_on() || !unacknowledged.is_empty() {
        for _ in (unacknowledged.len() as u64..pick(1..=window)).filter(|_| goes_on()) {
            let mut records: Vec<_> = (0..pick(1..=3)).map(|_| new_record(40)).collect();
            records.iter_mut().filter(|_| place.0 == TABLE && one_in(2)).for_each(|record| record.value = None);
            let header =
                BatchHeader { producer_id, producer_epoch: 0, base_sequence, ..BatchBuilder::default().header };
            base_sequence += records.len() as i32;
            unacknowledged.push_back((request(place, -1, header, &records), records));
        }
        let requests: Vec<_> = unacknowledged.iter().map(|(request, _)| request.clone()).collect();
        for outcome in send(&mut wire, place, 11, &requests).await {
            match outcome.tell(&unacknowledged[0].1) {
                Ok(offset) if offset > last_offset => last_offset = offset,
                Err(code) if is_passing(code) => break,
                wrong => fail(format!("the batch after offset {last_offset} of {place:?} was answered with {wrong:?}")),
            }
            unacknowledged.pop_front();
        }
        if unacknowledged.is_empty() { after(world::span(pace_ms)).await } else { wire.back_off().await }
    }
}

/// With `acks=1` and no second try, which leaves deposed leaders with records that must be cut. Its keys are those of
/// the transactions' markers.
pub async fn write_carelessly(mut wire: Wire, place: Place) {
    while goes_on() {
        let (node, _) = wire.leader(place).await;
        match wire.ask(node, 11, &request(place, 1, BatchBuilder::default().header, &[new_record(2)])).await {
            Some(response) if response.responses[0].partition_responses[0].error_code == ErrorCode::NONE => {
                after(world::span(1000)).await
            }
            _ => wire.back_off().await,
        }
    }
}
