//! Holds a run to what must be true. It calls none of the product's logic: it has the clients' word, the bytes on the
//! disks, which it decodes itself, and the metadata as plain data.

pub mod batches;
pub mod history;
pub mod replicas;
pub mod transactions;
pub mod truth;

/// A topic and a partition.
pub type Place = (&'static str, i32);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Record {
    pub key: u32,
    /// No two records that were sent have the same. `None` is a tombstone.
    pub value: Option<u64>,
}
