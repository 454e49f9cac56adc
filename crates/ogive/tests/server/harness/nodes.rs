//! The nodes of a joined cluster, each with the usual ports on a loopback host of its own.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use ogive_model::cluster::ClusterStatus;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame;

use super::process::STORE;
use super::{Client, Home, Server, eventually, own_host, send};

const NAME_SERVER_PORT: u16 = 9876;
/// A leader may stall for 2.5 s on a busy machine.
const KEYS: &str = "electionTimeout=1000,shardsPerNode=1";
const STATUS_POLL: Duration = Duration::from_millis(50);

/// Node 0 is `n1`.
pub struct Nodes {
    pub home: Home,
    pub hosts: [Ipv4Addr; 6],
    /// The nodes that `--join` names.
    pub seeds: Vec<usize>,
    /// Further arguments of each node.
    pub arguments: Vec<String>,
    running: [Option<Server>; 6],
}

impl Nodes {
    /// None runs yet, and `--join` will name the first `founders`.
    pub fn new(founders: usize) -> Self {
        let hosts = std::array::from_fn(|_| own_host());
        Self {
            home: Home::new(),
            hosts,
            seeds: (0..founders).collect(),
            arguments: Vec::new(),
            running: Default::default(),
        }
    }

    /// So many have founded a cluster, and it has settled.
    pub async fn running(founders: usize) -> Self {
        Self::new(founders).begin().await
    }

    pub async fn begin(mut self) -> Self {
        self.seeds.clone().into_iter().for_each(|node| self.start(node));
        self.settled(self.seeds.len()).await;
        self
    }

    pub fn folder(&self, node: usize) -> PathBuf {
        self.home.path(&format!("node-{node}"))
    }

    pub fn command(&self, node: usize) -> Command {
        let seeds = Vec::from_iter(self.seeds.iter().map(|seed| self.hosts[*seed].to_string())).join(",");
        let mut command = self.home.bare();
        command.args(["--listen", &self.hosts[node].to_string(), "--join", &seeds, "--set", STORE, "--set", KEYS]);
        command.arg("--data").arg(self.folder(node)).args(&self.arguments);
        command
    }

    pub fn start(&mut self, node: usize) {
        self.start_with(node, &[]);
    }

    pub fn start_with(&mut self, node: usize, arguments: &[&str]) {
        self.running[node] = Some(Server::start(self.command(node).args(arguments)));
    }

    pub fn node(&self, node: usize) -> &Server {
        self.running[node].as_ref().unwrap()
    }

    /// It is killed when the result is dropped.
    pub fn take(&mut self, node: usize) -> Server {
        self.running[node].take().unwrap()
    }

    fn first_running(&self) -> usize {
        self.running.iter().position(Option::is_some).unwrap()
    }

    pub async fn name_server(&self, node: usize) -> Client {
        Client::connect((self.hosts[node], NAME_SERVER_PORT).into()).await
    }

    /// Runs a command of the command line against the first node that runs.
    pub fn output(&self, line: &str) -> Output {
        let name_server = format!("{}:{NAME_SERVER_PORT}", self.hosts[self.first_running()]);
        self.home.bare().env("NAMESRV_ADDR", name_server).args(line.split_whitespace()).output().unwrap()
    }

    /// What a command prints that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a command complains of that must fail.
    #[track_caller]
    pub fn refused(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(!output.status.success(), "{line} has succeeded");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Waits for a status of the first node that runs.
    pub async fn until(&self, what: &str, holds: impl Fn(&ClusterStatus) -> bool) -> ClusterStatus {
        let name_server = self.name_server(self.first_running()).await;
        let mut status = None;
        eventually(what, async || {
            tokio::time::sleep(STATUS_POLL).await;
            let answer = name_server.call(frame::Command::new(request::CLUSTER_STATUS)).await;
            status = serde_json::from_slice(&answer.body).ok();
            status.as_ref().is_some_and(&holds)
        })
        .await;
        status.unwrap()
    }

    /// Waits until the cluster has so many nodes, as many shards at least, all of its copies, and nothing on the move.
    pub async fn settled(&self, nodes: usize) -> ClusterStatus {
        self.until("the cluster settles", |status| {
            let is_settled = |(shard, placement): (&str, &ogive_model::cluster::Placement)| {
                let is_led = status.shards[shard].leader.is_some() && status.shards[shard].leader == placement.leader;
                let is_whole = placement.replicas.len() == nodes.min(3) && placement.moving.is_none();
                is_led && is_whole && status.shards[shard].is_settled
            };
            let leaders = BTreeSet::from_iter(status.map.shards.values().map(|shard| &shard.placement.leader));
            let is_even = leaders.len() == nodes && status.map.nodes.keys().all(|node| status.is_up(node));
            let are_founded = status.map.shards.values().all(|shard| shard.is_founded);
            status.map.nodes.len() == nodes && are_founded && is_even && status.map.placements().all(is_settled)
        })
        .await
    }

    /// Where a node answers for a shard.
    pub async fn address(&self, node: usize, shard: &str) -> SocketAddr {
        let status = self.until("the shard exists", |status| status.map.shards.contains_key(shard)).await;
        let address = SocketAddr::from((self.hosts[node], status.map.shards[shard].number.port()));
        eventually("the node answers for the shard", async || tokio::net::TcpStream::connect(address).await.is_ok())
            .await;
        address
    }

    pub async fn client(&self, node: usize, shard: &str) -> Client {
        Client::connect(self.address(node, shard).await).await
    }

    /// The shards in a node's route of a topic.
    pub async fn shards_of(&self, node: usize, topic: &str) -> Vec<String> {
        let route = self.name_server(node).await.route(topic).await;
        let shards = route.iter().flat_map(|route| &route.queue_datas).map(|queues| queues.broker_name.clone());
        BTreeSet::from_iter(shards).into_iter().collect()
    }

    /// Sends to queue 0 of `orders` on a shard through a node, again while that is refused.
    pub async fn store(&self, node: usize, shard: &str, body: &str) {
        let client = self.client(node, shard).await;
        let is_stored = async || client.call(send("orders", 0, "", body)).await.header.code == reply::SUCCESS;
        eventually(&format!("{shard} takes {body}"), is_stored).await;
    }

    /// That queue's bodies. One that was sent again counts once.
    pub async fn stored(&self, node: usize, shard: &str) -> Vec<String> {
        let mut bodies = self.client(node, shard).await.read_queue("orders", 0).await;
        bodies.dedup();
        bodies
    }
}
