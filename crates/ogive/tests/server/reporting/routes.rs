//! Routes say what the brokers have, and a broker knows whether it is in them.

use ogive_protocol::body::perm::READ_WRITE;
use ogive_protocol::body::{Registration, TopicConfig, TopicTable};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::signature::Credentials;

use super::*;

const INNER: &str = "innerClientAuthenticationCredentials=inner:secret";

#[tokio::test]
async fn a_topic_that_is_deleted_over_http_leaves_the_routes() {
    let cluster = Cluster::new();
    let east = cluster.broker("east").await;
    let west = cluster.broker("west").await;
    cluster.ok("topic create orders");
    cluster.await_route("orders", &[("east", READ_WRITE), ("west", READ_WRITE)]).await;
    east.http().ok("DELETE /api/topics/orders").await;
    cluster.await_route("orders", &[("west", READ_WRITE)]).await;
    west.broker().await.ok(Command::new(request::DELETE_TOPIC).field("topic", "orders")).await;
    cluster.await_route("orders", &[]).await;
}

#[tokio::test]
async fn a_deletion_that_a_name_server_missed_is_made_up_for() {
    let cluster = Cluster::new();
    // The last master had the topic, and a slave keeps the group in the routes.
    let routes = cluster.shell.server.name_server().await;
    for id in [0, 1] {
        let topic_config_table = ["stale", "other"].map(|name| (name.into(), TopicConfig::new(name, 1))).into();
        let table = TopicTable { topic_config_table, ..TopicTable::default() };
        let register = Command::new(request::REGISTER_BROKER).field("clusterName", "DefaultCluster");
        let register =
            register.field("brokerName", "east").field("brokerId", id).field("brokerAddr", format!("old:{id}"));
        routes.ok(register.json(&Registration { topic_config_serialize_wrapper: table, ..Default::default() })).await;
    }
    cluster.await_route("stale", &[("east", READ_WRITE)]).await;
    let _east = cluster.broker("east").await;
    cluster.await_route("stale", &[]).await;
}

#[tokio::test]
async fn a_super_user_deletes_topics_and_groups_on_a_secured_cluster() {
    let cluster = Cluster::with(&format!("authenticationEnabled=true,{INNER}"));
    let secured = format!("authorizationEnabled=true,initAuthenticationUser=admin:password,{INNER}");
    let _east = cluster.start(cluster.broker_command("east").args(["--set", &secured])).await;
    let as_admin = |line: &str| cluster.ok(&format!("{line} --user admin --password password"));
    as_admin("topic create orders");
    as_admin("group update billing --create");
    let routes = cluster.shell.server.name_server().await;
    let delete_route = Command::new(request::DELETE_ROUTE).field("topic", "orders");
    let delete_route = Credentials::new("admin", "password").sign(&delete_route);
    routes.expect(reply::NO_PERMISSION, delete_route.clone()).await;

    as_admin("topic delete orders --yes");
    as_admin("group delete billing --yes");
    cluster.await_route("orders", &[]).await;
    assert_eq!(cluster.run("group show billing --user admin --password password").code, 3);
    // As mqadmin goes on to do.
    routes.ok(delete_route).await;
}

#[tokio::test]
async fn a_broker_is_ready_only_while_a_name_server_accepts_it() {
    let cluster = Cluster::with(&format!("authenticationEnabled=true,{INNER}"));
    let broker = Server::start(&mut cluster.broker_command("east"));
    let http = broker.http();
    http.refused("GET /readyz", "", 503, "no name server").await;
    assert_eq!(http.ask("GET /healthz", "").await.0, 200);

    let cluster = cluster.restart_name_server("authenticationEnabled=false");
    eventually("it is ready", async || http.ask("GET /readyz", "").await.0 == 200).await;
    drop(cluster.shell);
    eventually("it is not ready", async || http.ask("GET /readyz", "").await.0 == 503).await;
}
