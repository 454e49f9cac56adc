//! Connections that behave like TCP's: bytes arrive late but in order, wait while a route is cut, or end in a reset.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::future::BoxFuture;
use ogive_remoting::{Listener, Socket};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::time::{millis, now, one_in, pause};

/// The number of the machine on which all clients run. Each node has a machine of its own number.
pub const CLIENTS: usize = 200;

pub fn ip(machine: usize) -> IpAddr {
    IpAddr::from([10, 0, 0, 10 + machine as u8])
}

pub fn node_at(address: SocketAddr) -> usize {
    let IpAddr::V4(ip) = address.ip() else { panic!("{address} is no address of the simulation") };
    usize::from(ip.octets()[3] - 10)
}

enum Packet {
    Bytes(Vec<u8>),
    Finish,
    Reset,
}

/// One end of a connection.
#[derive(Default)]
struct End {
    machine: usize,
    /// What is on its way here, with the time at which it can arrive.
    incoming: VecDeque<(Duration, Packet)>,
    unread: BytesMut,
    reader: Option<Waker>,
    has_sent_all: bool,
    has_received_all: bool,
    is_reset: bool,
    is_closed: bool,
}

impl End {
    fn wake(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

#[derive(Default)]
struct State {
    connections: BTreeMap<u16, [End; 2]>,
    /// The connections with packets on their way.
    busy: BTreeSet<u16>,
    /// Each connection is known by its caller's port.
    last_port: u16,
    listeners: BTreeMap<(usize, u16), mpsc::UnboundedSender<Socket>>,
    /// Nothing passes from the first machine of a pair to the second.
    cuts: BTreeSet<(usize, usize)>,
    /// The most that a machine's bytes take to other nodes, where that is not a tick or two.
    delays_ms: BTreeMap<usize, u64>,
    powered_off: BTreeSet<usize>,
    /// A hash of all bytes that have arrived.
    digest: u64,
}

impl State {
    fn passes(&self, from: usize, to: usize) -> bool {
        !self.cuts.contains(&(from, to)) && !self.powered_off.contains(&to)
    }

    fn send(&mut self, id: u16, from: usize, packet: Packet) {
        let ends = self.connections.get_mut(&id).unwrap();
        let is_between_nodes = ends.iter().all(|end| end.machine != CLIENTS);
        let most_ms = match self.delays_ms.get(&ends[from].machine) {
            Some(most_ms) if is_between_nodes => *most_ms,
            _ if one_in(200) => 150,
            _ => 7,
        };
        ends[1 - from].incoming.push_back((now() + millis(fastrand::u64(..most_ms)), packet));
        self.busy.insert(id);
    }

    fn deliver(&mut self, id: u16, to: usize) {
        let ends = &self.connections[&id];
        if !self.passes(ends[1 - to].machine, ends[to].machine) {
            return;
        }
        let end = &mut self.connections.get_mut(&id).unwrap()[to];
        let mut is_refused = false;
        while let Some((_, packet)) = end.incoming.pop_front_if(|(due, _)| *due <= now()) {
            match packet {
                Packet::Bytes(_) if end.is_closed => is_refused = true,
                Packet::Bytes(bytes) => {
                    self.digest = xxh3_64_with_seed(&bytes, self.digest);
                    end.unread.extend_from_slice(&bytes);
                }
                Packet::Finish => end.has_received_all = true,
                Packet::Reset => end.is_reset = true,
            }
            end.wake();
        }
        if is_refused {
            self.send(id, to, Packet::Reset);
        }
    }

    fn finish(&mut self, id: u16, side: usize) {
        let Some(ends) = self.connections.get_mut(&id) else { return };
        if !std::mem::replace(&mut ends[side].has_sent_all, true) {
            self.send(id, side, Packet::Finish);
        }
    }

    fn close(&mut self, id: u16, side: usize) {
        self.finish(id, side);
        let Some(ends) = self.connections.get_mut(&id) else { return };
        ends[side].is_closed = true;
        if ends[1 - side].is_closed {
            self.connections.remove(&id);
            self.busy.remove(&id);
        }
    }

    /// Each connection with the side that is on this machine.
    fn ends_on(&self, machine: usize) -> Vec<(u16, usize)> {
        let mut found = Vec::new();
        for (id, ends) in &self.connections {
            found.extend((0..2).filter(|side| ends[*side].machine == machine).map(|side| (*id, side)));
        }
        found
    }
}

/// Its clones are the same network.
#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    pub fn interface(&self, machine: usize) -> Arc<dyn ogive_remoting::Network> {
        self.0.lock().powered_off.remove(&machine);
        Arc::new(Interface { network: self.clone(), machine })
    }

    /// Hands over what has arrived by now.
    pub fn deliver(&self) {
        let mut state = self.0.lock();
        for id in state.busy.clone() {
            state.deliver(id, 0);
            state.deliver(id, 1);
            if state.connections[&id].iter().all(|end| end.incoming.is_empty()) {
                state.busy.remove(&id);
            }
        }
    }

    pub fn cut(&self, from: usize, to: usize) {
        self.0.lock().cuts.insert((from, to));
    }

    pub fn delay(&self, machine: usize, most_ms: u64) {
        self.0.lock().delays_ms.insert(machine, most_ms);
    }

    pub fn heal(&self) {
        let mut state = self.0.lock();
        state.cuts.clear();
        state.delays_ms.clear();
    }

    /// Breaks all of a machine's connections.
    pub fn reset(&self, machine: usize) {
        let mut state = self.0.lock();
        for (id, _) in state.ends_on(machine) {
            for end in state.connections.get_mut(&id).unwrap() {
                end.is_reset = true;
                end.wake();
            }
        }
    }

    /// Closes a machine's sockets, as its system does for a process that has ended.
    pub fn close_sockets(&self, machine: usize) {
        let mut state = self.0.lock();
        for (id, side) in state.ends_on(machine) {
            state.close(id, side);
        }
        let listeners = Vec::from_iter(state.listeners.extract_if(.., |(own, _), _| *own == machine));
        // Sockets that were never accepted need the lock to close.
        drop(state);
        drop(listeners);
    }

    /// The machine falls silent. Its peers learn of that only when they send something after it has come back.
    pub fn power_off(&self, machine: usize) {
        let mut state = self.0.lock();
        state.powered_off.insert(machine);
        for (id, side) in state.ends_on(machine) {
            let ends = state.connections.get_mut(&id).unwrap();
            ends[side].has_sent_all = true;
            ends[1 - side].incoming.clear();
        }
    }

    pub fn digest(&self) -> u64 {
        self.0.lock().digest
    }
}

struct Interface {
    network: Network,
    machine: usize,
}

impl Interface {
    async fn open(&self, address: SocketAddr) -> io::Result<Socket> {
        let callee = node_at(address);
        let is_reachable = |state: &State| state.passes(self.machine, callee) && state.passes(callee, self.machine);
        pause(1..10).await;
        while !is_reachable(&self.network.0.lock()) {
            pause(200..1000).await;
        }

        let mut state = self.network.0.lock();
        let listener = state.listeners.get(&(callee, address.port())).filter(|listener| !listener.is_closed());
        let listener = listener.ok_or(ErrorKind::ConnectionRefused)?.clone();
        state.last_port += 1;
        let id = state.last_port;
        state.connections.insert(id, [self.machine, callee].map(|machine| End { machine, ..End::default() }));
        drop(state);

        let local = SocketAddr::new(ip(self.machine), id);
        let stream = |side| Stream { network: self.network.clone(), id, side };
        assert!(listener.send(Socket::simulated(stream(1), address, local)).is_ok());
        Ok(Socket::simulated(stream(0), local, address))
    }
}

impl ogive_remoting::Network for Interface {
    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        let (sockets, incoming) = mpsc::unbounded_channel();
        self.network.0.lock().listeners.insert((self.machine, address.port()), sockets);
        Ok(Listener::simulated(address, incoming))
    }

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(vec![SocketAddr::new(host.parse().map_err(io::Error::other)?, port)]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(self.open(address))
    }
}

struct Stream {
    network: Network,
    id: u16,
    side: usize,
}

impl Stream {
    fn usable_end<'a>(&self, state: &'a mut State) -> io::Result<&'a mut End> {
        let end = state.connections.get_mut(&self.id).map(|ends| &mut ends[self.side]);
        end.filter(|end| !end.is_reset && !end.is_closed).ok_or(ErrorKind::ConnectionReset.into())
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.network.0.lock();
        let end = self.usable_end(&mut state)?;
        if end.unread.is_empty() && !end.has_received_all {
            end.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = end.unread.len().min(into.remaining());
        into.put_slice(&end.unread[..count]);
        end.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.network.0.lock();
        if self.usable_end(&mut state)?.has_sent_all {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let count = if bytes.len() > 1 && one_in(20) { fastrand::usize(1..bytes.len()) } else { bytes.len() };
        state.send(self.id, self.side, Packet::Bytes(bytes[..count].to_vec()));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.0.lock().finish(self.id, self.side);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.0.lock().close(self.id, self.side);
    }
}
