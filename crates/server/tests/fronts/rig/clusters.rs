//! Several nodes with a name server. Each start returns once the name server routes to all of them.

use std::net::Ipv4Addr;

use ogive_protocol::body::ClusterInfo;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use tokio::net::TcpSocket;

use super::eventually;
use super::node::Node;

/// A leader may stall for 2.5 s on a busy machine.
const ELECTIONS: &str = "electionTimeout=1000";

pub struct TwoShards {
    pub east: Node,
    pub west: Node,
    pub name_server: Node,
}

impl TwoShards {
    pub async fn start(lines: &str) -> Self {
        let name_server = Node::start_name_server("").await;
        let east = Node::start_broker(&name_server, &format!("{lines}\nbrokerName=east")).await;
        let west = Node::start_broker(&name_server, &format!("{lines}\nbrokerName=west")).await;
        await_routes(&name_server, &[&east, &west]).await;
        Self { east, west, name_server }
    }
}

pub struct MasterAndSlave {
    pub master: Node,
    pub slave: Node,
    pub name_server: Node,
}

impl MasterAndSlave {
    /// A `brokerRole` in `lines` is the master's.
    pub async fn start(lines: &str) -> Self {
        let name_server = Node::start_name_server("").await;
        let master = Node::start_broker(&name_server, &format!("slaveTimeout=25000\n{lines}")).await;
        let master_address = master.addresses().slaves.expect("with access control, it has a clusterSecret");
        let slave_keys = format!("brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress={master_address}");
        let slave = Node::start_broker(&name_server, &format!("{lines}\n{slave_keys}")).await;
        await_routes(&name_server, &[&master, &slave]).await;
        eventually("the slave follows", async || master.log().contains("has connected")).await;
        Self { master, slave, name_server }
    }
}

/// One shard with automatic failover, as it was elected at the start.
pub struct Replicas {
    pub leader: Node,
    pub followers: [Node; 2],
    pub name_server: Node,
}

impl Replicas {
    pub async fn start(lines: &str) -> Self {
        let name_server = Node::start_name_server("").await;
        let ports = [(); 3].map(|()| reserve_port());
        let peers = ports.iter().enumerate().map(|(number, port)| format!("n{number}-{}", port.local_addr().unwrap()));
        let peers = peers.collect::<Vec<_>>().join(";");

        let mut nodes = Vec::new();
        for (number, port) in ports.into_iter().enumerate() {
            // Only Linux lets a node listen on a port that is still reserved.
            if !cfg!(target_os = "linux") {
                drop(port);
            }
            let failover = format!("enableDLegerCommitLog=true\ndLegerPeers={peers}\ndLegerSelfId=n{number}");
            nodes.push(Node::start_broker(&name_server, &format!("{ELECTIONS}\n{lines}\n{failover}")).await);
        }
        await_routes(&name_server, &Vec::from_iter(&nodes)).await;

        let leader = nodes.remove(await_leader(&nodes).await);
        let Ok(followers) = nodes.try_into() else { unreachable!("two are left") };
        Self { leader, followers, name_server }
    }
}

/// Waits until one of them leads.
pub async fn leader_among(nodes: &[Node]) -> &Node {
    &nodes[await_leader(nodes).await]
}

async fn await_leader(nodes: &[Node]) -> usize {
    let mut leader = None;
    eventually("a node leads", async || {
        leader = nodes.iter().position(|node| node.service().leads());
        leader.is_some()
    })
    .await;
    leader.unwrap()
}

/// Peers must know each other's ports before they start. The system gives this one to nobody else while it is kept.
fn reserve_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    socket
}

/// Waits until each node is listed, and each of their shards has a master.
async fn await_routes(name_server: &Node, nodes: &[&Node]) {
    let connection = name_server.name_server().await;
    eventually("every node is in the routes", async || {
        let reply = connection.ok(Command::new(request::CLUSTER_INFO)).await;
        let shards = json::from_slice::<ClusterInfo>(&reply.body).unwrap().broker_addr_table;
        let listed: Vec<_> = shards.values().flat_map(|shard| shard.broker_addrs.values()).collect();
        let are_listed = nodes.iter().all(|node| listed.contains(&&node.service().advertised()));
        are_listed && shards.values().all(|shard| shard.broker_addrs.contains_key(&0))
    })
    .await;
}
