//! What an operator is told of requests that cannot be parsed or are not supported.

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::harness::{Client, Home, Raw, Server, Shell, assert_contains, eventually, offset, send};

const UNKNOWN: i32 = 4711;

/// The doctor's findings about requests, each as `KIND at NODE: REQUEST xCOUNT`.
fn findings(shell: &Shell) -> Vec<String> {
    let output = shell.output("doctor --json", b"");
    let findings: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let mut lines = Vec::new();
    for finding in findings.iter().filter(|finding| finding["values"]["request"].is_string()) {
        let [kind, node, request, count] =
            [&finding["kind"], &finding["node"], &finding["values"]["request"], &finding["values"]["count"]]
                .map(|text| text.as_str().unwrap());
        lines.push(format!(
            "{kind} at {}: {request} x{count}",
            node.rsplit_once(' ').unwrap().0.trim_end_matches(" at")
        ));
    }
    lines.sort();
    lines
}

#[tokio::test]
async fn each_kind_is_logged_once_counted_and_found_by_the_doctor() {
    let shell = Shell::at(Server::with(&["--set", "brokerName=one"]));
    let server = &shell.server;
    assert_eq!(findings(&shell), [""; 0]);
    for _ in 0..3 {
        let client = server.broker().await;
        client.expect(reply::NOT_SUPPORTED, Command::new(UNKNOWN)).await;
        client.expect(reply::INVALID_PARAMETER, Command::new(request::HEARTBEAT).body("{\"clientID\":")).await;
        client.expect(reply::INVALID_PARAMETER, Command::new(request::MAX_OFFSET)).await;
        client.expect(reply::INVALID_PARAMETER, send("orders", 0, "", "x").field("g", "noon")).await;
        // These were understood.
        client.expect(reply::INVALID_PARAMETER, send("two words", 0, "", "x")).await;
        let no_offset = offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", -1);
        client.expect(reply::INVALID_PARAMETER, no_offset).await;
        assert_eq!(server.name_server().await.route("absent").await, None);
        let mut raw = Raw::connect(server.broker_address());
        raw.write(b"GET / HTTP/1.1\r\n\r\n");
        assert_eq!(raw.code(), None);
    }
    let expected = [
        "malformed-request at one: a frame x3",
        "malformed-request at one: request 30 x3",
        "malformed-request at one: request 310 x3",
        "malformed-request at one: request 34 x3",
        "unsupported-request at one: request 4711 x3",
    ];
    assert_eq!(findings(&shell), expected);
    let log = server.log();
    assert_eq!(log.matches("repeats are only counted").count(), expected.len(), "{log}");
    assert_contains(&log, "request 4711 from 127.0.0.1 (");
    let (_, metrics) = server.http().ask("GET /metrics", "").await;
    let counts = metrics.lines().filter(|line| line.starts_with("ogive_unhandled_requests_total"));
    let counts: Vec<_> = counts.map(|line| line.split_once("reason=").unwrap().1).collect();
    assert_eq!(counts, ["\"malformed\"} 12", "\"unsupported\"} 3"]);
}

#[tokio::test]
async fn those_of_a_name_server_are_found_once_however_many_brokers_there_are() {
    let home = Home::new();
    let shell = Shell::at(Server::start(&mut home.name_server()));
    let address = shell.server.name_server_address();
    let _brokers = ["one", "two"].map(|name| {
        let keys = format!("brokerName={name},storePathRootDir={name}");
        Server::start(home.broker().args(["-n", &address.to_string(), "--set", &keys]))
    });
    let client = Client::connect(address).await;
    eventually("both have registered", async || client.masters().await.len() == 2).await;
    client.expect(reply::NOT_SUPPORTED, Command::new(UNKNOWN)).await;
    client.expect(reply::ERROR, Command::new(request::ROUTE)).await;
    let expected = [
        "malformed-request at the name server: request 105 x1",
        "unsupported-request at the name server: request 4711 x1",
    ];
    assert_eq!(findings(&shell), expected);
}
