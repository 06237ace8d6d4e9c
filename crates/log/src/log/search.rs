//! Finding an offset by time.

use std::ops::Range;

use ottla_protocol::records::{self, NO_TIMESTAMP, RecordReader};

use super::Log;
use crate::LogError;
use crate::segment::Segment;

/// A search that goes on without the log.
pub struct TimeSearch {
    segments: Vec<Segment>,
    offsets: Range<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimedOffset {
    pub timestamp: i64,
    pub offset: i64,
    pub leader_epoch: i32,
}

impl Log {
    /// Among the records before `until`.
    pub fn time_search(&self, until: i64) -> TimeSearch {
        let segments = self.segments.iter().filter(|segment| segment.info.base_offset < until).cloned().collect();
        TimeSearch { segments, offsets: self.start_offset..until }
    }
}

impl TimeSearch {
    /// The first record whose time is `timestamp` or later.
    pub fn first_from(&self, timestamp: i64) -> Result<Option<TimedOffset>, LogError> {
        for segment in self.segments.iter().filter(|segment| segment.info.max_timestamp >= timestamp) {
            let start = segment.last_entry_where(|entry| {
                entry.max_timestamp_before < timestamp || entry.offset <= self.offsets.start
            })?;
            for batch in segment.walk(start)? {
                let (position, header) = batch?;
                if header.base_offset >= self.offsets.end {
                    return Ok(None);
                }
                if header.max_timestamp < timestamp || header.end_offset() <= self.offsets.start {
                    continue;
                }
                let batch = segment.read_batch(position, &header)?;
                let plain =
                    records::inflate(&header, &batch, usize::MAX).map_err(|error| segment.damage(position, error))?;
                for record in RecordReader::new(&header, &plain) {
                    let record = record.map_err(|error| segment.damage(position, error))?;
                    if record.timestamp >= timestamp && self.offsets.contains(&record.offset) {
                        let (timestamp, offset) = (record.timestamp, record.offset);
                        return Ok(Some(TimedOffset { timestamp, offset, leader_epoch: header.leader_epoch }));
                    }
                }
            }
        }
        Ok(None)
    }

    /// The first record that has the largest time.
    pub fn largest(&self) -> Result<Option<TimedOffset>, LogError> {
        let mut largest = NO_TIMESTAMP;
        for segment in &self.segments {
            largest = largest.max(self.largest_in(segment)?);
        }
        if largest == NO_TIMESTAMP { Ok(None) } else { self.first_from(largest) }
    }

    fn largest_in(&self, segment: &Segment) -> Result<i64, LogError> {
        let Range { start, end } = self.offsets;
        let (near, mut largest) = if segment.info.base_offset < start {
            (segment.last_entry_where(|entry| entry.offset <= start)?, NO_TIMESTAMP)
        } else if segment.info.end_offset > end {
            let near = segment.last_entry_where(|entry| entry.offset < end)?;
            (near, near.max_timestamp_before)
        } else {
            return Ok(segment.info.max_timestamp);
        };
        for batch in segment.walk(near)? {
            let (_, header) = batch?;
            if header.end_offset() > start && header.base_offset < end {
                largest = largest.max(header.max_timestamp);
            }
        }
        Ok(largest)
    }
}
