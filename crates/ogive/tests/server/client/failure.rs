//! These always start servers of their own, to be able to stop them.

use std::time::Duration;

use ogive_client::{Client, Durability, Error};
use rustix::process::Signal;

use super::support::*;
use crate::harness::{Home, Server, dead_address};

struct Cluster {
    home: Home,
    name_server: Server,
    address: String,
}

impl Cluster {
    fn new() -> Self {
        let home = Home::new();
        let name_server = Server::start(&mut home.name_server());
        Self { address: name_server.name_server_address().to_string(), name_server, home }
    }

    /// Returns once it has registered. Its folder is named after its name and its id.
    async fn broker(&self, name: &str, id: i64, role: &str) -> Server {
        let own = format!("brokerName={name},brokerId={id},brokerRole={role},storePathRootDir={name}{id}");
        let broker = Server::start(self.home.broker().args(["-n", &self.address, "--set", &own]));
        let admin = self.client().await.admin();
        let address = broker.broker_address().to_string();
        eventually(async || admin.brokers().await.is_ok_and(|all| all.iter().any(|one| one.address == address))).await;
        broker
    }

    async fn master(&self, name: &str) -> Server {
        self.broker(name, 0, "ASYNC_MASTER").await
    }

    async fn client(&self) -> Client {
        builder(&self.address).connect().await.unwrap()
    }
}

#[tokio::test]
async fn sends_go_around_a_dead_broker() {
    let cluster = Cluster::new();
    let doomed = cluster.master("a").await;
    let _other = cluster.master("b").await;
    let scene = Scene::at(&cluster.address, 2).await;
    let queue = scene.client.send(scene.message("first").select_queue(|_| 0)).await.unwrap().queue;
    doomed.kill();
    for number in 0..8 {
        assert_eq!(scene.client.send(scene.message(number)).await.unwrap().queue.broker_name, "b");
    }
    let error = scene.client.send(scene.message("pinned").queue(queue)).await.unwrap_err();
    assert!(matches!(error.cause(), Error::Unreachable { .. }) && !error.may_be_stored(), "{error}");
}

#[tokio::test]
async fn submit_waits_for_room_while_the_broker_reads_nothing() {
    let server = Server::plain();
    let scene = Scene::at(&server.name_server_address().to_string(), 1).await;
    let client = builder(&scene.address).compression(None, 0).connect().await.unwrap();
    client.send(scene.message("connects")).await.unwrap();
    server.signal(Signal::STOP);
    let submit = || tokio::time::timeout(Duration::from_secs(1), client.submit(scene.message("x".repeat(1 << 20))));
    let mut sendings = Vec::new();
    while let Ok(sending) = submit().await {
        sendings.push(sending);
        assert!(sendings.len() < 200, "submit never waits");
    }

    server.signal(Signal::CONT);
    for sending in sendings {
        sending.await.unwrap();
    }
}

#[tokio::test]
async fn a_send_whose_answer_is_lost_comes_back_whole_as_perhaps_stored() {
    let server = Server::plain();
    let scene = Scene::at(&server.name_server_address().to_string(), 1).await;
    scene.send(["connects"]).await;
    server.signal(Signal::STOP);
    let sending = scene.client.submit(scene.message("x").tag("paid")).await;
    server.kill();
    let error = sending.await.unwrap_err();
    assert!(error.may_be_stored(), "{error}");
    let message = error.into_message();
    assert!(message.body() == "x" && message.id().is_some());
    assert!(message.properties().any(|pair| pair == ("TAGS", "paid")));
}

#[tokio::test]
async fn a_broker_that_hangs_costs_one_timeout_and_is_then_avoided() {
    let cluster = Cluster::new();
    let frozen = cluster.master("a").await;
    let _other = cluster.master("b").await;
    let scene = Scene::at(&cluster.address, 2).await;
    let hasty = builder(&cluster.address).timeout(Duration::from_secs(10)).retries(0).connect().await.unwrap();
    eventually(async || hasty.send(scene.message("connects").select_queue(|_| 0)).await.is_ok()).await;
    frozen.signal(Signal::STOP);
    let error = hasty.send(scene.message("x").select_queue(|_| 0)).await.unwrap_err();
    assert!(matches!(error.cause(), Error::Unanswered { .. }), "{error}");
    for number in 0..4 {
        assert_eq!(hasty.send(scene.message(number)).await.unwrap().queue.broker_name, "b");
    }
}

#[tokio::test]
async fn a_consumer_reads_from_the_slave_when_the_master_is_gone() {
    let cluster = Cluster::new();
    let master = cluster.broker("a", 0, "SYNC_MASTER").await;
    let scene = Scene::at(&cluster.address, 1).await;
    let durability = async |body| scene.client.send(scene.message(body)).await.unwrap().durability;
    assert_eq!(durability("alone").await, Durability::NoSlave);
    let _slave = cluster.broker("a", 1, "SLAVE").await;
    eventually(async || durability("copied").await == Durability::Confirmed).await;
    master.kill();
    let mut consumer = scene.member().start().await.unwrap();
    assert_eq!(take(&mut consumer, 2).await, ["alone", "copied"]);
    consumer.shutdown().await.unwrap();
}

#[tokio::test]
async fn clients_follow_a_broker_to_its_new_address() {
    let cluster = Cluster::new();
    let old = cluster.master("a").await;
    let scene = Scene::at(&cluster.address, 1).await;
    let mut consumer = scene.member().start().await.unwrap();
    old.stop();
    let _new = cluster.master("a").await;
    eventually(async || scene.client.send(scene.message("x")).await.is_ok()).await;
    assert_eq!(take(&mut consumer, 1).await, ["x"]);
    eventually(async || scene.client.admin().members(&scene.group).await.unwrap().len() == 1).await;
}

#[tokio::test]
async fn the_first_send_to_a_topic_follows_a_broker_that_has_moved() {
    let cluster = Cluster::new();
    let old = cluster.master("a").await;
    let scene = Scene::at(&cluster.address, 0).await;
    // The route is borrowed for a send that is refused, and so creates nothing.
    scene.client.send_batch(vec![scene.message("x".repeat(5 << 20))]).await.unwrap_err();
    old.stop();
    let _new = cluster.master("a").await;
    eventually(async || scene.client.send(scene.message("x")).await.is_ok()).await;
}

#[tokio::test]
async fn traffic_outlives_the_name_servers() {
    let cluster = Cluster::new();
    let _broker = cluster.master("a").await;
    let (_held, gone) = dead_address();
    let scene = Scene::at(&format!("{gone};{}", cluster.address), 1).await;
    let mut consumer = scene.member().start().await.unwrap();
    cluster.name_server.kill();
    scene.send(["x"]).await;
    assert_eq!(take(&mut consumer, 1).await, ["x"]);
    assert!(matches!(Client::connect(&cluster.address).await, Err(Error::Unreachable { .. })));
}
