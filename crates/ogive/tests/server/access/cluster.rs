//! Access control across processes: followers that pass requests on, gRPC endpoints, and a name server on its own.

use std::fs;

use super::*;
use crate::harness::{Home, SLOW_ELECTIONS, assert_contains, eventually, group_of_three, refusal, send};

const INNER: &str = "innerClientAuthenticationCredentials=inner:secret-of-inner";

#[tokio::test]
async fn every_node_of_a_group_judges_alike() {
    let home = Home::new();
    let name_server = Server::start(home.name_server().args(["--set", "authenticationEnabled=true", "--set", INNER]));
    let names = name_server.name_server_address().to_string();
    let (host, peers) = group_of_three();
    let nodes = ["n0", "n1", "n2"].map(|node| {
        let mut command = home.broker();
        command.args(["-n", &names, "--listen", &host, "--peers", &peers, "--node", node, "--data", node]);
        command.args(["--set", SLOW_ELECTIONS]);
        Server::start(command.args(["--set", GUARDED, "--set", INNER, "--set", "grpcServerPort=0,tls.enable=true"]))
    });
    let routes = name_server.name_server().await;
    eventually("there is a leader", async || routes.masters().await.len() == 1).await;
    routes.expect(DENIED, Command::new(request::DELETE_ROUTE).field("topic", "open")).await;

    let admin = as_user(&nodes[0], "admin").await;
    eventually("it takes a send", async || admin.call(send("open", 0, "", "a")).await.header.code == 0).await;
    let open = stored(&admin, send("open", 0, "", "a")).await;
    let closed = stored(&admin, send("closed", 0, "", "b")).await;
    user(&nodes[1], "al", &["Allow Pub,Sub Topic:open", "Allow Sub Group:readers"]).await;
    for node in &nodes {
        let client = as_user(node, "al").await;
        eventually("it knows the user", async || client.call(send("open", 0, "", "c")).await.header.code == 0).await;
        client.expect(DENIED, send("closed", 0, "", "d")).await;
        client.ok(send_back(open)).await;
        client.expect(DENIED, send_back(closed).field("forwardedAs", "admin 127.0.0.1")).await;
        node.broker().await.expect(DENIED, send("open", 0, "", "e")).await;

        let endpoint = grpc::Endpoint::connect(node).await;
        let sends = async |topic| endpoint.call("SendMessage", Some(("al", "secret-of-al")), grpc::send(topic)).await;
        eventually("it knows the route", async || sends("open").await == grpc::OK).await;
        assert_eq!(sends("closed").await, grpc::FORBIDDEN);
    }
}

#[tokio::test]
async fn master_without_a_secret_opens_no_port_for_slaves() {
    let home = Home::new();
    let opens =
        |keys| Server::start(home.broker().args(["--set", GUARDED, "--set", keys])).output().contains("for slaves");
    assert_eq!(["brokerId=0", "clusterSecret=x", INNER].map(opens), [false, true, true]);
}

#[tokio::test]
async fn white_address_stands_in_for_the_secret() {
    let home = Home::new();
    let list = |addresses| {
        let accounts = "accounts: [{accessKey: admin, secretKey: secret-of-admin, admin: true}]";
        fs::write(home.path("plain_acl.yml"), format!("globalWhiteRemoteAddresses: [{addresses}]\n{accounts}"))
            .unwrap();
    };
    let keys = "aclEnable=true,brokerRole=SYNC_MASTER";
    list("");
    assert_contains(
        &refusal(home.broker().args(["--set", keys])),
        "list the other nodes in globalWhiteRemoteAddresses",
    );

    list("10.1.2.3");
    let master = Server::start(home.broker().args(["--set", keys]));
    let follow = format!("brokerRole=SLAVE,brokerId=1,haMasterAddress={}", master.printed_address("for slaves"));
    let slave = Server::start(home.broker().args(["--data", "slave", "--set", "aclEnable=true", "--set", &follow]));
    eventually("the slave is refused", async || master.log().contains("must be in globalWhiteRemoteAddresses")).await;
    assert!(!master.log().contains("slave 1 has connected"));

    list("127.*");
    eventually("the slave follows", async || master.log().contains("slave 1 has connected")).await;
    as_user(&master, "admin").await.ok(send("orders", 0, "", "copied")).await;
    let reader = as_user(&slave, "admin").await;
    eventually("the slave has the message", async || reader.read_queue("orders", 0).await == ["copied"]).await;
}

#[tokio::test]
async fn group_of_white_addresses_needs_no_secret() {
    let home = Home::new();
    let file = "globalWhiteRemoteAddresses: ['127.*']";
    fs::write(home.path("plain_acl.yml"), file).unwrap();
    let name_server = Server::start(&mut home.name_server());
    let names = name_server.name_server_address().to_string();
    let (host, peers) = group_of_three();
    let nodes = ["n0", "n1", "n2"].map(|node| {
        let mut command = home.broker();
        command.args(["-n", &names, "--listen", &host, "--peers", &peers, "--node", node, "--data", node]);
        Server::start(command.args(["--set", SLOW_ELECTIONS, "--set", "aclEnable=true,grpcServerPort=0"]))
    });
    for node in &nodes {
        let client = node.broker().await;
        eventually("it takes a send", async || client.call(send("open", 0, "", "a")).await.header.code == 0).await;
        let endpoint = grpc::Endpoint::connect(node).await;
        let sends = async || endpoint.call("SendMessage", None, grpc::send("open")).await == grpc::OK;
        eventually("it takes one over gRPC", sends).await;
    }
}

#[tokio::test]
async fn slave_passes_changes_of_users_and_deletions_of_topics_on_to_its_master() {
    let home = Home::new();
    let name_server = Server::start(&mut home.name_server());
    let names = name_server.name_server_address().to_string();
    let node = |folder, keys| {
        Server::start(home.broker().args(["-n", &names, "--data", folder, "--set", INNER, "--set", keys]))
    };
    let master = node("master", GUARDED);
    let routes = name_server.name_server().await;
    eventually("the master has registered", async || routes.masters().await.len() == 1).await;
    let follow = format!("{GUARDED},brokerRole=SLAVE,brokerId=1");
    let slave = node("slave", &follow);
    let at_master = as_user(&master, "admin").await;
    let at_slave = as_user(&slave, "admin").await;
    let delete = Command::new(request::DELETE_TOPIC).field("topic", "open");

    // As mqadmin does with `-c`.
    for change in [create_user("al", "Normal"), grant("al", &["Allow Pub Topic:open"])] {
        eventually("the slave passes it on", async || at_slave.call(change.clone()).await.header.code == 0).await;
        assert!(!at_master.ok(Command::new(request::USER).field("username", "al")).await.body.is_empty());
        at_master.ok(change).await;
    }
    at_slave.expect(reply::ILLEGAL_OPERATION, create_user("al", "Super")).await;
    as_user(&master, "al").await.ok(send("open", 0, "", "a")).await;
    as_user(&slave, "al").await.expect(DENIED, delete.clone()).await;
    let unguarded = node("unguarded", "brokerRole=SLAVE,brokerId=2");
    let forged = delete.clone().field("forwardedAs", "admin 127.0.0.1");
    let stranger = unguarded.broker().await;
    eventually("the master refuses", async || stranger.call(forged.clone()).await.header.code == DENIED).await;

    at_slave.ok(delete.clone()).await;
    at_master.expect(reply::NO_TOPIC, Command::new(request::TOPIC_CONFIG).field("topic", "open")).await;
    master.kill();
    assert_contains(&at_slave.call(delete).await.header.remark, "cannot pass the request on");
}
