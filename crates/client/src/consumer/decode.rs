//! From fetched bytes to records.

use std::borrow::Cow;
use std::collections::HashSet;

use ottla_protocol::messages::FetchedPartition;
use ottla_protocol::records::{self, BatchError, RecordReader};

use super::ConsumedRecord;
use crate::TopicPartition;

const MAX_INFLATED_BYTES: usize = 1 << 30;
/// Decoding stops after the batch that passes this, and the rest is fetched again.
const FULL_POLL_BYTES: usize = 32 << 20;

/// Adds the records from `position` on, and moves `position` past each batch that was whole and sound.
pub fn decode(
    partition: &TopicPartition,
    fetched: FetchedPartition,
    position: &mut i64,
    out: &mut Vec<ConsumedRecord>,
) -> Result<(), BatchError> {
    let (bytes, mut inflated_bytes) = (&fetched.records.into_bytes().freeze(), 0);
    let (mut to_come, mut aborting) = (fetched.aborted_transactions.unwrap_or_default(), HashSet::new());
    to_come.sort_by_key(|aborted| std::cmp::Reverse(aborted.first_offset));
    // Kafka may end a fetch in the middle of a batch.
    for batch in records::batches(bytes).take_while(|batch| *batch != Err(BatchError::Cut)) {
        let (header, batch) = batch?;
        records::check_crc(batch)?;
        while let Some(aborted) = to_come.pop_if(|aborted| aborted.first_offset < header.end_offset()) {
            aborting.insert(aborted.producer_id);
        }
        if header.is_control() {
            aborting.remove(&header.producer_id);
        } else if !(header.is_transactional() && aborting.contains(&header.producer_id)) {
            let plain = match records::inflate(&header, batch, MAX_INFLATED_BYTES)? {
                Cow::Borrowed(plain) => bytes.slice_ref(plain),
                Cow::Owned(plain) => plain.into(),
            };
            inflated_bytes += plain.len();
            let share = |field: Option<&[u8]>| field.map(|field| plain.slice_ref(field));
            for record in RecordReader::new(&header, &plain) {
                let record = record?;
                if record.offset >= *position {
                    *position = record.offset + 1;
                    out.push(ConsumedRecord {
                        partition: partition.clone(),
                        offset: record.offset,
                        timestamp: record.timestamp,
                        has_log_append_time: header.has_log_append_time(),
                        key: share(record.key),
                        value: share(record.value),
                        headers: record
                            .headers
                            .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), share(value)))
                            .collect(),
                    });
                }
            }
        }
        *position = header.end_offset().max(*position);
        if inflated_bytes > FULL_POLL_BYTES {
            break;
        }
    }
    Ok(())
}
