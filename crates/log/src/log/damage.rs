//! Looking for damage, and keeping readers from what was found.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::{Log, Seek};
use crate::segment::Segment;
use crate::{Epochs, LogError};

const SCRUB_STEP_BYTES: u64 = 1 << 20;
/// After this many places in a log, further damage takes the rest of its segment with it.
const MAX_SMALL_QUARANTINES: usize = 16;

pub(super) struct Quarantined {
    offsets: Range<i64>,
    path: PathBuf,
    position: u64,
}

/// A check of one segment, as far as it reached when the check began. It goes on without the log.
pub struct Scrub {
    /// Opened by its name, so that it reads what a restart would find.
    segment: Segment,
    epochs: Epochs,
    era: u64,
    /// The first that has not been checked.
    pub offset: i64,
}

impl Scrub {
    /// The index file, if it is wrong. The first step writes it anew. No sync of the log may be under way.
    pub fn broken_index(&self) -> Option<PathBuf> {
        (!self.segment.has_whole_index_file()).then(|| self.segment.path("index"))
    }

    pub fn end_offset(&self) -> i64 {
        self.segment.info.end_offset
    }

    /// Checks the next stretch, and gives its size. `None` at the segment's end.
    pub fn step(&mut self) -> Result<Option<usize>, LogError> {
        if self.offset >= self.segment.info.end_offset {
            return Ok(None);
        }
        let seek = Seek::new(&self.segment, self.epochs.clone(), self.offset, i64::MAX, SCRUB_STEP_BYTES);
        let bytes = seek.read_checked().map_err(|error| match error {
            LogError::Io(error) if error.kind() == io::ErrorKind::NotFound => self.segment.damage(0, "it is missing"),
            other => other,
        })?;
        let last = ottla_protocol::records::batches(&bytes).flatten().last();
        self.offset = last.map_or(self.segment.info.end_offset, |(header, _)| header.end_offset());
        Ok(Some(bytes.len()))
    }
}

impl Log {
    /// For the segment that holds `offset`, or the first after it.
    pub fn begin_scrub(&self, offset: i64) -> Option<Scrub> {
        let offset = offset.max(self.start_offset);
        let info = self.segments.get(self.segments.partition_point(|segment| segment.info.end_offset <= offset))?.info;
        let (segment, offset) = (Segment::new(&self.folder, info), offset.max(info.base_offset));
        (offset < info.end_offset).then(|| Scrub { segment, epochs: self.epochs.clone(), era: self.era, offset })
    }

    /// False if the segment has been cut, compacted or dropped since, which explains any fault that the scrub met.
    pub fn still_holds(&self, scrub: &Scrub) -> bool {
        scrub.era == self.era && self.segment_at(&scrub.segment.path("log")).is_some()
    }

    fn segment_at(&self, path: &PathBuf) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.path("log") == *path)
    }

    /// Writes both checkpoint files anew if one is broken, and names that. No sync of the log may be under way.
    pub fn mend_checkpoints(&mut self) -> Result<Option<PathBuf>, LogError> {
        let Some(path) = self.folder.broken_file() else { return Ok(None) };
        match self.sync_superseding() {
            Err(LogError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                Err(LogError::Damaged { path, position: 0, reason: "its folder is missing".into() })
            }
            mended => mended.map(|()| Some(path)),
        }
    }

    /// Makes [`read`](Self::read) refuse the offsets from a damaged batch to the next that the index can find.
    pub fn quarantine(&mut self, error: &LogError) -> Option<Range<i64>> {
        let LogError::Damaged { path, position, .. } = error else { return None };
        if let Some(known) = self.quarantine.iter().find(|known| (&known.path, known.position) == (path, *position)) {
            return Some(known.offsets.clone());
        }
        let segment = self.segment_at(path)?;
        let near = segment.last_entry_where(|entry| entry.position <= *position).unwrap_or(segment.first_entry());
        let before = segment.walk(near).into_iter().flatten().flatten().take_while(|(at, _)| at < position);
        let start = before.last().map_or(near.offset, |(_, header)| header.end_offset());
        let next = segment.entry_after(*position).filter(|_| self.quarantine.len() < MAX_SMALL_QUARANTINES);
        let offsets = start..next.map_or(segment.info.end_offset, |entry| entry.offset);
        self.quarantine.push(Quarantined { offsets: offsets.clone(), path: path.clone(), position: *position });
        Some(offsets)
    }

    /// How far a read from `offset` may go before it meets known damage or the end.
    pub(super) fn whole_until(&self, offset: i64) -> Result<i64, LogError> {
        let ahead = self.quarantine.iter().filter(|known| offset < known.offsets.end);
        match ahead.min_by_key(|known| known.offsets.start) {
            Some(Quarantined { offsets, path, position }) if offsets.contains(&offset) => {
                let reason = format!("the offsets {} to {} cannot be read", offsets.start, offsets.end - 1);
                Err(LogError::Damaged { path: path.clone(), position: *position, reason })
            }
            next => Ok(next.map_or(self.end_offset, |known| known.offsets.start)),
        }
    }

    /// For when a whole scrub has found nothing, since the files were restored or are gone.
    pub fn lift_quarantine(&mut self) {
        self.quarantine.clear();
    }

    /// A file with known damage may be cut or missing, so nothing more is written to it.
    pub(super) fn is_quarantined(&self, segment: &Segment) -> bool {
        self.quarantine.iter().any(|known| known.path == segment.path("log"))
    }

    pub(super) fn cut_quarantine(&mut self) {
        self.quarantine.iter_mut().for_each(|known| known.offsets.end = known.offsets.end.min(self.end_offset));
        self.quarantine.retain(|known| !known.offsets.is_empty());
    }
}
