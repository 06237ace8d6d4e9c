//! `ottla-admin node`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ottla_cli::report::{Report, cell, table};
use ottla_cli::{Failure, size};
use ottla_client::{Admin, Client};
use ottla_insight::stopping::Obstacle;
use ottla_insight::{control, stopping, survey};
use ottla_metadata::schema::{Balance, Drain};
use ottla_rpc::admin::change_request::Kind;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::progress::{Progress, bytes_left};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show each node's roles, state, disk and formats
    List,
    /// Move all replicas off a node, running or not, and give it no new ones
    #[command(after_help = "Example:\n  ottla-admin node drain 4 --wait && ottla-admin node remove 4")]
    Drain {
        id: i32,
        /// Show the progress until the node is empty
        #[arg(long)]
        wait: bool,
        /// Let the node hold replicas again
        #[arg(long, conflicts_with = "wait")]
        cancel: bool,
    },
    /// Take a drained node out of the cluster for good; if it runs, it stops
    Remove { id: i32 },
    /// Fail unless the node with this HTTP port does its job; it needs no key
    Ready {
        #[arg(default_value = "127.0.0.1:8081", value_name = "HOST:PORT")]
        address: String,
    },
    /// Fail if stopping the node would break the quorum or a minimum ISR
    SafeToStop {
        id: i32,
        /// Wait until it is safe, unless waiting cannot help
        #[arg(long)]
        wait: bool,
    },
}

pub async fn run(client: &Client, verb: Verb, as_json: bool) -> Result<(), Failure> {
    let report = match verb {
        Verb::List => list(client).await?,
        Verb::Drain { id, wait, cancel } => {
            control::change(client, Kind::Drain(Drain { id, cancel }), false).await?;
            let text = if wait {
                await_empty(client, id).await?;
                format!("Node {id} holds nothing. `ottla-admin node remove {id}` takes it out for good.")
            } else if cancel {
                format!("Node {id} is not being drained.")
            } else {
                format!("Node {id} is being drained. Add --wait to see the progress.")
            };
            Report { text, json: json!({"id": id, "draining": !cancel}) }
        }
        Verb::Ready { address } => probe(&address).await?,
        Verb::Remove { id } => remove(client, id).await?,
        Verb::SafeToStop { id, wait } => return check_stopping(&Admin::new(client), id, wait, as_json).await,
    };
    Ok(report.print(as_json)?)
}

pub async fn probe(address: &str) -> Result<Report, Failure> {
    let ask = async {
        let (mut stream, mut status) = (TcpStream::connect(address).await?, [0; 12]);
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
        stream.read_exact(&mut status).await.map(|_| status.ends_with(b" 200"))
    };
    match timeout(PROBE_TIMEOUT, ask).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(true) => Ok(Report { text: "The node is ready.".into(), json: json!({"ready": true}) }),
        Ok(false) => Err(Failure::new(format!("the node at {address} is not ready; its log says why"))),
        Err(error) => Err(Failure::new(format!(
            "cannot ask the HTTP port at {address}: {error}; start the node, or give the address of its --http-listen"
        ))),
    }
}

async fn list(client: &Client) -> Result<Report, Failure> {
    let admin = &Admin::new(client);
    let (state, disks, quorum) =
        (control::describe(client).await?, survey::disks(admin).await?, admin.quorum().await.ok());
    if quorum.is_none() {
        eprintln!("warning: no controller leads, so roles and states may be out of date; see `ottla-admin doctor`");
    }
    let (mut rows, mut nodes) = (Vec::new(), Vec::new());
    for node in &state.nodes {
        let member =
            quorum.as_ref().and_then(|quorum| Some((quorum, quorum.voters.iter().find(|voter| voter.id == node.id)?)));
        let controller = if member.is_some_and(|(_, voter)| voter.is_learner) { "standby" } else { "controller" };
        let roles: Vec<_> =
            node.is_broker.then_some("broker").into_iter().chain(node.is_controller.then_some(controller)).collect();
        let is_up = if node.is_broker {
            disks.contains_key(&node.id)
        } else {
            member.is_some_and(|(quorum, voter)| stopping::is_heard(quorum, voter))
        };
        let (up, disk) = (if is_up { "up" } else { "down" }, disks.get(&node.id).and_then(|disk| disk.as_ref().ok()));
        let (stored, free) = (disk.map(|disk| disk.replicas.values().sum::<u64>()), disk.and_then(|disk| disk.usable));
        let formats = node.formats.unwrap_or_default();
        rows.push([
            cell([node.id]),
            cell(&roles),
            cell([up].into_iter().chain(node.is_draining.then_some("draining"))),
            cell(stored.map(size::show)),
            cell(free.map(size::show)),
            cell(formats.oldest..=formats.newest),
        ]);
        nodes.push(json!({
            "id": node.id, "roles": roles, "state": up, "draining": node.is_draining, "stored_bytes": stored,
            "free_bytes": free, "oldest_format": formats.oldest, "newest_format": formats.newest,
        }));
    }
    let text = table(["NODE", "ROLES", "STATE", "STORED", "FREE", "FORMATS"], rows);
    Ok(Report {
        text: format!("{text}\nThe cluster is in format {}.", state.format),
        json: json!({"format": state.format, "nodes": nodes}),
    })
}

async fn await_empty(client: &Client, id: i32) -> Result<(), Failure> {
    let (admin, mut progress) = (&Admin::new(client), Progress::default());
    loop {
        let (moves, topics) = (admin.moves().await?, admin.topics().await?);
        let held: BTreeSet<_> =
            survey::partitions(&topics).filter(|(_, each)| each.replicas.contains(&id)).map(|(key, _)| key).collect();
        if held.is_empty() {
            return Ok(());
        }
        let mut obstacle = None;
        if moves.is_empty() {
            let is_cancelled = |state: ottla_rpc::admin::ClusterState| {
                state.nodes.iter().any(|node| node.id == id && !node.is_draining)
            };
            if control::describe(client).await.is_ok_and(is_cancelled) {
                return Err(Failure::new(format!("the drain of node {id} was cancelled meanwhile")));
            }
            obstacle = control::plan(client, Balance::default())
                .await
                .ok()
                .map(|plan| plan.obstacle)
                .filter(|why| !why.is_empty());
        }
        let disks = survey::disks(admin).await?;
        let left = |key: &ottla_client::TopicPartition| {
            moves
                .iter()
                .find(|each| each.partition == *key)
                .map_or(survey::size_of(&disks, key), |each| bytes_left(&disks, each))
        };
        progress.show(held.len(), held.iter().map(left).sum(), obstacle).await;
    }
}

async fn remove(client: &Client, id: i32) -> Result<Report, Failure> {
    let (began, admin) = (Instant::now(), Admin::new(client));
    let asked = admin.remove_node(id).await;
    // The broker that was asked may be the one that is removed, and stop before it answers.
    if matches!(asked, Err(ottla_client::Error::Refused { .. })) {
        asked?;
    }
    loop {
        match control::describe(client).await {
            Ok(state) if state.nodes.iter().all(|node| node.id != id) => {
                return Ok(Report { json: json!({"id": id, "removed": true}), text: format!("Removed node {id}.") });
            }
            _ if began.elapsed() < REMOVAL_PATIENCE => sleep(LOOK_INTERVAL).await,
            _ => {
                return Err(Failure::new(format!(
                    "node {id} has not left yet; see `ottla-admin doctor`, and try again"
                )));
            }
        }
    }
}

async fn check_stopping(admin: &Admin, id: i32, wait: bool, as_json: bool) -> Result<(), Failure> {
    let reasons = |all: &[Obstacle]| all.iter().map(|it| it.reason.clone()).collect::<Vec<_>>();
    let may_pass = |all: &[Obstacle]| !all.is_empty() && !all.iter().any(|it| it.is_lasting);
    let mut obstacles = stopping::obstacles(admin, id).await?;
    if wait && may_pass(&obstacles) {
        eprintln!("Waiting, since {}.", reasons(&obstacles).join(", and "));
    }
    while wait && may_pass(&obstacles) {
        sleep(LOOK_INTERVAL).await;
        obstacles = stopping::obstacles(admin, id).await?;
    }
    let (is_safe, reasons) = (obstacles.is_empty(), reasons(&obstacles));
    if is_safe || as_json {
        let json = json!({"id": id, "safe": is_safe, "obstacles": reasons});
        Report { json, text: format!("Node {id} can be stopped.") }.print(as_json)?;
    }
    if is_safe {
        return Ok(());
    }
    let advice =
        if may_pass(&obstacles) { "" } else { "; waiting cannot help, so add nodes or replicas, or accept a pause" };
    Err(Failure::new(format!("do not stop node {id} now: {}{advice}", reasons.join(", and "))))
}
