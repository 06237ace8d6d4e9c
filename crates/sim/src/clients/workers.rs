//! A member of a group that does its work in transactions, under the older protocol or the newer. Now and then it
//! stalls, gives a write up, or crashes.

use ottla_protocol::ErrorCode;
use ottla_protocol::messages::*;
use ottla_protocol::records::BatchHeader;

use super::groups::{self, Member};
use super::wire::{GROUP, TRANSACTION, Wire, is_passing};
use super::{goes_on, writers};
use crate::check::Record;
use crate::check::transactions::{self, Outcome};
use crate::plan::{LEDGER, PLAIN};
use crate::world::{after, below, one_in, pick, span};

pub const GROUP_ID: &str = "workers";
const TIMEOUT_MS: i32 = 4000;

struct Worker {
    wire: Wire,
    id: String,
    member: Member,
    is_v2: bool,
    producer: (i64, i16),
    sequences: [i32; 2],
    /// The count of unanswered requests when the producer began.
    unanswered_before: u64,
}

pub async fn work(wire: Wire, number: usize, is_classic: bool) {
    let id = format!("worker-{number}");
    let (member, is_v2) = (Member::new(GROUP_ID, is_classic, &id), one_in(2));
    let mut worker = Worker { wire, id, member, is_v2, producer: (-1, -1), sequences: [0; 2], unanswered_before: 0 };
    while goes_on() {
        if worker.begin_anew().await {
            worker.work_while_sound().await;
        }
    }
}

impl Worker {
    async fn begin_anew(&mut self) -> bool {
        let (producer_id, producer_epoch) = if one_in(2) { self.producer } else { (-1, -1) };
        let transactional_id = Some(self.id.clone());
        let request =
            InitProducerIdRequest { transactional_id, transaction_timeout_ms: TIMEOUT_MS, producer_id, producer_epoch };
        let result = self.wire.insist((TRANSACTION, &self.id), 4, &request, |response| response.error_code).await;
        self.producer = result.as_ref().map_or((-1, -1), |response| (response.producer_id, response.producer_epoch));
        (self.sequences, self.unanswered_before) = ([0; 2], self.wire.unanswered);
        result.is_ok()
    }

    /// Under the older protocol a late request could join the next transaction, so the epoch must move on first.
    fn is_exposed(&self) -> bool {
        !self.is_v2 && self.wire.unanswered > self.unanswered_before
    }

    async fn work_while_sound(&mut self) {
        // With the generation in which it was fetched.
        let mut next: Option<(i32, i64)> = None;
        while goes_on() && !self.is_exposed() {
            after(span(600)).await;
            self.member.heartbeat(&mut self.wire).await;
            let generation = self.member.generation;
            let number = match next.take().filter(|(fetched_in, _)| *fetched_in == generation) {
                _ if !self.member.is_owner => continue,
                Some((_, number)) => number,
                None => match groups::fetch_offset(&mut self.wire, GROUP_ID).await {
                    Some(offset) => offset.max(0),
                    None => {
                        self.wire.back_off().await;
                        continue;
                    }
                },
            };
            match self.transact(number).await {
                Some(is_committed) => next = Some((generation, number + i64::from(is_committed))),
                None => return,
            }
        }
    }

    /// Whether it committed. `None` if the producer cannot go on.
    async fn transact(&mut self, number: i64) -> Option<bool> {
        let (id, records) = transactions::begin(number, pick(1..=4) as usize);
        tracing::debug!(
            "{}: transaction {id} for number {number}, as {:?} in generation {}",
            self.id,
            self.producer,
            self.member.generation
        );
        let is_written = self.write_all(&records, number).await.is_ok();
        if one_in(30) || !goes_on() && one_in(2) {
            return None;
        }
        let (committed, (producer_id, producer_epoch)) = (is_written && !one_in(5), self.producer);
        if committed {
            transactions::told(id, Outcome::Unknown);
        }
        let request = EndTxnRequest { transactional_id: self.id.clone(), producer_id, producer_epoch, committed };
        let version = if self.is_v2 { 5 } else { 3 };
        let Ok(ended) =
            self.wire.insist((TRANSACTION, &self.id), version, &request, |response| response.error_code).await
        else {
            // A late request of its own may have moved the coordinator on.
            if self.wire.unanswered == self.unanswered_before || self.is_v2 && self.unanswered_before == 0 {
                transactions::told(id, Outcome::Uncommitted);
            }
            return None;
        };
        transactions::told(id, if committed { Outcome::Committed } else { Outcome::Uncommitted });
        if self.is_v2 {
            (self.producer, self.sequences) = ((ended.producer_id, ended.producer_epoch), [0; 2]);
        }
        (is_written || self.is_v2).then_some(committed)
    }

    async fn write_all(&mut self, records: &[Record], number: i64) -> Result<(), ErrorCode> {
        for record in records {
            self.write(below(2), *record).await?;
        }
        if one_in(15) {
            after(pick(1000..=5000)).await;
        }
        let (transactional_id, (producer_id, producer_epoch)) = (self.id.clone(), self.producer);
        if !self.is_v2 {
            let transactional_id = self.id.clone();
            let request =
                AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id: GROUP_ID.into() };
            self.wire.insist((TRANSACTION, &self.id), 3, &request, |response| response.error_code).await?;
        }
        let partitions = vec![TxnCommitPartition { committed_offset: number + 1, ..Default::default() }];
        let request = TxnOffsetCommitRequest {
            transactional_id,
            group_id: GROUP_ID.into(),
            producer_id,
            producer_epoch,
            generation_id: self.member.generation,
            member_id: self.member.id.clone(),
            group_instance_id: None,
            topics: vec![TxnCommitTopic { name: PLAIN.into(), partitions }],
        };
        let code_of = |response: &TxnOffsetCommitResponse| response.topics[0].partitions[0].error_code;
        self.wire.insist((GROUP, GROUP_ID), if self.is_v2 { 5 } else { 3 }, &request, code_of).await.map(drop)
    }

    async fn write(&mut self, index: usize, record: Record) -> Result<(), ErrorCode> {
        let (place, (producer_id, producer_epoch)) = ((LEDGER, index as i32), self.producer);
        if !self.is_v2 {
            let request = AddPartitionsToTxnRequest {
                v3_and_below_transactional_id: self.id.clone(),
                v3_and_below_producer_id: producer_id,
                v3_and_below_producer_epoch: producer_epoch,
                v3_and_below_topics: vec![TransactionTopic { name: LEDGER.into(), partitions: vec![place.1] }],
                ..Default::default()
            };
            let code_of = |response: &AddPartitionsToTxnResponse| {
                response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            };
            self.wire.insist((TRANSACTION, &self.id), 3, &request, code_of).await?;
        }
        let header = BatchHeader {
            base_sequence: self.sequences[index],
            ..BatchHeader::transactional(producer_id, producer_epoch)
        };
        let request = ProduceRequest {
            transactional_id: Some(self.id.clone()),
            ..writers::request(place, -1, header, &[record])
        };
        loop {
            let version = if self.is_v2 { 12 } else { 11 };
            let outcome = writers::send(&mut self.wire, place, version, std::slice::from_ref(&request)).await.pop();
            match outcome.map_or(Err(ErrorCode::REQUEST_TIMED_OUT), |outcome| outcome.tell(&[record])) {
                Ok(_) => break,
                Err(code) if is_passing(code) && !one_in(3) => self.wire.back_off().await,
                Err(code) => {
                    self.wire.back_off().await;
                    return Err(code);
                }
            }
        }
        self.sequences[index] += 1;
        Ok(())
    }
}
