//! The HTTP port of a joined cluster's nodes, each of which speaks for all shards.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::{Home, Http, Server, eventually, own_host};

const ORDERS: &str = "/api/topics/orders";
const SHARDS: [&str; 3] = ["shard-1", "shard-2", "shard-3"];

struct Cluster {
    servers: Vec<Server>,
    nodes: [Http; 3],
    _homes: [Home; 3],
}

/// Three nodes with a shard each.
async fn cluster(arguments: &[&str], headers: &[String]) -> Cluster {
    let hosts = [(); 3].map(|()| own_host());
    let homes = [(); 3].map(|()| Home::new());
    let join = hosts.map(|host| host.to_string()).join(",");
    let settings =
        "shardsPerNode=1,mappedFileSizeCommitLog=262144,diskSpaceWarningLevelRatio=99,syncFlushTimeout=25000";
    let start = |home: &Home, host: String| {
        Server::start(home.bare().args(["--listen", &host, "--join", &join, "--set", settings]).args(arguments))
    };
    let servers = std::thread::scope(|scope| {
        let starts = [0, 1, 2].map(|node| (&homes[node], hosts[node].to_string()));
        starts.map(|(home, host)| scope.spawn(move || start(home, host))).map(|thread| thread.join().unwrap())
    });
    let nodes = hosts
        .map(|host| headers.iter().fold(Http::at(SocketAddr::from((host, 9880))), |http, header| http.with(header)));
    for node in &nodes {
        eventually("all shards are settled", async || {
            let answer: Value = serde_json::from_str(&node.ask("GET /api/cluster", "").await.1).unwrap();
            let shards = answer["joined"]["shards"].as_array().cloned().unwrap_or_default();
            let is_settled = |shard: &Value| shard["isSettled"] == true && shard["replicas"][2].is_string();
            shards.len() == 3 && shards.iter().all(is_settled) && node.ask("GET /readyz", "").await.0 == 200
        })
        .await;
    }
    Cluster { servers: servers.into(), nodes, _homes: homes }
}

fn texts(values: &[Value]) -> BTreeSet<&str> {
    values.iter().map(|value| value.as_str().unwrap()).collect()
}

/// Sends `count` messages to each shard of the topic `orders`.
async fn fill(node: &Http, count: usize, query: &str) {
    for shard in SHARDS {
        for number in 0..count {
            node.send(&format!("POST {ORDERS}/messages?broker={shard}&{query}"), format!("{shard} {number}")).await;
        }
    }
}

async fn messages_flow_through_any_node([one, two, three]: &[Http; 3]) {
    one.ok(&format!("PUT {ORDERS}?queues=2&shards=3")).await;
    two.refused(&format!("PUT {ORDERS}?shards=2"), "", 400, "fewer").await;
    two.ok("PUT /api/groups/billing").await;
    fill(three, 3, "keys=k").await;

    // One receive takes from all shards, and no more than it returns.
    let receive = format!("POST {ORDERS}/groups/billing/receive");
    let mut receipts = one.column(&format!("{receive}?limit=4"), "messages", "receipt").await;
    assert_eq!(receipts.len(), 4);
    receipts.extend(two.column(&format!("{receive}?limit=32"), "messages", "receipt").await);
    assert_eq!(texts(&receipts).len(), 9);
    let first = receipts[0].as_str().unwrap().to_owned();
    let extended = three.ok(&format!("POST {ORDERS}/groups/billing/extend?invisibleMs=90000&receipt={first}")).await;
    receipts[0] = extended["receipt"].clone();
    let ack = format!("POST {ORDERS}/groups/billing/ack");
    three.send(&ack, json!({ "receipt": receipts }).to_string()).await;
    one.refused(&format!("{ack}?receipt=0-0-0.99"), "", 400, "not a receipt").await;
    one.refused(&format!("{receive}?waitMs=20001"), "", 400, "waitMs").await;
    one.refused(&format!("{receive}?broker=nowhere"), "", 400, "no shard").await;
    one.refused("POST /api/topics/none/groups/billing/receive?waitMs=20000", "", 404, "NoTopic").await;
    assert_eq!(two.column("GET /api/groups", "items", "lag").await, [0]);

    for shard in SHARDS {
        let waiting = format!("{receive}?waitMs=20000");
        let send = format!("POST {ORDERS}/messages?broker={shard}");
        let (received, _) = tokio::join!(one.column(&waiting, "messages", "broker"), two.ok(&send));
        assert_eq!(received, [shard]);
    }
}

async fn sends_spread_and_a_message_group_stays(nodes: &[Http; 3]) {
    let mut by_group = BTreeMap::new();
    let mut others = Vec::new();
    for node in nodes {
        for group in 0..20 {
            let sent = node.ok(&format!("POST /api/topics/new/messages?messageGroup=order-{group}")).await;
            let place = (sent["broker"].clone(), sent["queue"].clone());
            assert_eq!(*by_group.entry(group).or_insert(place.clone()), place);
            others.push(node.ok("POST /api/topics/new/messages").await["broker"].clone());
        }
    }
    assert_eq!(texts(&others), SHARDS.into());
    assert_eq!(texts(&Vec::from_iter(by_group.into_values().map(|(shard, _)| shard))), SHARDS.into());
}

async fn reads_say_what_they_cover([one, two, three]: &[Http; 3]) {
    one.ok("PUT /api/topics/narrow?shards=1").await;
    let topics = two.ok("GET /api/topics").await;
    assert_eq!(topics["total"], 3);
    assert_eq!(topics["coverage"]["isPartial"], false);
    assert_eq!(three.column("GET /api/topics", "items", "messages").await, [0, 120, 12]);
    assert_eq!(three.column("GET /api/topics?skip=1&limit=1", "items", "name").await, ["new"]);
    assert_eq!(three.column("GET /api/topics?sort=lag&limit=1", "items", "name").await, ["orders"]);
    assert_eq!(one.ok("GET /api/topics/narrow").await["coverage"]["isPartial"], false);

    let shown = one.ok(&format!("GET {ORDERS}?broker=shard-2")).await;
    assert_eq!(shown["topic"]["messages"], 4);
    let others = ["shard-1", "shard-3"];
    assert_eq!(
        shown["coverage"],
        json!({ "isPartial": true, "brokers": ["shard-2"], "others": others, "unreached": {} })
    );
    assert_eq!(two.ok("GET /api/overview").await["coverage"]["isPartial"], true);

    let found = two.ok(&format!("GET {ORDERS}/messages?key=k")).await;
    assert_eq!(found["messages"].as_array().unwrap().len(), 9);
    let message = &found["messages"][0];
    let story = format!("GET {ORDERS}/messages/{}", message["position"]);
    three.refused(&story, "", 400, "give broker").await;
    let story = three.ok(&format!("{story}?broker={}", message["broker"].as_str().unwrap())).await;
    assert_eq!(story["message"]["id"], message["id"]);
}

async fn changes_reach_all_shards([one, two, three]: &[Http; 3]) {
    let reset = format!("POST {ORDERS}/groups/billing/reset");
    one.refused(&format!("{reset}?queue=0&offset=0"), "", 400, "give broker").await;
    assert_eq!(one.ok(&format!("{reset}?timeMs=0")).await["offsetsByBroker"].as_object().unwrap().len(), 3);
    assert_eq!(two.column("GET /api/groups", "items", "lag").await, [12]);

    let receive = format!("POST {ORDERS}/groups/billing/receive?limit=32");
    two.ok("POST /api/groups/billing/pause").await;
    assert_eq!(three.ok(&receive).await["messages"], json!([]));
    three.ok("POST /api/groups/billing/pause?paused=false").await;

    one.ok("PUT /api/groups/billing?maxRetries=0").await;
    for receipt in texts(&two.column(&receive, "messages", "receipt").await) {
        three.ok(&format!("POST {ORDERS}/groups/billing/extend?invisibleMs=0&receipt={receipt}")).await;
    }
    eventually("all are dead letters", async || {
        one.ok(&receive).await;
        one.column("GET /api/dead-letters", "items", "messages").await == [12]
    })
    .await;
    assert_eq!(two.ok("POST /api/groups/billing/redrive?limit=6").await["messages"], 6);
    eventually("six are left", async || one.column("GET /api/dead-letters", "items", "messages").await == [6]).await;
    assert_eq!(three.ok("DELETE /api/groups/billing/dead-letters").await["messages"], 6);

    fill(one, 1, "delayMs=3600000").await;
    for id in texts(&two.column("GET /api/timers", "items", "id").await) {
        three.ok(&format!("DELETE {ORDERS}/timers/{id}")).await;
    }
    one.refused(&format!("DELETE {ORDERS}/timers/unknown"), "", 409, "TooLate").await;
    assert_eq!(one.ok("GET /api/timers").await["total"], 0);

    assert_eq!(two.ok("POST /api/topics/new/purge").await["messages"], 120);
    three.ok("DELETE /api/topics/new").await;
    assert_eq!(one.column("GET /api/topics", "items", "name").await, ["narrow", "orders"]);
}

async fn metrics_count_everything_once(nodes: &[Http; 3]) {
    let mut sums = BTreeMap::<_, f64>::new();
    for node in nodes {
        let page = node.ask("GET /metrics", "").await.1;
        let mut seen = BTreeSet::new();
        for line in page.lines() {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(seen.insert(series), "{series} comes twice");
            if !line.starts_with('#') && (!line.contains("topic=") || line.contains("topic=\"orders\"")) {
                *sums.entry(series.split('{').next().unwrap().to_owned()).or_default() += value.parse::<f64>().unwrap();
            }
        }
        assert!(SHARDS.iter().all(|shard| page.contains(&format!("node_id=\"{shard}\""))) && !page.contains('@'));
        assert_eq!(page.matches("\nogive_connections{").count(), 1);
    }
    assert_eq!(sums["rocketmq_messages_in_total"], 12.0);
    assert_eq!(sums["rocketmq_consumer_lag_messages"], 3.0);
    assert_eq!(sums["ogive_leader"], 3.0);
    assert_eq!(sums["ogive_scrape_complete"], 3.0);
}

async fn error_kinds(node: &Http) -> BTreeSet<String> {
    let findings = node.ok("GET /api/doctor").await["findings"].as_array().unwrap().clone();
    let errors = findings.iter().filter(|finding| finding["isError"] == true);
    errors.map(|finding| finding["kind"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn any_node_speaks_for_all_shards() {
    let cluster = cluster(&[], &[]).await;
    messages_flow_through_any_node(&cluster.nodes).await;
    sends_spread_and_a_message_group_stays(&cluster.nodes).await;
    reads_say_what_they_cover(&cluster.nodes).await;
    metrics_count_everything_once(&cluster.nodes).await;
    changes_reach_all_shards(&cluster.nodes).await;
}

#[tokio::test]
async fn what_is_not_reached_is_not_reported_as_done() {
    let mut cluster = cluster(&[], &[]).await;
    let node = &cluster.nodes[0];
    node.ok(&format!("PUT {ORDERS}")).await;
    fill(node, 1, "").await;
    eventually("the doctor finds no error", async || error_kinds(node).await.is_empty()).await;

    cluster.servers.pop();
    eventually("only a node is missing", async || error_kinds(node).await == ["node-down".into()].into()).await;
    let receive = format!("POST {ORDERS}/groups/billing/receive?limit=32");
    assert_eq!(node.column(&receive, "messages", "body").await.len(), 3);

    cluster.servers.pop();
    let expected = ["no-catalog-leader", "no-shard-leader", "node-down"].map(String::from).into();
    eventually("nothing has a leader", async || {
        error_kinds(node).await == expected && node.ok("GET /api/topics").await["coverage"]["brokers"] == json!([])
    })
    .await;
    let topics = node.ok("GET /api/topics").await;
    assert_eq!(topics["items"][0]["name"], "orders");
    assert_eq!(topics["coverage"]["isPartial"], true);
    for line in [format!("POST {ORDERS}/purge"), format!("DELETE {ORDERS}"), format!("POST {ORDERS}/messages"), receive]
    {
        node.refused(&line, "", 503, "Unavailable").await;
    }
    let nodes = node.ok("GET /api/cluster").await["joined"]["nodes"].as_array().unwrap().clone();
    assert_eq!(nodes.iter().filter(|node| node["isUp"] == true).count(), 1);
}

#[tokio::test]
async fn users_pass_on_every_shard_and_strangers_on_none() {
    let header =
        format!("Authorization: Basic {}", base64::engine::general_purpose::STANDARD.encode("admin:secret-of-admin"));
    let guarded =
        "authorizationEnabled=true,initAuthenticationUser=admin:secret-of-admin,clusterSecret=secret-of-the-cluster";
    let cluster = cluster(&["--set", guarded], &[header]).await;
    let node = &cluster.nodes[1];
    node.ok(&format!("PUT {ORDERS}")).await;
    fill(node, 1, "").await;
    assert_eq!(node.column("GET /api/topics", "items", "messages").await, [3]);
    for line in node.routes().await.into_iter().chain(["GET /metrics".into()]) {
        Http::at(node.address).refused(&line, "", 401, "password").await;
        let (status, answer) = node.ask(&line, "").await;
        assert!([200, 400, 404, 409].contains(&status), "{line}: {status} {answer}");
    }
}
