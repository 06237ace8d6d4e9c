use std::sync::Arc;

use crate::disk::MemoryDisk;
use crate::tests::*;
use crate::*;

/// Three segments in two epochs, all synced.
fn stored() -> (Arc<MemoryDisk>, Log) {
    let (disk, mut log) = new_log();
    for number in 0..250 {
        append(&mut log, batch(&[number], 1000), 1 + number as i32 / 100);
    }
    log.sync().unwrap();
    (disk, log)
}

fn flip(disk: &MemoryDisk, name: &str, position: u64, bit: u8) {
    let (file, mut byte) = (file(disk, name), [0]);
    file.read_at(&mut byte, position).unwrap();
    file.write_at(&[byte[0] ^ 1 << bit], position).unwrap();
}

fn scrub(log: &Log) -> Result<(), LogError> {
    let mut offset = 0;
    while let Some(mut scrub) = log.begin_scrub(offset) {
        while scrub.step()?.is_some() {}
        offset = scrub.offset;
    }
    Ok(())
}

fn named(disk: &MemoryDisk, ending: &str) -> Vec<String> {
    files(disk).into_iter().filter(|name| name.ends_with(ending)).collect()
}

#[test]
fn the_scrub_finds_any_flipped_bit_of_a_batch_even_outside_its_checksum() {
    let (disk, log) = stored();
    let (name, size) = (&named(&disk, ".log")[1], contents(&log)[0].len() as u64);
    for (position, bit) in (size..size + 70).flat_map(|position| [(position, 0), (position, 7)]) {
        flip(&disk, name, position, bit);
        assert!(matches!(scrub(&log), Err(LogError::Damaged { .. })), "bit {bit} at {position}");
        flip(&disk, name, position, bit);
    }
    scrub(&log).unwrap();
}

#[test]
fn known_damage_is_not_served_and_the_rest_is() {
    let (disk, mut log) = stored();
    let size = contents(&log)[0].len() as u64;
    flip(&disk, &named(&disk, ".log")[0], 10 * size + 500, 0);
    let error = scrub(&log).unwrap_err();
    let refused = log.quarantine(&error).unwrap();
    assert!(refused.start == 10 && refused.end < 90, "{refused:?}");
    assert!(matches!(log.read(10, i64::MAX, 1 << 20), Err(LogError::Damaged { .. })));
    for (from, until) in [(0, 10), (refused.end, refused.end + 1)] {
        let Ok(Lookup::Older(seek)) = log.read(from, until.max(11), 1 << 20) else { panic!("nothing at {from}") };
        assert_eq!(seek.run().unwrap().end_offset, until);
    }
}

#[test]
fn a_broken_index_is_written_anew() {
    let (disk, log) = stored();
    let before = contents(&log);
    flip(&disk, &named(&disk, ".index")[0], 9, 0);
    let log = reopen(&disk);
    assert!(log.begin_scrub(0).unwrap().broken_index().is_some());
    scrub(&log).unwrap();
    assert_eq!((log.begin_scrub(0).unwrap().broken_index(), contents(&log)), (None, before));
}

#[test]
fn the_records_before_a_damaged_header_are_served() {
    let (disk, mut log) = stored();
    let size = contents(&log)[0].len() as u64;
    flip(&disk, &named(&disk, ".log")[0], 10 * size + 16, 7);
    log.quarantine(&scrub(&log).unwrap_err());
    let Ok(Lookup::Older(seek)) = log.read(0, i64::MAX, 1 << 20) else { panic!("nothing at 0") };
    assert_eq!(seek.run().unwrap().end_offset, 10);
}

#[test]
fn a_sync_or_a_scrub_of_a_discarded_log_does_not_count_for_its_refill() {
    let (disk, mut log) = new_log();
    append(&mut log, batch(&[1, 2, 3], 10), 1);
    let (scrub, synced) = (log.begin_scrub(0).unwrap(), log.begin_sync(false).unwrap().unwrap().run());
    log.close();
    disk::Disk::rename(&*disk, log.path(), "/data/aside".as_ref()).unwrap();
    let mut refill = log.successor(log.topic_id());
    append(&mut refill, batch(&[1], 10), 1);
    refill.finish_sync(synced).unwrap();
    assert_eq!((refill.synced_offset(), refill.still_holds(&scrub)), (0, false));
}
