//! The budget for what clients make a node hold.

use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::join_all;
use ogive_protocol::code::pull_flag::{HOLD, SUBSCRIPTION};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::access::grpc::{self, Endpoint};
use crate::harness::{Client, Home, PATIENCE, Server, assert_contains, bodies, eventually, frame, pull, refusal, send};

const MIB: usize = 1 << 20;
const LIMIT_BYTES: usize = 64 * MIB;
/// What the process may grow by beside its budget: its ring of recent frames, and what its allocator keeps.
const SLACK_BYTES: usize = 64 * MIB;

/// A broker with a small budget, and a light client of it.
struct Scene {
    server: Server,
    light: Client,
    idle_bytes: usize,
}

impl Scene {
    async fn new() -> Self {
        let keys = "memoryLimit=64MiB,mappedFileSizeCommitLog=33554432";
        let server = Server::with(&["--flush", "async", "--set", keys]);
        let light = server.broker().await;
        light.ok(send("quiet", 0, "", "hello")).await;
        Self { idle_bytes: server.memory_bytes(), server, light }
    }

    /// Waits until a metric is above zero. All the while the memory is bounded, and the light client is served.
    async fn serve_until(&self, name: &str) {
        eventually(name, async || {
            let grown_bytes = self.server.memory_bytes().saturating_sub(self.idle_bytes);
            assert!(grown_bytes < LIMIT_BYTES + SLACK_BYTES, "it has grown by {} MiB", grown_bytes / MIB);
            let offset = self.light.number("queueOffset", send("quiet", 0, "", "hello")).await;
            assert_eq!(bodies(&self.light.ok(pull("quiet", 0, offset, SUBSCRIPTION)).await), ["hello"]);
            assert_eq!(self.server.http().ask("GET /healthz", "").await.0, 200);
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            metric(&self.server, name).await > Some(0)
        })
        .await;
    }

    async fn until_all_is_free(&self) {
        let is_free = async || metric(&self.server, "ogive_memory_used_bytes").await.unwrap() < MIB;
        eventually("the memory is given back", is_free).await;
    }
}

async fn metric(server: &Server, name: &str) -> Option<usize> {
    let (status, page) = server.http().ask("GET /metrics", "").await;
    assert_eq!(status, 200);
    page.lines().find(|line| line.starts_with(&format!("{name}{{")))?.rsplit(' ').next()?.parse().ok()
}

/// Clients that each write `bytes`, and then neither write nor read. They leave when the result is dropped.
fn stalling_crowd(address: SocketAddr, count: usize, bytes: impl Into<Bytes>) -> JoinSet<()> {
    let bytes = bytes.into();
    let stall = async move |bytes: Bytes| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket.connect(address).await.unwrap();
        _ = stream.write_all(&bytes).await;
        std::future::pending().await
    };
    (0..count).map(|_| bytes.clone()).map(|bytes| async move { stall(bytes).await }).collect()
}

#[tokio::test]
async fn unfinished_frames_wait_and_stalled_ones_are_closed() {
    let scene = Scene::new().await;
    let mut unfinished = frame(&send("large", 0, "", vec![1; 15 * MIB]));
    unfinished.pop();
    let crowd = stalling_crowd(scene.server.broker_address(), 127, unfinished);
    scene.serve_until("ogive_memory_waiting").await;
    scene.light.ok(send("medium", 0, "", vec![1; MIB])).await;
    scene.serve_until("ogive_memory_closed_connections_total").await;
    assert_contains(&scene.server.log(), "memoryLimit");
    drop(crowd);
    scene.until_all_is_free().await;
}

#[tokio::test]
async fn frames_that_do_not_fit_together_are_all_read_in_turn() {
    // The smallest budget has no room in its pool for even one of the largest.
    let server = Server::with(&["--set", "memoryLimit=32MiB"]);
    let unknown = |bytes| Command::new(9999).body(vec![1; bytes]);
    let requests = [unknown(15 * MIB), unknown(3 * MIB), unknown(MIB / 2), unknown(10)];
    let client = async |nth: usize| {
        let client = server.broker().await;
        for request in requests.iter().cycle().skip(nth).take(requests.len()) {
            client.expect(reply::NOT_SUPPORTED, request.clone()).await;
        }
    };
    join_all((0..12).map(client)).await;
    assert_eq!(metric(&server, "ogive_memory_limit_bytes").await, Some(32 * MIB));
}

#[tokio::test]
async fn unread_replies_are_bounded() {
    let scene = Scene::new().await;
    scene.light.ok(send("large", 0, "", vec![1; 3 * MIB])).await;
    let pulls = frame(&pull("large", 0, 0, SUBSCRIPTION)).repeat(4);
    let crowd = stalling_crowd(scene.server.broker_address(), 100, pulls);
    scene.serve_until("ogive_memory_refused_requests_total").await;
    drop(crowd);
    scene.until_all_is_free().await;
    assert_eq!(bodies(&scene.light.ok(pull("large", 0, 0, SUBSCRIPTION)).await)[0].len(), 3 * MIB);
}

#[tokio::test]
async fn a_pop_waits_for_memory_and_is_never_refused_after_it_has_taken_messages() {
    let scene = Scene::new().await;
    scene.light.ok(send("large", 0, "", vec![1; 4 * MIB])).await;
    let pop = |group: usize| {
        let pop = Command::new(request::POP).field("consumerGroup", format!("group-{group}")).field("topic", "large");
        pop.field("queueId", -1).field("maxMsgNums", 1).field("invisibleTime", 600_000).field("initMode", 0)
    };
    let mut streams = Vec::new();
    for group in 0..40 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(64 << 10).unwrap();
        let mut stream = socket.connect(scene.server.broker_address()).await.unwrap();
        stream.write_all(&frame(&pop(group))).await.unwrap();
        streams.push(stream);
    }
    scene.serve_until("ogive_memory_waiting").await;
    let read = async |mut stream: TcpStream| {
        let mut reply = vec![0; stream.read_u32().await.ok()? as usize];
        stream.read_exact(&mut reply).await.ok()?;
        assert!(reply.len() > 4 * MIB, "{}", String::from_utf8_lossy(&reply));
        Some(())
    };
    let served = join_all(streams.into_iter().map(read)).await.into_iter().flatten().count();
    // On a busy machine the first clients have read nothing for long enough to be closed.
    let closed = metric(&scene.server, "ogive_memory_closed_connections_total").await.unwrap();
    assert!(served > 0 && served + closed >= 40, "{served} were served, and {closed} closed");
}

#[tokio::test]
async fn held_pulls_are_bounded() {
    let scene = Scene::new().await;
    let held = pull("quiet", 1, 0, SUBSCRIPTION | HOLD).field("suspendTimeoutMillis", 60_000);
    let _crowd = stalling_crowd(scene.server.broker_address(), 20, frame(&held).repeat(10_000));
    scene.serve_until("ogive_memory_waiting").await;
    assert!(metric(&scene.server, "ogive_memory_used_bytes").await.unwrap() <= LIMIT_BYTES);
    let held = pull("quiet", 2, 0, SUBSCRIPTION | HOLD).field("suspendTimeoutMillis", 25_000);
    let pulls: Vec<_> = (0..16).map(|_| scene.light.0.call(&held, PATIENCE)).collect();
    scene.light.ok(send("quiet", 2, "", "awaited")).await;
    for pulled in join_all(pulls).await {
        assert_eq!(bodies(&pulled.unwrap()), ["awaited"]);
    }
}

#[tokio::test]
async fn unfinished_http_bodies_wait_and_stalled_ones_are_closed() {
    let scene = Scene::new().await;
    let http = scene.server.http();
    let size = 4 * MIB;
    let head = format!("POST /api/topics/large/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n");
    let crowd = stalling_crowd(http.address, 60, [head.as_bytes(), &vec![1; size - 1]].concat());
    scene.serve_until("ogive_memory_waiting").await;
    http.send("POST /api/topics/medium/messages", vec![1; MIB / 4]).await;
    scene.serve_until("ogive_memory_closed_connections_total").await;
    drop(crowd);
    scene.until_all_is_free().await;
    join_all((0..8).map(|_| http.send("POST /api/topics/large/messages", vec![1; size]))).await;
}

#[tokio::test]
async fn unfinished_grpc_requests_are_bounded_and_stalled_ones_are_closed() {
    let scene = Scene::new().await;
    let message = grpc::send_body("large", &vec![1; 4 * MIB]);
    let unfinished = grpc::framed(&message).slice(..4 * MIB);
    let mut crowd = Vec::new();
    for _ in 0..60 {
        let endpoint = Endpoint::connect(&scene.server).await;
        let (answer, mut input) = endpoint.open("SendMessage", None).await;
        input.send_data(unfinished.clone(), false).unwrap();
        crowd.push((endpoint, answer, input));
    }
    scene.serve_until("ogive_memory_waiting").await;
    let light = Endpoint::connect(&scene.server).await;
    assert_eq!(light.call("SendMessage", None, grpc::send("quiet")).await, grpc::OK);
    scene.serve_until("ogive_memory_closed_connections_total").await;
    drop(crowd);
    scene.until_all_is_free().await;
    // More than fit at once, so some wait.
    let send = async |_| Endpoint::connect(&scene.server).await.call("SendMessage", None, message.clone()).await;
    assert_eq!(join_all((0..4).map(send)).await, [grpc::OK; 4]);
}

#[tokio::test]
async fn probes_and_scrapes_are_answered_however_many_consumers_wait() {
    const CONSUMERS: usize = 1030;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    // The second has room for fewer connections than that.
    for (limit, has_room) in [("1GiB", true), ("32MiB", false)] {
        let server = Server::with(&["--flush", "async", "--set", &format!("memoryLimit={limit}")]);
        let http = server.http();
        http.send("PUT /api/topics/empty", "").await;
        // A body in chunks could have been large, and must not be paid for as such while the receive is held.
        let receive = "POST /api/topics/empty/groups/readers/receive?waitMs=20000 HTTP/1.1\r\nHost: localhost\r\n\
                       Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
        let mut consumers = Vec::new();
        for _ in 0..CONSUMERS {
            let mut consumer = TcpStream::connect(http.address).await.unwrap();
            consumer.write_all(receive.as_bytes()).await.unwrap();
            consumers.push(consumer);
        }
        for probe in ["GET /healthz", "GET /readyz"] {
            assert_eq!(http.ask(probe, "").await, (200, "ok\n".into()));
        }
        assert_eq!(metric(&server, "ogive_scrape_complete").await, Some(1));
        assert_eq!(metric(&server, "ogive_connections").await.unwrap() > CONSUMERS, has_room);
        assert_eq!(http.ask("GET /api/topics", "").await.0, if has_room { 200 } else { 503 });
        if has_room {
            let are_light = async || metric(&server, "ogive_memory_used_bytes").await.unwrap() < 64 * MIB;
            eventually("the consumers hold little", are_light).await;
        }
    }
}

#[tokio::test]
async fn the_default_is_a_share_of_the_machine_and_too_little_stops_the_start() {
    let machine_bytes = rustix::system::sysinfo().totalram as usize;
    let limit_bytes = metric(&Server::plain(), "ogive_memory_limit_bytes").await.unwrap();
    assert!((32 * MIB..=machine_bytes / 4).contains(&limit_bytes));
    for wrong in ["1MiB", "1024", "much"] {
        let log = refusal(Home::new().plain().args(["--set", &format!("memoryLimit={wrong}")]));
        assert_contains(&log, "must be a size such as 1GiB, and at least 32MiB");
    }
}
