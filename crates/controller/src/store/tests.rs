use std::fs;
use std::os::unix::fs::FileExt;

use ottla_log::disk::OsDisk;

use super::*;

fn open(path: &Path) -> Result<(Store, Saved), StoreError> {
    Store::open(Arc::new(OsDisk), open_sled, path)
}

fn entry(index: u64, term: u64) -> Entry {
    Entry { index, term, data: vec![7; 100].into(), ..Entry::default() }
}

fn snapshot(index: u64, term: u64) -> Snapshot {
    let mut snapshot = Snapshot::default();
    (snapshot.mut_metadata().index, snapshot.mut_metadata().term) = (index, term);
    snapshot
}

/// A copy of the files of a store that is still open, as a kill leaves them. It has a snapshot at 2, and entries to 5.
fn killed_store() -> tempfile::TempDir {
    let (live, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (mut store, _) = open(live.path()).unwrap();
    let hard_state = HardState { term: 2, vote: 9, commit: 2, ..HardState::default() };
    store.set_identity(9, None).unwrap();
    store.save(&hard_state, &(1..=7).map(|index| entry(index, 1)).collect::<Vec<_>>()).unwrap();
    store.save_snapshot(&snapshot(2, 1), &hard_state, true).unwrap();
    store.save(&hard_state, &[entry(5, 2)]).unwrap();
    scrub::copy_folder(&OsDisk, live.path(), copy.path()).unwrap();
    copy
}

fn is_damaged(path: &Path) -> bool {
    matches!(open(path), Err(StoreError::Damaged(_)))
}

#[test]
fn overwritten_and_trimmed_entries_stay_gone() {
    let (_, saved) = open(killed_store().path()).unwrap();
    assert_eq!((saved.entries, saved.hard_state.vote), (vec![entry(3, 1), entry(4, 1), entry(5, 2)], 9));
}

#[test]
fn a_kill_between_the_snapshot_and_the_trim_loses_nothing() {
    for (written, kept, term) in [(snapshot(4, 1), vec![entry(5, 2)], 2), (snapshot(4, 3), vec![], 3)] {
        let folder = killed_store();
        fs::write(folder.path().join(SNAPSHOT_FILE), seal(&written).unwrap()).unwrap();
        let (_, saved) = open(folder.path()).unwrap();
        assert_eq!((saved.entries, saved.hard_state.commit, saved.hard_state.term), (kept, 4, term));
    }
}

#[test]
fn a_bad_or_missing_snapshot_is_refused() {
    let folder = killed_store();
    fs::File::options().write(true).open(folder.path().join(SNAPSHOT_FILE)).unwrap().write_all_at(&[0x55], 9).unwrap();
    assert!(is_damaged(folder.path()));
    let folder = killed_store();
    fs::remove_file(folder.path().join(SNAPSHOT_FILE)).unwrap();
    assert!(is_damaged(folder.path()));
}

#[test]
fn a_write_that_sled_dropped_is_noticed() {
    let folder = killed_store();
    let path = folder.path().join("sled-0/db");
    let mut bytes = fs::read(&path).unwrap();
    let last_entry = bytes.windows(100).rposition(|window| window == [7; 100]).unwrap();
    bytes[last_entry] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert!(is_damaged(folder.path()));
}

#[test]
fn a_rewrite_reports_and_mends_damage_under_a_running_store() {
    for broken in [None, Some(SNAPSHOT_FILE), Some(WITNESS_FILE), Some("sled-0/db")] {
        let folder = killed_store();
        let (mut store, saved) = open(folder.path()).unwrap();
        if let Some(name) = broken {
            fs::File::options()
                .write(true)
                .open(folder.path().join(name))
                .unwrap()
                .write_all_at(&[0x55; 40], 9)
                .unwrap();
        }
        assert_eq!(store.rewrite(&saved).unwrap().inspect().findings.len(), broken.iter().len(), "{broken:?}");
        assert_eq!(store.rewrite(&saved).unwrap().inspect().findings, []);
        let copy = tempfile::tempdir().unwrap();
        scrub::copy_folder(&OsDisk, folder.path(), copy.path()).unwrap();
        assert_eq!(open(copy.path()).unwrap().1, saved);
    }
}

#[test]
fn a_flipped_bit_or_a_cut_file_is_refused_or_harmless() {
    let original = killed_store();
    let mut random = fastrand::Rng::with_seed(1);
    let open_copy = |damage: &mut dyn FnMut(&Path)| {
        let copy = tempfile::tempdir().unwrap();
        scrub::copy_folder(&OsDisk, original.path(), copy.path()).unwrap();
        damage(copy.path());
        open(copy.path()).map(|(_, saved)| saved)
    };
    let whole = open_copy(&mut |_| {}).unwrap();
    for round in 0..std::env::var("ROUNDS").map_or(60, |rounds| rounds.parse().unwrap()) {
        let name = ["sled-0/db", "sled-0/db", "sled-0/conf", SNAPSHOT_FILE, WITNESS_FILE][round % 5];
        let opened = open_copy(&mut |path| {
            let mut bytes = fs::read(path.join(name)).unwrap();
            let at = random.usize(..=bytes.iter().rposition(|byte| *byte != 0).unwrap());
            if round % 3 == 0 {
                bytes.truncate(at)
            } else {
                bytes[at] ^= 1 << random.u8(..8)
            }
            fs::write(path.join(name), bytes).unwrap();
        });
        match opened {
            Ok(saved) => assert_eq!(saved, whole, "{name} in round {round}"),
            Err(error) => assert!(matches!(error, StoreError::Damaged(_)), "{name} in round {round}: {error}"),
        }
    }
}
