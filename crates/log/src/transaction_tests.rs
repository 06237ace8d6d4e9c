use std::collections::BTreeSet;

use ottla_protocol::ErrorCode;
use ottla_protocol::records::{self, BatchBuilder, BatchHeader, Codec, Marker, RecordReader};

use crate::compaction_tests::{ROLL, compact, rules};
use crate::tests::{contents, header, new_log, reopen};
use crate::*;

/// The key of a commit marker.
const MARKER_KEY: [u8; 4] = [0, 0, 0, 1];

fn data(producer_id: i64) -> BatchHeader {
    BatchHeader { base_sequence: 0, ..BatchHeader::transactional(producer_id, 0) }
}

fn write(log: &mut Log, producer_id: i64, key: &[u8]) -> i64 {
    let mut builder = BatchBuilder::from_encoded(data(producer_id), &[]);
    builder.push(0, Some(key), Some(&[0; 100]), &[]);
    log.append_as_leader(&mut builder.finish(Codec::None), 0, ROLL, 0).unwrap()
}

fn marker(producer_id: i64, commit: bool, decided_at_ms: i64) -> Marker {
    Marker { producer_id, producer_epoch: 0, commit, coordinator_epoch: 3, decided_at_ms }
}

fn end(log: &mut Log, producer_id: i64, commit: bool) {
    log.append_as_leader(&mut marker(producer_id, commit, log.end_offset() + 100).to_batch(), 0, ROLL, 0).unwrap();
}

/// The offsets that a `read_committed` consumer would see, fetching one batch at a time.
fn visible(log: &Log) -> Vec<i64> {
    let mut offsets = Vec::new();
    for batch in contents(log).iter().take_while(|batch| header(batch).base_offset < log.last_stable_offset()) {
        let header = header(batch);
        let is_aborted = log
            .producers()
            .aborted_in(header.base_offset..header.end_offset())
            .iter()
            .any(|each| each.producer_id == header.producer_id);
        if !is_aborted && !header.is_control() {
            offsets.extend(
                RecordReader::new(&header, &records::inflate(&header, batch, 1 << 20).unwrap())
                    .map(|record| record.unwrap().offset),
            );
        }
    }
    offsets
}

#[test]
fn a_transaction_holds_the_stable_offset_until_its_marker_is_committed() {
    let (_, mut log) = new_log();
    write(&mut log, 1, b"a");
    write(&mut log, 2, b"b");
    end(&mut log, 1, true);
    log.commit(2);
    assert_eq!(log.last_stable_offset(), 0);
    log.commit(3);
    log.forget_producers_idle_since(i64::MAX);
    assert_eq!(log.last_stable_offset(), 1, "an open transaction does not expire");
}

#[test]
fn kip_890_a_write_that_was_verified_before_the_marker_is_refused_after_it() {
    let (_, mut log) = new_log();
    assert_eq!(log.producers().check_transaction(&data(1), None), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(log.producers().check_transaction(&data(1), Some(0)), Ok(()));
    end(&mut log, 1, false);
    assert_eq!(log.producers().check_transaction(&data(1), Some(0)), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(log.producers().check_transaction(&data(1), Some(100)), Ok(()));
}

#[test]
fn a_late_marker_or_a_deposed_coordinator_does_not_end_the_next_transaction() {
    let (_, mut log) = new_log();
    end(&mut log, 1, true);
    write(&mut log, 1, b"a");
    assert_eq!(log.producers().wants_marker(&marker(1, true, 100)), Ok(false));
    assert_eq!(
        log.producers().wants_marker(&Marker { coordinator_epoch: 2, ..marker(1, true, 200) }),
        Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
    );
    assert_eq!(log.producers().wants_marker(&marker(1, true, 200)), Ok(true));
}

#[test]
fn kafka_14055_a_later_key_does_not_compact_a_marker_away() {
    let (_, mut log) = new_log();
    for (producer_id, key) in [(1, &b"other"[..]), (2, &MARKER_KEY)] {
        write(&mut log, producer_id, key);
        end(&mut log, producer_id, true);
    }
    log.commit(i64::MAX);
    log.forget_producers_idle_since(i64::MAX);
    compact(&mut log, &rules(), 1000);
    let markers = contents(&log).iter().filter(|batch| header(batch).is_control()).count();
    assert_eq!((visible(&log), markers), (vec![0, 2], 2));
}

#[test]
fn kafka_14055_a_key_that_equals_a_markers_takes_no_part_with_it() {
    let (_, mut log) = new_log();
    write(&mut log, 1, &MARKER_KEY);
    end(&mut log, 1, true);
    write(&mut log, 2, b"other");
    end(&mut log, 2, true);
    write(&mut log, 3, &MARKER_KEY);
    end(&mut log, 3, false);
    log.commit(i64::MAX);
    log.forget_producers_idle_since(i64::MAX);
    compact(&mut log, &rules(), 1000);
    compact(&mut log, &CompactionRules { replicated_before: 0, ..rules() }, 99_000);
    let markers = |log: &Log| contents(log).iter().filter(|batch| header(batch).is_control()).count();
    assert_eq!((visible(&log), markers(&log)), (vec![0, 2], 3), "the last marker waits for every replica");
    compact(&mut log, &rules(), 99_000);
    assert_eq!((visible(&log), markers(&log), log.purged_before()), (vec![0, 2], 2, 6));
}

#[test]
fn only_committed_records_are_seen_through_restarts_cuts_retention_compaction_and_refills() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (disk, mut log) = new_log();
        // For each offset: the producer, and a key or the outcome.
        let mut history: Vec<(i64, Result<u8, bool>)> = Vec::new();
        let mut compacted_before = 0;
        for step in 0..150 {
            let (producer, key, commit) = (random.i64(0..3), random.u8(..6), random.bool());
            match random.u8(..20) {
                0 => {
                    let offset = random
                        .i64(compacted_before.max(log.start_offset() + 1).min(log.end_offset())..=log.end_offset());
                    log.truncate(offset).unwrap();
                    history.truncate(offset as usize);
                }
                1 => {
                    random.bool().then(|| log.sync().unwrap());
                    log = reopen(&disk);
                }
                2 => {
                    compacted_before = log.end_offset();
                    log.forget_producers_idle_since(i64::MAX);
                    compact(&mut log, &rules(), step * 3000);
                }
                3 => drop(log.advance_start(log.last_stable_offset() / 4)),
                4..=8 => drop(log.commit(i64::MAX)),
                9..=12 => {
                    end(&mut log, producer, commit);
                    history.push((producer, Err(commit)));
                }
                _ => {
                    write(&mut log, producer, &[key]);
                    history.push((producer, Ok(key)));
                }
            }
        }
        for producer in 0..3 {
            end(&mut log, producer, false);
            history.push((producer, Err(false)));
        }
        let mut refilled = new_log().1;
        refilled.restart_at(log.start_offset()).unwrap();
        refilled.append_as_follower(&contents(&log).concat(), 0, ROLL, 0).unwrap();

        let outcome = |at: usize| {
            history[at..].iter().find_map(|(producer, event)| event.err().filter(|_| *producer == history[at].0))
        };
        let committed: Vec<_> = (log.start_offset() as usize..history.len())
            .filter(|at| history[*at].1.is_ok() && outcome(*at) == Some(true))
            .collect();
        let last_of_each_key: BTreeSet<_> =
            (0..6).filter_map(|key| committed.iter().rfind(|at| history[**at].1 == Ok(key))).copied().collect();
        let start = log.start_offset();
        for log in [&mut log, &mut refilled] {
            log.commit(i64::MAX);
            let seen: BTreeSet<_> =
                visible(log).into_iter().filter(|offset| *offset >= start).map(|offset| offset as usize).collect();
            assert_eq!(log.last_stable_offset(), log.end_offset(), "seed {seed}");
            assert!(seen.iter().all(|at| committed.contains(at)) && seen.is_superset(&last_of_each_key), "seed {seed}");
        }
    }
}
