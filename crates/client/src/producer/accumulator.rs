//! Records that wait, in batches by partition.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::BytesMut;
use ottla_protocol::records::{BatchBuilder, Codec, NO_PRODUCER};
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::{Delivery, Record, Stored, partitioner};
use crate::{Error, Result, TopicPartition};

#[derive(Default)]
pub struct Accumulator {
    topics: HashMap<Arc<str>, TopicQueues>,
}

#[derive(Default)]
struct TopicQueues {
    queues: Vec<Queue>,
    /// Where records without a key go, and how many more bytes of them.
    sticky: (usize, usize),
}

/// One batch of a partition is in flight at a time, so retries cannot reorder. The next fills meanwhile.
#[derive(Default)]
pub struct Queue {
    open: VecDeque<(BatchBuilder, Receipt)>,
    /// Was sent and must be sent again, exactly as it was.
    pub retry: Option<Batch>,
    pub is_busy: bool,
    epoch: i16,
    next_sequence: i32,
}

pub struct Batch {
    pub bytes: BytesMut,
    pub receipt: Receipt,
    pub has_warned: bool,
}

pub struct Receipt {
    outcome: Arc<SetOnce<Result<Stored>>>,
    pub charged_bytes: usize,
    pub created_at: Instant,
}

impl Receipt {
    pub fn finish(self, outcome: Result<Stored>) {
        drop(self.outcome.set(outcome));
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if !self.outcome.initialized() {
            drop(
                self.outcome
                    .set(Err(Error::Invalid("the producer was dropped before the record was acknowledged".into()))),
            );
        }
    }
}

impl Accumulator {
    pub fn add(
        &mut self,
        topic: &str,
        partition_count: usize,
        record: &Record,
        now_ms: i64,
        batch_bytes: usize,
    ) -> Delivery {
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.into(), TopicQueues::default());
        }
        let TopicQueues { queues, sticky } = self.topics.get_mut(topic).expect("it was just inserted");
        queues.resize_with(queues.len().max(partition_count), Queue::default);
        let size = record.size();
        let index = match &record.key {
            Some(key) => partitioner::for_key(key, partition_count) as usize,
            None => {
                if sticky.1 == 0 {
                    *sticky = (fastrand::usize(..partition_count), batch_bytes);
                }
                sticky.1 = sticky.1.saturating_sub(size);
                sticky.0
            }
        };
        let open = &mut queues[index].open;
        if open.back().is_none_or(|(builder, _)| builder.size() + size > batch_bytes) {
            open.push_back((
                BatchBuilder::default(),
                Receipt { outcome: Arc::default(), charged_bytes: 0, created_at: Instant::now() },
            ));
        }
        let (builder, receipt) = open.back_mut().expect("there is an open batch");
        let position = builder.header.record_count.into();
        builder.push(now_ms, record.key.as_deref(), record.value.as_deref(), &record.headers);
        receipt.charged_bytes += size;
        Delivery { batch: receipt.outcome.clone(), position }
    }

    /// The partitions that have something to send and nothing in flight.
    pub fn ready(&mut self) -> impl Iterator<Item = (TopicPartition, &mut Queue)> {
        self.topics.iter_mut().flat_map(|(topic, TopicQueues { queues, .. })| {
            let ready = (0..)
                .zip(queues)
                .filter(|(_, queue)| !queue.is_busy && (queue.retry.is_some() || !queue.open.is_empty()));
            ready.map(|(partition, queue)| (TopicPartition { topic: topic.clone(), partition }, queue))
        })
    }

    pub fn queue(&mut self, partition: &TopicPartition) -> Option<&mut Queue> {
        self.topics.get_mut(&partition.topic)?.queues.get_mut(partition.partition as usize)
    }
}

impl Queue {
    pub fn take(&mut self, producer_id: i64, codec: Codec) -> Option<Batch> {
        let batch = self.retry.take().or_else(|| {
            let (mut builder, receipt) = self.open.pop_front()?;
            if producer_id != NO_PRODUCER {
                let header = &mut builder.header;
                (header.producer_id, header.producer_epoch, header.base_sequence) =
                    (producer_id, self.epoch, self.next_sequence);
                self.next_sequence = header.last_sequence().wrapping_add(1) & i32::MAX;
            }
            Some(Batch { bytes: builder.finish(codec), receipt, has_warned: false })
        });
        self.is_busy = batch.is_some();
        batch
    }

    /// After a batch has failed for good, the broker would take the next one for out of order.
    pub fn begin_epoch(&mut self) {
        (self.epoch, self.next_sequence) = (self.epoch.saturating_add(1), 0);
    }
}
