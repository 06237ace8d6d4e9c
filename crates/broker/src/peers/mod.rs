//! Traffic between brokers. Replication is one stream from each leader to each of its followers, for all their partitions.

pub mod calls;
mod outbox;
mod receiver;
mod sender;

use std::collections::HashMap;
use std::sync::Arc;

use ottla_metadata::NodeId;
pub use outbox::Peer;
use parking_lot::Mutex;
pub use receiver::{Receiver, Replier};

use crate::node::Node;

#[derive(Default)]
pub struct Peers(Mutex<HashMap<NodeId, Arc<Peer>>>);

impl Peers {
    /// The way to a follower. The first call starts the task that keeps its stream.
    pub fn get(&self, node: &Arc<Node>, id: NodeId) -> Arc<Peer> {
        let start = || {
            let peer = Arc::new(Peer::new(id));
            node.data.spawn(sender::keep_stream(node.clone(), peer.clone()));
            peer
        };
        self.0.lock().entry(id).or_insert_with(start).clone()
    }
}
