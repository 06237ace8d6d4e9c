use std::io;
use std::sync::Arc;
use std::time::Duration;

use ottla_host::Socket;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::*;

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// HTTP/2's preface, then the header of the client's SETTINGS frame.
const PREFACE_BYTES: usize = 24;
const SETTINGS_AT: usize = PREFACE_BYTES + 9;
const INITIAL_WINDOW_SETTING: [u8; 2] = [0, 4];

pub fn server(traffic: Traffic) -> Server {
    let server =
        Server::builder().http2_keepalive_interval(Some(PING_INTERVAL)).http2_keepalive_timeout(Some(PING_TIMEOUT));
    match traffic {
        Traffic::Control => server,
        Traffic::Bulk => server
            .initial_stream_window_size(BULK_STREAM_WINDOW_BYTES)
            .initial_connection_window_size(BULK_CONNECTION_WINDOW_BYTES)
            .max_frame_size(BULK_FRAME_BYTES),
    }
}

/// Serves one port from two runtimes: bulk connections on `bulk`, the others on the caller's.
/// Both serve every route, so the choice only affects who waits for whom.
pub async fn serve(listener: TcpListener, routes: Routes, bulk: Handle, max_connections: usize) {
    let queues = [(Handle::current(), Traffic::Control), (bulk, Traffic::Bulk)].map(|(runtime, traffic)| {
        let (queue, sockets) = mpsc::channel(64);
        let incoming = ReceiverStream::new(sockets)
            .map(|(socket, place)| TcpStream::from_std(socket).map(|socket| Socket::new(socket).holding(place)));
        runtime.spawn(server(traffic).add_routes(routes.clone()).serve_with_incoming(incoming));
        queue
    });
    let places = Arc::new(Semaphore::new(max_connections));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, _)) => {
                let queues = queues.clone();
                tokio::spawn(timeout(GREETING_TIMEOUT, async move {
                    socket.set_nodelay(true)?;
                    let queue = &queues[usize::from(asks_for_bulk_window(&socket).await?)];
                    // A runtime that the disk has stopped must not gather the places that heartbeats need.
                    queue.try_send((socket.into_std()?, place)).map_err(io::Error::other)
                }));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection from another node: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn asks_for_bulk_window(socket: &TcpStream) -> io::Result<bool> {
    let mut greeting = [0; 128];
    loop {
        let length = socket.peek(&mut greeting).await?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let settings_end = (SETTINGS_AT + usize::from(greeting[PREFACE_BYTES + 2])).min(greeting.len());
        if length >= settings_end {
            let wanted = [&INITIAL_WINDOW_SETTING[..], &BULK_STREAM_WINDOW_BYTES.to_be_bytes()].concat();
            return Ok(greeting[SETTINGS_AT..settings_end].chunks(6).any(|setting| setting == wanted));
        }
        // A peek does not wait for more than is already there.
        sleep(Duration::from_millis(5)).await;
    }
}
