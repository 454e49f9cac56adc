//! A name server, an address server, and the registrars of two nodes, on loopback.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{
    AddressServer, Advertised, Configuration, Identity, MASTER_ID, NameServer, NameServerSettings, Registrar,
    RouteRole, ShardQueues,
};
use ogive_model::{Term, TopicSettings};
use ogive_node::{OsThreads, SystemClock};
use ogive_remoting::{Dialer, Listener, Network, OsNetwork, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

/// Only a failing test waits so long.
const PATIENCE: Duration = Duration::from_secs(60);

struct NoConfiguration;

impl Configuration for NoConfiguration {
    fn shown(&self) -> String {
        String::new()
    }

    fn change(&self, _: &[u8]) -> ogive_model::Result<()> {
        Ok(())
    }
}

fn listen() -> Listener {
    OsNetwork.listen("127.0.0.1:0".parse().unwrap()).unwrap()
}

fn start_name_server() -> SocketAddr {
    let settings = NameServerSettings { kv_path: None, order_topics: false, scan_interval: Duration::from_secs(5) };
    let threads = Arc::new(OsThreads::new(Handle::current()));
    let name_server = NameServer::start(settings, Arc::new(NoConfiguration), threads).unwrap();
    let listener = listen();
    let address = listener.local_address();
    Server::new(PATIENCE).serve(listener, move |peer| name_server.session(peer));
    address
}

fn start_address_server(name_server: SocketAddr) -> AddressServer {
    let answer = format!("HTTP/1.0 200 OK\r\n\r\n{name_server}\n");
    let mut listener = listen();
    let address = listener.local_address().to_string();
    tokio::spawn(async move {
        loop {
            let (mut socket, _) = listener.accept().await.unwrap();
            // Closing with unread bytes would reset the connection.
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(socket.read_u8().await.unwrap());
            }
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    AddressServer { address, subgroup: "nsaddr".into() }
}

/// That of a replica of the shard `east`, which has the topic `orders`. Nothing connects to its host.
fn registrar(host: &str) -> Registrar {
    let identity = Identity {
        cluster: "cluster".into(),
        shard: "east".into(),
        replication_address: format!("{host}:10912"),
        address: Advertised { host: Some(host.into()), ip: None, port: 10911 },
        is_standby: false,
    };
    let topics = Box::new(|| vec![TopicSettings::new("orders", 4)]);
    Registrar::new(identity, topics, PATIENCE, Dialer::default(), &SystemClock::default())
}

#[tokio::test]
async fn nodes_register_and_find_each_other_through_a_name_server() {
    let name_server = start_name_server();
    let master = registrar("node-1");
    master.set_role(Some(RouteRole { broker_id: MASTER_ID, term: Term(1) }));
    master.set_name_servers(&[name_server.to_string()]).await;

    let slave = registrar("node-2");
    slave.set_role(Some(RouteRole { broker_id: 1, term: Term(1) }));
    tokio::spawn(start_address_server(name_server).follow(slave.clone(), Arc::new(OsNetwork)));
    let registered = async {
        while slave.master_replication_address().is_none() || slave.roster().await.is_none() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, registered).await.unwrap();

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
    assert_eq!(slave.route("orders").await, Some(Vec::new()));

    master.stop().await;
    assert_eq!(slave.master_of("east").await, None);
}
