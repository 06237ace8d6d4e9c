//! The partitions' folders as a whole: opening them at start, closing them at a stop, and removing them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ottla_log::disk::OsDisk;
use ottla_log::{Found, Log, LogError, sealed};
use ottla_protocol::{Uuid, structures};
use ottla_server::{DataFolder, Fatal, clock, random_id, write_durably};

use crate::partition::Partition;

const CLEAN_STOP_FILE: &str = "clean-stop";
/// Folders wait here to be removed, so that their names are free at once.
const DELETED_FOLDER: &str = "deleted";
/// Enough syncs at a time for the disk to merge them.
const CLOSING_THREADS: usize = 16;

structures! {
    /// Written after the last sync. It names every log, so neither a restored nor a missing folder passes for whole.
    struct CleanStop {
        broker_epoch: i64,
        logs: Vec<LogEnd>,
    }
    #[derive(Eq, PartialOrd, Ord)]
    struct LogEnd {
        folder: String,
        topic_id: Uuid,
        end_offset: i64,
    }
}

/// A partition's folder as it was found at start.
pub struct Stored {
    /// Empty if there is damage, with no topic id if even that is unknown.
    pub log: Log,
    pub damage: Option<String>,
}

pub struct Recovered {
    pub replicas: HashMap<PathBuf, Stored>,
    pub clean_epoch: Option<i64>,
}

pub fn partition_path(folder: &DataFolder, topic: &str, index: i32) -> PathBuf {
    folder.path().join(format!("{topic}-{index}"))
}

pub fn new_log(path: PathBuf, topic_id: Uuid) -> Log {
    Log::new(Arc::new(OsDisk), path, topic_id)
}

pub fn recover(folder: &DataFolder) -> Result<Recovered, Fatal> {
    let unreadable = |path: &Path, error: LogError| Fatal(format!("cannot open {}: {error}", path.display()));
    let marker = take_marker(folder.path()).map_err(|error| unreadable(folder.path(), error.into()))?;
    remove_in_background(folder.path().join(DELETED_FOLDER));

    let (mut replicas, mut is_whole) = (HashMap::new(), true);
    for path in partition_folders(folder.path()).map_err(|error| unreadable(folder.path(), error.into()))? {
        let stored = match Log::open(Arc::new(OsDisk), path.clone(), clock::unix_ms())
            .map_err(|error| unreadable(&path, error))?
        {
            Found::Log(opened) => {
                if opened.cut_bytes > 0 {
                    tracing::warn!("cut {} bytes of an unfinished write from {}", opened.cut_bytes, path.display());
                    is_whole = false;
                }
                Stored { log: opened.log, damage: None }
            }
            Found::Damaged { topic_id, error } => {
                tracing::error!("{error}");
                is_whole = false;
                Stored { log: new_log(path.clone(), topic_id.unwrap_or_default()), damage: Some(error.to_string()) }
            }
            Found::NeverSynced => {
                set_aside(folder, &path, "it has no checkpoint")?;
                continue;
            }
        };
        replicas.insert(path, stored);
    }
    let found = sorted(replicas.values().filter_map(|stored| log_end(&stored.log)).collect());
    let clean_epoch = marker.filter(|marker| is_whole && marker.logs == found).map(|marker| marker.broker_epoch);
    Ok(Recovered { replicas, clean_epoch })
}

/// The marker is durably gone before anything is written, or a crash could pass for a clean stop.
fn take_marker(folder: &Path) -> io::Result<Option<CleanStop>> {
    let path = folder.join(CLEAN_STOP_FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    fs::remove_file(&path)?;
    fs::File::open(folder)?.sync_all()?;
    Ok(sealed::unseal(&bytes).ok())
}

fn partition_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_partition = |path: &PathBuf| {
        let index = path.file_name().and_then(|name| name.to_str()?.rsplit_once('-')?.1.parse::<u32>().ok());
        index.is_some() && path.is_dir()
    };
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(is_partition).collect())
}

pub fn log_end(log: &Log) -> Option<LogEnd> {
    let folder = log.path().file_name()?.to_string_lossy().into_owned();
    log.has_files().then(|| LogEnd { folder, topic_id: log.topic_id(), end_offset: log.end_offset() })
}

fn sorted(mut logs: Vec<LogEnd>) -> Vec<LogEnd> {
    logs.sort();
    logs
}

/// Syncs every partition, then writes the marker if the broker has an epoch to put in it.
pub fn close(
    folder: &DataFolder,
    partitions: &[Arc<Partition>],
    unclaimed: &[Stored],
    broker_epoch: Option<i64>,
) -> Result<(), Fatal> {
    let close_all = |chunk: &[Arc<Partition>]| chunk.iter().map(|partition| partition.close()).collect::<Vec<_>>();
    let closed: Vec<_> = std::thread::scope(|scope| {
        let chunks = partitions.chunks(partitions.len().div_ceil(CLOSING_THREADS).max(1));
        let threads: Vec<_> = chunks.map(|chunk| scope.spawn(move || close_all(chunk))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a panic ends the process")).collect()
    });
    let ends = closed
        .into_iter()
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| Fatal(format!("the stop is not clean: {error}")))?;
    let logs = sorted(ends.into_iter().chain(unclaimed.iter().map(|stored| log_end(&stored.log))).flatten().collect());
    let Some(broker_epoch) = broker_epoch else { return Ok(()) };
    let path = folder.path().join(CLEAN_STOP_FILE);
    write_durably(&path, &sealed::seal(&CleanStop { broker_epoch, logs }))
        .map_err(|error| Fatal(format!("cannot write {}: {error}", path.display())))
}

pub fn set_aside(folder: &DataFolder, path: &Path, reason: &str) -> Result<(), Fatal> {
    let place = folder.set_aside(path).map_err(|error| Fatal(format!("cannot move {}: {error}", path.display())))?;
    tracing::warn!(
        "moved {} to {}, because {reason}; remove it when you no longer need it",
        path.display(),
        place.display()
    );
    Ok(())
}

/// Only for folders whose topic has a committed delete record.
pub fn delete(folder: &DataFolder, paths: &[PathBuf]) -> Result<(), Fatal> {
    if paths.is_empty() {
        return Ok(());
    }
    let bin = folder.path().join(DELETED_FOLDER).join(random_id().to_string());
    let move_all = || {
        fs::create_dir_all(&bin)?;
        paths.iter().try_for_each(|path| fs::rename(path, bin.join(path.file_name().unwrap_or_default())))
    };
    move_all().map_err(|error| Fatal(format!("cannot move a deleted topic to {}: {error}", bin.display())))?;
    std::thread::spawn(move || remove(&bin));
    Ok(())
}

/// Removes what is in `parent` now, but not `parent`, which later deletions use.
fn remove_in_background(parent: PathBuf) {
    let leftovers: Vec<_> = fs::read_dir(parent).into_iter().flatten().flatten().collect();
    if !leftovers.is_empty() {
        std::thread::spawn(move || leftovers.iter().for_each(|entry| remove(&entry.path())));
    }
}

fn remove(path: &Path) {
    if let Err(error) = fs::remove_dir_all(path) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A folder with one log that ends at 5, stopped cleanly in epoch 7.
    fn stopped() -> (tempfile::TempDir, DataFolder) {
        let temporary = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(temporary.path(), 1).unwrap();
        let mut log = new_log(partition_path(&folder, "t", 0), Uuid([1; 16]));
        log.restart_at(5).unwrap();
        close(&folder, &[], &[Stored { log, damage: None }], Some(7)).unwrap();
        (temporary, folder)
    }

    #[test]
    fn a_marker_counts_once() {
        let (_temporary, folder) = stopped();
        assert_eq!(recover(&folder).unwrap().clean_epoch, Some(7));
        assert_eq!(recover(&folder).unwrap().clean_epoch, None);
    }

    #[test]
    fn a_missing_or_older_log_makes_the_stop_unclean() {
        let (_temporary, folder) = stopped();
        fs::remove_dir_all(partition_path(&folder, "t", 0)).unwrap();
        assert_eq!(recover(&folder).unwrap().clean_epoch, None);

        let (_temporary, folder) = stopped();
        fs::remove_dir_all(partition_path(&folder, "t", 0)).unwrap();
        new_log(partition_path(&folder, "t", 0), Uuid([1; 16])).restart_at(4).unwrap();
        assert_eq!(recover(&folder).unwrap().clean_epoch, None);
    }
}
