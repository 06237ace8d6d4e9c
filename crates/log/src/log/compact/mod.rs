//! Compaction keeps each key's last record. This file decides when, and puts the results in place.
//!
//! A rewritten segment has a new name and counts once the checkpoint lists it, so a kill at any step leaves
//! either the old segments or the new one.

mod key_map;
mod output;
mod pass;

use ottla_protocol::structures;
pub use pass::Compaction;

use super::{Log, Roll};
use crate::LogError;
use crate::segment::{Segment, SegmentInfo};

const MAX_TOMBSTONE_MARKS: usize = 64;

#[derive(Debug, Clone)]
pub struct CompactionRules {
    pub roll: Roll,
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    /// How long a tombstone stays after the first pass that met it.
    pub tombstone_life_ms: i64,
    /// Every replica, in sync or not, holds what lies before this. Only there may a tombstone go.
    pub replicated_before: i64,
    /// Segments further apart in time are not merged, or retention would never reach the older one's records.
    pub max_span_ms: i64,
    pub key_map_bytes: usize,
    pub seed: [u8; 16],
}

structures! {
    /// How far compaction has come.
    struct Cleaned {
        before: i64,
        /// Tombstones before this may be missing, here or in the log that this one was copied from.
        purged_before: i64,
        marks: Vec<TombstoneMark>,
    }
    /// Tombstones before `offset` had been met by a pass at that time.
    struct TombstoneMark {
        offset: i64,
        time_ms: i64,
    }
}

pub struct Rewritten {
    era: u64,
    replaces: Vec<String>,
    segment: Segment,
    purged_before: i64,
    /// In order.
    purged_markers: Vec<i64>,
    /// On a pass's last: how far it cleaned, how far it purged, and whether it met new tombstones.
    ending: Option<(i64, i64, bool)>,
}

impl Rewritten {
    /// The offset after the last tombstone or marker that it lacks, or 0.
    pub fn purged_before(&self) -> i64 {
        self.purged_before
    }

    pub fn discard(self) {
        // A file that stays is removed at the next start.
        drop(self.segment.remove_files());
    }
}

impl Log {
    pub fn purged_before(&self) -> i64 {
        self.cleaned.purged_before
    }

    /// For a follower, whose log will lack what its leader's lacks.
    pub fn note_purged_before(&mut self, offset: i64) {
        self.changed |= offset > self.cleaned.purged_before;
        self.cleaned.purged_before = self.cleaned.purged_before.max(offset);
    }

    /// `None` if a pass would not be worth its cost.
    pub fn begin_compaction(&mut self, rules: CompactionRules, now_ms: i64) -> Result<Option<Compaction>, LogError> {
        let age_ms = |time_ms: i64| now_ms.saturating_sub(time_ms);
        let is_overdue = |info: &SegmentInfo| age_ms(info.first_append_ms) >= rules.max_lag_ms;
        // Otherwise the last records of an idle partition would never be reached.
        if let Some(Segment { info, .. }) = self.segments.last()
            && info.size > 0
            && info.generation == 0
            && (is_overdue(info) || age_ms(info.first_append_ms) >= rules.roll.age_ms)
        {
            self.push_segment(Segment::create(&self.folder, SegmentInfo::new(self.end_offset, now_ms))?);
        }

        let sealed =
            self.segments.len() - usize::from(self.segments.last().is_some_and(|last| last.info.generation == 0));
        let is_ready = |Segment { info, .. }: &&Segment| {
            info.end_offset <= self.last_stable_offset() && age_ms(info.newest_ms()) >= rules.min_lag_ms
        };
        let segments: Vec<_> = self.segments[..sealed].iter().take_while(is_ready).collect();
        let (dirty_from, end) =
            (self.cleaned.before.max(self.start_offset), segments.last().map_or(0, |last| last.info.end_offset));
        let dirty = segments.iter().filter(|segment| segment.info.end_offset > dirty_from);
        let [dirty_bytes, all_bytes] =
            [dirty.clone().map(|s| s.info.size).sum::<u64>(), segments.iter().map(|s| s.info.size).sum()];
        let is_spent = |mark: &&TombstoneMark| {
            age_ms(mark.time_ms) >= rules.tombstone_life_ms && mark.offset <= rules.replicated_before.min(end)
        };
        let purge_before = self.cleaned.marks.iter().filter(is_spent).map(|mark| mark.offset).max();

        let is_dirty = dirty_bytes > 0 && dirty_bytes as f64 >= rules.min_dirty_ratio * all_bytes as f64;
        let is_due = is_dirty || purge_before.is_some() || dirty.clone().any(|segment| is_overdue(&segment.info));
        Ok(is_due.then(|| Compaction {
            folder: self.folder.clone(),
            era: self.era,
            epochs: self.epochs.clone(),
            segments: segments.into_iter().cloned().collect(),
            start_offset: self.start_offset,
            dirty_from,
            purge_before: purge_before.unwrap_or(0),
            remembered: self.producers.remembered_batches().collect(),
            aborted: self
                .producers
                .aborted
                .iter()
                .map(|each| ((each.producer_id, each.first_offset), each.marker_offset))
                .collect(),
            with_survivors: Default::default(),
            keys: None,
            has_new_tombstones: false,
            rules,
        }))
    }

    /// Puts a rewritten segment in place of its sources; the next checkpoint makes that durable and frees them.
    /// False if they have been cut or dropped meanwhile, and then the pass must end.
    pub fn install(
        &mut self,
        Rewritten { era, replaces, segment, purged_before, purged_markers, ending }: Rewritten,
        now_ms: i64,
    ) -> bool {
        let first = self.segments.partition_point(|present| present.info.base_offset < segment.info.base_offset);
        let sources = first..first + replaces.len();
        if era != self.era
            || !self
                .segments
                .get(sources.clone())
                .is_some_and(|all| all.iter().map(|each| each.info.stem()).eq(replaces))
        {
            // A file that stays is removed at the next start.
            drop(segment.remove_files());
            return false;
        }
        self.obsolete.extend(self.segments.splice(sources, [segment]));
        self.note_purged_before(purged_before);
        // A consumer that heard of an abort and never met its marker would skip the producer's later records.
        self.producers.aborted.retain(|aborted| purged_markers.binary_search(&aborted.marker_offset).is_err());
        self.changed = true;

        let Some((cleaned_before, purge_before, has_new_tombstones)) = ending else { return true };
        let Cleaned { before, marks, .. } = &mut self.cleaned;
        *before = cleaned_before.max(*before);
        marks.retain(|mark| mark.offset > purge_before.max(self.start_offset));
        if has_new_tombstones {
            if marks.len() == MAX_TOMBSTONE_MARKS {
                // The tombstones of the mark that goes wait for the next one, so it is the one nearest to that.
                marks.remove(
                    (0..MAX_TOMBSTONE_MARKS - 1)
                        .min_by_key(|at| marks[at + 1].time_ms - marks[*at].time_ms)
                        .unwrap_or(0),
                );
            }
            marks.push(TombstoneMark { offset: cleaned_before, time_ms: now_ms });
        }
        true
    }
}

impl Cleaned {
    pub(super) fn cut_from(&mut self, offset: i64) {
        self.before = self.before.min(offset);
        self.marks.iter_mut().for_each(|mark| mark.offset = mark.offset.min(offset));
    }
}
