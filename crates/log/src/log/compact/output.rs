//! Writes a compacted segment. Batches that are dropped leave one empty batch, so that offsets keep no gaps.

use ottla_protocol::records::{BatchBuilder, BatchHeader, Codec};

use crate::LogError;
use crate::checkpoint::not_durable;
use crate::segment::Segment;

const FULL_BUFFER_BYTES: usize = 1 << 20;
/// One sync of a whole segment could take so long that a sound disk would pass for hung.
const SYNC_STEP_BYTES: u64 = 32 << 20;

pub struct Output {
    segment: Segment,
    buffer: Vec<u8>,
    /// Stands for the batches dropped since the last that was kept.
    gap: Option<BatchHeader>,
}

impl Output {
    pub fn new(segment: Segment) -> Self {
        Self { segment, buffer: Vec::new(), gap: None }
    }

    pub fn keep(&mut self, batch: &[u8]) -> Result<(), LogError> {
        self.close_gap()?;
        let header = BatchHeader::parse(batch).map_err(|error| self.segment.damage(self.segment.info.size, error))?;
        self.segment.observe(&header, self.segment.info.last_append_ms);
        self.buffer.extend_from_slice(batch);
        if self.buffer.len() >= FULL_BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    /// A gap never spans two leader epochs, since followers learn the epochs from the batches.
    pub fn skip(&mut self, dropped: &BatchHeader) -> Result<(), LogError> {
        if let Some(gap) = self.gap.as_mut().filter(|gap| gap.leader_epoch == dropped.leader_epoch)
            && let Ok(delta) = i32::try_from(dropped.end_offset() - 1 - gap.base_offset)
        {
            gap.last_offset_delta = delta;
            return Ok(());
        }
        self.close_gap()?;
        let BatchHeader { base_offset, leader_epoch, last_offset_delta, .. } = *dropped;
        self.gap = Some(BatchHeader { base_offset, leader_epoch, last_offset_delta, ..BatchHeader::default() });
        Ok(())
    }

    fn close_gap(&mut self) -> Result<(), LogError> {
        self.gap.take().map_or(Ok(()), |gap| self.keep(&BatchBuilder::from_encoded(gap, &[]).finish(Codec::None)))
    }

    fn flush(&mut self) -> Result<(), LogError> {
        let (start, end) = (self.segment.info.size - self.buffer.len() as u64, self.segment.info.size);
        self.segment.file()?.write_at(&self.buffer, start)?;
        self.buffer.clear();
        if start / SYNC_STEP_BYTES < end / SYNC_STEP_BYTES { self.sync() } else { Ok(()) }
    }

    fn sync(&self) -> Result<(), LogError> {
        self.segment.file()?.sync().map_err(not_durable(&self.segment.path("log")))
    }

    /// The segment, with its content durable.
    pub fn finish(mut self) -> Result<Segment, LogError> {
        self.close_gap()?;
        self.flush()?;
        self.sync()?;
        Ok(self.segment)
    }
}
