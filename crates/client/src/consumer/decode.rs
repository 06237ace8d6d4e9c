//! From fetched bytes to records.

use std::borrow::Cow;

use bytes::Bytes;
use ottla_protocol::records::{self, BatchError, RecordReader};

use super::ConsumedRecord;
use crate::TopicPartition;

const MAX_INFLATED_BYTES: usize = 1 << 30;
/// Decoding stops after the batch that passes this, and the rest is fetched again.
const FULL_POLL_BYTES: usize = 32 << 20;

/// Adds the records from `position` on, and moves `position` past each batch that was whole and sound.
pub fn decode(
    partition: &TopicPartition,
    bytes: &Bytes,
    position: &mut i64,
    out: &mut Vec<ConsumedRecord>,
) -> Result<(), BatchError> {
    let mut inflated_bytes = 0;
    // Kafka may end a fetch in the middle of a batch.
    for batch in records::batches(bytes).take_while(|batch| *batch != Err(BatchError::Cut)) {
        let (header, batch) = batch?;
        records::check_crc(batch)?;
        if !header.is_control() {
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
