//! The flags of `kafka-topics`, `kafka-consumer-groups` and `kafka-configs`, mapped onto the noun-verb commands.

mod configs;
mod consumer_groups;
mod topics;

pub use self::configs::Configs;
pub use self::consumer_groups::ConsumerGroups;
pub use self::topics::Topics;
