//! Internal: Kafka's ISR protocol as of KIP-966, with a leader that pushes.
//!
//! Events and the time go in, and decisions come out. Nothing here knows of sockets, clocks or tasks.

mod follower;
mod leader;
#[cfg(test)]
mod tests;

pub use follower::{Cut, acknowledgeable, cut_for, has_missed_tombstones};
pub use leader::{Leader, Progress, Proposal};
