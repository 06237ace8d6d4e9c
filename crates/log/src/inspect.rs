//! Going through a partition's folder without changing anything in it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use ottla_protocol::Uuid;
use ottla_protocol::records::BatchHeader;

use crate::checkpoint::FILE_NAMES;
use crate::disk::Disk;
use crate::segment::{Segment, SegmentInfo};
use crate::{Epochs, Log, LogError};

pub enum Sight<'a> {
    Batch {
        path: &'a Path,
        position: u64,
        header: &'a BatchHeader,
        bytes: &'a [u8],
    },
    /// The rest of that file is passed over.
    Damage(LogError),
    /// A write that was never synced and is not whole. The node cuts it when it starts.
    TornTail(LogError),
}

/// Shows `see` every batch and every fault, in the order of the log. It ends at the first error of `see`.
pub fn inspect(disk: Arc<dyn Disk>, path: &Path, mut see: impl FnMut(Sight) -> io::Result<()>) -> Result<(), LogError> {
    let files: BTreeMap<String, u64> = disk.list(path)?.into_iter().collect();
    let folder = Log::new(disk, path.to_owned(), Uuid::NONE).into_folder();
    let checkpoint = folder.read()?;
    let sequence = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.sequence);
    folder.written.lock().sequence = sequence.max((checkpoint.is_none() || files.contains_key(FILE_NAMES[1])).into());
    let broken = |path, reason: &str| Sight::Damage(LogError::Damaged { path, position: 0, reason: reason.into() });
    if let Some(path) = folder.broken_file() {
        see(broken(path, "it is missing or does not match its checksum"))?;
    }

    let (mut known, epochs, synced_end) = checkpoint.map_or_else(Default::default, |checkpoint| {
        (checkpoint.segments, Epochs(checkpoint.epochs), checkpoint.end_offset)
    });
    let last_known = known.last().map(|info| info.base_offset);
    let later = files.keys().filter_map(|name| named(name));
    let growing_from = known.len().saturating_sub(1);
    known.extend(
        later.filter(|info| last_known.is_none() || info.generation == 0 && Some(info.base_offset) > last_known),
    );
    for (number, info) in known.into_iter().enumerate() {
        let segment = Segment::new(&folder, info);
        let (path, size) = (segment.path("log"), files.get(&format!("{}.log", info.stem())).copied());
        if !segment.has_whole_index_file() {
            see(broken(
                segment.path("index"),
                "it is missing or does not match its checksum; the node writes it anew",
            ))?;
        }
        let Some(size) = size else {
            if info.size > 0 {
                see(broken(path, "it is missing"))?;
            }
            continue;
        };
        let (mut walk, mut reached) = (segment.walk(segment.first_entry())?, 0);
        walk.end = if number >= growing_from { size } else { size.min(info.size) };
        let mut check = |(position, header): (u64, BatchHeader)| {
            let bytes = segment.read_batch(position, &header)?;
            if header.base_offset < synced_end && ![-1, header.leader_epoch].contains(&epochs.at(header.base_offset)) {
                return Err(segment.damage(position, "its epoch is not the one that it was written in"));
            }
            reached = position + header.size as u64;
            Ok(see(Sight::Batch { path: &path, position, header: &header, bytes: &bytes })?)
        };
        match walk.try_for_each(|batch| check(batch?)) {
            Ok(()) if reached < info.size => {
                see(Sight::Damage(segment.damage(reached, format!("it had {} bytes when it was synced", info.size))))?
            }
            Ok(()) => {}
            Err(error @ LogError::Damaged { .. }) if last_known.is_some() && reached >= info.size => {
                see(Sight::TornTail(error))?
            }
            Err(error @ LogError::Damaged { .. }) => see(Sight::Damage(error))?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// What a segment's name says of it.
fn named(name: &str) -> Option<SegmentInfo> {
    let stem = name.strip_suffix(".log")?;
    let (offset, generation) = stem.split_once('-').unwrap_or((stem, "0"));
    let info = SegmentInfo { generation: generation.parse().ok()?, ..SegmentInfo::new(offset.parse().ok()?, 0) };
    (info.stem() == stem).then_some(info)
}
