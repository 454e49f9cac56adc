//! A name server and a group of three with automatic failover, whose disks can be made to fail.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use ogive_protocol::body::ClusterInfo;
use ogive_protocol::code::{reply, request};
use ogive_protocol::{frame, json};

use super::{Client, Home, Server, Shell, eventually, group_of_three, send};

/// A leader may stall for 2.5 s on a busy machine, and a disk for 5 s.
const ELECTIONS: &str = "electionTimeout=1000";

/// Has a command's disk do what `file` says: `stall`, `fail` or `full`.
pub fn faulty_disk<'a>(command: &'a mut Command, file: &Path) -> &'a mut Command {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../faulty-disk/examples/preload.rs");
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition", "2024", "--crate-type", "cdylib", source, "--out-dir"]).arg(folder.path());
        assert!(rustc.status().unwrap().success());
        let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libpreload.so");
        std::fs::rename(folder.path().join("libpreload.so"), &library).unwrap();
        library
    });
    command.env("LD_PRELOAD", &*LIBRARY).env("FAULTY_DISK", file)
}

pub struct Group {
    /// With the name server.
    pub shell: Shell,
    pub peers: String,
    /// The nodes' names are this and their number.
    pub prefix: &'static str,
    pub folders: [PathBuf; 3],
    nodes: [Option<Server>; 3],
    home: Home,
}

impl Group {
    /// Only the name server runs.
    pub fn new() -> Self {
        let home = Home::new();
        let shell = Shell::at(Server::start(&mut home.name_server()));
        let folders = [0, 1, 2].map(|node| home.path(&format!("n{node}")));
        Self { shell, peers: group_of_three().1, prefix: "n", folders, nodes: [None, None, None], home }
    }

    /// All three run and vote, and queue 0 of `orders` holds `first`.
    pub async fn running() -> Self {
        let mut group = Self::new();
        group.begin().await;
        group
    }

    pub async fn begin(&mut self) {
        (0..3).for_each(|node| self.start(node));
        let leader = self.leader().await;
        self.store(leader, "first").await;
        for node in 0..3 {
            self.await_queue(node, &["first"]).await;
        }
    }

    pub fn start(&mut self, node: usize) {
        let mut command = self.home.broker();
        command.args(["-n", &self.shell.server.name_server_address().to_string(), "--peers", &self.peers]);
        let host = self.peers.split(['-', ':']).nth(1).unwrap();
        command
            .args(["--listen", host, "--node", &format!("{}{node}", self.prefix), "--data"])
            .arg(&self.folders[node]);
        command.args(["--set", "brokerName=broker-a,httpPort=0", "--set", ELECTIONS]);
        self.nodes[node] = Some(Server::start(faulty_disk(&mut command, &self.home.path(&format!("disk{node}")))));
    }

    /// Its name and address, as `--peers` has them.
    pub fn peer(&self, node: usize) -> String {
        self.peers.split(';').nth(node).unwrap().into()
    }

    pub fn node(&self, node: usize) -> &Server {
        self.nodes[node].as_ref().unwrap()
    }

    /// It is killed when the result is dropped.
    pub fn take(&mut self, node: usize) -> Server {
        self.nodes[node].take().unwrap()
    }

    pub async fn client(&self, node: usize) -> Client {
        self.node(node).broker().await
    }

    /// `stall`, `fail`, `full`, or anything else for a sound disk.
    pub fn set_disk(&self, node: usize, state: &str) {
        std::fs::write(self.home.path(&format!("disk{node}")), state).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path(name)
    }

    /// Runs a command on a node's folder.
    pub fn on_folder(&self, node: usize, arguments: &[&str]) -> Output {
        self.home.bare().args(arguments).arg("--data").arg(&self.folders[node]).output().unwrap()
    }

    /// Each running node in the routes, with its broker id.
    pub async fn routed(&self) -> Vec<(usize, i64)> {
        let answer = self.shell.server.name_server().await.ok(frame::Command::new(request::CLUSTER_INFO)).await;
        let groups = json::from_slice::<ClusterInfo>(&answer.body).unwrap().broker_addr_table.into_values();
        let node_at = |address: &str| {
            self.nodes
                .iter()
                .position(|node| node.as_ref().is_some_and(|node| node.broker_address().to_string() == address))
        };
        groups.flat_map(|group| group.broker_addrs).filter_map(|(id, address)| Some((node_at(&address)?, id))).collect()
    }

    pub async fn is_routed(&self, node: usize) -> bool {
        self.routed().await.iter().any(|(routed, _)| *routed == node)
    }

    /// Waits for the routes to name a leader.
    pub async fn leader(&self) -> usize {
        self.leader_other_than(usize::MAX).await
    }

    pub async fn leader_other_than(&self, old: usize) -> usize {
        let mut leader = None;
        eventually("a node leads", async || {
            leader = self.routed().await.into_iter().find(|(node, id)| *id == 0 && *node != old);
            leader.is_some()
        })
        .await;
        leader.unwrap().0
    }

    /// The leader, and then the other two.
    pub async fn roles(&self) -> [usize; 3] {
        let leader = self.leader().await;
        [leader, (leader + 1) % 3, (leader + 2) % 3]
    }

    /// Sends to queue 0 of `orders` through a node, again while that is refused.
    pub async fn store(&self, node: usize, body: &str) {
        let client = self.client(node).await;
        let is_stored = async || client.call(send("orders", 0, "", body)).await.header.code == reply::SUCCESS;
        eventually(&format!("node {node} takes {body}"), is_stored).await;
    }

    /// Waits until a node's copy of that queue holds these bodies, each once or several times in a row.
    pub async fn await_queue(&self, node: usize, expected: &[impl AsRef<str>]) {
        let client = self.client(node).await;
        let last = expected.last().unwrap().as_ref();
        let mut held = Vec::new();
        eventually(&format!("node {node} has {last}"), async || {
            let flags = ogive_protocol::code::pull_flag::SUBSCRIPTION;
            let pulled = client.call(super::pull("orders", 0, held.len() as u64, flags)).await;
            held.extend(super::bodies(&pulled));
            held.iter().any(|body| body == last)
        })
        .await;
        held.dedup();
        assert_eq!(held, Vec::from_iter(expected.iter().map(AsRef::as_ref)));
    }

    /// Waits until a node's readiness probe has this status, and returns what it says.
    pub async fn await_readiness(&self, node: usize, status: u16) -> String {
        let mut answer = (0, String::new());
        eventually(&format!("node {node} answers /readyz with {status}"), async || {
            answer = self.node(node).http().ask("GET /readyz", "").await;
            answer.0 == status
        })
        .await;
        answer.1
    }

    pub async fn await_log(&self, node: usize, part: &str) {
        eventually(&format!("node {node} logs {part:?}"), async || self.node(node).log().contains(part)).await;
    }
}
