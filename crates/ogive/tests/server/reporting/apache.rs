//! Clusters with Apache's servers in them, which stand-ins play as far as these tests need.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use ogive_protocol::body::{
    BrokerData, ClusterInfo, GroupTable, QueueData, Registration, Route, Table, TopicConfig, TopicTable,
};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::json;
use ogive_remoting::{Replies, Session};

use super::*;
use crate::harness::{Client, PATIENCE};

#[derive(Clone)]
struct StandIn<F>(F);

impl<F: Fn(&Header, &[u8]) -> Command + Send + 'static> Session for StandIn<F> {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        replies.now(header.reply_to(), &self.0(header, body));
    }
}

fn serve(answer: impl Fn(&Header, &[u8]) -> Command + Clone + Send + Sync + 'static) -> SocketAddr {
    let listener = ogive_remoting::Network::listen(&ogive_remoting::OsNetwork, ([127, 0, 0, 1], 0).into()).unwrap();
    let address = listener.local_address();
    ogive_remoting::Server::new(PATIENCE).serve(listener, move |_| StandIn(answer.clone()));
    address
}

/// Merges registrations, drops a topic only when told to, and keeps values.
#[derive(Default)]
struct NameServer {
    brokers: BTreeMap<String, BrokerData>,
    topics: BTreeMap<String, BTreeMap<String, QueueData>>,
    values: BTreeMap<String, String>,
}

impl NameServer {
    fn answer(&mut self, header: &Header, body: &[u8]) -> Command {
        let field = |name| header.fields.text(name).unwrap().to_owned();
        match header.code {
            request::REGISTER_BROKER => {
                let name = field("brokerName");
                let registration: Registration = json::from_slice(body).unwrap();
                for (topic, config) in registration.topic_config_serialize_wrapper.topic_config_table {
                    self.topics.entry(topic).or_default().insert(name.clone(), config.queues_on(&name));
                }
                let broker_addrs = [(0, field("brokerAddr"))].into();
                let broker = BrokerData { broker_addrs, broker_name: name.clone(), cluster: field("clusterName") };
                self.brokers.insert(name, broker);
            }
            request::UNREGISTER_BROKER => _ = self.brokers.remove(&field("brokerName")),
            request::DELETE_ROUTE => _ = self.topics.remove(&field("topic")),
            request::PUT_KV => _ = self.values.insert(field("key"), field("value")),
            request::LIST_KV => return Command::success().json(&Table { table: self.values.clone() }),
            request::CLUSTER_INFO => {
                let info = ClusterInfo { broker_addr_table: self.brokers.clone(), ..ClusterInfo::default() };
                return Command::success().json(&info);
            }
            request::ROUTE => {
                let Some(queues) = self.topics.get(&field("topic")) else { return Command::new(reply::NO_TOPIC) };
                let queue_datas = queues.values().cloned().collect();
                let broker_datas = self.brokers.values().cloned().collect();
                return Command::success().json(&Route { queue_datas, broker_datas, ..Route::default() });
            }
            _ => return Command::new(reply::NOT_SUPPORTED),
        }
        Command::success()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_apaches_name_server_topics_leave_the_routes_and_groups_are_missed() {
    let state = Arc::new(Mutex::new(NameServer::default()));
    let shared = state.clone();
    let address = serve(move |header, body| shared.lock().unwrap().answer(header, body));
    let home = Home::new();
    let [east, west] = ["east", "west"].map(|name| {
        let keys = format!("brokerName={name},storePathRootDir={name},httpPort=0");
        Server::start(home.broker().args(["-n", &address.to_string(), "--set", &keys]))
    });
    let routes = Client::connect(address).await;
    let queues = async || {
        let route = routes.route("orders").await?;
        Some(route.queue_datas.iter().map(|queues| queues.write_queue_nums).collect::<Vec<_>>())
    };
    for broker in [&east, &west] {
        broker.http().ok("PUT /api/topics/orders?queues=2").await;
    }
    eventually("both have queues", async || queues().await == Some(vec![2, 2])).await;
    east.http().ok("DELETE /api/topics/orders").await;
    eventually("only west has queues", async || queues().await == Some(vec![0, 2])).await;
    west.http().ok("DELETE /api/topics/orders").await;
    eventually("the route is gone", async || queues().await.is_none()).await;

    eventually("both are on the roster", async || state.lock().unwrap().values.len() == 2).await;
    west.stop();
    eventually("west has left", async || routes.masters().await.len() == 1).await;
    let ogive = |words: &[&str]| home.bare().args(words).args(["-n", &address.to_string()]).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&ogive(&["topic", "list"]).stderr), "leaves out west");
    assert!(ogive(&["cluster", "forget", "west", "--yes"]).status.success());
    assert!(ogive(&["topic", "list"]).status.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_doctor_examines_what_it_can_beside_apaches_broker() {
    let cluster = Cluster::new();
    let _east = cluster.broker("east").await;
    cluster.ok("topic create audit --keep 365d");
    cluster.ok("topic create orders");
    cluster.ok("user add shop");
    let topics = [TopicConfig::new("audit", 8), TopicConfig::new("orders", 2)];
    let topic_config_table = topics.map(|topic| (topic.topic_name.clone(), topic)).into();
    let table = TopicTable { topic_config_table, ..TopicTable::default() };
    let registration = Registration { topic_config_serialize_wrapper: table.clone(), ..Registration::default() };
    let address = serve(move |header, _| match header.code {
        request::ALL_TOPICS => Command::success().json(&table),
        request::ALL_GROUPS => Command::success().json(&GroupTable::default()),
        _ => Command::new(reply::NOT_SUPPORTED),
    });
    let register = Command::new(request::REGISTER_BROKER).field("clusterName", "DefaultCluster").field("brokerId", 0);
    let register = register.field("brokerName", "apache").field("brokerAddr", address.to_string());
    let routes = cluster.shell.server.name_server().await;
    routes.ok(register.json(&registration)).await;

    let (code, findings) = cluster.doctor("");
    let kinds: Vec<_> = findings.iter().map(|finding| finding.split(':').next().unwrap()).collect();
    assert_eq!((code, kinds), (0, vec!["apache-broker", "uneven-topic"]));
    let timers = cluster.run("timer list");
    assert_eq!(timers.code, 6);
    assert_contains(&timers.notes, "leaves out apache");
}
