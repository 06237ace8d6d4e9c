//! What a leader checks and changes before it stores a client's batch.

use std::io::BufRead;
use std::ops::RangeInclusive;

use bytes::BytesMut;

use super::record::{RECORD_CUT, decode_varint};
use super::{
    BatchBuilder, BatchError, BatchHeader, Codec, HEADER_BYTES, NO_PRODUCER, NO_TIMESTAMP, check_crc, inflate,
};
use crate::{ErrorCode, Refusal};

/// A topic's demands on a batch.
#[derive(Debug, Clone)]
pub struct Rules {
    pub max_bytes: usize,
    pub max_inflated_bytes: usize,
    /// The codec to store in, if not the producer's.
    pub codec: Option<Codec>,
    /// The time to give every record, if not the producer's.
    pub log_append_time: Option<i64>,
    pub allowed_timestamps: RangeInclusive<i64>,
    pub keys_required: bool,
}

/// Checks that `batch` is exactly one well-formed batch, and makes it ready to store but for offset and epoch.
pub fn admit(batch: &mut BytesMut, rules: &Rules) -> Result<BatchHeader, Refusal> {
    if batch.is_empty() {
        return Err(BatchError::Invalid("there are no records").into());
    }
    let mut header = BatchHeader::parse(batch)?;
    check_header(&header, batch.len())?;
    check_size(batch.len(), rules)?;
    check_crc(batch)?;

    let codec = header.codec()?;
    let packed = &batch[HEADER_BYTES..];
    let limit = rules.max_inflated_bytes;
    let summary = match codec {
        Codec::None => Walk { stream: packed, position: 0, limit: usize::MAX }.records(&header)?,
        _ => Walk { stream: codec.inflater(packed, limit)?, position: 0, limit }.records(&header)?,
    };
    if rules.keys_required && summary.has_null_key {
        return Err(ErrorCode::INVALID_RECORD.because("a compacted topic needs a key in every record"));
    }

    let received = header;
    if let Some(now_ms) = rules.log_append_time {
        header.set_log_append_time(now_ms);
    } else {
        check_timestamps(&summary, rules)?;
        header.max_timestamp = summary.max_timestamp;
    }
    match rules.codec {
        Some(wanted) if wanted != codec => {
            *batch = BatchBuilder::from_encoded(header, &inflate(&header, batch, limit)?).finish(wanted);
            check_size(batch.len(), rules)?;
            header = BatchHeader::parse(batch)?;
        }
        _ if header != received => header.seal(batch),
        _ => {}
    }
    Ok(header)
}

fn check_header(header: &BatchHeader, available: usize) -> Result<(), BatchError> {
    let fault = if header.size > available {
        return Err(BatchError::Cut);
    } else if header.size < available {
        "a partition takes exactly one batch per request"
    } else if header.is_control() {
        "clients may not write control batches"
    } else if header.has_log_append_time() {
        "only the broker may set LogAppendTime"
    } else if header.record_count < 1 || header.last_offset_delta != header.record_count - 1 {
        "the record count does not match the offset range"
    } else if header.producer_id < NO_PRODUCER {
        "the producer id is negative"
    } else if header.producer_id != NO_PRODUCER && (header.base_sequence < 0 || header.producer_epoch < 0) {
        "a batch with a producer id needs an epoch and a sequence number"
    } else if header.is_transactional() && header.producer_id == NO_PRODUCER {
        "a transactional batch needs a producer id"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(fault))
}

fn check_size(size: usize, rules: &Rules) -> Result<(), Refusal> {
    if size <= rules.max_bytes {
        return Ok(());
    }
    Err(ErrorCode::MESSAGE_TOO_LARGE.because(format!(
        "the batch has {size} bytes and the topic takes {}; send less or raise its max.message.bytes",
        rules.max_bytes
    )))
}

fn check_timestamps(summary: &Summary, rules: &Rules) -> Result<(), Refusal> {
    let allowed = &rules.allowed_timestamps;
    match summary.stated_timestamps.into_iter().flatten().find(|timestamp| !allowed.contains(timestamp)) {
        None => Ok(()),
        Some(timestamp) => Err(ErrorCode::INVALID_TIMESTAMP.because(format!(
            "timestamp {timestamp} is outside {} to {}; check the producer's clock, or raise the topic's \
             message.timestamp.before.max.ms or message.timestamp.after.max.ms",
            allowed.start(),
            allowed.end()
        ))),
    }
}

struct Summary {
    max_timestamp: i64,
    /// The least and greatest, leaving out records that have none.
    stated_timestamps: [Option<i64>; 2],
    has_null_key: bool,
}

/// Reads through the records without keeping any.
struct Walk<Stream> {
    stream: Stream,
    position: usize,
    limit: usize,
}

impl<Stream: BufRead> Walk<Stream> {
    fn records(mut self, header: &BatchHeader) -> Result<Summary, BatchError> {
        let (mut least, mut greatest, mut has_null_key) = (i64::MAX, i64::MIN, false);
        for index in 0..header.record_count {
            let size = usize::try_from(self.varint()?).map_err(|_| RECORD_CUT)?;
            let end = self.position.saturating_add(size);
            if end > self.limit {
                return Err(BatchError::Inflated(self.limit));
            }
            self.byte()?;
            let timestamp = header.base_timestamp.wrapping_add(self.varint()?);
            if timestamp != NO_TIMESTAMP {
                (least, greatest) = (least.min(timestamp), greatest.max(timestamp));
            }
            if self.varint()? != i64::from(index) {
                return Err(BatchError::Invalid("the records' offsets do not count up from zero"));
            }
            has_null_key |= !self.skip_field(end)?;
            self.skip_field(end)?;
            let header_count = self.varint()?;
            for _ in 0..header_count {
                if !self.skip_field(end)? {
                    return Err(BatchError::Invalid("a header has no name"));
                }
                self.skip_field(end)?;
            }
            if header_count < 0 || self.position != end {
                return Err(BatchError::Invalid("a record's length does not match its content"));
            }
        }
        if !self.stream.fill_buf()?.is_empty() {
            return Err(BatchError::Invalid("there are more records than the record count says"));
        }
        let stated_timestamps = [least, greatest].map(|timestamp| (least <= greatest).then_some(timestamp));
        Ok(Summary { max_timestamp: greatest.max(NO_TIMESTAMP), stated_timestamps, has_null_key })
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let Some(&byte) = self.stream.fill_buf()?.first() else { return Err(RECORD_CUT) };
        self.stream.consume(1);
        self.position += 1;
        Ok(byte)
    }

    #[inline]
    fn varint(&mut self) -> Result<i64, BatchError> {
        decode_varint(|| self.byte())
    }

    /// Skips a key, value or part of a header. False if it is null.
    #[inline]
    fn skip_field(&mut self, record_end: usize) -> Result<bool, BatchError> {
        let mut left = match self.varint()? {
            -1 => return Ok(false),
            length => usize::try_from(length).map_err(|_| RECORD_CUT)?,
        };
        self.position = self.position.saturating_add(left);
        if self.position > record_end {
            return Err(RECORD_CUT);
        }
        while left > 0 {
            let step = self.stream.fill_buf()?.len().min(left);
            if step == 0 {
                return Err(RECORD_CUT);
            }
            self.stream.consume(step);
            left -= step;
        }
        Ok(true)
    }
}
