//! What becomes of the gRPC and HTTP calls that are under way when a server stops.

use std::io::{Read, Write};

use h2::client::ResponseFuture;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::access::grpc::{self, Endpoint, framed, nest, resource, with_number};
use crate::harness::{Group, Home, Raw, SLOW_ELECTIONS, Server, assert_contains, eventually};

const NO_MESSAGE: i32 = 40401;

/// A receive of the group `readers` that may be held for a minute.
fn receive(topic: &str) -> Vec<u8> {
    let minute = with_number(Vec::new(), 1, 60);
    let queue = nest(&[(1, &resource(topic))]);
    with_number(nest(&[(1, &resource("readers")), (2, &queue), (5, &minute), (7, &minute)]), 4, 1)
}

/// All that a call answers. It must end with gRPC's status for success.
async fn answers(call: ResponseFuture) -> Vec<u8> {
    let mut body = call.await.unwrap().into_body();
    let mut frames = Vec::new();
    while let Some(data) = body.data().await {
        frames.extend(data.unwrap());
    }
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
    frames
}

async fn until_goaway(endpoint: &Endpoint) {
    let is_sent_away = async || {
        let request = http::Request::post("http://localhost/").body(()).unwrap();
        let opened = endpoint.requests.clone().ready().await.and_then(|mut ready| ready.send_request(request, true));
        opened.err().inspect(|error| assert!(error.is_go_away(), "{error}")).is_some()
    };
    eventually("GOAWAY has come", is_sent_away).await;
}

async fn until_no_more_is_accepted(server: &Server) {
    let address = server.printed_address("console");
    eventually("the port is closed", async || TcpStream::connect(address).await.is_err()).await;
}

#[tokio::test]
async fn grpc_calls_are_answered_and_the_connection_is_sent_goaway() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    server.http().send("PUT /api/topics/empty", "").await;
    let endpoint = Endpoint::connect(&server).await;
    let (telemetry, _settings) = endpoint.open("Telemetry", None).await;
    let mut receives = Vec::new();
    for topic in ["empty", "not-yet-created"] {
        let (answer, mut input) = endpoint.open("ReceiveMessage", None).await;
        input.send_data(framed(&receive(topic)), true).unwrap();
        receives.push(answer);
    }
    let (sent, mut input) = endpoint.open("SendMessage", None).await;
    let mut rest = framed(&grpc::send("orders"));
    input.send_data(rest.split_to(10), false).unwrap();
    // Calls are taken in order, so this answer shows that the others are under way.
    assert_eq!(endpoint.call("SendMessage", None, grpc::send("first")).await, grpc::OK);

    server.signal(Signal::TERM);
    until_goaway(&endpoint).await;
    input.send_data(rest, true).unwrap();
    assert_eq!(grpc::code(&answers(sent).await), grpc::OK);
    for receive in receives {
        assert_eq!(grpc::code(&answers(receive).await), NO_MESSAGE);
    }
    assert_eq!(answers(telemetry).await, [0; 0]);
    server.expect_exit();

    let server = Server::start(&mut home.plain());
    assert_eq!(server.http().ok("GET /api/topics/orders/messages").await["messages"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn http_requests_are_answered() {
    let server = Server::plain();
    let http = server.http();
    http.send("PUT /api/topics/empty", "").await;
    let receiver = http.clone();
    let receive = "POST /api/topics/empty/groups/readers/receive?waitMs=20000";
    let receive = tokio::spawn(async move { receiver.ok(receive).await });
    eventually("the receive is held", async || http.ask("GET /api/groups/readers", "").await.0 == 200).await;
    let mut sender = Raw::connect(http.address);
    let head = "POST /api/topics/orders/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n";
    sender.write(format!("{head}Expect: 100-continue\r\n\r\n").as_bytes());
    let mut go_on = [0; "HTTP/1.1 100 Continue\r\n\r\n".len()];
    sender.0.read_exact(&mut go_on).unwrap();

    server.signal(Signal::TERM);
    until_no_more_is_accepted(&server).await;
    sender.0.write_all(b"hello").unwrap();
    let mut answer = String::new();
    sender.0.read_to_string(&mut answer).unwrap();
    assert_contains(&answer, "HTTP/1.1 200");
    assert_contains(&answer, "connection: close");
    assert_eq!(receive.await.unwrap(), serde_json::json!({ "messages": [] }));
    server.expect_exit();
}

#[tokio::test]
async fn clients_that_never_finish_do_not_keep_a_server_from_stopping() {
    let server = Server::plain();
    let mut sender = Raw::connect(server.printed_address("console"));
    sender.write(b"POST /api/topics/orders/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n\r\n");
    let endpoint = Endpoint::connect(&server).await;
    let _unfinished = endpoint.open("SendMessage", None).await;
    assert_eq!(endpoint.call("SendMessage", None, grpc::send("first")).await, grpc::OK);
    server.stop();
}

#[tokio::test]
async fn a_node_that_forwards_sends_its_clients_away_and_serves_those_that_come_back() {
    let group = Group::new();
    let name_server = group.shell.server.name_server_address().to_string();
    let home = Home::new();
    let mut nodes = Vec::from(["n0", "n1", "n2"].map(|node| {
        let mut command = home.broker();
        command.args(["-n", &name_server, "--peers", &group.peers, "--node", node, "--data", node]);
        command.args(["--listen", group.peers.split(['-', ':']).nth(1).unwrap()]);
        Server::start(command.args(["--set", "httpPort=0,grpcServerPort=0", "--set", SLOW_ELECTIONS]))
    }));
    let node = nodes.remove(0);
    let http = node.http();
    eventually("the group takes writes", async || http.ask("PUT /api/topics/empty", "").await.0 == 200).await;
    let endpoint = Endpoint::connect(&node).await;
    let sends = async |endpoint: &Endpoint| endpoint.call("SendMessage", None, grpc::send("orders")).await == grpc::OK;
    eventually("the endpoint knows the routes", async || sends(&endpoint).await).await;
    let (held, mut input) = endpoint.open("ReceiveMessage", None).await;
    input.send_data(framed(&receive("empty")), true).unwrap();
    assert!(sends(&endpoint).await);
    let client = node.broker().await;
    client.ok(Command::new(request::BROKER_CONFIG)).await;

    node.signal(Signal::TERM);
    until_goaway(&endpoint).await;
    assert_eq!(grpc::code(&answers(held).await), NO_MESSAGE);
    eventually("a new gRPC connection is served", async || sends(&Endpoint::connect(&node).await).await).await;
    let mut sender = Raw::connect(http.address);
    sender.write(b"POST /api/topics/orders/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\nhi");
    let mut answer = String::new();
    sender.0.read_to_string(&mut answer).unwrap();
    assert_contains(&answer, "HTTP/1.1 200");
    assert_contains(&answer, "connection: close");

    // It exits before its 35 s are over, though a prober is still connected.
    let mut prober = Raw::connect(http.address);
    prober.write(b"GET /healthz HTTP/1.1\r\n");
    drop(client);
    tokio::task::spawn_blocking(|| node.expect_exit()).await.unwrap();
}
