//! No list names a topic or a group that its caller is denied.

use base64::Engine;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::signature::Credentials;
use ogive_remoting::Dialer;

use super::*;
use crate::harness::{Client, Http, PATIENCE, heartbeat, pull, send};

const GUARDED: &str = "authorizationEnabled=true,initAuthenticationUser=admin:password,transactionTimeOut=3600000";
const AS_ADMIN: &str = "--user admin --password password";
/// In the names of all that is denied.
const SECRET: &str = "secret";

async fn sign_in(address: std::net::SocketAddr, user: &str) -> Client {
    let dialer = Dialer::default().signing(Credentials::new(user, "password"));
    Client(dialer.connect(&address.to_string(), PATIENCE, |_| ()).await.unwrap())
}

fn http_as(server: &Server, user: &str) -> Http {
    let pair = base64::engine::general_purpose::STANDARD.encode(format!("{user}:password"));
    server.http().with(&format!("Authorization: Basic {pair}"))
}

/// The user `viewer`, who may see all but the secrets, and what the lists can hold of a secret topic and an open one.
async fn fill(shell: &Shell, admin: &Client) {
    shell.quietly(&format!("user add viewer --view --password-from - {AS_ADMIN}"), b"password");
    shell.quietly(&format!("user deny viewer --on Topic:secret=All --on Group:secret-*=All {AS_ADMIN}"), b"");
    for topic in [SECRET, "open"] {
        admin.ok(send(topic, 0, "", "hello")).await;
        admin.ok(send(topic, 0, &format!("TIMER_DELAY_SEC\x013600\x02KEYS\x01{topic}-key"), "later")).await;
        admin.ok(send(topic, 0, "TRAN_MSG\x01true\x02PGROUP\x01shop", "half")).await;
        for group in ["readers", "secret-readers"] {
            let commit = Command::new(request::COMMIT_OFFSET).field("consumerGroup", group).field("topic", topic);
            admin.ok(commit.field("queueId", 0).field("commitOffset", 0)).await;
        }
    }
    admin.ok(send("%DLQ%secret-readers", 0, "", "dead")).await;
    admin.ok(heartbeat("one", SECRET, "*")).await;
    admin.ok(pull(SECRET, 0, 0, 0).field("subVersion", 1)).await;
}

/// Checks that the administrator's answer has a secret, and the viewer's none.
/// The viewer is shown no secret, and still the name that is `kept`.
async fn assert_filtered(what: &str, kept: &str, ask: impl AsyncFn(&str) -> String) {
    eventually(&format!("{what} has a secret"), async || ask("admin").await.contains(SECRET)).await;
    let shown = ask("viewer").await;
    assert!(!shown.contains(SECRET), "{what} shows {shown}");
    assert!(shown.contains(kept), "{what} hides too much: {shown}");
}

#[tokio::test]
async fn every_list_leaves_out_what_is_denied() {
    let shell = Shell::at(Server::with(&["--set", GUARDED]));
    let server = &shell.server;
    let admin = sign_in(server.broker_address(), "admin").await;
    fill(&shell, &admin).await;

    let of_readers = |code| Command::new(code).field("consumerGroup", "readers");
    for (address, question) in [
        (server.broker_address(), Command::new(request::LIST_TIMERS).field("maxNum", 10)),
        (server.broker_address(), Command::new(request::LIST_TRANSACTIONS).field("maxNum", 10)),
        (server.broker_address(), Command::new(request::DEAD_LETTER_QUEUES)),
        (server.broker_address(), Command::new(request::ALL_TOPICS)),
        (server.broker_address(), Command::new(request::ALL_GROUPS)),
        (server.broker_address(), Command::new(request::ALL_PROGRESS)),
        (server.broker_address(), Command::new(request::TOPIC_GROUPS).field("topic", "open")),
        (server.broker_address(), of_readers(request::GROUP_PROGRESS)),
        (server.broker_address(), of_readers(request::CONSUMER_CONNECTIONS)),
        (server.broker_address(), Command::new(request::DIAGNOSE).field("limits", "stuckAfterMs=0")),
        (server.broker_address(), Command::new(request::HOLDINGS)),
        (server.name_server_address(), Command::new(request::TOPIC_NAMES)),
    ] {
        let ask = async |user: &str| {
            String::from_utf8_lossy(&sign_in(address, user).await.ok(question.clone()).await.body).into_owned()
        };
        let kept = match question.header.code {
            request::ALL_GROUPS | request::TOPIC_GROUPS => "readers",
            request::CONSUMER_CONNECTIONS => "one",
            request::DEAD_LETTER_QUEUES | request::DIAGNOSE | request::HOLDINGS => "",
            _ => "open",
        };
        assert_filtered(&format!("request {}", question.header.code), kept, ask).await;
    }
    let position = &http_as(server, "admin").column("GET /api/topics/open/messages", "messages", "position").await[0];
    for path in [
        "/api/timers",
        "/api/transactions",
        "/api/dead-letters",
        "/api/topics?system=true",
        "/api/topics/open",
        &format!("/api/topics/open/messages/{position}"),
        "/api/groups",
        "/api/groups/readers",
        "/api/doctor?stuckAfterMs=0",
        "/metrics",
    ] {
        let ask = async |user: &str| {
            let (status, body) = http_as(server, user).ask(&format!("GET {path}"), "").await;
            assert_eq!(status, 200, "{path}: {body}");
            body
        };
        let kept = match path {
            "/api/dead-letters" | "/api/doctor?stuckAfterMs=0" => "",
            _ if path.starts_with("/api/groups") || path.starts_with("/api/topics/open") => "readers",
            _ => "open",
        };
        assert_filtered(path, kept, ask).await;
    }

    // What is hidden takes no place in a list, and hidden errors are still errors.
    let viewer = "--user viewer --password password";
    assert_eq!(shell.json(&format!("timer list --limit 1 {viewer}"))[0]["keys"][0], "open-key");
    assert_eq!(shell.json(&format!("topic list {viewer}")).as_array().unwrap().len(), 1);
    let doctor = run(&shell, &format!("doctor --stuck-after 0s {viewer}"));
    assert_contains(&doctor.output, "error: hidden-findings");
    let figure = Command::new(request::FIGURE).field("statsName", "TOPIC_PUT_NUMS").field("statsKey", SECRET);
    for unfilterable in [figure, of_readers(request::CONSUMER_STATUS).field("clientId", "one")] {
        sign_in(server.broker_address(), "viewer").await.expect(reply::NO_PERMISSION, unfilterable).await;
    }

    let second = sign_in(server.broker_address(), "admin").await;
    second.ok(heartbeat("two", "open", "*")).await;
    let mixed = run(&shell, &format!("doctor {viewer}")).output;
    assert!(mixed.contains("hidden-findings") && !mixed.contains(SECRET), "{mixed}");

    shell.quietly(&format!("user deny viewer --consume open {AS_ADMIN}"), b"");
    assert_eq!(shell.json(&format!("timer list {viewer}")), serde_json::json!([]));
}

#[tokio::test]
async fn a_follower_passes_on_whose_list_it_is() {
    let cluster = Cluster::new();
    let nodes = cluster.failover_group("east", &["--set", GUARDED, "--set", "clusterSecret=x"]);
    eventually("there is a leader", async || cluster.run(&format!("topic create open {AS_ADMIN}")).code == 0).await;
    let leader = cluster.shell.server.name_server().await.masters().await.remove(0);
    let admin = sign_in(leader.parse().unwrap(), "admin").await;
    fill(&cluster.shell, &admin).await;
    for node in &nodes {
        for (path, kept) in [("/api/timers", "open"), ("/api/doctor?stuckAfterMs=0", "hidden-findings")] {
            let ask = async |user: &str| {
                let (status, body) = http_as(node, user).ask(&format!("GET {path}"), "").await;
                assert!(user == "admin" || status == 200, "{path}: {status} {body}");
                body
            };
            assert_filtered(path, kept, ask).await;
        }
        let list = Command::new(request::LIST_TIMERS).field("maxNum", 10);
        let ask = async |user: &str| {
            String::from_utf8_lossy(&sign_in(node.broker_address(), user).await.ok(list.clone()).await.body)
                .into_owned()
        };
        assert_filtered("the timers over Remoting", "open", ask).await;
    }
}
