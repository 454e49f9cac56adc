//! Connections that behave like TCP's: bytes arrive late but in order, wait while a route is cut, or end in a reset.
//!
//! Machines have numbers. Each has one private IP address and the name `node-NUMBER`, and any number of ports.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use futures_util::future::BoxFuture;
use ogive_remoting::{Listener, Network, Socket};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::seed::random_delay;

const WINDOW_BYTES: usize = 4096;
/// The most that bytes usually take.
const USUAL_DELAY_MS: u64 = 2;
const FIRST_IP: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
/// The ports that the network picks by itself lie from here on.
const FIRST_PICKED_PORT: u16 = 49_152;

pub fn host_name(machine: usize) -> String {
    format!("node-{machine}")
}

pub fn ip(machine: usize) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_IP.to_bits() + machine as u32).into()
}

fn machine_at(ip: IpAddr) -> Option<usize> {
    let IpAddr::V4(ip) = ip else { return None };
    Some(ip.to_bits().checked_sub(FIRST_IP.to_bits())? as usize)
}

/// What lies between the machines.
#[derive(Default)]
pub struct SimulatedNetwork {
    /// Nothing passes from the first machine of a pair to the second.
    cuts: watch::Sender<BTreeSet<(usize, usize)>>,
    /// The most that a machine's bytes usually take, where that is not [`USUAL_DELAY_MS`].
    delays_ms: Mutex<BTreeMap<usize, u64>>,
    /// By machine and number.
    ports: Mutex<BTreeMap<(usize, u16), Port>>,
    picked_ports: AtomicU16,
    /// Cancelling a machine's token breaks its connections.
    resets: Mutex<BTreeMap<usize, CancellationToken>>,
}

struct Port {
    incoming: mpsc::UnboundedSender<Socket>,
    owner_killed: CancellationToken,
}

impl Port {
    fn is_open(&self) -> bool {
        !self.incoming.is_closed() && !self.owner_killed.is_cancelled()
    }
}

impl SimulatedNetwork {
    /// The network as a process on `machine` sees it. Once that is `killed`, its ports are free and it reaches nothing.
    /// Its connections last until [`SimulatedNetwork::reset`].
    pub fn interface(self: &Arc<Self>, machine: usize, killed: CancellationToken) -> Arc<dyn Network> {
        Arc::new(Interface { network: self.clone(), machine, killed })
    }

    pub fn cut(&self, from: usize, to: usize) {
        self.cuts.send_modify(|cuts| {
            cuts.insert((from, to));
        });
    }

    pub fn delay(&self, machine: usize, most_ms: u64) {
        self.delays_ms.lock().insert(machine, most_ms);
    }

    pub fn heal(&self) {
        self.cuts.send_modify(BTreeSet::clear);
        self.delays_ms.lock().clear();
    }

    /// Breaks all of a machine's connections.
    pub fn reset(&self, machine: usize) {
        if let Some(reset) = self.resets.lock().remove(&machine) {
            reset.cancel();
        }
    }

    fn pick_port(&self) -> u16 {
        FIRST_PICKED_PORT + self.picked_ports.fetch_add(1, Ordering::Relaxed) % (u16::MAX - FIRST_PICKED_PORT)
    }

    fn next_reset(&self, machine: usize) -> CancellationToken {
        self.resets.lock().entry(machine).or_default().clone()
    }

    /// Takes as long as a packet does.
    async fn travel(&self, from: usize, to: usize) {
        let most_ms = self.delays_ms.lock().get(&from).copied().unwrap_or(USUAL_DELAY_MS);
        random_delay(most_ms).await;
        self.cuts.subscribe().wait_for(|cuts| !cuts.contains(&(from, to))).await.unwrap();
    }

    /// Moves the bytes of one direction, and then its end. A receiver that has gone loses them.
    async fn carry(
        &self,
        from: usize,
        to: usize,
        mut source: ReadHalf<DuplexStream>,
        mut sink: WriteHalf<DuplexStream>,
    ) {
        let mut bytes = Vec::with_capacity(WINDOW_BYTES);
        while source.read_buf(&mut bytes).await.is_ok_and(|count| count > 0) {
            self.travel(from, to).await;
            _ = sink.write_all(&bytes).await;
            bytes.clear();
        }
        self.travel(from, to).await;
        _ = sink.shutdown().await;
    }

    async fn connect(self: Arc<Self>, from: usize, server: SocketAddr) -> io::Result<Socket> {
        let is_local = server.ip().is_loopback();
        let to = if is_local { from } else { machine_at(server.ip()).ok_or(ErrorKind::HostUnreachable)? };
        self.travel(from, to).await;
        self.travel(to, from).await;

        let client = SocketAddr::new(if is_local { server.ip() } else { ip(from) }, self.pick_port());
        let (client_end, near) = duplex(WINDOW_BYTES);
        let (server_end, far) = duplex(WINDOW_BYTES);
        match self.ports.lock().get(&(to, server.port())) {
            Some(port) if port.is_open() => port.incoming.send(Socket::simulated(server_end, server, client)).unwrap(),
            _ => return Err(ErrorKind::ConnectionRefused.into()),
        }

        let clients_reset = self.next_reset(from);
        let servers_reset = self.next_reset(to);
        let (from_client, to_client) = split(near);
        let (from_server, to_server) = split(far);
        let traffic = async move {
            tokio::join!(self.carry(from, to, from_client, to_server), self.carry(to, from, from_server, to_client))
        };
        tokio::spawn(clients_reset.run_until_cancelled_owned(servers_reset.run_until_cancelled_owned(traffic)));
        Ok(Socket::simulated(client_end, client, server))
    }
}

struct Interface {
    network: Arc<SimulatedNetwork>,
    machine: usize,
    killed: CancellationToken,
}

impl Network for Interface {
    /// A port takes connections to all of its machine's addresses.
    fn listen(&self, mut address: SocketAddr) -> io::Result<Listener> {
        if address.port() == 0 {
            address.set_port(self.network.pick_port());
        }
        let mut ports = self.network.ports.lock();
        if ports.get(&(self.machine, address.port())).is_some_and(Port::is_open) {
            return Err(ErrorKind::AddrInUse.into());
        }
        let (incoming, sockets) = mpsc::unbounded_channel();
        ports.insert((self.machine, address.port()), Port { incoming, owner_killed: self.killed.clone() });
        Ok(Listener::simulated(address, sockets))
    }

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move {
            let found = match host.strip_prefix("node-") {
                Some(number) => number.parse().ok().map(ip),
                None => host.parse().ok(),
            };
            Ok(vec![SocketAddr::new(found.ok_or(ErrorKind::NotFound)?, port)])
        })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(async move {
            tokio::select! {
                biased;
                () = self.killed.cancelled() => Err(ErrorKind::NetworkDown.into()),
                socket = self.network.clone().connect(self.machine, address) => socket,
            }
        })
    }
}
