//! State that is stored whole. The Raft store and the coordinators' records are those that a real node wrote.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use ottla_controller::{STORE_FOLDER, StoreError, verify_store};
use ottla_log::disk::{Disk, OsDisk};
use ottla_log::{Sight, inspect};
use ottla_metadata::{Image, schema};
use ottla_protocol::embedded::{Assignment, Subscription};
use ottla_protocol::records::RecordReader;
use prost::Message;

use crate::mutate::{among, mutate};
use crate::{requests, segments};

pub fn cases() -> impl FnMut(&mut Rng) {
    let folder = requests::converse(&mut Rng::with_seed(0), 1500).stop();
    let (store, records) = (folder.path().join(STORE_FOLDER), internal_records(folder.path()));
    let snapshot = OsDisk.read(&store.join("snapshot")).expect("the node made one");
    let snapshot = ottla_log::sealed::unseal_bytes(&snapshot).ok().and_then(|bytes| RaftSnapshot::decode(bytes).ok());
    let image = snapshot.expect("it is whole").data;
    move |random| match random.u8(..20) {
        0 => damage_store(random, &folder.path().join(STORE_FOLDER)),
        1..5 => segments::damage(random, |name| name.starts_with("checkpoint")),
        5..10 => damage_image(random, image.clone()),
        _ => damage_record(random, &records),
    }
}

#[derive(prost::Message)]
struct RaftSnapshot {
    #[prost(bytes, tag = "1")]
    data: Vec<u8>,
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let inner = OsDisk.list_folders(folder).into_iter().flatten().flat_map(|name| files_in(&folder.join(name)));
    let mut files: Vec<_> =
        OsDisk.list(folder).into_iter().flatten().map(|(name, _)| folder.join(name)).chain(inner).collect();
    files.sort();
    files
}

fn damage_store(random: &mut Rng, store: &Path) {
    let path = among(random, &files_in(store)).clone();
    let whole = OsDisk.read(&path).expect("it was listed");
    let mut bytes = whole.clone();
    // sled's file ends in a long run of zeros.
    let rest = bytes.split_off(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    mutate(random, &mut bytes);
    std::fs::write(&path, [bytes, rest].concat()).expect("the folder is writable");
    let verdict = verify_store(store, tempfile::tempdir().expect("there is a temporary folder").path());
    assert!(matches!(verdict, Ok(_) | Err(StoreError::Damaged(_))), "{}: {verdict:?}", path.display());
    std::fs::write(&path, whole).expect("the folder is writable");
}

fn damage_image(random: &mut Rng, mut bytes: Vec<u8>) {
    mutate(random, &mut bytes);
    if let Some(image) = schema::Snapshot::decode(&bytes[..]).ok().as_ref().and_then(Image::from_snapshot) {
        let written = image.to_snapshot();
        assert_eq!(Image::from_snapshot(&written).map(|again| again.to_snapshot()), Some(written));
    }
}

fn internal_records(folder: &Path) -> Vec<[Vec<u8>; 2]> {
    let mut found = Vec::new();
    for name in ["__consumer_offsets-0", "__transaction_state-0"] {
        let gather = |sight: Sight| {
            if let Sight::Batch { header, bytes, .. } = sight {
                let records = RecordReader::new(header, &bytes[ottla_protocol::records::HEADER_BYTES..]).flatten();
                found.extend(
                    records.map(|record| [record.key, record.value].map(|part| part.unwrap_or_default().to_vec())),
                );
            }
            Ok(())
        };
        inspect(Arc::new(OsDisk), &folder.join(name), gather).expect("the node wrote to it");
    }
    found
}

fn damage_record(random: &mut Rng, records: &[[Vec<u8>; 2]]) {
    let mut record = among(random, records).clone();
    let part = usize::from(random.u8(..4) > 0);
    mutate(random, &mut record[part]);
    let [key, value] = &record;
    _ = ottla_groups::Loader::default().replay(key, Some(value), None);
    _ = ottla_transactions::Loader::default().replay(key, Some(value));
    let inner = &value[random.usize(..=value.len())..];
    _ = (Subscription::from_bytes(inner), Assignment::from_bytes(inner));
}
