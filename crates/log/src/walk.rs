//! Going through a segment's batches by their headers alone.

use std::sync::Arc;

use ottla_protocol::records::{self, BatchHeader, HEADER_BYTES};

use crate::LogError;
use crate::disk::File;
use crate::index::Entry;
use crate::segment::Segment;

/// How much is read at a time.
const WALK_BUFFER_BYTES: u64 = 4096;

impl Segment {
    /// The headers from `start` on, each with its position.
    pub fn walk(&self, start: Entry) -> Result<Walk<'_>, LogError> {
        let (position, offset) = (start.position, start.offset);
        Ok(Walk {
            segment: self,
            file: self.file()?,
            position,
            offset,
            end: self.info.size,
            buffer: Vec::new(),
            buffer_at: 0,
        })
    }

    /// A walk that begins at the batch which holds `offset`.
    pub fn walk_from_offset(
        &self,
        offset: i64,
    ) -> Result<impl Iterator<Item = Result<(u64, BatchHeader), LogError>>, LogError> {
        let walk = self.walk(self.last_entry_where(|entry| entry.offset <= offset)?)?;
        Ok(walk.skip_while(move |batch| batch.as_ref().is_ok_and(|(_, header)| header.end_offset() <= offset)))
    }
}

/// Checks that offsets run in order and that batches fit. The first error is the last item.
pub(crate) struct Walk<'a> {
    segment: &'a Segment,
    pub file: Arc<dyn File>,
    position: u64,
    offset: i64,
    pub end: u64,
    buffer: Vec<u8>,
    buffer_at: u64,
}

impl Walk<'_> {
    fn header_at(&mut self, position: u64) -> Result<BatchHeader, LogError> {
        if position + HEADER_BYTES as u64 > self.buffer_at + self.buffer.len() as u64 {
            self.buffer.resize(WALK_BUFFER_BYTES.min(self.end - position) as usize, 0);
            self.buffer_at = position;
            self.file
                .read_at(&mut self.buffer, position)
                .map_err(|error| self.segment.read_failure(position, error))?;
        }
        let header = BatchHeader::parse(&self.buffer[(position - self.buffer_at) as usize..]);
        match header.map_err(|error| self.segment.damage(position, error))? {
            header if header.base_offset != self.offset || header.last_offset_delta < 0 => {
                Err(self.segment.damage(position, format!("the batch should begin at offset {}", self.offset)))
            }
            header if position + header.size as u64 > self.end => {
                Err(self.segment.damage(position, records::BatchError::Cut))
            }
            header => Ok(header),
        }
    }
}

impl Iterator for Walk<'_> {
    type Item = Result<(u64, BatchHeader), LogError>;

    fn next(&mut self) -> Option<Self::Item> {
        let position = std::mem::replace(&mut self.position, self.end);
        (position < self.end).then(|| {
            let header = self.header_at(position)?;
            (self.position, self.offset) = (position + header.size as u64, header.end_offset());
            Ok((position, header))
        })
    }
}
