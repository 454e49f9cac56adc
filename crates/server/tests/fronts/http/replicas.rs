//! The API of a shard that elects its leader.

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use serde_json::{Value, json};

use super::curl::Curl;
use super::{BILLING, SEND};
use crate::rig::{Node, Replicas, eventually};

async fn findings(http: &Curl) -> Vec<Value> {
    http.column("GET /api/doctor", "findings", "kind").await
}

#[tokio::test]
async fn any_replica_serves_the_api() {
    let Replicas { leader, followers, name_server: _name_server } = Replicas::start("").await;
    let nodes: [&Node; 3] = [&leader, &followers[0], &followers[1]];
    for node in nodes {
        Curl::to(node).send(SEND, "hello").await;
    }
    for node in nodes {
        let http = Curl::to(node);
        assert_eq!(http.ask("GET /readyz", "").await.0, 200);
        assert_eq!(http.column(&format!("{BILLING}/receive"), "messages", "body").await, ["hello"]);
        http.refused("GET /api/topics/none", "", 404, "does not exist").await;
        http.refused(&format!("{SEND}?property.TRAN_MSG=true"), "", 400, "TRAN_MSG").await;
        // Only the leader knows how the replicas are.
        assert!(!http.column("GET /api/cluster", "nodes", "state").await.contains(&json!("unknown")));
    }

    // A client's word for its user would be believed.
    leader.remoting().await.expect(reply::NOT_SUPPORTED, Command::new(request::RELAY_HTTP)).await;
}

#[tokio::test]
async fn receive_that_waits_at_a_follower_ends_without_an_error_when_the_leader_stops() {
    let Replicas { leader, followers, name_server: _name_server } = Replicas::start("").await;
    let http = Curl::to(&followers[0]);
    http.ok("PUT /api/topics/orders").await;
    let receive = format!("{BILLING}/receive?waitMs=20000");
    let stop = async {
        let has_arrived = async || Curl::to(&leader).ask("GET /api/groups/billing", "").await.0 == 200;
        eventually("the receive has created its group", has_arrived).await;
        leader.stop().await;
    };
    let (answer, ()) = tokio::join!(http.ok(&receive), stop);
    assert_eq!(answer["messages"], json!([]));
}

#[tokio::test]
async fn replicas_say_who_is_missing_and_the_last_one_shows_its_own_copy() {
    let Replicas { leader, followers: [lost, last], name_server: _name_server } = Replicas::start("").await;
    let http = Curl::to(&last);
    http.send(SEND, "hello").await;

    drop(lost);
    for node in [&leader, &last] {
        let is_missed = async || findings(&Curl::to(node)).await.contains(&json!("silent-replica"));
        eventually("a replica is missed", is_missed).await;
    }

    drop(leader);
    eventually("the last node is not ready", async || http.ask("GET /readyz", "").await.0 == 503).await;
    assert!(findings(&http).await.contains(&json!("no-leader")));
    let listed = last.remoting().await.call(Command::new(request::LIST_NODES)).await;
    assert_eq!(serde_json::from_slice::<Value>(&listed.body).unwrap()["leader"], Value::Null);
    assert_eq!(http.column("GET /api/topics", "items", "name").await, ["orders"]);
    http.refused(SEND, "", 503, "no leader").await;
}

#[tokio::test]
async fn follower_hides_the_requests_that_its_leader_quotes_from_a_user_who_may_not_see_all() {
    let guarded = "authorizationEnabled=true\ninitAuthenticationUser=admin:password\nclusterSecret=secret";
    let Replicas { leader, followers, name_server: _name_server } = Replicas::start(guarded).await;
    let admin = leader.remoting_as("admin", "password").await;
    let user = json!({ "username": "monitor", "password": "password", "userType": "Normal" });
    admin.ok(Command::new(request::CREATE_USER).body(user.to_string())).await;
    let grant = json!({ "resource": "Cluster:DefaultCluster", "actions": ["Get"], "decision": "Allow" });
    let acl = json!({ "subject": "User:monitor", "policies": [{ "entries": [grant] }] });
    admin.ok(Command::new(request::CREATE_ACL).body(acl.to_string())).await;
    admin.call(Command::new(request::HEARTBEAT).body("{\"a-secret-topic")).await;

    let follower = Curl::to(&followers[0]);
    assert!(findings(&follower.as_user("admin", "password")).await.contains(&json!("malformed-request")));
    let monitor = follower.as_user("monitor", "password");
    eventually("the follower has the grant", async || monitor.ask("GET /api/doctor", "").await.0 == 200).await;
    let shown = findings(&monitor).await;
    assert!(shown.contains(&json!("hidden-findings")) && !shown.contains(&json!("malformed-request")), "{shown:?}");
}
