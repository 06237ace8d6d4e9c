//! Connections as TCP shows them: each keeps its order, a lost packet is a delay, and any of them may be reset.
//! Messages are reordered because each connection has delays of its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use crate::world::{self, after, one_in, pick};

const RETRANSMIT_MS: u64 = 200;

/// The ports of a node. Records and heartbeats share one in the product, but not a connection or a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Kafka,
    Control,
    Bulk,
}

/// What is wrong with the packets from one machine to another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Trouble {
    pub from: Option<i32>,
    pub to: Option<i32>,
    pub port: Option<Port>,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Blocked,
    /// One write in so many is held up for as much as so many milliseconds.
    Delayed(u64, u64),
}

/// One direction of a connection. Its other has the id that differs in the last bit.
struct Pipe {
    route: (i32, i32, Port),
    /// With their times. `None` is the end.
    in_flight: VecDeque<(u64, Option<Vec<u8>>)>,
    arrived: BytesMut,
    is_closed: bool,
    has_ended: bool,
    reader: Option<Waker>,
}

#[derive(Default)]
struct Network {
    pipes: Vec<Pipe>,
    listeners: BTreeMap<(i32, Port), mpsc::UnboundedSender<End>>,
    troubles: Vec<Trouble>,
    /// Machines with no power, which do not even refuse.
    dark: BTreeSet<i32>,
}

thread_local! {
    static NETWORK: RefCell<Network> = RefCell::default();
}

impl Network {
    fn troubles_on(&self, (from, to, port): (i32, i32, Port)) -> impl Iterator<Item = Kind> {
        let applies = move |t: &&Trouble| {
            from != to
                && t.from.is_none_or(|id| id == from)
                && t.to.is_none_or(|id| id == to)
                && t.port.is_none_or(|only| only == port)
        };
        self.troubles.iter().filter(applies).map(|trouble| trouble.kind)
    }

    fn is_blocked(&self, route: (i32, i32, Port)) -> bool {
        self.dark.contains(&route.0)
            || self.dark.contains(&route.1)
            || self.troubles_on(route).any(|kind| kind == Kind::Blocked)
    }

    fn send(&mut self, id: usize, bytes: Option<Vec<u8>>) {
        let held_up = self.troubles_on(self.pipes[id].route).map(|kind| match kind {
            Kind::Delayed(rarity, max_ms) if one_in(rarity) => pick(1..=max_ms),
            _ => 0,
        });
        let (delay_ms, pipe) = (held_up.sum::<u64>() + pick(1..=3), &mut self.pipes[id]);
        if std::mem::replace(&mut pipe.is_closed, bytes.is_none()) {
            return pipe.is_closed = true;
        } else if pipe.in_flight.is_empty() {
            world::plan(delay_ms, move || deliver(id));
        }
        pipe.in_flight.push_back((world::now() + delay_ms, bytes));
    }
}

fn deliver(id: usize) {
    let reader = NETWORK.with_borrow_mut(|network| {
        if network.is_blocked(network.pipes[id].route) {
            world::plan(pick(1..=RETRANSMIT_MS), move || deliver(id));
            return None;
        }
        let pipe = &mut network.pipes[id];
        while let Some((_, bytes)) = pipe.in_flight.pop_front_if(|(time, _)| *time <= world::now()) {
            match bytes {
                Some(bytes) => pipe.arrived.extend_from_slice(&bytes),
                None => pipe.has_ended = true,
            }
        }
        if let Some((time, _)) = pipe.in_flight.front() {
            world::plan(time - world::now(), move || deliver(id));
        }
        pipe.reader.take()
    });
    reader.into_iter().for_each(Waker::wake);
}

pub fn listen(machine: i32, port: Port) -> mpsc::UnboundedReceiver<End> {
    let (listener, arrivals) = mpsc::unbounded_channel();
    let _earlier = NETWORK.with_borrow_mut(|network| network.listeners.insert((machine, port), listener));
    arrivals
}

/// Never ends if the caller has died meanwhile.
pub async fn connect(from: i32, to: i32, port: Port, is_alive: impl Fn() -> bool) -> io::Result<End> {
    after(pick(1..=4)).await;
    while !is_alive() || NETWORK.with_borrow(|n| n.is_blocked((from, to, port)) || n.is_blocked((to, from, port))) {
        after(RETRANSMIT_MS).await;
    }
    let listener = NETWORK.with_borrow(|network| network.listeners.get(&(to, port)).cloned());
    let listener = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
    let id = NETWORK.with_borrow_mut(|network| {
        for route in [(from, to, port), (to, from, port)] {
            let (in_flight, arrived, is_closed, has_ended, reader) = Default::default();
            network.pipes.push(Pipe { route, in_flight, arrived, is_closed, has_ended, reader });
        }
        network.pipes.len() - 2
    });
    drop(listener.send(End(id + 1)));
    Ok(End(id))
}

/// A process has ended. What it sent still arrives, and then the end of each connection.
pub fn close_all(machine: i32) {
    let _listeners: Vec<_> = NETWORK.with_borrow_mut(|network| {
        let own = (0..network.pipes.len()).filter(|id| network.pipes[*id].route.0 == machine);
        own.collect::<Vec<_>>().into_iter().for_each(|id| network.send(id, None));
        network.listeners.extract_if(.., |(owner, _), _| *owner == machine).collect()
    });
}

pub fn set_dark(machine: i32, is_dark: bool) {
    NETWORK
        .with_borrow_mut(|network| if is_dark { network.dark.insert(machine) } else { network.dark.remove(&machine) });
}

/// Ends both directions. Of what is on its way, only a part arrives.
pub fn reset(id: usize) {
    NETWORK.with_borrow_mut(|network| {
        for id in [id, id ^ 1] {
            let pipe = &mut network.pipes[id];
            if !pipe.is_closed {
                pipe.in_flight.truncate(world::below(pipe.in_flight.len() + 1));
                network.send(id, None);
            }
        }
    });
}

/// Resets about half of a machine's connections.
pub fn reset_some(machine: i32) {
    let own: Vec<_> = NETWORK.with_borrow(|network| {
        let is_open = |(_, pipe): &(usize, &Pipe)| pipe.route.0 == machine && !pipe.is_closed;
        network.pipes.iter().enumerate().filter(is_open).map(|(id, _)| id).collect()
    });
    own.into_iter().filter(|_| one_in(2)).for_each(reset);
}

pub fn trouble(trouble: Trouble, for_ms: u64) {
    NETWORK.with_borrow_mut(|network| network.troubles.push(trouble));
    world::plan(for_ms, move || NETWORK.with_borrow_mut(|network| network.troubles.retain(|other| *other != trouble)));
}

pub fn heal() {
    NETWORK.with_borrow_mut(|network| network.troubles.clear());
}

/// One side of a connection, by the pipe that it writes to.
pub struct End(pub usize);

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let waker = context.waker().clone();
        let (polled, _replaced) = NETWORK.with_borrow_mut(|network| {
            let pipe = &mut network.pipes[self.0 ^ 1];
            if pipe.arrived.is_empty() && !pipe.has_ended {
                return (Poll::Pending, pipe.reader.replace(waker));
            }
            let count = pipe.arrived.len().min(buffer.remaining());
            buffer.put_slice(&pipe.arrived[..count]);
            pipe.arrived.advance(count);
            (Poll::Ready(Ok(())), Some(waker))
        });
        polled
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        world::absorb(bytes);
        Poll::Ready(NETWORK.with_borrow_mut(|network| {
            if network.pipes[self.0].is_closed {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            network.send(self.0, Some(bytes.to_vec()));
            Ok(bytes.len())
        }))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        NETWORK.with_borrow_mut(|network| network.send(self.0, None));
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        NETWORK.with_borrow_mut(|network| network.send(self.0, None));
    }
}
