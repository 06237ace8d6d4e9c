//! Seeing to it that the quorum knows this controller, at its present address.

use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::Uuid;
use ottla_rpc::Traffic;
use ottla_rpc::controller::quorum_client::QuorumClient;
use ottla_rpc::controller::{HelloRequest, JoinRequest};
use ottla_server::{Fatal, discover};
use tokio::time::{sleep, timeout};

use crate::Controller;
use crate::founding::{ASK_TIMEOUT, hello};

const JOIN_INTERVAL: Duration = Duration::from_millis(200);
/// After so many rounds in vain, the node looks for other controllers, and says what it waits for.
const PATIENT_ROUNDS: u32 = 10;

/// Asks to join whenever this controller is out of touch or not on record.
///
/// Ends the process if it was removed, or if most of the voters that it was given belong to another cluster.
pub async fn keep(controller: Arc<Controller>, cluster_id: Uuid, raft_id: u64) {
    let (config, folder) = (&controller.config, &controller.folder);
    let request = JoinRequest { cluster_id: cluster_id.to_bytes(), raft_id, controller: Some(controller.record()) };
    let mut rounds = 0;
    loop {
        sleep(JOIN_INTERVAL).await;
        if controller.standing.lock().is_some_and(|own| own.knows_leader && own.is_enrolled) {
            rounds = 0;
            continue;
        }
        rounds += 1;
        let mut named = Vec::new();
        for address in folder.bearings.contacts(config) {
            let ask = async {
                let mut client = QuorumClient::new(config.dial(&address, Traffic::Control).await?);
                let theirs = Uuid::from_slice(&client.hello(HelloRequest {}).await?.get_ref().cluster_id);
                named.extend(config.names(&address).then_some(theirs));
                client.join(request.clone()).await
            };
            let Ok(Ok(reply)) = timeout(ASK_TIMEOUT, ask).await else { continue };
            match reply.into_inner() {
                reply if !reply.refusal.is_empty() => return Fatal(reply.refusal).exit(),
                reply if !reply.obstacle.is_empty() && rounds == PATIENT_ROUNDS => tracing::warn!("{}", reply.obstacle),
                _ => {}
            }
            break;
        }
        if let Err(foreign) = refuse_strangers(&controller, cluster_id, named) {
            return foreign.exit();
        }
        if rounds.is_multiple_of(PATIENT_ROUNDS) {
            discover(config, folder).await;
        }
    }
}

/// For a cluster's only controller, before it starts. It elects itself, so [`keep`] never finds it out of touch.
pub async fn check_company(controller: &Controller, cluster_id: Uuid) -> Result<(), Fatal> {
    let config = &controller.config;
    let others = config.voters.iter().filter(|voter| voter.id != config.node_id).map(|voter| &voter.address);
    let mut named = Vec::new();
    for address in others.chain(&config.join) {
        if let Ok(Ok(reply)) = timeout(ASK_TIMEOUT, hello(config, &address.to_string())).await {
            named.push(Uuid::from_slice(&reply.cluster_id));
        }
    }
    refuse_strangers(controller, cluster_id, named)
}

/// `named` has the cluster of each node that answered, of those that this one was given.
fn refuse_strangers(controller: &Controller, cluster_id: Uuid, mut named: Vec<Uuid>) -> Result<(), Fatal> {
    named.retain(|id| ![Uuid::NONE, cluster_id].contains(id));
    let are_most = named.len() * 2 > controller.config.voters.len() + controller.config.join.len();
    if are_most { controller.folder.belong_to(named[0]) } else { Ok(()) }
}
