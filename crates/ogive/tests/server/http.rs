//! Whether the program opens the port of the console and the HTTP API.

use crate::harness::{Home, Server};

#[tokio::test]
async fn broker_opens_the_port_only_when_asked() {
    let home = Home::new();
    assert!(!Server::start(&mut home.broker()).output().contains("console"));
    assert!(!Server::with(&["--set", "httpPort=off"]).output().contains("console"));
    Server::start(home.broker().args(["--set", "httpPort=0"])).http().ok("GET /api/overview").await;
}
