//! `ogive broker` beside `ogive namesrv`.

use std::net::TcpListener;

use ogive_protocol::code::request;

use crate::harness::{Home, Raw, Server, Shell, assert_contains, eventually, own_port, send};

async fn await_masters(name_server: &Server, brokers: &[&Server]) {
    let expected: Vec<_> = brokers.iter().map(|broker| broker.broker_address().to_string()).collect();
    let client = name_server.name_server().await;
    eventually(&format!("the masters are {expected:?}"), async || client.masters().await == expected).await;
}

fn address(name_server: &Server) -> String {
    name_server.name_server_address().to_string()
}

#[tokio::test]
async fn broker_is_ready_without_a_name_server() {
    let home = Home::new();
    let broker = Server::start(&mut home.broker());
    assert_contains(&broker.log(), "no name server is set");
    broker.broker().await.ok(send("orders", 0, "", "hello")).await;
    broker.stop();
}

#[tokio::test]
async fn a_send_blames_a_missing_master_and_not_its_topic() {
    let home = Home::new();
    let shell = Shell::at(Server::start(&mut home.name_server()));
    let slave = ["-n", &address(&shell.server), "--set", "brokerRole=SLAVE,brokerId=1"];
    let _slave = Server::start(home.broker().args(slave));
    eventually("the slave has registered", async || {
        String::from_utf8_lossy(&shell.output("cluster show", b"").stdout).contains("slave")
    })
    .await;
    let sent = shell.output("send orders hello", b"");
    assert_eq!(sent.status.code(), Some(4));
    assert_contains(&String::from_utf8_lossy(&sent.stderr), "start its master");
}

#[tokio::test]
async fn broker_registers_and_leaves_beside_a_silent_name_server() {
    let home = Home::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let name_server = Server::start(&mut home.name_server());
    let both = format!("{};{}", silent.local_addr().unwrap(), address(&name_server));
    let broker = Server::start(home.broker().args(["-n", &both]));
    await_masters(&name_server, &[&broker]).await;
    broker.stop();
    await_masters(&name_server, &[]).await;
}

#[tokio::test]
async fn name_servers_may_come_from_a_variable() {
    let home = Home::new();
    let name_server = Server::start(&mut home.name_server());
    for variable in ["NAMESRV_ADDR", "OGIVE_NAMESRV"] {
        let broker = Server::start(home.broker().env(variable, address(&name_server)));
        await_masters(&name_server, &[&broker]).await;
    }
}

#[tokio::test]
async fn new_topic_is_registered_at_once() {
    let home = Home::new();
    let name_server = Server::start(&mut home.name_server());
    let broker =
        Server::start(home.broker().args(["-n", &address(&name_server), "--set", "registerNameServerPeriod=3600000"]));
    await_masters(&name_server, &[&broker]).await;
    broker.broker().await.ok(send("orders", 0, "", "hello")).await;
    let routes = name_server.name_server().await;
    eventually("the topic has a route", async || routes.route("orders").await.is_some()).await;
}

/// Such names give no topics of their own, so the broker has one topic to register, or none.
#[tokio::test]
async fn broker_with_dotted_names_registers() {
    for creates in [true, false] {
        let home = Home::new();
        let name_server = Server::start(&mut home.name_server());
        let names = format!("brokerClusterName=prod.eu,brokerName=mq1.example,autoCreateTopicEnable={creates}");
        let broker = Server::start(home.broker().args(["-n", &address(&name_server), "--set", &names]));
        await_masters(&name_server, &[&broker]).await;
    }
}

#[test]
fn sigterm_unregisters() {
    let unregisters = || {
        let home = Home::new();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let broker = Server::start(home.broker().args(["-n", &listener.local_addr().unwrap().to_string()]));
        let mut name_server = Raw(listener.accept().unwrap().0);
        let address = broker.broker_address().to_string();
        assert_eq!(name_server.code(), Some(request::REGISTER_BROKER));
        broker.stop();
        std::iter::from_fn(|| name_server.read()).last().is_some_and(|last| {
            (last.header.code, last.header.fields.get("brokerAddr")) == (request::UNREGISTER_BROKER, Some(&*address))
        })
    };
    // The broker leaves a name server that is silent for 3 s, as this one is when the machine stalls.
    for _ in 0..3 {
        let began = std::time::Instant::now();
        if unregisters() {
            return;
        }
        assert!(began.elapsed().as_secs() >= 3, "it did not unregister, and no stall explains that");
    }
    panic!("it did not unregister in three tries");
}

#[tokio::test]
async fn killed_broker_leaves_the_routes_and_the_other_stays() {
    let home = Home::new();
    let name_server = Server::start(&mut home.name_server());
    let [east, west] = ["east", "west"].map(|name| {
        let own = format!("brokerName={name},storePathRootDir={name}");
        Server::start(home.broker().args(["-n", &address(&name_server), "--set", &own]))
    });
    await_masters(&name_server, &[&east, &west]).await;
    assert!(name_server.name_server().await.route("east").await.is_some());
    east.kill();
    await_masters(&name_server, &[&west]).await;
    assert_eq!(name_server.name_server().await.route("east").await, None);
}

#[tokio::test]
async fn restarted_name_server_is_filled_again() {
    let home = Home::new();
    let port = format!("listenPort={}", own_port());
    let first = Server::start(home.name_server().args(["--set", &port]));
    let broker = Server::start(home.broker().args(["-n", &address(&first)]));
    await_masters(&first, &[&broker]).await;
    first.kill();
    broker.broker().await.ok(send("orders", 0, "", "hello")).await;
    let second = Server::start(home.name_server().args(["--set", &port]));
    let routes = second.name_server().await;
    eventually("the topic has a route", async || routes.route("orders").await.is_some()).await;
}

#[tokio::test]
async fn asynchronous_master_misses_a_slave_that_has_gone() {
    let homes = [Home::new(), Home::new()];
    let master = Server::start(homes[0].broker().args(["--set", "httpPort=0"]));
    let follow = format!("brokerRole=SLAVE,brokerId=1,haMasterAddress={}", master.printed_address("for slaves"));
    let slave = Server::start(homes[1].broker().args(["--set", &follow]));
    let kinds = async || master.http().column("GET /api/doctor", "findings", "kind").await;
    eventually("the slave follows", async || master.log().contains("slave 1 has connected")).await;
    assert!(!kinds().await.contains(&"silent-replica".into()));
    slave.kill();
    eventually("it is missed", async || kinds().await.contains(&"silent-replica".into())).await;
}
