//! HTTP as curl speaks it.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::{Node, PATIENCE};

#[derive(Clone)]
pub struct Curl {
    address: SocketAddr,
    /// Whole lines, among them the `Host`.
    headers: Vec<String>,
}

impl Curl {
    pub fn to(node: &Node) -> Self {
        let address = node.http_address();
        Self { address, headers: vec![format!("Host: {address}")] }
    }

    /// With one header more, or in place of that of the same name.
    pub fn with(&self, header: &str) -> Self {
        let mut headers = self.headers.clone();
        headers.retain(|known| known.split(':').next() != header.split(':').next());
        headers.push(header.into());
        Self { address: self.address, headers }
    }

    pub fn as_user(&self, user: &str, password: &str) -> Self {
        self.with(&format!("Authorization: Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    /// Sends a request, and does not wait for its answer. `line` is a method and a target.
    pub async fn begin(&self, line: &str, body: &[u8]) -> TcpStream {
        let headers = self.headers.join("\r\n");
        let size = body.len();
        let head = format!("{line} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n");
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
        stream
    }

    /// Gives the whole answer, with its head.
    pub async fn exchange(&self, line: &str, body: &[u8]) -> String {
        let mut stream = self.begin(line, body).await;
        let mut answer = String::new();
        tokio::time::timeout(PATIENCE, stream.read_to_string(&mut answer)).await.unwrap().unwrap();
        answer
    }

    /// Gives the status and the body.
    pub async fn ask(&self, line: &str, body: impl AsRef<[u8]>) -> (u16, String) {
        let answer = self.exchange(line, body.as_ref()).await;
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.into())
    }

    /// The answer to a request that must succeed.
    pub async fn send(&self, line: &str, body: impl AsRef<[u8]>) -> Value {
        let (status, answer) = self.ask(line, body).await;
        assert_eq!(status, 200, "{line}: {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    pub async fn ok(&self, line: &str) -> Value {
        self.send(line, "").await
    }

    /// One field of each item in one list of the answer.
    pub async fn column(&self, line: &str, list: &str, field: &str) -> Vec<Value> {
        let answer = self.ok(line).await;
        answer[list].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    /// The bodies of the messages that a search in the topic `orders` finds.
    pub async fn bodies(&self, query: &str) -> Vec<Value> {
        self.column(&format!("GET /api/topics/orders/messages?{query}"), "messages", "body").await
    }

    /// Checks that a request is refused with this status, and an answer that has `part`.
    pub async fn refused(&self, line: &str, body: &str, status: u16, part: &str) {
        let answer = self.ask(line, body).await;
        assert!(answer.0 == status && answer.1.contains(part), "{line}: {answer:?}");
    }
}
