//! A node's settings, checked and worked out.

mod address;
mod listeners;
mod security;
mod sources;
#[cfg(test)]
mod tests;

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use address::Address;
use ottla_metadata::NodeId;
use ottla_metadata::schema::Formats;
use ottla_metadata::settings::{self, Layers, Role, Settings, split_list};
pub use security::Protocol;
pub use sources::NodeArgs;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Fatal;
use crate::access::Security;

const MAX_VOTERS: usize = 9;

#[derive(Debug, Clone)]
pub struct Config {
    pub node_id: NodeId,
    pub roles: Roles,
    pub data_dir: PathBuf,
    /// For clients. None without the broker role.
    pub listeners: Vec<Listener>,
    pub rpc: Listener,
    pub http: Address,
    /// By the name of a listener.
    pub http_advertised: Vec<(String, Address)>,
    /// Those that found the cluster. None on a node that joins one.
    pub voters: Vec<Voter>,
    pub join: Vec<Address>,
    pub formats: Formats,
    pub security: Arc<Security>,
    /// Only what was given.
    pub settings: Settings,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
    pub registry: bool,
    pub connect: bool,
    pub web: bool,
}

impl std::fmt::Display for Roles {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let all = [
            (self.broker, "broker"),
            (self.controller, "controller"),
            (self.registry, "registry"),
            (self.connect, "connect"),
            (self.web, "web"),
        ];
        formatter.write_str(&all.iter().filter(|(has, _)| *has).map(|(_, name)| *name).collect::<Vec<_>>().join(","))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    pub name: String,
    pub protocol: Protocol,
    pub bound: Address,
    pub advertised: Address,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Voter {
    /// -1 on a broker that was given only addresses.
    pub id: NodeId,
    pub address: Address,
}

impl Config {
    /// The rests before each pass of a scrub. The first is short and random, so that a node which restarts daily is
    /// scrubbed too, and nodes that start together are not scrubbed together.
    pub fn scrub_rests(&self) -> impl Iterator<Item = Duration> + use<> {
        let interval_ms: u64 = self.get("scrub.interval.ms");
        let half_ms = interval_ms.min(600_000) / 2;
        let first_ms = half_ms + crate::random_u64() % half_ms;
        std::iter::once(first_ms).chain(std::iter::repeat(interval_ms)).map(Duration::from_millis)
    }

    pub fn load(args: &NodeArgs, environment: impl Iterator<Item = (String, String)>) -> Result<Self, Fatal> {
        let (settings, mut warnings) = sources::gather(args, environment)?;
        let layers = Layers { at_start: Some(&settings), ..Layers::default() };
        let node_id = layers.get("node.id");
        let mut voters = voters(layers)?;
        let own_entry = voters.iter().find(|voter| voter.id == node_id).map(|voter| voter.address.clone());
        let join = join(layers, &settings, &voters)?;
        let roles = roles(layers, node_id, own_entry.is_some(), &voters, !join.is_empty())?;
        let (listeners, rpc) = listeners::resolve(layers, roles, own_entry.as_ref())?;
        if roles.controller && own_entry.is_none() && join.is_empty() {
            voters = vec![Voter { id: node_id, address: rpc.advertised.clone() }];
        }
        let data_dir = match split_list(layers.text("log.dirs")).collect::<Vec<_>>()[..] {
            [one] if one == "~" || one.starts_with("~/") => {
                return Err(Fatal(format!(
                    "the data folder is {one}, but only a shell expands ~; write the whole path"
                )));
            }
            [one] => one.into(),
            _ => {
                return Err(Fatal(
                    "log.dirs must name exactly one folder; to use several disks, join them in one volume".into(),
                ));
            }
        };
        if layers.get::<u64>("broker.heartbeat.interval.ms") * 2 > layers.get("broker.session.timeout.ms") {
            return Err(Fatal(
                "broker.heartbeat.interval.ms must be at most half of broker.session.timeout.ms; raise that too".into(),
            ));
        }
        warnings.extend(settings.keys().filter_map(|name| match settings::find(name)?.role {
            Role::Broker if !roles.broker => {
                Some(format!("{name} has no effect on a controller: set it on the brokers"))
            }
            Role::Controller if !roles.controller => {
                Some(format!("{name} has no effect on a broker: set it on the controllers"))
            }
            _ => None,
        }));
        let http = listeners::address(layers, "http.listener")?;
        let http_advertised = listeners::http_advertised(layers, &listeners)?;
        let formats = Formats::of_this_release(layers.get("unstable.feature.versions.enable"));
        let security = Arc::new(security::resolve(layers, &listeners, &rpc, &http, &mut warnings)?);
        Ok(Self {
            node_id,
            roles,
            data_dir,
            listeners,
            rpc,
            http,
            http_advertised,
            voters,
            join,
            formats,
            security,
            settings,
            warnings,
        })
    }

    /// Where a client at `peer`, which came in on that listener, reaches the HTTP port. `None` if it cannot.
    pub fn http_for(&self, listener: usize, peer: IpAddr) -> Option<Address> {
        let Listener { name, advertised, .. } = &self.listeners[listener];
        match self.http_advertised.iter().find(|(of, _)| of == name) {
            Some((_, told)) => Some(told.reachable()),
            None if self.http.is_wildcard() => Some(Address { host: advertised.host.clone(), port: self.http.port }),
            // From elsewhere, that address would lead to whatever runs on the client's own machine.
            None if self.http.is_loopback() && !peer.to_canonical().is_loopback() => None,
            None => Some(self.http.clone()),
        }
    }

    pub fn http_scheme(&self) -> &'static str {
        if self.security.http_has_tls { "https" } else { "http" }
    }

    /// To another node's gRPC port.
    pub async fn dial(
        &self,
        address: &str,
        traffic: ottla_rpc::Traffic,
    ) -> Result<tonic::transport::Channel, tonic::Status> {
        ottla_rpc::connect(address, traffic, self.security.guard()).await
    }

    /// A stream for Kafka's protocol through a node's gRPC port, on which a service has every right.
    pub async fn open_tunnel(
        self: Arc<Self>,
        address: String,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin> {
        let opened =
            async { ottla_rpc::tunnel::open(self.dial(&address, ottla_rpc::Traffic::Bulk).await?, None).await }.await;
        opened.map_err(|status| io::Error::other(status.message()))
    }

    /// Whether the operator named this address, so that whoever answers there is meant.
    pub fn names(&self, address: &str) -> bool {
        self.voters.iter().map(|voter| &voter.address).chain(&self.join).any(|named| named.to_string() == address)
    }

    /// A setting that is read at start, or its default.
    pub fn get<T: std::str::FromStr>(&self, name: &str) -> T {
        self.layers().get(name)
    }

    pub fn layers(&self) -> Layers<'_> {
        Layers { at_start: Some(&self.settings), ..Layers::default() }
    }
}

fn voters(settings: Layers) -> Result<Vec<Voter>, Fatal> {
    let mut voters: Vec<Voter> = Vec::new();
    for item in split_list(settings.text("controller.quorum.voters")) {
        let voter = item
            .split_once('@')
            .and_then(|(id, address)| Some(Voter { id: id.parse().ok()?, address: Address::parse(address)? }));
        match voter.filter(|voter| voter.id >= 0 && voter.address.port > 0) {
            None => {
                return Err(Fatal(format!(
                    "a voter is written as ID@HOST:PORT, such as 1@localhost:9093, not {item:?}"
                )));
            }
            Some(voter) if voters.iter().any(|known| known.id == voter.id || known.address == voter.address) => {
                return Err(Fatal(format!("the voter {item} repeats another's id or address; each needs its own")));
            }
            Some(voter) => voters.push(voter),
        }
    }
    if voters.is_empty() {
        let setting = "controller.quorum.bootstrap.servers";
        for item in split_list(settings.text(setting)) {
            voters.push(Voter { id: -1, address: listeners::parse_address(setting, item)? });
        }
    }
    if voters.len() > MAX_VOTERS {
        return Err(Fatal(format!(
            "a cluster has at most {MAX_VOTERS} voters; three or five are usual, and other nodes are brokers only"
        )));
    }
    voters.sort_by_key(|voter| voter.id);
    Ok(voters)
}

fn join(layers: Layers, given: &Settings, voters: &[Voter]) -> Result<Vec<Address>, Fatal> {
    let addresses =
        split_list(layers.text("controller.quorum.join")).map(|item| listeners::parse_address("--join", item));
    match addresses.collect::<Result<Vec<_>, _>>()? {
        none if none.is_empty() => Ok(none),
        _ if !voters.is_empty() => {
            Err(Fatal("--voters founds a cluster and --join enters one; give only one of them".into()))
        }
        _ if !given.contains_key("node.id") => Err(Fatal("--join needs a --node-id that no other node has".into())),
        addresses => Ok(addresses),
    }
}

fn roles(settings: Layers, node_id: NodeId, is_voter: bool, voters: &[Voter], joins: bool) -> Result<Roles, Fatal> {
    let given: Vec<_> = split_list(settings.text("process.roles")).collect();
    let roles = match given[..] {
        [] => {
            Roles { broker: true, controller: is_voter || voters.is_empty(), registry: true, connect: true, web: true }
        }
        _ => Roles {
            broker: given.contains(&"broker"),
            controller: given.contains(&"controller"),
            registry: given.contains(&"registry"),
            connect: given.contains(&"connect"),
            web: given.contains(&"web"),
        },
    };
    let may_be_alone = matches!(voters, [] | [Voter { id: -1, .. }]);
    let fault = if roles.registry && !roles.broker {
        "the registry runs beside a broker; add broker to --roles".to_owned()
    } else if roles.connect && !roles.broker {
        "connectors run beside a broker; add broker to --roles".to_owned()
    } else if roles.web && !roles.broker {
        "the web console runs beside a broker; add broker to --roles".to_owned()
    } else if roles.controller && !is_voter && !may_be_alone {
        format!(
            "node {node_id} is a controller, so --voters must list it and the others, each as ID@HOST:PORT; or use --join"
        )
    } else if !roles.controller && is_voter {
        format!("node {node_id} is among the voters but is not a controller; give it another --node-id, or that role")
    } else if !roles.controller && voters.is_empty() && !joins {
        "a broker needs to know its controllers; list them with --voters ID@HOST:PORT,..., or name one with --join"
            .to_owned()
    } else {
        return Ok(roles);
    };
    Err(Fatal(fault))
}
