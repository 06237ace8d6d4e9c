//! An async client for Ottla, or any cluster that speaks Kafka's protocol. It follows leaders and retries.
//!
//! ```no_run
//! use ottla_client::{Client, Producer, ProducerOptions, Record};
//!
//! # async fn example() -> ottla_client::Result<()> {
//! let client = Client::connect("localhost:9092").await?;
//! let producer = Producer::start(&client, ProducerOptions::default()).await?;
//! let delivery = producer.send("poems", Record::new("so much depends").with_key("williams")).await?;
//! println!("stored at offset {}", delivery.acknowledged().await?.offset);
//! # Ok(())
//! # }
//! ```

pub mod admin;
mod client;
mod connection;
mod consumer;
mod coordinator;
mod error;
mod producer;
mod routes;

pub use admin::Admin;
pub use client::Client;
pub use consumer::{ConsumedRecord, Consumer, GroupConsumer, Isolation, Start};
pub use error::{Error, Result};
pub use ottla_protocol::ErrorCode;
pub use ottla_protocol::records::Codec;
pub use producer::{Acks, Delivery, Producer, ProducerOptions, Record, Stored};

pub type Offsets = std::collections::BTreeMap<TopicPartition, i64>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: std::sync::Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl std::fmt::Display for TopicPartition {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.partition)
    }
}

/// Groups per-partition items by topic, as requests list them.
fn by_topic<T>(items: impl IntoIterator<Item = (TopicPartition, T)>) -> impl Iterator<Item = (String, Vec<T>)> {
    let mut topics = std::collections::BTreeMap::<_, Vec<T>>::new();
    items.into_iter().for_each(|(partition, item)| topics.entry(partition.topic).or_default().push(item));
    topics.into_iter().map(|(topic, items)| (topic.to_string(), items))
}
