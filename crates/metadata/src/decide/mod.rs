//! Decisions. Each reads a [`Draft`] and adds records to it, or refuses and adds none.

mod brokers;
mod elections;
mod growth;
mod placement;
mod settings;
mod topics;

use ottla_protocol::{ErrorCode, Refusal};

use crate::schema::record::Kind;
use crate::schema::{Change, Command, Partition, PartitionSet, Record, command};
use crate::{Image, PartitionKey};

const MAX_PRODUCER_ID_BLOCK: i64 = 1_000_000;

/// Records that are not yet committed, and the image as they would leave it.
#[derive(Debug, Clone)]
pub struct Draft {
    image: Image,
    change: Change,
}

impl Draft {
    pub fn new(committed: &Image) -> Self {
        Self { image: committed.clone(), change: Change { based_on: committed.version, records: Vec::new() } }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn record_count(&self) -> usize {
        self.change.records.len()
    }

    pub fn into_change(self) -> Change {
        self.change
    }

    /// On success, gives the value that `Outcome` in `proto/controller.proto` describes.
    pub fn execute(&mut self, command: &Command) -> Result<i64, Refusal> {
        if command.validate_only {
            return Draft::new(&self.image).execute(&Command { kind: command.kind.clone(), validate_only: false });
        }
        match &command.kind {
            Some(command::Kind::Register(register)) => self.register(register),
            Some(command::Kind::CreateTopic(create)) => self.create_topic(create),
            Some(command::Kind::DeleteTopic(delete)) => self.delete_topic(delete).map(|()| 0),
            Some(command::Kind::AddPartitions(add)) => self.add_partitions(add).map(|()| 0),
            Some(command::Kind::EditSettings(edit)) => self.edit_settings(edit).map(|()| 0),
            Some(command::Kind::ChangeIsr(change)) => self.change_isr(change).map(|()| 0),
            Some(command::Kind::ReportDamage(report)) => self.report_damage(report).map(|()| 0),
            Some(command::Kind::ReserveProducerIds(reserve)) => {
                let first = self.image.next_producer_id;
                self.add(Kind::NextProducerId(first + reserve.count.clamp(1, MAX_PRODUCER_ID_BLOCK)));
                Ok(first)
            }
            None => Err(ErrorCode::INVALID_REQUEST.because("the controller does not know this command; upgrade it")),
        }
    }

    fn add(&mut self, kind: Kind) {
        let record = Record { kind: Some(kind) };
        self.image.apply(&record);
        self.change.records.push(record);
    }

    fn set_partition(&mut self, key: PartitionKey, partition: Partition) {
        self.add(Kind::PartitionSet(PartitionSet {
            topic_id: key.topic_id.to_bytes(),
            index: key.index,
            partition: Some(partition),
        }));
    }
}
