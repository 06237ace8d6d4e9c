//! Writing records: in batches, in order, and once each however often they are retried.

mod accumulator;
mod partitioner;
mod sender;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ottla_protocol::messages::InitProducerIdRequest;
use ottla_protocol::records::{Codec, NO_PRODUCER};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SetOnce};
use tokio::task::JoinHandle;

use self::accumulator::Accumulator;
use crate::client::{REQUEST_TIMEOUT, retry};
use crate::{Client, Error, Result};

/// The most that a record's framing adds to its content, and again for each header.
const RECORD_OVERHEAD_BYTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Acks {
    /// Once the leader has it. Records may be lost or repeated when the leader fails.
    Leader = 1,
    /// Once the in-sync replicas have it. Retries are idempotent.
    All = -1,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProducerOptions {
    pub acks: Acks,
    pub compression: Codec,
    /// A batch takes no record that would make it larger than this, unless it is empty.
    pub batch_bytes: usize,
    /// With this much unacknowledged, `send` waits.
    pub buffer_bytes: usize,
    /// How long a record is retried.
    pub delivery_timeout: Duration,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            compression: Codec::None,
            batch_bytes: 256 << 10,
            buffer_bytes: 32 << 20,
            delivery_timeout: Duration::from_secs(120),
        }
    }
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Record {
    /// Records with the same key go to the same partition, and so stay in order.
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl Record {
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn with_key(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    fn size(&self) -> usize {
        let length = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
        let headers: usize =
            self.headers.iter().map(|(name, value)| RECORD_OVERHEAD_BYTES + name.len() + length(value)).sum();
        RECORD_OVERHEAD_BYTES + length(&self.key) + length(&self.value) + headers
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Stored {
    pub partition: i32,
    pub offset: i64,
}

/// The outcome of one record. Dropping it does not stop the record.
pub struct Delivery {
    batch: Arc<SetOnce<Result<Stored>>>,
    position: i64,
}

impl Delivery {
    pub async fn acknowledged(&self) -> Result<Stored> {
        let first = self.batch.wait().await.clone()?;
        Ok(Stored { offset: first.offset + self.position, ..first })
    }

    pub fn is_finished(&self) -> bool {
        self.batch.initialized()
    }
}

/// Dropping it fails the records that are not yet acknowledged.
pub struct Producer {
    shared: Arc<Shared>,
    sender: JoinHandle<()>,
}

struct Shared {
    client: Client,
    options: ProducerOptions,
    producer_id: i64,
    accumulator: Mutex<Accumulator>,
    has_work: Notify,
    free_bytes: Semaphore,
}

impl Producer {
    pub async fn start(client: &Client, mut options: ProducerOptions) -> Result<Self> {
        let ask_for_id = || async {
            let response = client
                .ask_any(&InitProducerIdRequest { transaction_timeout_ms: i32::MAX, ..Default::default() })
                .await?;
            Error::check(response.error_code, None, "asking for a producer id").map(|()| response.producer_id)
        };
        let producer_id =
            if options.acks == Acks::All { retry(REQUEST_TIMEOUT, ask_for_id).await? } else { NO_PRODUCER };
        options.buffer_bytes = options.buffer_bytes.min(i32::MAX as usize);
        let (accumulator, has_work, free_bytes) =
            (Mutex::default(), Notify::new(), Semaphore::new(options.buffer_bytes));
        let shared =
            Arc::new(Shared { client: client.clone(), options, producer_id, accumulator, has_work, free_bytes });
        Ok(Self { sender: tokio::spawn(sender::run(shared.clone())), shared })
    }

    /// Queues a record. Waits only for room in the buffer, and at first for the topic, which it may create.
    pub async fn send(&self, topic: &str, record: Record) -> Result<Delivery> {
        let Shared { client, options, accumulator, has_work, free_bytes, .. } = &*self.shared;
        let size = record.size();
        if size > options.buffer_bytes {
            return Err(Error::Invalid(format!(
                "a record of {size} bytes does not fit the producer's buffer of {}",
                options.buffer_bytes
            )));
        }
        let known = client.routes().partition_count(topic);
        let partition_count = match known {
            Some(count) => count,
            None => client.partition_count(topic, true).await?,
        };
        free_bytes.acquire_many(size as u32).await.expect("the semaphore is never closed").forget();
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64);
        let delivery = accumulator.lock().add(topic, partition_count, &record, now_ms, options.batch_bytes);
        has_work.notify_one();
        Ok(delivery)
    }

    /// Waits until every record has been acknowledged or has failed.
    pub async fn flush(&self) {
        drop(self.shared.free_bytes.acquire_many(self.shared.options.buffer_bytes as u32).await);
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.sender.abort();
        *self.shared.accumulator.lock() = Accumulator::default();
    }
}
