//! Binding everything before anything else starts, so that a taken port is a plain error.

use std::io::ErrorKind;
use std::net::ToSocketAddrs;

use tokio::net::{TcpListener, TcpSocket};

use crate::{Address, Config, Fatal};

const BACKLOG: u32 = 4096;

pub struct Ports {
    /// In the order of [`Config::listeners`]. Plain sockets, so that another runtime can take them.
    pub clients: Vec<std::net::TcpListener>,
    pub rpc: TcpListener,
    pub http: Option<TcpListener>,
}

impl Ports {
    /// Where `config` asks for port 0, it is given the port that the system chose.
    pub fn bind(config: &mut Config) -> Result<Self, Fatal> {
        let mut clients = Vec::new();
        for listener in &mut config.listeners {
            let socket = bind(&mut listener.bound, "--listen or the setting listeners")?;
            listener.advertised.take_port_if_unset(&listener.bound);
            clients.push(
                socket.into_std().map_err(|error| Fatal(format!("cannot listen on {}: {error}", listener.bound)))?,
            );
        }
        let rpc = bind(&mut config.rpc.bound, "--rpc-listen or the setting rpc.listener")?;
        config.rpc.advertised.take_port_if_unset(&config.rpc.bound);
        config.voters.iter_mut().for_each(|voter| voter.address.take_port_if_unset(&config.rpc.bound));

        let http = match bind(&mut config.http, "--http-listen or the setting http.listener") {
            // Kafka's own files say nothing of HTTP, and several of them should start on one machine.
            Err(error) if !config.settings.contains_key("http.listener") => {
                let registry = if std::mem::take(&mut config.roles.registry) { "the schema registry, " } else { "" };
                let web = if std::mem::take(&mut config.roles.web) { "the web console, " } else { "" };
                let connect = if std::mem::take(&mut config.roles.connect) { "connectors, " } else { "" };
                config
                    .warnings
                    .push(format!("going on without {web}{registry}{connect}/metrics, /healthz and /readyz: {error}"));
                None
            }
            result => Some(result?),
        };
        Ok(Self { clients, rpc, http })
    }
}

fn bind(address: &mut Address, source: &str) -> Result<TcpListener, Fatal> {
    let attempt = || {
        let candidates: Vec<_> = (address.host.as_str(), address.port).to_socket_addrs()?.collect();
        let chosen = *candidates
            .iter()
            .find(|found| found.is_ipv4())
            .or(candidates.first())
            .ok_or(ErrorKind::AddrNotAvailable)?;
        let socket = if chosen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(chosen)?;
        let listener = socket.listen(BACKLOG)?;
        Ok((listener.local_addr()?.port(), listener))
    };
    let (port, listener) = attempt().map_err(|error: std::io::Error| match error.kind() {
        ErrorKind::AddrInUse => {
            Fatal(format!("{address} is already in use; stop what listens there, or choose another port with {source}"))
        }
        _ => Fatal(format!("cannot listen on {address}: {error}; choose another address with {source}")),
    })?;
    address.port = port;
    Ok(listener)
}
