//! Taking records away: from the front as they age, from the back when a leader never had them.

use ottla_protocol::records::Marker;

use super::Log;
use crate::checkpoint::not_durable;
use crate::segment::Segment;
use crate::{LogError, Producers};

impl Log {
    /// The offset before which whole, committed segments are older than `max_age_ms` or beyond `max_bytes`.
    pub fn retained_from(&self, max_age_ms: Option<i64>, max_bytes: Option<u64>, now_ms: i64) -> i64 {
        let (mut size, mut offset) = (self.size(), self.start_offset);
        for Segment { info, .. } in
            self.segments.iter().take_while(|segment| segment.info.end_offset <= self.high_watermark)
        {
            size -= info.size;
            if !(max_age_ms.is_some_and(|age| now_ms.saturating_sub(info.newest_ms()) > age)
                || max_bytes.is_some_and(|max| size >= max))
            {
                break;
            }
            offset = info.end_offset;
        }
        offset
    }

    /// Raises the start, but not beyond the high watermark. The next checkpoint frees the disk. True if it moved.
    pub fn advance_start(&mut self, offset: i64) -> bool {
        let offset = offset.min(self.high_watermark);
        if offset <= self.start_offset {
            return false;
        }
        self.start_offset = offset;
        self.epochs.forget_before(offset);
        let aborted = &mut self.producers.aborted;
        aborted.drain(..aborted.partition_point(|aborted| aborted.marker_offset < offset));
        let count = self.segments.partition_point(|segment| segment.info.size > 0 && segment.info.end_offset <= offset);
        self.obsolete.extend(self.segments.drain(..count));
        if self.segments.is_empty() {
            self.recent.clear();
        }
        self.changed = true;
        true
    }

    /// Durably drops the batches that end after `offset`.
    pub fn truncate(&mut self, offset: i64) -> Result<(), LogError> {
        if offset >= self.end_offset {
            return Ok(());
        }
        let kept = self.segments.partition_point(|segment| segment.info.base_offset < offset);
        let Some(last) = self.segments[..kept].last_mut().filter(|_| offset > self.start_offset) else {
            return self.restart_at(offset);
        };
        let file = last.file()?;
        last.cut(offset)?;
        let (offset, size, path) = (last.info.end_offset, last.info.size, last.path("log"));
        let dropped = self.segments.split_off(kept);
        if offset < self.high_watermark {
            self.replay_producers(offset).map_err(|error| not_durable(&path)(std::io::Error::other(error)))?;
        }
        self.forget_from(offset, dropped)?;
        // Only now, since a checkpoint that describes missing bytes would read as damage.
        file.truncate(size).and_then(|()| file.sync()).map_err(not_durable(&path))
    }

    /// Reads the whole log, which only an unclean election makes necessary.
    fn replay_producers(&mut self, committed_before: i64) -> Result<(), LogError> {
        self.producers = Producers::default();
        for segment in &self.segments {
            for batch in segment.walk(segment.first_entry())? {
                let (position, header) = batch?;
                let marker = if header.is_control() {
                    Marker::from_batch(&header, &segment.read_batch(position, &header)?)
                } else {
                    None
                };
                self.producers.observe(&header, marker, segment.info.last_append_ms);
                self.producers.commit_before(committed_before);
            }
        }
        Ok(())
    }

    /// Durably drops every batch, and goes on from `offset`.
    pub fn restart_at(&mut self, offset: i64) -> Result<(), LogError> {
        if self.start_offset == offset && self.end_offset == offset && self.epochs.0.is_empty() {
            return Ok(());
        }
        self.ensure_folder()?;
        (self.epochs, self.producers, self.cleaned) = Default::default();
        (self.start_offset, self.high_watermark, self.synced_offset) = (offset, offset, offset);
        let dropped = std::mem::take(&mut self.segments);
        self.forget_from(offset, dropped)
    }

    fn forget_from(&mut self, offset: i64, dropped: Vec<Segment>) -> Result<(), LogError> {
        self.begin_era();
        self.end_offset = offset;
        self.start_offset = self.start_offset.min(offset);
        self.high_watermark = self.high_watermark.min(offset);
        self.synced_offset = self.synced_offset.min(offset);
        self.epochs.cut_from(offset);
        self.producers.cut_from(offset);
        self.cleaned.cut_from(offset);
        self.recent.clear();
        self.cut_quarantine();
        self.obsolete.extend(dropped);
        // Memory and disk now differ, so no failure here can be shrugged off.
        self.sync_superseding().and_then(|()| self.folder.sync_names()).map_err(|error| match error {
            LogError::Io(source) => not_durable(self.path())(source),
            other => other,
        })
    }
}
