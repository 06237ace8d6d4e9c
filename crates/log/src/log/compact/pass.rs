//! One pass of compaction. It reads segments that no longer change, and writes new ones beside them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;

use ottla_protocol::records::{self, BatchBuilder, BatchHeader, Codec, NO_TIMESTAMP, Record, RecordReader};

use super::key_map::KeyMap;
use super::output::Output;
use super::{CompactionRules, Rewritten};
use crate::checkpoint::Folder;
use crate::segment::{Segment, SegmentInfo};
use crate::{Epochs, LogError, Seek};

const READ_BYTES: u64 = 1 << 20;

pub struct Compaction {
    pub(super) folder: Arc<Folder>,
    pub(super) era: u64,
    pub(super) epochs: Epochs,
    pub(super) rules: CompactionRules,
    /// Those not yet rewritten, from the log's first.
    pub(super) segments: VecDeque<Segment>,
    pub(super) start_offset: i64,
    /// Records before this have been through a pass, and their keys do not repeat.
    pub(super) dirty_from: i64,
    /// Tombstones before this may go.
    pub(super) purge_before: i64,
    /// The batches by which producers' retries are recognised. Their headers stay.
    pub(super) remembered: BTreeSet<i64>,
    /// The marker of each aborted transaction, by its producer and first offset.
    pub(super) aborted: BTreeMap<(i64, i64), i64>,
    /// The producers of whose present transaction some batch has been kept, so that its marker must be too.
    pub(super) with_survivors: BTreeSet<i64>,
    /// The keys from `dirty_from` on, and the offset at which the map was full or the segments ended.
    pub(super) keys: Option<(KeyMap, i64)>,
    pub(super) has_new_tombstones: bool,
}

#[derive(Default)]
struct Purged {
    before: i64,
    markers: Vec<i64>,
}

impl Compaction {
    /// Rewrites the next few segments as one, for [`Log::install`](crate::Log::install). `None` when the pass is over.
    pub fn step(&mut self) -> Result<Option<Rewritten>, LogError> {
        let (keys, mapped_until) = match self.keys.take() {
            Some(mapped) => mapped,
            None => self.map_keys()?,
        };
        self.segments.retain(|segment| segment.info.base_offset < mapped_until);
        let Some(first) = self.segments.pop_front() else { return Ok(None) };
        let latest_ms = first.info.first_append_ms.saturating_add(self.rules.max_span_ms);
        let (mut size, mut inputs) = (first.info.size, vec![first]);
        while let Some(next) = self.segments.pop_front_if(|next| {
            size + next.info.size <= self.rules.roll.bytes && next.info.last_append_ms <= latest_ms
        }) {
            size += next.info.size;
            inputs.push(next);
        }

        let SegmentInfo { base_offset, generation, first_append_ms, .. } = inputs[0].info;
        let last_append_ms = inputs.iter().map(|input| input.info.last_append_ms).max().unwrap_or(first_append_ms);
        let info = SegmentInfo {
            generation: generation + 1,
            last_append_ms,
            ..SegmentInfo::new(base_offset, first_append_ms)
        };
        let (created, mut purged, keys) =
            (Segment::create(&self.folder, info)?, Purged::default(), (keys, mapped_until));
        let mut output = Output::new(created.clone());
        let copied = inputs.iter().try_for_each(|input| {
            each_batch(input, &self.epochs.clone(), input.info.base_offset, |header, batch, records| {
                let kept = self.survivors(header, records, &keys, &mut purged);
                copy(&mut output, header, batch, &kept, self.remembered.contains(&header.base_offset))
                    .map(ControlFlow::Continue)
            })
            .map(drop)
        });
        let mut segment = copied.and_then(|()| output.finish()).inspect_err(|_| drop(created.remove_files()))?;
        segment.info.first_append_ms = first_append_ms;
        self.folder.sync_names()?;

        self.keys = Some(keys);
        let ending = self.segments.is_empty().then_some((mapped_until, self.purge_before, self.has_new_tombstones));
        Ok(Some(Rewritten {
            era: self.era,
            replaces: inputs.iter().map(|input| input.info.stem()).collect(),
            segment,
            purged_before: purged.before,
            purged_markers: purged.markers,
            ending,
        }))
    }

    fn is_aborted(&self, batch: &BatchHeader) -> bool {
        let last_begun =
            self.aborted.range((batch.producer_id, 0)..=(batch.producer_id, batch.base_offset)).next_back();
        batch.is_transactional() && last_begun.is_some_and(|(_, marker_offset)| *marker_offset > batch.base_offset)
    }

    /// Whether a record that nothing needs any more goes now. If not, it is noted for a later pass.
    fn purges(&mut self, offset: i64, purged: &mut Purged) -> bool {
        let purges = offset < self.purge_before;
        purged.before = if purges { offset + 1 } else { purged.before };
        self.has_new_tombstones |= !purges;
        purges
    }

    fn survivors<'a>(
        &mut self,
        header: &BatchHeader,
        records: &'a [Record<'a>],
        keys: &(KeyMap, i64),
        purged: &mut Purged,
    ) -> Vec<&'a Record<'a>> {
        let (keys, mapped_until) = keys;
        let (is_remembered, is_aborted) = (self.remembered.contains(&header.base_offset), self.is_aborted(header));
        if header.is_control() {
            let is_needed =
                self.with_survivors.remove(&header.producer_id) || is_remembered || header.base_offset >= *mapped_until;
            let is_kept = is_needed || !self.purges(header.base_offset, purged);
            purged.markers.extend((!is_kept).then_some(header.base_offset));
            return records.iter().filter(|_| is_kept).collect();
        }
        let kept = records.iter().filter(|record| match record.key {
            _ if record.offset >= *mapped_until => true,
            Some(key)
                if !is_aborted
                    && record.offset >= self.start_offset
                    && keys.latest(key).is_none_or(|latest| latest <= record.offset) =>
            {
                record.value.is_some() || !self.purges(record.offset, purged)
            }
            _ => false,
        });
        let kept: Vec<_> = kept.collect();
        if header.is_transactional() && (is_remembered || !kept.is_empty()) {
            self.with_survivors.insert(header.producer_id);
        }
        kept
    }

    fn map_keys(&self) -> Result<(KeyMap, i64), LogError> {
        let end = self.segments.back().map_or(self.dirty_from, |last| last.info.end_offset);
        let mut keys = KeyMap::new(
            self.dirty_from,
            (end - self.dirty_from).max(0) as usize,
            self.rules.key_map_bytes,
            self.rules.seed,
        );
        for segment in self.segments.iter().filter(|segment| segment.info.end_offset > self.dirty_from) {
            let flow = each_batch(
                segment,
                &self.epochs,
                self.dirty_from.max(segment.info.base_offset),
                |header, _, records| {
                    // A marker's key is not a user's, and an aborted record replaces nothing.
                    let counts = !header.is_control() && !self.is_aborted(header);
                    let mut dirty = records.iter().filter(|record| counts && record.offset >= self.dirty_from);
                    let unmapped = dirty.find(|record| record.key.is_some_and(|key| !keys.insert(key, record.offset)));
                    Ok(unmapped.map_or(ControlFlow::Continue(()), |record| ControlFlow::Break(record.offset)))
                },
            )?;
            if let ControlFlow::Break(full_at) = flow {
                return Ok((keys, full_at));
            }
        }
        Ok((keys, end))
    }
}

/// Visits the batches from the one that holds `offset`, each checked and with its records.
fn each_batch(
    segment: &Segment,
    epochs: &Epochs,
    mut offset: i64,
    mut visit: impl FnMut(&BatchHeader, &[u8], &[Record]) -> Result<ControlFlow<i64>, LogError>,
) -> Result<ControlFlow<i64>, LogError> {
    let damage = |error| segment.damage(0, format_args!("{error}, in a batch that is being compacted"));
    while offset < segment.info.end_offset {
        for batch in records::batches(&Seek::new(segment, epochs.clone(), offset, i64::MAX, READ_BYTES).read_checked()?)
        {
            let (header, batch) = batch.map_err(damage)?;
            let plain = records::inflate(&header, batch, usize::MAX).map_err(damage)?;
            let records: Vec<_> = RecordReader::new(&header, &plain).collect::<Result<_, _>>().map_err(damage)?;
            if let stop @ ControlFlow::Break(_) = visit(&header, batch, &records)? {
                return Ok(stop);
            }
            offset = header.end_offset();
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// A batch keeps its offsets and producer however few records are left, as in Kafka.
fn copy(
    output: &mut Output,
    header: &BatchHeader,
    batch: &[u8],
    kept: &[&Record],
    is_remembered: bool,
) -> Result<(), LogError> {
    if kept.is_empty() && !is_remembered {
        return output.skip(header);
    }
    if kept.len() == header.record_count as usize {
        return output.keep(batch);
    }
    let max_timestamp = kept.iter().map(|record| record.timestamp).max().unwrap_or(NO_TIMESTAMP);
    let codec = header.codec().ok().filter(|_| !kept.is_empty()).unwrap_or(Codec::None);
    let encoded = kept.iter().map(|record| record.encoded).collect::<Vec<_>>().concat();
    output.keep(
        &BatchBuilder::from_encoded(
            BatchHeader { record_count: kept.len() as i32, max_timestamp, ..*header },
            &encoded,
        )
        .finish(codec),
    )
}
