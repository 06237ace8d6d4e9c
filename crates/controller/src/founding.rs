//! How a voter with no Raft state finds its cluster, or helps to found one.

use std::io;
use std::time::Duration;

use ottla_metadata::formats;
use ottla_metadata::schema::Cluster;
use ottla_protocol::Uuid;
use ottla_rpc::Traffic;
use ottla_rpc::controller::quorum_client::QuorumClient;
use ottla_rpc::controller::{Founding, HelloReply, HelloRequest};
use ottla_server::{Config, Fatal, clock, discover, random_id, random_u64};
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::Controller;
use crate::quorum::{self, Durable, Saved};
use crate::store::Store;

pub const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const ASK_INTERVAL: Duration = Duration::from_millis(50);
const COMPLAINT_INTERVAL_MS: u64 = 10_000;

/// Gives the cluster's id, once `store` and `saved` are fit to start Raft from.
pub async fn find_cluster(controller: &Controller, store: &mut Store, saved: &mut Saved) -> Result<Uuid, Fatal> {
    let unwritable = |error: io::Error| Fatal(format!("cannot write the Raft store: {error}"));
    if store.raft_id() == 0 {
        store.set_identity(quorum::raft_id(controller.config.node_id, random_u64()), None).map_err(unwritable)?;
    }
    let own = introduce(controller, store);
    let founding = match store.founding() {
        Some(founding) => founding.clone(),
        None => agree_on_founding(controller, own).await?,
    };
    let cluster_id = Uuid::from_slice(&founding.cluster.clone().unwrap_or_default().id);
    if controller.folder.cluster_id().is_some() {
        controller.folder.belong_to(cluster_id)?;
    }
    if store.founding().is_none() {
        store.set_identity(store.raft_id(), Some(founding.clone())).map_err(unwritable)?;
    }
    if saved.snapshot.is_none() && founding.raft_ids.contains(&store.raft_id()) {
        *saved = quorum::first_state(&founding);
        let snapshot = saved.snapshot.clone().unwrap_or_default();
        store.save_snapshot(&snapshot, &saved.hard_state, false).map_err(unwritable)?;
    }
    controller.folder.belong_to(cluster_id)?;
    introduce(controller, store);
    Ok(cluster_id)
}

fn introduce(controller: &Controller, store: &Store) -> HelloReply {
    let hello = HelloReply {
        raft_id: store.raft_id(),
        is_broker: controller.config.roles.broker,
        voters: controller.config.voters.iter().map(|voter| voter.id).collect(),
        cluster_id: controller.folder.cluster_id().map(Uuid::to_bytes).unwrap_or_default(),
        founding: store.founding().cloned(),
        controller: Some(controller.record()),
    };
    controller.hello.lock().insert(hello).clone()
}

/// A cluster is founded only when every voter says that there is none, and only by the first of them.
async fn agree_on_founding(controller: &Controller, own: HelloReply) -> Result<Founding, Fatal> {
    let (config, folder) = (&controller.config, &controller.folder);
    let may_found = config.join.is_empty()
        && folder.bearings.other_controllers(config).iter().all(|(id, _)| own.voters.contains(id));
    let mut complain_at = clock::uptime_ms() + 1000;
    loop {
        if !may_found {
            discover(config, folder).await;
        }
        let (mut replies, mut absent) = (Vec::new(), Vec::new());
        for address in folder.bearings.contacts(config) {
            let voter = config.voters.iter().find(|voter| voter.address.to_string() == address).map(|voter| voter.id);
            let is_own = voter.map_or(address == config.rpc.advertised.to_string(), |id| id == config.node_id);
            let is_meant = |reply: &HelloReply| {
                config.names(&address) || own.cluster_id.is_empty() || reply.cluster_id == own.cluster_id
            };
            match (if is_own { Ok(own.clone()) } else { hello(config, &address).await }, voter) {
                (Ok(reply), _) if !is_meant(&reply) => {}
                (Ok(HelloReply { founding: Some(founding), .. }), _) => return Ok(founding),
                (Ok(reply), Some(id))
                    if may_found && (reply.voters != own.voters || quorum::node_of(reply.raft_id) != id) =>
                {
                    let (node, voters) = (quorum::node_of(reply.raft_id), reply.voters);
                    return Err(Fatal(format!(
                        "{address} is node {node} with the voters {voters:?}; give every node the same --voters"
                    )));
                }
                (Ok(reply), voter) => replies.extend(voter.map(|_| reply)),
                (Err(status), Some(id)) => absent.push(format!("{id}@{address} ({})", status.message())),
                (Err(status), None) => absent.push(format!("{address} ({})", status.message())),
            }
        }
        let have_all_answered = may_found && replies.len() == config.voters.len();
        if have_all_answered && replies.iter().any(|reply| !reply.cluster_id.is_empty()) {
            return Err(Fatal(
                "no voter has the metadata of the cluster that their folders belong to; restore a controller folder"
                    .into(),
            ));
        }
        if have_all_answered && config.voters[0].id == config.node_id {
            return Ok(found(replies));
        }
        if !absent.is_empty() && clock::uptime_ms() >= complain_at {
            let need = if may_found {
                "a new cluster needs all its voters once"
            } else {
                "no controller of the cluster answers; --join takes a node's gRPC port, which is 9093 by default"
            };
            tracing::info!("{need}; waiting for {}", absent.join(", "));
            complain_at += COMPLAINT_INTERVAL_MS;
        }
        sleep(ASK_INTERVAL).await;
    }
}

fn found(founders: Vec<HelloReply>) -> Founding {
    let cluster = Cluster {
        id: random_id().to_bytes(),
        expected_brokers: founders.iter().filter(|founder| founder.is_broker).count() as i32,
        first_voters: founders.len() as i32,
        format: formats::STABLE,
        decoy_seed: random_id().to_bytes(),
        ..Cluster::default()
    };
    let raft_ids = founders.iter().map(|founder| founder.raft_id).collect();
    Founding {
        cluster: Some(cluster),
        raft_ids,
        controllers: founders.into_iter().flat_map(|it| it.controller).collect(),
    }
}

pub async fn hello(config: &Config, address: &str) -> Result<HelloReply, Status> {
    let mut client = QuorumClient::new(config.dial(address, Traffic::Control).await?);
    Ok(timeout(ASK_TIMEOUT, client.hello(HelloRequest {}))
        .await
        .map_err(|_| Status::unavailable("no answer"))??
        .into_inner())
}
