//! What a leader tells groups' coordinators: whether records wait, and how the partition is being read.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_protocol::records::{self, BatchHeader, RecordReader};
use ottla_rpc::replication::{Finding, Question};
use ottla_server::clock;

use super::{Bounds, Partition, Reader};

/// So many crashes at one offset, or returns to one, are no chance.
pub const STUCK_AFTER: i32 = 3;
const MAX_READERS: usize = 16;
/// A reader that has been silent for this long makes room for another.
const READER_LIFE_MS: u64 = 60_000;
const RECENT_MS: u64 = 2000;
const SCAN_BYTES: u64 = 64 << 10;
/// Beyond so many, the next record is taken to wait.
const MAX_SCANS: usize = 1024;

/// Of one leader epoch.
#[derive(Default)]
pub(super) struct Readers {
    each: Vec<Reading>,
    read_at: u64,
    /// Of the topic's last growth, or 0.
    boundary: i64,
    old_read_at: u64,
}

#[derive(Default)]
struct Reading {
    connection: u64,
    client: u32,
    offset: i64,
    read_at: u64,
    returns: Returns,
}

/// To the offset that a reader last went back to.
#[derive(Default, Clone, Copy)]
struct Returns {
    offset: i64,
    in_a_row: i32,
    /// The newest first.
    last_at: [u64; STUCK_AFTER as usize],
}

impl Returns {
    fn note(&mut self, offset: i64, now: u64) {
        if self.offset != offset {
            *self = Self { offset, ..Self::default() };
        }
        self.in_a_row = self.in_a_row.saturating_add(1);
        self.last_at.rotate_right(1);
        self.last_at[0] = now;
    }

    fn are_fresh(&self, now: u64, within_ms: i64) -> bool {
        let [newest, .., oldest] = self.last_at;
        now < newest + READER_LIFE_MS && now.saturating_sub(oldest) as i64 <= within_ms
    }
}

impl Readers {
    pub fn note(&mut self, reader: &Reader, offset: i64, high_watermark: i64) {
        let now = clock::uptime_ms();
        self.read_at = now;
        if offset < self.boundary.min(high_watermark) {
            self.old_read_at = now;
        }
        match self.each.iter_mut().find(|it| it.connection == reader.connection) {
            Some(known) => {
                if offset < known.offset {
                    known.returns.note(offset, now);
                }
                (known.offset, known.read_at) = (offset, now);
            }
            None => {
                let life_ms = if self.each.len() < MAX_READERS { READER_LIFE_MS } else { RECENT_MS };
                self.each.retain(|it| now < it.read_at + life_ms);
                let new = Reading {
                    connection: reader.connection,
                    client: reader.client,
                    offset,
                    read_at: now,
                    ..Reading::default()
                };
                self.each.extend((self.each.len() < MAX_READERS).then_some(new));
            }
        }
    }
}

impl Partition {
    /// The log's, and the high watermark.
    pub fn ends(&self) -> (i64, i64) {
        let log = &self.state.lock().log;
        (log.end_offset(), log.high_watermark())
    }

    pub fn watch_readers(&self, boundary: i64) {
        let readers = &mut self.state.lock().readers;
        if std::mem::replace(&mut readers.boundary, boundary) == 0 {
            readers.old_read_at = clock::uptime_ms();
        }
    }

    /// `None` unless it leads and knows. Waits for the disk.
    pub fn probe(self: &Arc<Self>, question: &Question) -> Option<Finding> {
        let (bounds, now, mut finding) =
            (self.latest(-1).ok()?, clock::uptime_ms(), Finding { is_known: true, ..Finding::default() });
        if question.until > question.from.max(bounds.start) {
            finding.first_waiting = self.first_waiting(&bounds, question.from.max(bounds.start), question.until)?;
        }
        let readers = &self.state.lock().readers;
        if readers.boundary > 0 && now < readers.read_at + RECENT_MS {
            finding.old_records_unread_ms = now.saturating_sub(readers.old_read_at) as i64;
        }
        let namesakes =
            readers.each.iter().filter(|it| Some(it.client) == question.client && now < it.read_at + READER_LIFE_MS);
        // Other groups' members may have the same client id. Then only a return to its own commit is taken for this one's.
        let end = if namesakes.clone().count() > 1 { question.from.saturating_add(1) } else { i64::MAX };
        let recent = namesakes.map(|it| it.returns).filter(|it| {
            (question.from..end.min(bounds.high_watermark)).contains(&it.offset)
                && it.are_fresh(now, question.returns_within_ms)
        });
        let most = recent.max_by_key(|it| it.in_a_row).unwrap_or_default();
        (finding.rewound_to, finding.rewinds) = (most.offset, most.in_a_row);
        Some(finding)
    }

    /// The first offset that a consumer is or may yet be given. Markers and aborted records are none.
    fn first_waiting(self: &Arc<Self>, bounds: &Bounds, mut from: i64, until: i64) -> Option<Option<i64>> {
        let end = until.min(bounds.last_stable);
        for _ in 0..MAX_SCANS {
            if from >= end {
                return Some((from < until.min(bounds.high_watermark)).then_some(from));
            }
            let seek = {
                let state = &mut *self.state.lock();
                self.wake(state);
                state.log.seek(from, end, SCAN_BYTES)?
            };
            let bytes = seek.read_checked().ok().filter(|bytes| !bytes.is_empty())?;
            for (header, batch) in records::batches(&bytes).map_while(Result::ok) {
                if !header.is_control()
                    && !self.is_aborted(bounds, &header)?
                    && let Some(offset) = first_from(&header, batch, from)?
                {
                    return Some((offset < until).then_some(offset));
                }
                from = from.max(header.end_offset());
            }
        }
        Some(Some(from))
    }

    fn is_aborted(&self, bounds: &Bounds, header: &BatchHeader) -> Option<bool> {
        if !header.is_transactional() {
            return Some(false);
        }
        let aborted = self.aborted(bounds, header.base_offset.max(bounds.start)..header.end_offset()).ok()?;
        let producers: BTreeSet<_> =
            aborted.iter().filter(|it| it.first_offset <= header.base_offset).map(|it| it.producer_id).collect();
        Some(producers.contains(&header.producer_id))
    }
}

fn first_from(header: &BatchHeader, batch: &[u8], from: i64) -> Option<Option<i64>> {
    if header.record_count == header.last_offset_delta + 1 {
        return Some(Some(from.max(header.base_offset)).filter(|offset| *offset < header.end_offset()));
    }
    // Compaction has left gaps.
    let plain = records::inflate(header, batch, usize::MAX).ok()?;
    Some(RecordReader::new(header, &plain).flatten().map(|record| record.offset).find(|offset| *offset >= from))
}
