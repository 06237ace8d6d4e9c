//! The task that sends batches to their leaders, and again until they are acknowledged.

use std::collections::HashMap;
use std::sync::Arc;

use ottla_protocol::ErrorCode;
use ottla_protocol::messages::{ProducePartition, ProduceRequest, ProduceTopic};
use ottla_protocol::wire::Records;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::accumulator::Batch;
use super::{Shared, Stored};
use crate::client::{Lane, RETRY_DELAY, WARNING_DELAY};
use crate::{Error, Result, TopicPartition, by_topic};

/// A request takes no further batch once it has this many bytes.
const FULL_REQUEST_BYTES: usize = 1 << 20;
/// How long the leader may wait for its followers; less than the client waits for the leader.
const BROKER_TIMEOUT_MS: i32 = 25_000;

type Load = Vec<(TopicPartition, Batch)>;

pub(super) async fn run(shared: Arc<Shared>) {
    let mut requests = JoinSet::new();
    loop {
        let mut loads: HashMap<Option<i32>, (usize, Load)> = HashMap::new();
        for (partition, queue) in shared.accumulator.lock().ready() {
            let Some(batch) = queue.take(shared.producer_id, shared.options.compression) else { continue };
            let leader = shared.client.routes().leader(&partition).ok();
            let (bytes, load) = loads.entry(leader).or_default();
            *bytes += batch.bytes.len();
            load.push((partition, batch));
            if *bytes >= FULL_REQUEST_BYTES {
                *bytes = 0;
                requests.spawn(deliver(shared.clone(), leader, std::mem::take(load)));
            }
        }
        for (leader, (_, load)) in loads.into_iter().filter(|(_, (_, load))| !load.is_empty()) {
            requests.spawn(deliver(shared.clone(), leader, load));
        }
        tokio::select! {
            () = shared.has_work.notified() => {}
            Some(_) = requests.join_next() => {}
        }
    }
}

async fn deliver(shared: Arc<Shared>, leader: Option<i32>, load: Load) {
    let mut offsets = match leader {
        Some(leader) => produce(&shared, leader, &load).await,
        None => Err(Error::refused(ErrorCode::LEADER_NOT_AVAILABLE, format!("{} has no leader", load[0].0))),
    };
    let mut again = Vec::new();
    for (partition, mut batch) in load {
        let offset = offsets
            .as_mut()
            .map_err(|error| error.clone())
            .and_then(|all| all.remove(&partition).ok_or_else(|| Error::unanswered(&partition))?);
        let age = batch.receipt.created_at.elapsed();
        let outcome = match offset {
            Err(error) if error.is_retriable() && age < shared.options.delivery_timeout => {
                if age > WARNING_DELAY && !std::mem::replace(&mut batch.has_warned, true) {
                    tracing::warn!("still trying to write to {partition}: {error}");
                }
                again.push((partition, batch));
                continue;
            }
            Err(last) if last.is_retriable() => Err(Error::TimedOut { seconds: age.as_secs(), last: Box::new(last) }),
            offset => offset.map(|offset| Stored { partition: partition.partition, offset }),
        };
        if let Some(queue) = shared.accumulator.lock().queue(&partition) {
            queue.is_busy = false;
            if outcome.is_err() {
                queue.begin_epoch();
            }
        }
        let charged_bytes = batch.receipt.charged_bytes;
        batch.receipt.finish(outcome);
        shared.free_bytes.add_permits(charged_bytes);
        shared.has_work.notify_one();
    }
    if again.is_empty() {
        return;
    }
    sleep(RETRY_DELAY).await;
    shared.client.refresh(again.iter().map(|(partition, _)| partition).collect::<Vec<_>>()).await;
    for (partition, batch) in again {
        if let Some(queue) = shared.accumulator.lock().queue(&partition) {
            (queue.retry, queue.is_busy) = (Some(batch), false);
        }
    }
}

async fn produce(shared: &Shared, leader: i32, load: &Load) -> Result<HashMap<TopicPartition, Result<i64>>> {
    let data = load.iter().map(|(key, batch)| {
        (key.clone(), ProducePartition { index: key.partition, records: Records::Inline(batch.bytes.clone()) })
    });
    let topic_data = by_topic(data)
        .map(|(name, partition_data)| ProduceTopic { name, partition_data, ..Default::default() })
        .collect();
    let request = ProduceRequest {
        transactional_id: None,
        acks: shared.options.acks as i16,
        timeout_ms: BROKER_TIMEOUT_MS,
        topic_data,
    };
    let mut offsets = HashMap::new();
    for topic in shared.client.ask_leader(leader, Lane::Produce, &load[0].0, &request).await?.responses {
        for produced in topic.partition_responses {
            let partition = TopicPartition::new(&topic.name, produced.index);
            let offset =
                Error::check(produced.error_code, produced.error_message, &partition).map(|()| produced.base_offset);
            offsets.insert(partition, offset);
        }
    }
    Ok(offsets)
}
