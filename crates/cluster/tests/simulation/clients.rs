//! What speaks Remoting, on the simulated network: a name server, registration with it, and forwarding.

use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{
    AddressServer, Advertised, Configuration, Identity, MASTER_ID, NameServer, NameServerSettings, Registrar,
    RouteRole, ShardQueues, WaitsFor,
};
use ogive_model::{Error, ErrorKind, Term, TopicSettings};
use ogive_protocol::code::{reply, request};
use ogive_protocol::error::{from_reply, to_reply};
use ogive_protocol::frame::{Command, Header};
use ogive_remoting::{Replies, Server, Session};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use crate::cluster::RECOVERY;
use crate::failover::Shard;
use crate::network::host_name;
use crate::process::{Process, SimulatedClock, Stall};

const NAME_SERVER_PORT: u16 = 9876;
const ADDRESS_SERVER_PORT: u16 = 8080;
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

struct NoConfiguration;

impl Configuration for NoConfiguration {
    fn shown(&self) -> String {
        String::new()
    }

    fn change(&self, _: &[u8]) -> ogive_model::Result<()> {
        Ok(())
    }
}

fn start_name_server(process: &Arc<Process>) {
    let settings = NameServerSettings { kv_path: None, order_topics: false, scan_interval: Duration::from_secs(5) };
    let name_server = NameServer::start(settings, Arc::new(NoConfiguration), process.clone()).unwrap();
    Server::new(IDLE_TIMEOUT).serve(process.listen(NAME_SERVER_PORT), move |peer| name_server.session(peer));
}

/// It lists the name server of its own machine.
fn start_address_server(process: &Process) -> AddressServer {
    let host = host_name(process.number);
    let answer = format!("HTTP/1.0 200 OK\r\n\r\n{host}:{NAME_SERVER_PORT}\n");
    let mut listener = process.listen(ADDRESS_SERVER_PORT);
    process.spawn(async move {
        loop {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_u8().await.unwrap();
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    AddressServer { address: format!("{host}:{ADDRESS_SERVER_PORT}"), subgroup: "nsaddr".into() }
}

/// That of a replica of the shard `east`, which has the topic `orders`.
pub fn registrar(process: &Process) -> Registrar {
    let host = host_name(process.number);
    let identity = Identity {
        cluster: "cluster".into(),
        shard: "east".into(),
        replication_address: format!("{host}:10912"),
        address: Advertised { host: Some(host), ip: None, port: 10911 },
        is_standby: false,
    };
    let topics = Box::new(|| vec![TopicSettings::new("orders", 4)]);
    Registrar::new(identity, topics, 2 * RECOVERY, process.dialer(), &SimulatedClock::default())
}

pub async fn register_and_ask() {
    let network = Arc::default();
    let [servers, first, second] = [0, 1, 2].map(|number| Process::new(&network, number, Stall::default()));
    start_name_server(&servers);
    let address_server = start_address_server(&servers);

    let master = registrar(&first);
    master.set_role(Some(RouteRole { broker_id: MASTER_ID, term: Term(1) }));
    master.set_name_servers(&[format!("node-0:{NAME_SERVER_PORT}")]).await;
    let slave = registrar(&second);
    slave.set_role(Some(RouteRole { broker_id: 1, term: Term(1) }));
    tokio::spawn(address_server.follow(slave.clone(), second.network.clone()));
    sleep(Duration::from_secs(5)).await;

    let queues = ShardQueues::of("east", &TopicSettings::new("orders", 4));
    let queues = ShardQueues { master: Some("node-1:10911".into()), ..queues };
    assert_eq!(slave.route("orders").await, Some(vec![queues]));
    assert_eq!(slave.master_of("east").await.as_deref(), Some("node-1:10911"));
    assert_eq!(slave.master_replication_address().as_deref(), Some("node-1:10912"));
    assert_eq!(slave.shards().await.unwrap()[0].addresses.len(), 2);
    assert_eq!(slave.roster().await, Some(vec!["east".to_owned()]));

    master.announce(TopicSettings::new("payments", 2));
    master.withdraw("orders".into());
    master.await_announcements().await;
    assert_eq!(slave.route("payments").await.unwrap()[0].write_queues, 2);
    assert_eq!(slave.route("orders").await, None);

    master.stop().await;
    assert_eq!(slave.master_of("east").await, None);
}

/// A leader's end of a relay. It turns the first request back in the words of release e5b42e1, the second by kind
/// alone, and refuses the third for good.
#[derive(Default)]
pub struct ReluctantLeader {
    requests: usize,
}

impl Session for ReluctantLeader {
    fn request(&mut self, header: &Header, _: &[u8], replies: &mut Replies) {
        self.requests += 1;
        let answer = match self.requests {
            1 => Command::new(reply::UNAVAILABLE).remark(Error::not_leader().text),
            2 => to_reply(ErrorKind::NotLeader.because("other words")),
            _ => to_reply(ErrorKind::Unavailable.because(format_args!("request {}", self.requests))),
        };
        replies.now(header.reply_to(), &answer);
    }
}

pub async fn forward_to_a_reluctant_leader() {
    let shard = Shard::settled(3, 3).await;
    let [_, follower, _] = shard.roles();
    let relay = shard.rafts[&follower].relay(std::future::pending());
    let answer = relay.forward(Command::new(request::SEND), WaitsFor::Commit, None).await.unwrap();
    assert_eq!(from_reply(&answer.header), ErrorKind::Unavailable.because("request 3"));
}
