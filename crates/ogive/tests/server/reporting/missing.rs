//! With a broker group, a master or a name server dead, nothing passes for whole.

use ogive_client::admin::UserInfo;
use ogive_client::{Client, Error};
use ogive_protocol::code::request;
use rustix::process::Signal;

use super::*;
use crate::harness::{PATIENCE, dead_address, offset, send};

/// Two groups with the topic `orders`, a message in each, the group `readers` before both, and the user `shop`.
async fn east_and_west(cluster: &Cluster) -> (Server, Server) {
    let brokers = (cluster.broker("east").await, cluster.broker("west").await);
    cluster.ok("topic create orders --queues 1");
    cluster.ok("user add shop --send orders");
    for (broker, body) in [(&brokers.0, "from east"), (&brokers.1, "from west")] {
        let client = broker.broker().await;
        client.ok(send("orders", 0, "KEYS\x01k", body)).await;
        client.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 0)).await;
    }
    eventually("both lags count", async || cluster.shell.json("group list")[0]["lag"] == 2).await;
    brokers
}

#[tokio::test]
async fn every_command_says_that_a_dead_group_is_missing() {
    let cluster = Cluster::new();
    let (east, west) = east_and_west(&cluster).await;
    cluster.kill(west).await;

    let (code, findings) = cluster.doctor("");
    assert_eq!(code, 1);
    assert_contains(&findings.concat(), "missing-broker: No node of the broker group west");
    assert!(east.http().column("GET /api/doctor", "findings", "kind").await.contains(&"missing-broker".into()));
    assert_eq!(cluster.partial("tail orders --no-follow --raw", "west"), "from east\n");
    assert_contains(&cluster.partial("group list --json", "west"), r#""lag":1"#);
    assert_contains(&cluster.partial("cluster show", "west"), "missing");
    assert_contains(&cluster.partial("user disable shop", "west"), "disabled user shop");
    assert_contains(&cluster.ok("user show shop --broker east"), "disabled");
    for line in [
        "topic list",
        "topic show orders",
        "topic show perhaps-on-west",
        "topic create new",
        "topic create perhaps-on-west --if-absent",
        "topic update orders --queues 2",
        "group show readers",
        "group update readers --max-retries 3",
        "group pause readers",
        "group resume readers",
        "group reset readers orders --to start --yes",
        "group skip readers orders --yes",
        "dlq list",
        "dlq list readers",
        "dlq redrive readers",
        "dlq purge readers --yes",
        "message find orders k",
        "message show nothing",
        "timer list",
        "timer cancel orders ABC --yes",
        "transaction list",
        "transaction commit orders ABC --yes",
        "filter list",
        "user list",
        "user add new",
        "user allow shop --consume orders",
        "user revoke shop Topic:orders",
        "user password shop",
        "user delete shop --yes",
        "group delete readers --yes",
        "topic purge orders --yes",
        "topic delete orders --yes",
        "cluster drain west",
    ] {
        cluster.partial(line, "west");
    }
    assert_eq!(cluster.run("topic show perhaps-on-west --broker east").code, 3);
}

#[tokio::test]
async fn a_group_is_missed_through_restarts_of_the_name_server_until_it_is_forgotten() {
    let cluster = Cluster::new();
    let (east, west) = east_and_west(&cluster).await;
    assert_contains(&cluster.run("cluster forget west --yes").notes, "stop it first");
    cluster.kill(west).await;
    // With every broker gone, only the name server's disk can remember.
    cluster.kill(east).await;
    let cluster = cluster.restart_name_server("orderMessageEnable=false");
    let east = cluster.broker("east").await;
    cluster.partial("topic list", "west");

    // A name server that has lost its disk learns it from a broker.
    let cluster = cluster.restart_name_server("kvConfigPath=empty.json");
    cluster.await_master(&east).await;
    eventually("west is missed again", async || cluster.run("topic list").notes.contains("west")).await;

    assert_eq!(cluster.run("cluster forget north --yes").code, 3);
    cluster.ok("cluster forget west --yes");
    cluster.ok("topic list");
    let cluster = cluster.restart_name_server("kvConfigPath=empty.json");
    cluster.await_master(&east).await;
    cluster.ok("topic list");

    let west = cluster.broker("west").await;
    cluster.kill(west).await;
    eventually("west belongs again", async || cluster.run("topic list").code == 4).await;
}

#[tokio::test]
async fn a_group_with_only_its_slave_is_missing() {
    let cluster = Cluster::new();
    let (_east, west) = east_and_west(&cluster).await;
    let mut slave = cluster.broker_command("west");
    let _slave = Server::start(slave.args(["--set", "brokerRole=SLAVE,brokerId=1,storePathRootDir=slave"]));
    eventually("the slave has registered", async || cluster.ok("cluster show").contains("slave")).await;
    cluster.kill(west).await;

    let (code, findings) = cluster.doctor("");
    assert_eq!(code, 1);
    assert_contains(&findings.concat(), "no-master: The broker group west");
    assert_contains(&cluster.partial("cluster show", "west"), "slave");
    assert_contains(&cluster.partial("user disable shop", "west"), "disabled user shop");
}

#[tokio::test]
async fn a_frozen_group_is_named_and_the_change_reaches_the_others() {
    let cluster = Cluster::new();
    let (east, _west) = east_and_west(&cluster).await;
    east.signal(Signal::STOP);
    let ran = cluster.run("user disable shop --timeout 5s");
    assert_eq!(ran.code, 5, "{ran:?}");
    assert_contains(&ran.notes, "leaves out east");
    assert_contains(&cluster.ok("user show shop --broker west"), "disabled");
}

#[tokio::test]
async fn a_dead_name_server_is_named_and_stops_no_command() {
    let cluster = Cluster::new();
    let (_held, dead) = dead_address();
    let both = format!("{dead};{}", cluster.address());
    let mut command = cluster.home.broker();
    let _broker = cluster.start(command.args(["-n", &both])).await;

    let (code, findings) = cluster.doctor(&format!("-n {both}"));
    assert_eq!(code, 1);
    assert_contains(&findings.concat(), &format!("unreachable-name-server: The name server {dead}"));
    // The broker knows of it even where the command does not.
    eventually("the broker tells", async || cluster.doctor("").1.concat().contains(&dead.to_string())).await;
    cluster.partial(&format!("cluster show -n {both}"), &dead.to_string());
    cluster.ok(&format!("topic create orders -n {both}"));
    cluster.ok(&format!("topic delete orders --yes -n {both}"));
}

#[tokio::test]
async fn the_library_fails_with_what_is_missing_unless_it_is_told_to_go_on() {
    let cluster = Cluster::new();
    let (_east, west) = east_and_west(&cluster).await;
    cluster.kill(west).await;
    let admin = Client::builder(cluster.address()).timeout(PATIENCE).connect().await.unwrap().admin();
    let disabled = UserInfo { username: "shop".into(), user_status: Some("disable".into()), ..UserInfo::default() };
    for error in [
        admin.progress("readers", None).await.unwrap_err(),
        admin.brokers().await.unwrap_err(),
        admin.put_user(&disabled).await.unwrap_err(),
    ] {
        let Error::Partial { missing, reached } = error else { panic!("{error}") };
        assert_eq!((missing.len(), &*missing[0].name, reached.len()), (1, "west", 0));
    }
    assert_contains(&cluster.ok("user show shop --broker east"), "enabled");

    let partial = admin.partial();
    assert_eq!(partial.progress("readers", None).await.unwrap().len(), 1);
    assert_eq!(partial.missing()[0].name, "west");
}

#[tokio::test]
async fn a_tail_names_messages_that_no_route_leads_to() {
    let cluster = Cluster::new();
    let _brokers = east_and_west(&cluster).await;
    cluster.ok("topic update orders --access write-only --broker west");
    cluster.await_route("orders", &[("east", 6), ("west", 2)]).await;
    assert_eq!(cluster.partial("tail orders --no-follow --raw", "messages on west"), "from east\n");
}
