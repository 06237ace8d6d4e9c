use std::collections::BTreeMap;

use ottla_protocol::records::{self, BatchBuilder, BatchHeader, Codec, RecordReader};

use crate::tests::{contents, files, header, new_log, reopen};
use crate::*;

pub const ROLL: Roll = Roll { bytes: 2000, age_ms: 1000 };

pub fn rules() -> CompactionRules {
    CompactionRules {
        roll: ROLL,
        min_dirty_ratio: 0.0,
        min_lag_ms: 0,
        max_lag_ms: i64::MAX,
        tombstone_life_ms: 5000,
        replicated_before: i64::MAX,
        max_span_ms: i64::MAX,
        key_map_bytes: 1 << 20,
        seed: [3; 16],
    }
}

fn write(log: &mut Log, records: &[(u8, Option<u8>)], edit: impl FnOnce(&mut BatchHeader)) {
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|(key, value)| {
        builder.push(0, Some(&[*key]), value.map(|value| [value; 30]).as_ref().map(|v| &v[..]), &[])
    });
    edit(&mut builder.header);
    let codec = Codec::ALL[log.end_offset() as usize % 5];
    log.append_as_leader(&mut builder.finish(codec), (log.end_offset() / 50) as i32, ROLL, 0).unwrap();
    log.commit(i64::MAX);
}

/// Each record's offset, key and value.
fn records(log: &Log) -> Vec<(i64, u8, Option<u8>)> {
    let of_batch = |batch: Vec<u8>| {
        let plain = records::inflate(&header(&batch), &batch, usize::MAX).unwrap();
        let all = RecordReader::new(&header(&batch), &plain).map(Result::unwrap);
        all.map(|record| (record.offset, record.key.unwrap()[0], record.value.map(|value| value[0])))
            .collect::<Vec<_>>()
    };
    contents(log).into_iter().flat_map(of_batch).collect()
}

fn table(log: &Log) -> BTreeMap<u8, (i64, u8)> {
    let last: BTreeMap<_, _> =
        records(log).into_iter().map(|(offset, key, value)| (key, value.map(|value| (offset, value)))).collect();
    last.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

pub fn compact(log: &mut Log, rules: &CompactionRules, now_ms: i64) {
    while let Some(mut pass) = log.begin_compaction(rules.clone(), now_ms).unwrap() {
        while let Some(rewritten) = pass.step().unwrap() {
            assert!(log.install(rewritten, now_ms));
        }
        log.sync().unwrap();
    }
}

#[test]
fn each_keys_last_value_survives_a_power_loss_at_any_step() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (disk, mut log) = new_log();
        let rules = CompactionRules { key_map_bytes: random.usize(100..900), ..rules() };
        for round in 1..=6 {
            for _ in 0..30 {
                let batch: Vec<_> = (0..random.usize(1..5))
                    .map(|_| (random.u8(..25), (random.u8(..4) > 0).then(|| random.u8(..))))
                    .collect();
                write(&mut log, &batch, |_| {});
            }
            log.sync().unwrap();
            let expected = table(&log);
            let mut pass = log.begin_compaction(rules.clone(), round * 3000).unwrap().unwrap();
            while let Some(rewritten) = pass.step().unwrap().filter(|_| random.u8(..8) > 0) {
                log.install(rewritten, round * 3000);
                if random.bool() {
                    log.sync().unwrap();
                }
            }
            disk.lose_power(|bound| random.usize(..bound));
            log = reopen(&disk);
            assert_eq!(table(&log), expected, "seed {seed}");
        }
        let expected = table(&log);
        [50_000, 60_000].into_iter().for_each(|now_ms| compact(&mut log, &rules, now_ms));
        assert_eq!((table(&log), records(&log).len()), (expected.clone(), expected.len()), "seed {seed}");
        assert!(files(&disk).len() < 10, "{:?}", files(&disk));
    }
}

#[test]
fn a_tombstone_stays_for_its_time_and_until_every_replica_has_it() {
    let (_, mut log) = new_log();
    write(&mut log, &[(1, Some(1)), (1, None), (2, Some(2))], |_| {});
    compact(&mut log, &rules(), 1000);
    compact(&mut log, &rules(), 5999);
    compact(&mut log, &CompactionRules { replicated_before: 1, ..rules() }, 99_000);
    assert_eq!((records(&log), log.purged_before()), (vec![(1, 1, None), (2, 2, Some(2))], 0));
    compact(&mut log, &rules(), 99_000);
    assert_eq!((records(&log), log.purged_before()), (vec![(2, 2, Some(2))], 2));
}

#[test]
fn the_lag_settings_say_when() {
    let (_, mut log) = new_log();
    write(&mut log, &[(1, Some(1)), (1, Some(2))], |_| {});
    compact(&mut log, &CompactionRules { max_lag_ms: 500, ..rules() }, 499);
    compact(&mut log, &CompactionRules { min_lag_ms: 2000, ..rules() }, 1999);
    assert_eq!(records(&log).len(), 2);
    compact(&mut log, &CompactionRules { max_lag_ms: 500, min_dirty_ratio: 2.0, ..rules() }, 500);
    assert_eq!(records(&log).len(), 1);
}

#[test]
fn a_follower_goes_on_from_inside_a_gap_and_learns_the_producers() {
    let (mut leader, mut follower) = (new_log().1, new_log().1);
    let numbered =
        |header: &mut BatchHeader| (header.producer_id, header.producer_epoch, header.base_sequence) = (7, 0, 0);
    (0..3).for_each(|value| write(&mut leader, &[(1, Some(value))], |_| {}));
    write(&mut leader, &[(1, Some(3))], numbered);
    write(&mut leader, &[(1, Some(4))], |_| {});
    follower.append_as_follower(&contents(&leader)[0], 0, ROLL, 0).unwrap();
    compact(&mut leader, &rules(), 1000);

    follower.append_as_follower(&contents(&leader).concat(), 0, ROLL, 0).unwrap();
    assert_eq!(records(&follower), [(0, 1, Some(0)), (4, 1, Some(4))]);
    let mut retry = BatchHeader::default();
    numbered(&mut retry);
    assert!(matches!(follower.producers().admit(&retry), Ok(Admission::Retry { base_offset: 3, .. })));
}
