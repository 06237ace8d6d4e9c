//! Whatever happens to a partition's files, a checked read gives the bytes that were written or an error, and synced
//! records are never dropped in silence.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use ottla_log::disk::{Disk, MemoryDisk};
use ottla_log::{Found, Log, Roll, Sight, inspect};
use ottla_protocol::Uuid;
use ottla_protocol::records::{self, BatchHeader, Codec};

use crate::batches;
use crate::mutate::{among, mutate};

const FOLDER: &str = "/data/t-0";

pub fn case(random: &mut Rng) {
    damage(random, |name| !name.starts_with("checkpoint"));
}

pub fn damage(random: &mut Rng, is_target: fn(&str) -> bool) {
    let (disk, folder) = (Arc::new(MemoryDisk::default()), Path::new(FOLDER));
    let (written, synced_end) = fill(random, Log::new(disk.clone(), folder.into(), Uuid([1; 16])));
    let names: Vec<_> =
        disk.list(folder).expect("it was synced").into_iter().filter(|(name, _)| is_target(name)).collect();
    let path = folder.join(&among(random, &names).0);
    let mut bytes = disk.read(&path).expect("it was listed");
    mutate(random, &mut bytes);
    disk.corrupt(&path, |content| content.clone_from(&bytes)).expect("it was listed");

    let mut is_damage_seen = false;
    let look = |sight: Sight| {
        is_damage_seen |= matches!(sight, Sight::Damage(_));
        Ok(())
    };
    inspect(disk.clone(), folder, look).expect("it is memory");
    let Found::Log(opened) = Log::open(disk, folder.into(), 0).expect("it is memory") else {
        return assert!(is_damage_seen, "the node refuses what the offline check passes");
    };
    let log = opened.log;
    assert!(log.end_offset() >= synced_end, "{} of {synced_end} records are left", log.end_offset());
    _ = log.time_search(log.end_offset()).first_from(random.i64(0..2000));
    for (offset, batch) in written.iter().filter(|(offset, _)| *offset < log.end_offset()) {
        match log.seek(*offset, i64::MAX, 1).expect("it is in the log").read_checked() {
            // Until a checkpoint holds it, nothing vouches for a batch's epoch.
            Ok(read) if *offset >= synced_end => assert_eq!((&read[..12], &read[16..]), (&batch[..12], &batch[16..])),
            Ok(read) => assert_eq!(&read, batch),
            Err(error) => assert!(is_damage_seen, "the offline check missed that {error}"),
        }
    }
}

/// Gives each batch with its offset, and how far the log was synced.
fn fill(random: &mut Rng, mut log: Log) -> (Vec<(i64, Vec<u8>)>, i64) {
    let roll = Roll { bytes: *among(random, &[2000, 1 << 20]), age_ms: i64::MAX };
    let (synced, mut written, mut synced_end) = (*among(random, &[1, 5, 20, 100]), Vec::new(), 0);
    for number in 0..synced + random.i32(0..4) {
        let mut builder = batches::builder(random);
        builder.header =
            BatchHeader { producer_id: number.into(), producer_epoch: 0, base_sequence: 0, ..builder.header };
        let mut batch = builder.finish(Codec::None);
        log.append_as_leader(&mut batch, number / 7, roll, 0).expect("it is memory");
        written.extend(records::batches(&batch).flatten().map(|(header, bytes)| (header.base_offset, bytes.to_vec())));
        if number + 1 == synced {
            log.sync().expect("it is memory");
            synced_end = log.end_offset();
        }
    }
    (written, synced_end)
}
