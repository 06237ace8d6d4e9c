//! What a follower keeps, and what any replica may vouch for.

use ottla_log::{Epochs, Log};

/// How a follower makes its log a prefix of the leader's.
#[derive(Debug, PartialEq)]
pub enum Cut {
    Nothing,
    From(i64),
    /// Nothing that it holds joins up with what the leader still has.
    RestartAt(i64),
}

/// The cut goes by leader epoch alone. The high watermark plays no part: a follower's lags behind what was
/// acknowledged (KIP-101). The leader sends its whole history, so one answer settles it (KIP-279).
pub fn cut_for(log: &Log, leader_epochs: &Epochs, leader_start: i64) -> Cut {
    match log.epochs().shared_end(log.end_offset(), leader_epochs) {
        Some(shared) if shared < leader_start.max(log.start_offset()) => Cut::RestartAt(leader_start),
        Some(shared) if shared < log.end_offset() => Cut::From(shared),
        Some(_) => Cut::Nothing,
        None if log.epochs().0.is_empty() && log.end_offset() == leader_start => Cut::Nothing,
        None => Cut::RestartAt(leader_start),
    }
}

/// The offset before which a replica may acknowledge records, given how many may wait for a sync.
pub fn acknowledgeable(log: &Log, flush_messages: i64) -> i64 {
    if log.end_offset() - log.synced_offset() < flush_messages { log.end_offset() } else { log.synced_offset() }
}

/// Whether the leader has dropped tombstones that this log never got, so that it may hold deleted values.
/// Tombstones wait for every replica, so this is a replica that lost some of what it once had.
pub fn has_missed_tombstones(log: &Log, leader_purged_before: i64) -> bool {
    leader_purged_before > log.end_offset().max(log.purged_before())
}
