//! Clients that misbehave, or leave abruptly.

use std::io::Read;
use std::net::Shutdown;

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::harness::{Raw, Server, assert_contains, eventually, frame, offset, send};

fn with_header(format: u8, header: &[u8]) -> Vec<u8> {
    let length = header.len() as u32;
    [&(length + 4).to_be_bytes(), &(u32::from(format) << 24 | length).to_be_bytes(), header].concat()
}

#[test]
fn grpc_connection_outlives_a_burst_of_cancelled_calls() {
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const PING: u8 = 6;
    const GO_AWAY: u8 = 7;
    let h2 = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
    };
    let mut bytes = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &h2(SETTINGS, 0, 0, &[])].concat();
    for stream in (1..200).step_by(2) {
        // A POST to http://…/, and CANCEL.
        bytes.extend([h2(HEADERS, 4, stream, &[0x83, 0x86, 0x84]), h2(RESET, 0, stream, &[0, 0, 0, 8])].concat());
    }
    bytes.extend(h2(PING, 0, 0, &[0; 8]));
    let server = Server::with(&["--set", "grpcServerPort=0"]);
    let mut raw = Raw::connect(server.printed_address("gRPC"));
    let mut head = [0; 9];
    raw.write(&bytes);
    while head[3] != PING {
        raw.0.read_exact(&mut head).unwrap();
        assert_ne!(head[3], GO_AWAY);
        raw.0.read_exact(&mut vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))]).unwrap();
    }
}

#[tokio::test]
async fn unknown_request_is_not_supported() {
    let server = Server::plain();
    for client in [server.broker().await, server.name_server().await] {
        for code in [9999, -1, i32::MAX] {
            let answer = client.expect(reply::NOT_SUPPORTED, Command::new(code)).await;
            assert_contains(&answer.header.remark, &format!("{code} is not supported"));
        }
    }
}

#[tokio::test]
async fn every_request_with_nothing_in_it_gets_a_reply() {
    let server = Server::plain();
    for client in [server.broker().await, server.name_server().await] {
        for code in 0..1000 {
            client.call(Command::new(code)).await;
        }
    }
    server.stop();
}

#[tokio::test]
async fn one_way_request_is_never_answered() {
    let server = Server::plain();
    let mut raw = Raw::connect(server.broker_address());
    let mut bytes = Vec::new();
    for request in [Command::new(9999), Command::new(request::PULL), send("", 0, "", "bad"), send("a", 0, "", "good")] {
        request.encode_one_way(&mut bytes);
    }
    raw.write(&bytes);
    raw.0.shutdown(Shutdown::Write).unwrap();
    assert_eq!(raw.read(), None);
    assert_eq!(server.broker().await.read_queue("a", 0).await, ["good"]);
}

#[tokio::test]
async fn malformed_frame_costs_only_its_connection() {
    let server = Server::plain();
    let bystander = server.broker().await;
    let routes = server.name_server().await;
    let frames: [Vec<u8>; _] = [
        ((16_u32 << 20) - 3).to_be_bytes().into(),
        vec![0xFF; 8],
        vec![0; 8],
        b"GET / HTTP/1.1\r\n\r\n".into(),
        // Nearly the start of a TLS handshake.
        vec![0x16, 0, 1, 0, 200],
        // A header that is longer than its frame.
        vec![0, 0, 0, 4, 0, 0, 0, 9],
        with_header(0, b"{\"code\":"),
        with_header(0, b"{}"),
        with_header(0, &[b"{\"code\":1,\"a\":".as_slice(), &[b'['; 100_000]].concat()),
        with_header(1, b"\0\x0A"),
        with_header(7, b"{\"code\":1}"),
    ];
    for bytes in frames {
        for address in [server.broker_address(), server.name_server_address()] {
            let mut raw = Raw::connect(address);
            raw.write(&bytes);
            assert_eq!(raw.read(), None);
        }
        bystander.ok(send("orders", 0, "", "hello")).await;
        assert!(routes.route("orders").await.is_some());
    }
    assert_contains(&server.log(), "a frame of 16777217 bytes");
}

#[test]
fn request_before_a_malformed_frame_is_answered() {
    // A connection that is closing waits only a few seconds for its answers.
    let server = Server::with(&["--flush", "async"]);
    let mut raw = Raw::connect(server.broker_address());
    raw.write(&[frame(&send("orders", 0, "", "hello")), with_header(0, b"?")].concat());
    assert_eq!([raw.code(), raw.code()], [Some(reply::SUCCESS), None]);
}

#[tokio::test]
async fn frame_may_come_byte_by_byte_and_half_a_frame_is_nothing() {
    let server = Server::with(&["--flush", "async"]);
    let mut raw = Raw::connect(server.broker_address());
    let bytes = frame(&send("orders", 0, "", "hello"));
    bytes.chunks(1).for_each(|byte| raw.write(byte));
    raw.write(&bytes[..bytes.len() - 1]);
    raw.0.shutdown(Shutdown::Write).unwrap();
    assert_eq!([raw.code(), raw.code()], [Some(reply::SUCCESS), None]);
    assert_eq!(server.broker().await.read_queue("orders", 0).await, ["hello"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn client_that_never_reads_holds_bounded_memory() {
    use std::io::Write;

    let server = Server::plain();
    let bystander = server.broker().await;
    bystander.ok(send("orders", 0, "", vec![0; 1 << 20])).await;
    let mut raw = Raw::connect(server.broker_address());
    raw.0.set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    // Each run asks for a gibibyte of replies.
    let run = frame(&crate::harness::pull("orders", 0, 0, ogive_protocol::code::pull_flag::SUBSCRIPTION));
    let run = run.repeat(1024);
    let mut written = 0;
    loop {
        let taken = raw.0.write_all(&run).is_ok();
        written += run.len();
        assert!(written < 128 << 20, "the server goes on reading");
        assert!(server.memory_bytes() < 128 << 20);
        if !taken {
            break;
        }
    }
    bystander.ok(send("orders", 1, "", "hello")).await;
    for _ in 0..32 {
        assert_eq!(raw.code(), Some(reply::SUCCESS));
    }
    server.stop();
}

#[tokio::test]
async fn one_way_commits_count_though_the_client_closes_at_once() {
    let server = Server::plain();
    let client = server.broker().await;
    for number in 0..400 {
        client.ok(send("orders", number % 4, "", "hello")).await;
    }
    let mut bytes = Vec::new();
    for committed in (0..10).flat_map(|_| 0..100).chain([100]) {
        for queue in 0..4 {
            offset(request::COMMIT_OFFSET, "orders", queue).field("commitOffset", committed).encode_one_way(&mut bytes);
        }
    }
    Raw::connect(server.broker_address()).write(&bytes);
    for queue in 0..4 {
        let committed = async || client.call(offset(request::GROUP_OFFSET, "orders", queue)).await.header.fields;
        eventually("the last commit counts", async || committed().await.get("offset") == Some("100")).await;
    }
}

#[test]
fn idle_connection_is_closed() {
    let server = Server::with(&["--set", "serverChannelMaxIdleTimeSeconds=1"]);
    let began = std::time::Instant::now();
    assert_eq!(Raw::connect(server.broker_address()).read(), None);
    assert!(began.elapsed().as_secs() >= 1);
}
