//! A machine in memory, all of whose work runs on the thread of one runtime with paused time.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use ogive_faulty_disk::FaultyDisk;
use ogive_node::{Clock, Threads, clock};
use ogive_remoting::{Listener, Network, Socket};
use ogive_server::{FileSystem, Machine};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::panics;

pub const START_MS: i64 = 1_800_000_000_000;
/// Every connection comes from here.
const CALLER: SocketAddr = address(1);
const FIRST_FREE_PORT: u16 = 40_000;
/// What a connection holds at most in each direction.
const SOCKET_BYTES: usize = 1 << 20;

pub const fn address(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

/// Its waits take no time.
pub fn runtime() -> Runtime {
    panics::watch();
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// A machine with this disk and a network of its own. Call it within such a runtime.
pub fn machine(disk: &FaultyDisk) -> Machine {
    Machine {
        disk: Arc::new(disk.clone()),
        file_system: FileSystem::Simulated { volume: 0 },
        network: Arc::new(MemoryNetwork::default()),
        clock: Arc::new(RuntimeClock { runtime: Handle::current(), start: Instant::now() }),
        threads: Arc::new(Tasks(Handle::current())),
        seed: 0,
    }
}

struct RuntimeClock {
    runtime: Handle,
    start: Instant,
}

impl Clock for RuntimeClock {
    fn wall_ms(&self) -> i64 {
        clock::after(START_MS, self.uptime())
    }

    fn uptime(&self) -> Duration {
        // Outside its runtime, Tokio would give the real time.
        let _within = self.runtime.enter();
        self.start.elapsed()
    }
}

struct Tasks(Handle);

impl Threads for Tasks {
    fn spawn_dedicated(&self, _: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        self.0.spawn(task);
        Ok(())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.0.spawn(async { work() });
    }
}

/// It has one host, for which every name stands.
#[derive(Default)]
struct MemoryNetwork {
    ports: Mutex<BTreeMap<u16, mpsc::UnboundedSender<Socket>>>,
}

impl MemoryNetwork {
    fn open_socket(&self, to: SocketAddr) -> io::Result<Socket> {
        let (caller_end, callee_end) = tokio::io::duplex(SOCKET_BYTES);
        let accepted = Socket::simulated(callee_end, to, CALLER);
        match self.ports.lock().get(&to.port()).map(|port| port.send(accepted)) {
            Some(Ok(())) => Ok(Socket::simulated(caller_end, CALLER, to)),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}

impl Network for MemoryNetwork {
    fn listen(&self, wanted: SocketAddr) -> io::Result<Listener> {
        let mut ports = self.ports.lock();
        let port = if wanted.port() == 0 { FIRST_FREE_PORT + ports.len() as u16 } else { wanted.port() };
        let (sender, incoming) = mpsc::unbounded_channel();
        assert!(ports.insert(port, sender).is_none(), "port {port} is taken");
        Ok(Listener::simulated(address(port), incoming))
    }

    fn resolve<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(ready(Ok(vec![address(port)])))
    }

    fn connect(&self, to: SocketAddr) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(ready(self.open_socket(to)))
    }
}
