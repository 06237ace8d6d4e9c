//! Client connections: accepting them, reading their frames and writing their responses.

mod connection;
mod frames;
mod output;

use std::sync::Arc;
use std::time::Duration;

pub use output::Response;
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::Broker;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub async fn serve(broker: Arc<Broker>, listeners: Vec<std::net::TcpListener>) {
    let limits = Arc::new(frames::Limits::new(&broker.node.config));
    for (index, listener) in listeners.into_iter().enumerate() {
        let listener = TcpListener::from_std(listener).expect("a bound socket can join the runtime");
        tokio::spawn(accept(broker.clone(), listener, index, limits.clone()));
    }
}

async fn accept(broker: Arc<Broker>, listener: TcpListener, index: usize, limits: Arc<frames::Limits>) {
    let mut is_failing = false;
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                is_failing = false;
                tokio::spawn(connection::serve(broker.clone(), socket, peer, index, limits.clone()));
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept a client: {error}");
                }
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}
