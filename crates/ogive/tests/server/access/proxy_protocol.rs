//! Load balancers that name their clients with the PROXY protocol.

use std::fs;
use std::io::Read;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::harness::{Home, Http, Raw, assert_contains, eventually, frame, messages, pull, send};

/// Connections on this machine come from loopback.
const TRUSTS_LOOPBACK: &str = "trustedProxies=127.0.0.0/8";
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

fn v1(client: &str) -> Vec<u8> {
    match client.contains(':') {
        true => format!("PROXY TCP6 {client} fd00::1 4711 10911\r\n").into(),
        false => format!("PROXY TCP4 {client} 10.9.9.9 4711 10911\r\n").into(),
    }
}

/// From port 4711, with an extension like the one that names an endpoint at AWS.
fn v2(client: [u8; 4]) -> Vec<u8> {
    [V2_SIGNATURE, &[0x21, 0x11, 0, 18], &client, &[10, 9, 9, 9, 0x12, 0x67, 0x2a, 0x9f, 0xea, 0, 3, 1, 2, 3]].concat()
}

/// The address of a load balancer that begins each connection to `server` with `header`.
async fn balancer(server: SocketAddr, header: Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut upstream = TcpStream::connect(server).await.unwrap();
            _ = upstream.write_all(&header).await;
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut upstream).await });
        }
    });
    address
}

async fn answers(server: SocketAddr, header: &[u8], question: &[u8]) -> bool {
    let mut stream = TcpStream::connect(server).await.unwrap();
    _ = stream.write_all(&[header, question].concat()).await;
    tokio::time::timeout(PATIENCE, stream.read_u8()).await.unwrap().is_ok()
}

/// The ports that serve a client behind `header`.
async fn open_ports(server: &Server, header: Vec<u8>) -> Vec<&'static str> {
    let remoting = frame(&Command::new(request::ROUTE).field("topic", "orders"));
    let grpc = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let mut open = Vec::new();
    for (port, question) in [("name server", &remoting), ("broker", &remoting), ("gRPC", &grpc)] {
        if answers(server.printed_address(port), &header, question).await {
            open.push(port);
        }
    }
    let http = Http::at(balancer(server.printed_address("console"), header).await);
    assert_eq!(http.ask("GET /healthz", "").await.0, 200);
    if http.ask("GET /api/topics", "").await.0 == 200 {
        open.push("console");
    }
    open
}

const ALL_PORTS: [&str; 4] = ["name server", "broker", "gRPC", "console"];

#[tokio::test]
async fn every_port_takes_both_versions_and_refuses_a_public_client() {
    for keys in ["traceOn=true", TRUSTS_LOOPBACK] {
        let server = Server::with(&["--set", keys]);
        let health_checks = [b"PROXY UNKNOWN\r\n".to_vec(), [V2_SIGNATURE, &[0x20, 0, 0, 0]].concat()];
        for header in [v1("10.1.2.3"), v1("fd00::7"), v2([10, 1, 2, 3])].into_iter().chain(health_checks) {
            assert_eq!(open_ports(&server, header).await, ALL_PORTS, "{keys}");
        }
        for header in [v1("203.0.113.7"), v1("2001:db8::7"), v2([203, 0, 113, 7])] {
            assert_eq!(open_ports(&server, header).await, [""; 0], "{keys}");
        }
        assert_contains(&server.log(), "refused a connection from 203.0.113.7");
    }
}

#[tokio::test]
async fn a_message_is_born_at_the_client_also_under_tls() {
    let server = Server::plain();
    let front = balancer(server.broker_address(), v2([10, 1, 2, 3])).await;
    let dialer = Dialer::tls_unverified(None).unwrap();
    let client = Client(dialer.connect(&front.to_string(), PATIENCE, |_| ()).await.unwrap());
    client.ok(send("orders", 0, "", "hello")).await;
    let pulled = client.ok(pull("orders", 0, 0, ogive_protocol::code::pull_flag::SUBSCRIPTION)).await;
    assert_eq!(messages(&pulled)[0].born_host.to_string(), "10.1.2.3:4711");
}

#[tokio::test]
async fn a_slave_follows_through_a_balancer() {
    let homes = [Home::new(), Home::new()];
    let master = Server::start(&mut homes[0].broker());
    let front = balancer(master.printed_address("for slaves"), v1("10.1.2.3")).await;
    let follow = format!("brokerRole=SLAVE,brokerId=1,haMasterAddress={front}");
    let slave = Server::start(homes[1].broker().args(["--set", &follow]));
    master.broker().await.ok(crate::harness::send("orders", 0, "", "copied")).await;
    let reader = slave.broker().await;
    let read = crate::harness::pull("orders", 0, 0, ogive_protocol::code::pull_flag::SUBSCRIPTION);
    eventually("it has the message", async || crate::harness::bodies(&reader.call(read.clone()).await) == ["copied"])
        .await;
}

#[test]
fn a_header_may_come_in_pieces_and_a_broken_one_is_refused() {
    let server = Server::plain();
    let question = frame(&Command::new(request::BROKER_STATUS));
    for header in [v1("10.1.2.3"), v2([10, 1, 2, 3])] {
        let mut raw = Raw::connect(server.broker_address());
        header.chunks(1).for_each(|byte| raw.write(byte));
        raw.write(&question);
        assert_eq!(raw.code(), Some(reply::SUCCESS));
    }
    let too_long = [V2_SIGNATURE, &[0x21, 0x11, 0xff, 0xff], &[0; 5000]].concat();
    for header in [b"PROXY TCP4 here there 1 2\r\n".to_vec(), [V2_SIGNATURE, &[0x31, 0x11, 0, 0]].concat(), too_long] {
        let mut raw = Raw::connect(server.broker_address());
        raw.write(&[header, question.clone()].concat());
        assert_eq!(raw.code(), None);
    }
    assert_contains(&server.log(), "its PROXY protocol header is malformed");
    // A client behind the balancer cannot add a header of its own.
    let mut raw = Raw::connect(server.broker_address());
    raw.write(&[v1("10.1.2.3"), v1("10.3.2.1"), question].concat());
    assert_eq!(raw.0.read(&mut [0]).unwrap_or(0), 0);
}

/// Whether `shop` at `client` may send to a topic, which must be the same over Remoting and HTTP.
async fn may_send(server: &Server, client: &str, topic: &str) -> bool {
    let front = balancer(server.broker_address(), v1(client)).await;
    let sent = sign_in(front, "shop", "secret-of-shop").await.call(send(topic, 0, "", "hello")).await;
    let http = Http::at(balancer(server.printed_address("console"), v1(client)).await);
    let http = http.with("Authorization: Basic c2hvcDpzZWNyZXQtb2Ytc2hvcA==");
    let (status, _) = http.ask(&format!("POST /api/topics/{topic}/messages"), "hello").await;
    assert_eq!(status == 403, sent.header.code == DENIED, "{client} {topic}");
    status != 403
}

#[tokio::test]
async fn a_named_address_always_narrows_a_grant_and_meets_one_only_from_a_trusted_proxy() {
    for (keys, is_trusted) in [("traceOn=true", false), (TRUSTS_LOOPBACK, true)] {
        let server = Server::with(&["--set", GUARDED, "--set", keys]);
        let grants = [
            "Allow Pub Topic:office 10.1.0.0/16",
            "Allow Pub Topic:machine 127.0.0.0/8",
            "Allow Pub Topic:open*",
            "Deny Pub Topic:open-to-most 10.6.6.6",
            "Deny Pub Topic:open-outside 127.0.0.0/8",
        ];
        user(&server, "shop", &grants).await;
        assert_eq!(may_send(&server, "10.1.2.3", "office").await, is_trusted);
        assert_eq!(may_send(&server, "10.1.2.3", "open-outside").await, is_trusted);
        assert!(!may_send(&server, "10.1.2.3", "machine").await);
        assert!(may_send(&server, "10.1.2.3", "open-to-most").await);
        assert!(!may_send(&server, "10.6.6.6", "open-to-most").await);
    }
}

#[tokio::test]
async fn a_named_address_meets_a_white_list_only_from_a_trusted_proxy() {
    for (white, keys, expected) in [
        ("10.1.2.3", "traceOn=true", DENIED),
        ("10.1.2.3", TRUSTS_LOOPBACK, reply::SUCCESS),
        // The balancer's place on the list is not its clients'.
        ("127.*.*.*", "traceOn=true", DENIED),
        ("127.*.*.*", TRUSTS_LOOPBACK, DENIED),
    ] {
        let home = Home::new();
        let file = format!("globalWhiteRemoteAddresses: [{white}]\naccounts: [{{accessKey: shop, secretKey: secret}}]");
        fs::write(home.path("plain_acl.yml"), file).unwrap();
        let server = Server::start(home.plain().args(["--set", "aclEnable=true", "--set", keys]));
        let client = Client::connect(balancer(server.broker_address(), v1("10.1.2.3")).await).await;
        client.expect(expected, send("orders", 0, "", "hello")).await;
    }
}
