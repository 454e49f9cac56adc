//! Connections that behave like TCP's: bytes arrive late but in order, wait while a route is cut, or end in a reset.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ogive_cluster::{Host, Listener, Stream};
use ogive_protocol::Source;
use ogive_remoting::{Dialer, Tls, TrustedNetworks};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::replica::Stall;
use crate::seed::dawdle;

const WINDOW_BYTES: usize = 4096;

pub fn address(node: usize) -> String {
    format!("node:{node}")
}

#[derive(Default)]
pub struct Network {
    /// Nothing passes from the first node of a pair to the second.
    cuts: watch::Sender<BTreeSet<(usize, usize)>>,
    /// The most that a node's bytes usually take, where that is not a millisecond or two.
    delays_ms: Mutex<BTreeMap<usize, u64>>,
    ports: Mutex<BTreeMap<usize, mpsc::UnboundedSender<DuplexStream>>>,
    resets: Mutex<BTreeMap<usize, CancellationToken>>,
}

impl Network {
    pub fn cut(&self, from: usize, to: usize) {
        self.cuts.send_modify(|cuts| _ = cuts.insert((from, to)));
    }

    pub fn delay(&self, node: usize, most_ms: u64) {
        self.delays_ms.lock().insert(node, most_ms);
    }

    pub fn heal(&self) {
        self.cuts.send_modify(BTreeSet::clear);
        self.delays_ms.lock().clear();
    }

    /// Breaks all of a node's connections.
    pub fn reset(&self, node: usize) {
        self.resets.lock().remove(&node).inspect(CancellationToken::cancel);
    }

    pub fn listen(&self, node: usize) -> Port {
        let (port, callers) = mpsc::unbounded_channel();
        self.ports.lock().insert(node, port);
        Port(callers)
    }

    async fn travel(&self, from: usize, to: usize) {
        let most_ms = self.delays_ms.lock().get(&from).copied().unwrap_or(2);
        dawdle(most_ms).await;
        self.cuts.subscribe().wait_for(|cuts| !cuts.contains(&(from, to))).await.unwrap();
    }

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

    async fn connect(self: Arc<Self>, from: usize, to: usize) -> io::Result<Box<dyn Stream>> {
        self.travel(from, to).await;
        self.travel(to, from).await;
        let ((caller, near), (callee, far)) = (duplex(WINDOW_BYTES), duplex(WINDOW_BYTES));
        self.ports.lock().get(&to).and_then(|port| port.send(callee).ok()).ok_or(ErrorKind::ConnectionRefused)?;
        let [here, there] = [from, to].map(|node| self.resets.lock().entry(node).or_default().clone());
        let ((sent, answered), (answers, delivered)) = (split(near), split(far));
        tokio::spawn(here.run_until_cancelled_owned(there.run_until_cancelled_owned(async move {
            tokio::join!(self.carry(from, to, sent, delivered), self.carry(to, from, answers, answered))
        })));
        Ok(Box::new(caller))
    }
}

pub struct Port(mpsc::UnboundedReceiver<DuplexStream>);

const CALLER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

impl Listener for Port {
    type Socket = DuplexStream;
    type Stream = DuplexStream;

    async fn accept(&mut self) -> io::Result<(DuplexStream, SocketAddr)> {
        Ok((self.0.recv().await.ok_or(ErrorKind::NotConnected)?, CALLER))
    }

    async fn identify(_: &mut DuplexStream, _: &TrustedNetworks) -> io::Result<Source> {
        Ok(CALLER.into())
    }

    async fn secure(socket: DuplexStream, _: &Tls) -> io::Result<DuplexStream> {
        Ok(socket)
    }
}

/// A node from its start to its crash. What is left of it after that reaches nothing.
pub struct Process {
    pub network: Arc<Network>,
    pub number: usize,
    pub killed: CancellationToken,
    /// What each piece of work on the disk takes, beyond the usual.
    pub disk_delay: Mutex<Option<Duration>>,
    pub stall: Stall,
}

impl Process {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = task.instrument(tracing::info_span!(parent: None, "node", n = self.number));
        let killed = self.killed.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = killed.cancelled() => {}
                () = task => {}
            }
        });
    }
}

impl Host for Process {
    fn dial<'a>(&'a self, _: &Dialer, address: &'a str, _: Duration) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        let connect = self.network.clone().connect(self.number, address.rsplit_once(':').unwrap().1.parse().unwrap());
        Box::pin(async move {
            tokio::select! {
                biased;
                () = self.killed.cancelled() => Err(ErrorKind::NetworkDown.into()),
                stream = connect => stream,
            }
        })
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let (delay, stall) = (*self.disk_delay.lock(), self.stall.clone());
        self.spawn(async move {
            stall.pass().await;
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            dawdle(1).await;
            work();
        });
    }
}
