//! The HTTP port of a whole node in memory: raw bytes for the parser, and parameters for every handler.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::node::SimulatedNode;
use crate::texts;

/// Longer than a node waits for the rest of a request, or holds one. Time is paused, so it takes none.
const PATIENCE: Duration = Duration::from_mins(20);
const MAX_REQUESTS: usize = 20;

/// Sends bytes on a new connection, and gives all that the node answers until it closes that.
fn exchange(node: &SimulatedNode, input: &[u8]) -> Vec<u8> {
    node.runtime.block_on(async {
        let socket = node.connect(node.addresses.http.unwrap()).await;
        let (mut reader, mut writer) = tokio::io::split(socket);
        let mut answer = Vec::new();
        // The node may close the connection before it has read everything.
        let both = async { tokio::join!(writer.write_all(input), reader.read_to_end(&mut answer)) };
        _ = tokio::time::timeout(PATIENCE, both).await.expect("the node ends every connection");
        answer
    })
}

/// Whatever came before, the node must go on serving, and its folder must open again.
fn finish(node: SimulatedNode) {
    for line in ["GET /api/topics?system=true", "GET /api/groups", "GET /metrics"] {
        let answer = exchange(&node, &request(line.as_bytes(), b""));
        assert!(answer.starts_with(b"HTTP/1.1 200"), "{line}: {}", answer.escape_ascii());
    }
    node.finish();
}

fn request(line: &[u8], body: &[u8]) -> Vec<u8> {
    let rest = format!(" HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [line, rest.as_bytes(), body].concat()
}

pub fn http_streams() -> Vec<Vec<u8>> {
    texts(&[
        "POST /api/topics/t/messages?tag=a HTTP/1.1\r\nHost: localhost:80\r\nTransfer-Encoding: chunked\r\n\r\n\
         2\r\nab\r\n1;x=y\r\nc\r\n0\r\n\r\n\
         GET /api/topics/t/messages HTTP/1.1\r\nHost: [::1]\r\nOrigin: http://[::1]\r\nConnection: close\r\n\r\n",
        "PUT /api/topics/t HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Basic YTpi\r\nSec-Fetch-Site: none\r\n\
         Content-Length: 8\r\nConnection: close\r\n\r\nqueues=2",
        "GET /metrics HTTP/1.1\r\nHost: localhost\r\nX-Prometheus-Scrape-Timeout-Seconds: 2.5\r\n\r\n\
         HEAD /main.js HTTP/1.1\r\nHost: localhost\r\n\r\n\
         GET /readyz HTTP/1.1\r\nConnection: close\r\n\r\n",
    ])
}

/// The input is all that a client sends on one connection.
pub fn http_stream(input: &[u8]) -> bool {
    let node = SimulatedNode::start("");
    let answer = String::from_utf8_lossy(&exchange(&node, input)).into_owned();
    finish(node);
    let mut statuses = answer.split("HTTP/1.1 ").skip(1).peekable();
    statuses.peek().is_some() && statuses.all(|status| status.starts_with("200"))
}

pub fn api_conversations() -> Vec<Vec<u8>> {
    let samples = [
        "PUT {T}~{\"queues\":2,\"attribute\":{\"dedup.window\":\"1m\",\"retention.age\":\"1h\",\"rate.send\":9}}\n\
         POST {T}/messages?tag=a&keys=k+l&id=x&messageGroup=m&property.EXPIRES_AFTER_MS=9000~body\n\
         POST {T}/groups/g/receive?limit=2&waitMs=10&invisibleMs=9000&tags=a||b\n\
         POST {T}/groups/g/extend~receipt=RECEIPT&invisibleMs=5000\n\
         GET {T}/messages/POSITION\n\
         POST {T}/groups/g/ack~{\"receipt\":[\"RECEIPT\"]}\n\
         GET /api/groups/g\nGET {T}\nGET /api/doctor?stuckAfterMs=0&nowMs=1",
        "POST {T}/messages?queue=0&id=x&delayMs=60000~later\n\
         GET /api/timers?topic=t&limit=5\nDELETE {T}/timers/x\n\
         POST {T}/messages?queue=1&keys=k&priority=1&deliverMs=1~now\n\
         GET {T}/messages?key=k&sinceMs=0&untilMs=9000000000000&preview=1\n\
         GET {T}/messages?queue=1&offset=0&after=0&before=99999&limit=3\n\
         GET /api/transactions?limit=1\nGET /api/overview?afterMs=1\nGET /api/cluster\n\
         POST {T}/purge?beforeMs=1\nDELETE {T}",
        "PUT /api/groups/g?maxRetries=0&ordered=true&attribute.rate.consume=9\n\
         POST {T}/messages?queue=0~body\n\
         POST {T}/groups/g/receive?sql=a+IS+NULL\n\
         POST {T}/groups/g/extend?receipt=RECEIPT&invisibleMs=0\nPOST {T}/groups/g/receive\n\
         GET /api/dead-letters\nPOST /api/groups/g/redrive?limit=1&perSecond=1\n\
         DELETE /api/groups/g/redrive\nDELETE /api/groups/g/dead-letters\n\
         POST {T}/groups/g/reset?queue=0&offset=1&force=false\nPOST {T}/groups/g/reset?timeMs=5\n\
         POST /api/groups/g/pause?paused=true\nGET /api/groups?search=g&sort=lag&skip=0&limit=1\nDELETE /api/groups/g",
    ];
    samples.map(|sample| sample.replace("{T}", "/api/topics/t").into_bytes()).into()
}

/// Each line of the input is a method and a target, and perhaps `~BODY`. `RECEIPT` and `POSITION` stand for the last
/// that an answer has named.
pub fn api_requests(input: &[u8]) -> bool {
    let node = SimulatedNode::start("");
    let mut receipt = String::new();
    let mut position = String::new();
    let mut is_accepted = true;
    for line in String::from_utf8_lossy(input).lines().take(MAX_REQUESTS) {
        let line = line.replace("RECEIPT", &receipt).replace("POSITION", &position);
        let (target, body) = line.split_once('~').unwrap_or((&line, ""));
        let answer = exchange(&node, &request(target.as_bytes(), body.as_bytes()));
        let answer = String::from_utf8_lossy(&answer);
        assert!(!answer.starts_with("HTTP/1.1 500"), "no request makes a sound node fail: {answer}");
        is_accepted &= answer.starts_with("HTTP/1.1 200");

        receipt = value_after(&answer, "\"receipt\":\"").unwrap_or(receipt);
        position = value_after(&answer, "\"position\":").unwrap_or(position);
    }
    finish(node);
    is_accepted
}

/// The number or the receipt that follows `start`.
fn value_after(answer: &str, start: &str) -> Option<String> {
    let (_, rest) = answer.split_once(start)?;
    Some(rest.chars().take_while(|next| next.is_ascii_digit() || *next == '-').collect())
}
