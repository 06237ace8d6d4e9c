//! Reads requests within a memory budget.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use ottla_server::Config;
use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// Frames up to this size are outside the budget, so large produces cannot hold up heartbeats and commits.
const SMALL_FRAME_BYTES: usize = 64 << 10;
/// The most that a frame's buffer is ahead of the bytes that have arrived.
const GROWTH_BYTES: usize = 1 << 20;
/// A frame that has begun and makes no progress for this long closes its connection.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const LENGTH_BYTES: usize = 4;

pub struct Limits {
    max_frame_bytes: usize,
    pub idle_timeout: Duration,
    budget_bytes: Semaphore,
    /// When the budget is spent by frames that are all unfinished, one at a time may finish regardless.
    reserve: Semaphore,
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        Self {
            max_frame_bytes: config.get("socket.request.max.bytes"),
            idle_timeout: Duration::from_millis(config.get("connections.max.idle.ms")),
            budget_bytes: Semaphore::new(config.get::<usize>("queued.max.request.bytes").min(Semaphore::MAX_PERMITS)),
            reserve: Semaphore::new(1),
        }
    }
}

/// A frame's share of the budget, given back when this is dropped.
#[derive(Default)]
pub struct Charge<'a> {
    budget: Option<SemaphorePermit<'a>>,
    reserve: Option<SemaphorePermit<'a>>,
}

impl<'a> Charge<'a> {
    async fn add(&mut self, limits: &'a Limits, bytes: usize) {
        if self.reserve.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(more) = limits.budget_bytes.acquire_many(bytes as u32) => match &mut self.budget {
                Some(held) => held.merge(more),
                None => self.budget = Some(more),
            },
            reserve = limits.reserve.acquire() => self.reserve = reserve.ok(),
        }
    }
}

pub struct Frames<'a> {
    socket: ReadHalf<'a>,
    limits: &'a Limits,
    buffer: BytesMut,
}

impl<'a> Frames<'a> {
    pub fn new(socket: ReadHalf<'a>, limits: &'a Limits) -> Self {
        Self { socket, limits, buffer: BytesMut::new() }
    }

    /// The next frame without its length. `None` if the client closed or went idle between frames.
    pub async fn next(&mut self) -> io::Result<Option<(BytesMut, Charge<'a>)>> {
        if self.buffer.is_empty() && !self.await_first_bytes().await? {
            return Ok(None);
        }
        while self.buffer.len() < LENGTH_BYTES {
            self.read_more(LENGTH_BYTES).await?;
        }
        let length = self.buffer.get_u32() as usize;
        if length > self.limits.max_frame_bytes {
            let limit = self.limits.max_frame_bytes;
            return Err(io::Error::other(format!(
                "it announced a request of {length} bytes, and socket.request.max.bytes is {limit}; a client set up for TLS or HTTP does this"
            )));
        }
        let (mut charge, mut charged) = (Charge::default(), 0);
        while self.buffer.len() < length {
            if length > SMALL_FRAME_BYTES && self.buffer.len() > charged {
                charge.add(self.limits, self.buffer.len() - charged).await;
                charged = self.buffer.len();
            }
            self.read_more(length).await?;
        }
        Ok(Some((self.buffer.split_to(length), charge)))
    }

    /// An idle connection holds no buffer.
    async fn await_first_bytes(&mut self) -> io::Result<bool> {
        loop {
            self.buffer = BytesMut::new();
            let Ok(readable) = timeout(self.limits.idle_timeout, self.socket.readable()).await else {
                return Ok(false);
            };
            readable?;
            self.buffer.reserve(SMALL_FRAME_BYTES);
            // Through `AsyncRead`, which learns from a short read that the socket is drained.
            if let Some(count) = futures_util::FutureExt::now_or_never(self.socket.read_buf(&mut self.buffer)) {
                return Ok(count? > 0);
            }
        }
    }

    /// Reads at least one byte towards a frame of `length`.
    async fn read_more(&mut self, length: usize) -> io::Result<()> {
        let held = self.buffer.len();
        // Room for the next frame's length too, so that a large frame is seldom moved.
        let wanted = if length > SMALL_FRAME_BYTES {
            (length + LENGTH_BYTES).min(held + held.max(GROWTH_BYTES))
        } else {
            SMALL_FRAME_BYTES
        };
        if self.buffer.capacity() < length
            && (self.buffer.capacity() <= SMALL_FRAME_BYTES || held == self.buffer.capacity())
        {
            let mut larger = BytesMut::with_capacity(wanted);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        match timeout(STALL_TIMEOUT, self.socket.read_buf(&mut self.buffer)).await {
            Ok(Ok(0)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(read) => read.map(drop),
            Err(_) => Err(io::Error::other("it stalled in the middle of a request")),
        }
    }
}
