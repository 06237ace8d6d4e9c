//! What every partition of a broker shares. None of it is locked on the path of a record.

use std::sync::Arc;

use ottla_metadata::NodeId;
use ottla_server::{Config, DataFolder};
use tokio::runtime::Handle;

use crate::link::Link;
use crate::peers::Peers;
use crate::upkeep::Upkeep;

pub struct Node {
    pub id: NodeId,
    pub config: Arc<Config>,
    pub folder: Arc<DataFolder>,
    /// The runtime that handles records.
    pub data: Handle,
    pub link: Link,
    pub peers: Peers,
    pub upkeep: Upkeep,
    pub max_lag_ms: u64,
    pub max_producers: usize,
    pub producer_life_ms: i64,
    /// The folder belonged to no cluster when this run began.
    pub has_new_folder: bool,
}

impl Node {
    pub fn new(config: Arc<Config>, folder: Arc<DataFolder>, data: Handle) -> Self {
        Self {
            id: config.node_id,
            link: Link::new(config.clone(), folder.clone()),
            peers: Peers::default(),
            upkeep: Upkeep::default(),
            max_lag_ms: config.get("replica.lag.time.max.ms"),
            max_producers: config.get("producer.id.max.count"),
            producer_life_ms: config.get("producer.id.expiration.ms"),
            has_new_folder: folder.cluster_id().is_none(),
            config,
            folder,
            data,
        }
    }
}
