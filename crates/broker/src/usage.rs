//! Telling the controller what this broker stores, and how much more it could.

use std::sync::Arc;
use std::time::Duration;

use ottla_metadata::schema::{ReplicaSize, Usage};
use tokio::time::{sleep, timeout};

use crate::Broker;

/// Measuring looks at every replica, so with many it is done less often. A full disk is told at once.
const PAUSE_PER_REPLICA: Duration = Duration::from_millis(1);
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub async fn report_for_ever(broker: Arc<Broker>) {
    let (node, mut fullness) = (&broker.node, broker.node.folder.reserve.fullness());
    let mut status = node.link.status();
    drop(status.wait_for(|status| status.image.version > 0).await);
    loop {
        let (measured, version) = (broker.clone(), status.borrow().image.version);
        let Ok(usage) = ottla_host::blocking(move || measure(&measured)).await else { return };
        let pause = (PAUSE_PER_REPLICA * usage.sizes.len() as u32).clamp(MIN_PAUSE, MAX_PAUSE);
        node.link.report_usage(usage);
        // The room that a move had reserved counts as free again from its end until the next report.
        let news = async {
            sleep(MIN_PAUSE).await;
            drop(status.wait_for(|status| status.image.version != version).await);
        };
        tokio::select! {
            biased;
            _ = timeout(pause, fullness.changed()) => {}
            () = news => {}
        }
    }
}

fn measure(broker: &Broker) -> Usage {
    let (view, reserve) = (broker.view.load_full(), &broker.node.folder.reserve);
    // In the image's order, so that an unchanged report compares equal.
    let replicas = view.image.topics.keys().flat_map(|id| view.topics[id].replicas.iter().flatten());
    let sizes = replicas.filter_map(|replica| {
        let bytes = Some(replica.size()).filter(|bytes| *bytes > 0)?;
        Some(ReplicaSize { topic_id: replica.key.topic_id.to_bytes(), index: replica.key.index, bytes })
    });
    Usage { free_bytes: reserve.figures().spare, is_full: reserve.is_full(), sizes: sizes.collect() }
}
