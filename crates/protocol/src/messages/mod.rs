//! Requests and responses. Fields keep the names and defaults of Kafka's schemas.

mod cluster;
mod configs;
mod fetch;
mod metadata;
mod offsets;
mod produce;
mod topics;

pub use cluster::*;
pub use configs::*;
pub use fetch::*;
pub use metadata::*;
pub use offsets::*;
pub use produce::*;
pub use topics::*;

/// In an `authorized_operations` field: the client did not ask.
pub const OPERATIONS_NOT_REQUESTED: i32 = i32::MIN;
