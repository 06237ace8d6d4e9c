//! How a voter with no Raft state finds its cluster, or helps to found one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ottla_metadata::schema::Cluster;
use ottla_protocol::Uuid;
use ottla_rpc::Traffic;
use ottla_rpc::controller::quorum_client::QuorumClient;
use ottla_rpc::controller::{Founding, HelloReply, HelloRequest, JoinRequest};
use ottla_server::{Fatal, Voter, clock, random_id, random_u64};
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::Controller;
use crate::quorum::{self, Durable, Saved};
use crate::store::Store;

const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const ASK_INTERVAL: Duration = Duration::from_millis(50);
const JOIN_INTERVAL: Duration = Duration::from_millis(200);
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
    check_voters(controller, &founding)?;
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
    };
    controller.hello.lock().insert(hello).clone()
}

fn check_voters(controller: &Controller, founding: &Founding) -> Result<(), Fatal> {
    let founders: Vec<_> = founding.raft_ids.iter().map(|id| quorum::node_of(*id)).collect();
    if founders.iter().eq(controller.config.voters.iter().map(|voter| &voter.id)) {
        return Ok(());
    }
    Err(Fatal(format!(
        "this cluster's voters are the nodes {founders:?}; --voters must list exactly those, or use a new --data-dir"
    )))
}

/// A cluster is founded only when every voter says that there is none, and only by the first of them.
async fn agree_on_founding(controller: &Controller, own: HelloReply) -> Result<Founding, Fatal> {
    let config = &controller.config;
    let mut complain_at = clock::uptime_ms() + 1000;
    loop {
        let (mut replies, mut absent) = (Vec::new(), Vec::new());
        for voter in &config.voters {
            match if voter.id == config.node_id { Ok(own.clone()) } else { hello(voter).await } {
                Ok(HelloReply { founding: Some(founding), .. }) => return Ok(founding),
                Ok(reply) if reply.voters != own.voters || quorum::node_of(reply.raft_id) != voter.id => {
                    let (address, node, voters) = (&voter.address, quorum::node_of(reply.raft_id), reply.voters);
                    return Err(Fatal(format!(
                        "{address} is node {node} with the voters {voters:?}; give every node the same --voters"
                    )));
                }
                Ok(reply) => replies.push(reply),
                Err(status) => absent.push(format!("{}@{} ({})", voter.id, voter.address, status.message())),
            }
        }
        if absent.is_empty() && replies.iter().any(|reply| !reply.cluster_id.is_empty()) {
            return Err(Fatal(
                "no voter has the metadata of the cluster that their folders belong to; restore a controller folder"
                    .into(),
            ));
        }
        if absent.is_empty() && config.voters[0].id == config.node_id {
            let expected_brokers = replies.iter().filter(|reply| reply.is_broker).count() as i32;
            let cluster = Some(Cluster { id: random_id().to_bytes(), expected_brokers });
            return Ok(Founding { cluster, raft_ids: replies.iter().map(|reply| reply.raft_id).collect() });
        }
        if !absent.is_empty() && clock::uptime_ms() >= complain_at {
            tracing::info!("a new cluster needs all its voters once; waiting for {}", absent.join(", "));
            complain_at += COMPLAINT_INTERVAL_MS;
        }
        sleep(ASK_INTERVAL).await;
    }
}

async fn hello(voter: &Voter) -> Result<HelloReply, Status> {
    let mut client = QuorumClient::new(ottla_rpc::connect(&voter.address.to_string(), Traffic::Control).await?);
    Ok(timeout(ASK_TIMEOUT, client.hello(HelloRequest {}))
        .await
        .map_err(|_| Status::unavailable("no answer"))??
        .into_inner())
}

/// Asks until a leader says that this identity is a voter. For most, that is the first answer.
///
/// Ends the process if a majority of the voters belong to another cluster than this node's folder.
pub async fn ask_to_join(controller: Arc<Controller>, cluster_id: Uuid, raft_id: u64) {
    let voters = &controller.config.voters;
    if voters.len() == 1 {
        return;
    }
    loop {
        let mut strangers = Vec::new();
        for voter in voters {
            let ask = async {
                let mut client =
                    QuorumClient::new(ottla_rpc::connect(&voter.address.to_string(), Traffic::Control).await?);
                let theirs = Uuid::from_slice(&client.hello(HelloRequest {}).await?.get_ref().cluster_id);
                strangers.extend(Some(theirs).filter(|id| ![Uuid::NONE, cluster_id].contains(id)));
                client.join(JoinRequest { cluster_id: cluster_id.to_bytes(), raft_id }).await
            };
            if matches!(timeout(ASK_TIMEOUT, ask).await, Ok(Ok(reply)) if reply.get_ref().done) {
                return;
            }
        }
        if strangers.len() * 2 > voters.len()
            && let Err(foreign) = controller.folder.belong_to(strangers[0])
        {
            return foreign.exit();
        }
        sleep(JOIN_INTERVAL).await;
    }
}
