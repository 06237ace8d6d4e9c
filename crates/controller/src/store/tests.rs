use super::*;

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
    let (mut store, _) = Store::open(live.path()).unwrap();
    let hard_state = HardState { term: 2, vote: 9, commit: 2, ..HardState::default() };
    store.set_identity(9, None).unwrap();
    store.save(&hard_state, &(1..=7).map(|index| entry(index, 1)).collect::<Vec<_>>()).unwrap();
    store.save_snapshot(&snapshot(2, 1), &hard_state, true).unwrap();
    store.save(&hard_state, &[entry(5, 2)]).unwrap();
    assert!(
        std::process::Command::new("cp")
            .arg("-R")
            .arg(live.path().join("."))
            .arg(copy.path())
            .status()
            .unwrap()
            .success()
    );
    copy
}

fn is_damaged(path: &Path) -> bool {
    matches!(Store::open(path), Err(StoreError::Damaged(_)))
}

#[test]
fn overwritten_and_trimmed_entries_stay_gone() {
    let (_, saved) = Store::open(killed_store().path()).unwrap();
    assert_eq!((saved.entries, saved.hard_state.vote), (vec![entry(3, 1), entry(4, 1), entry(5, 2)], 9));
}

#[test]
fn a_kill_between_the_snapshot_and_the_trim_loses_nothing() {
    for (written, kept, term) in [(snapshot(4, 1), vec![entry(5, 2)], 2), (snapshot(4, 3), vec![], 3)] {
        let folder = killed_store();
        fs::write(folder.path().join(SNAPSHOT_FILE), seal(&written).unwrap()).unwrap();
        let (_, saved) = Store::open(folder.path()).unwrap();
        assert_eq!((saved.entries, saved.hard_state.commit, saved.hard_state.term), (kept, 4, term));
    }
}

#[test]
fn a_bad_or_missing_snapshot_is_refused() {
    let folder = killed_store();
    File::options().write(true).open(folder.path().join(SNAPSHOT_FILE)).unwrap().write_all_at(&[0x55], 9).unwrap();
    assert!(is_damaged(folder.path()));
    let folder = killed_store();
    fs::remove_file(folder.path().join(SNAPSHOT_FILE)).unwrap();
    assert!(is_damaged(folder.path()));
}

#[test]
fn a_write_that_sled_dropped_is_noticed() {
    let folder = killed_store();
    let path = folder.path().join("sled/db");
    let mut bytes = fs::read(&path).unwrap();
    let last_entry = bytes.windows(100).rposition(|window| window == [7; 100]).unwrap();
    bytes[last_entry] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert!(is_damaged(folder.path()));
}
