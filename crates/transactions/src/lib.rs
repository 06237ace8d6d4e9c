//! Internal: the transaction coordinator of one partition of `__transaction_state`.
//!
//! Requests and the time go in; records to append and markers to write come out, through a [`Turn`]. The caller
//! gives no answer and writes no marker before the records are committed.

mod admin;
mod entry;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use admin::STATE_NAMES;
use bytes::Bytes;
pub use entry::{Decision, Identity};
use ottla_metadata::PartitionKey;
use ottla_metadata::settings::Layers;
use ottla_protocol::ErrorCode;
use ottla_protocol::embedded::{encode_versioned, open_versioned};

use crate::entry::Entry;

/// Begins each key and value. Kafka's own versions are below 1000, and nothing but Kafka reads those.
const FORMAT: i16 = 1000;

#[derive(Debug, Clone)]
pub struct Settings {
    pub max_timeout_ms: i32,
    pub id_life_ms: i64,
    pub max_ids: usize,
}

impl Settings {
    pub fn resolve(layers: Layers) -> Self {
        Self {
            max_timeout_ms: layers.get("transaction.max.timeout.ms"),
            id_life_ms: layers.get("transactional.id.expiration.ms"),
            max_ids: layers.get("transactional.id.max.count"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Turn {
    pub unix_ms: i64,
    /// A producer id that nobody has had, for the turn to take if it needs one.
    pub spare_id: Option<i64>,
    pub records: Vec<(Bytes, Option<Bytes>)>,
    pub endings: Vec<Ending>,
}

impl Turn {
    /// For a definite answer that changes nothing. It then waits for a record, which a deposed coordinator cannot
    /// commit. The record deletes the empty id, which nobody can have.
    pub fn prove_leadership(&mut self) {
        self.records.push((encode_versioned(FORMAT, &String::new()), None));
    }
}

/// Markers to write, until all are written. Then [`Transactions::complete`] must be called.
#[derive(Debug, Clone, PartialEq)]
pub struct Ending {
    pub transactional_id: String,
    pub decision: Decision,
    pub partitions: Vec<PartitionKey>,
}

/// Why a request did not go through.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Obstacle {
    Refused(ErrorCode),
    /// The last transaction's markers are being written. Try again after it is complete.
    Ending,
    /// Try again with a [`Turn::spare_id`].
    NeedsId,
}

#[derive(Debug)]
pub struct Transactions {
    settings: Settings,
    entries: BTreeMap<String, Entry>,
    /// When each open transaction times out, and each idle id expires.
    deadlines: BTreeSet<(i64, String)>,
}

#[derive(Default)]
pub struct Loader(BTreeMap<String, Entry>);

impl Loader {
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        let open = |bytes| match open_versioned(bytes) {
            Ok((FORMAT, reader)) => Ok(reader.with_element_limit(usize::MAX)),
            _ => Err("a record is in a format that only a newer release can read".to_owned()),
        };
        let id: String = open(key)?.read().map_err(|error| error.to_string())?;
        match value {
            Some(value) => self.0.insert(id, open(value)?.read().map_err(|error| error.to_string())?),
            None => self.0.remove(&id),
        };
        Ok(())
    }

    /// Also gives the endings that the last coordinator left unfinished.
    pub fn finish(self, settings: Settings) -> (Transactions, Vec<Ending>) {
        let deadlines =
            self.0.iter().filter_map(|(id, entry)| Some((entry.deadline(&settings)?, id.clone()))).collect();
        let endings = self.0.iter().filter_map(|(id, entry)| entry.ending(id)).collect();
        (Transactions { settings, entries: self.0, deadlines }, endings)
    }
}

impl Transactions {
    /// Aborts transactions that have timed out, and forgets ids that have long been idle.
    pub fn tick(&mut self, turn: &mut Turn) {
        while let Some((_, id)) = self.deadlines.first().filter(|(time, _)| *time <= turn.unix_ms).cloned() {
            let mut entry = self.entries[&id].clone();
            if entry.is_open() {
                // The producer may come back with InitProducerId, since no other has taken its place (KIP-588).
                entry.abort_and_fence(Some(entry.identity), turn.unix_ms);
            }
            self.put(turn, &id, Some(entry).filter(|_| self.entries[&id].is_open()));
        }
    }

    pub fn complete(&mut self, turn: &mut Turn, ending: &Ending) {
        let entry = self
            .entries
            .get(&ending.transactional_id)
            .filter(|entry| entry.is_ending() && entry.decision == Some(ending.decision));
        if let Some(entry) = entry.map(Entry::completed) {
            self.put(turn, &ending.transactional_id, Some(entry));
        }
    }

    /// The only way that state changes, so it always equals a replay of the records.
    fn put(&mut self, turn: &mut Turn, id: &str, entry: Option<Entry>) {
        if let Some(deadline) = self.entries.remove(id).and_then(|old| old.deadline(&self.settings)) {
            self.deadlines.remove(&(deadline, id.to_owned()));
        }
        let entry = entry.map(|entry| Entry { updated_at_ms: turn.unix_ms, ..entry });
        turn.records.push((
            encode_versioned(FORMAT, &id.to_owned()),
            entry.as_ref().map(|entry| encode_versioned(FORMAT, entry)),
        ));
        if let Some(entry) = entry {
            self.deadlines.extend(entry.deadline(&self.settings).map(|time| (time, id.to_owned())));
            turn.endings.extend(entry.ending(id));
            self.entries.insert(id.to_owned(), entry);
        }
    }
}
