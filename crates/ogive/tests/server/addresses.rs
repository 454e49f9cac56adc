//! Where a server listens, and which address it tells clients.

use std::net::SocketAddr;

use ogive_protocol::code::pull_flag::SUBSCRIPTION;

use crate::harness::{Client, Home, Server, eventually, messages, own_host, own_port, pull, send};

/// Checks the route, the offset id and the store host that a client gets through `ip`.
async fn check_through(server: &Server, ip: &str) {
    let at = |listening: SocketAddr| SocketAddr::new(ip.parse().unwrap(), listening.port());
    let address = at(server.broker_address());
    let masters = Client::connect(at(server.name_server_address())).await.masters().await;
    assert_eq!(masters, [format!("{ip}:{}", address.port())]);

    let client = Client::connect(address).await;
    let sent = client.ok(send("orders", 0, "", "hello")).await.header.fields;
    let pulled = client.ok(pull("orders", 0, sent.required("queueOffset").unwrap(), SUBSCRIPTION)).await;
    let message = messages(&pulled)[0];
    assert_eq!((message.store_host, message.born_host), (address, client.0.local_address()));
    assert_eq!(sent.get("msgId"), Some(&*message.offset_id()));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_client_gets_the_interface_that_it_came_through() {
    let server = Server::with(&["--listen", "0.0.0.0"]);
    check_through(&server, "127.0.0.1").await;
    check_through(&server, "127.0.0.2").await;
    crate::harness::assert_contains(&server.log(), "nothing authenticates");
}

#[tokio::test]
async fn ipv6_works() {
    check_through(&Server::with(&["--listen", "[::1]"]), "::1").await;
}

#[tokio::test]
async fn ipv6_wildcard_takes_both_families() {
    let server = Server::with(&["--listen", "::"]);
    check_through(&server, "::1").await;
    check_through(&server, "127.0.0.1").await;
}

#[tokio::test]
async fn broker_registers_over_ipv6_with_or_without_brackets() {
    for host in ["[::1]", "::1"] {
        let home = Home::new();
        let name_server = Server::start(home.name_server().args(["--listen", "::1"]));
        let address = format!("{host}:{}", name_server.name_server_address().port());
        let broker = Server::start(home.broker().args(["--listen", "::1", "-n", &address]));
        let routes = name_server.name_server().await;
        let expected = [format!("::1:{}", broker.broker_address().port())];
        eventually("it has registered", async || routes.masters().await == expected).await;
    }
}

#[tokio::test]
async fn advertised_name_keeps_the_port_that_is_listened_on() {
    let server = Server::with(&["--advertise", "localhost"]);
    assert_eq!(server.name_server().await.masters().await, [format!("localhost:{}", server.broker_address().port())]);
}

#[tokio::test]
async fn broker_also_serves_the_port_two_below() {
    let host = own_host();
    let port = own_port();
    let _server = Server::with(&["--listen", &host.to_string(), "--set", &format!("listenPort={port}")]);
    Client::connect(SocketAddr::from((host, port - 2))).await.ok(send("orders", 0, "", "hello")).await;
}
