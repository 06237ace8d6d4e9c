//! Getting a marker into each partition of a transaction.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use ottla_metadata::{NodeId, OFFSETS_TOPIC, PartitionKey};
use ottla_protocol::ErrorCode;
use ottla_protocol::records::Marker;
use tokio::time::timeout;

use super::PATIENCE;
use crate::Broker;
use crate::peers::calls;

/// One attempt. Gives the partitions that still lack the marker.
pub async fn write_everywhere(
    broker: &Arc<Broker>,
    marker: Marker,
    partitions: Vec<PartitionKey>,
) -> Vec<PartitionKey> {
    let (view, mut by_leader) = (broker.view.load_full(), HashMap::<NodeId, Vec<_>>::new());
    for key in partitions {
        // A topic that has been deleted needs none.
        view.image
            .partition(key)
            .into_iter()
            .for_each(|(_, partition)| by_leader.entry(partition.leader).or_default().push(key));
    }
    let attempts = by_leader.into_iter().map(async |(leader, keys)| {
        let codes = if leader == broker.node.id {
            write_here(broker, marker, &keys).await
        } else {
            calls::write_markers(broker, leader, marker, &keys).await
        };
        let unwritten =
            keys.into_iter().enumerate().filter(|(position, _)| codes.get(*position) != Some(&ErrorCode::NONE));
        unwritten.map(|(_, key)| key).collect::<Vec<_>>()
    });
    join_all(attempts).await.concat()
}

/// One code for each partition, once its marker is committed or has failed.
pub async fn write_here(broker: &Arc<Broker>, marker: Marker, keys: &[PartitionKey]) -> Vec<ErrorCode> {
    join_all(keys.iter().map(async |key| ErrorCode::of(&write_one(broker, marker, *key).await))).await
}

async fn write_one(broker: &Arc<Broker>, marker: Marker, key: PartitionKey) -> Result<(), ErrorCode> {
    let topic = broker.view.load().topic(true, key.topic_id, "")?.clone();
    let partition = topic.replica(key.index)?;
    let mut appended = match topic.metadata.name.as_str() {
        // Through its coordinator, whose offsets the marker decides.
        OFFSETS_TOPIC => broker.groups.on(broker, partition).await?.end_transaction(marker)?,
        _ => partition.write_marker(marker)?,
    };
    timeout(PATIENCE, appended.acknowledged()).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
}
