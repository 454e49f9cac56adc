//! HTTP as curl speaks it.

use std::net::SocketAddr;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{PATIENCE, Server};

#[derive(Clone)]
pub struct Http {
    pub address: SocketAddr,
    /// Whole lines, among them the `Host`.
    pub headers: Vec<String>,
}

impl Server {
    pub fn http(&self) -> Http {
        Http::at(self.printed_address("console"))
    }
}

impl Http {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, headers: vec![format!("Host: {address}")] }
    }

    /// With one header more, or in place of that of the same name.
    pub fn with(&self, header: &str) -> Self {
        let others = self.headers.iter().filter(|known| known.split(':').next() != header.split(':').next());
        Self { headers: others.cloned().chain([header.into()]).collect(), ..*self }
    }

    /// `line` is a method and a target. Gives the status and the body.
    pub async fn ask(&self, line: &str, body: impl AsRef<[u8]>) -> (u16, String) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        let body = body.as_ref();
        let headers = self.headers.join("\r\n");
        let size = body.len();
        let head = format!("{line} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
        let mut answer = String::new();
        tokio::time::timeout(PATIENCE, stream.read_to_string(&mut answer)).await.unwrap().unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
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
        self.ok(line).await[list].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    /// A well-formed request for each route of the API. The names in its path are those of the parameters.
    pub async fn routes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (path, methods) in self.ok("GET /openapi.json").await["paths"].as_object().unwrap() {
            let query = match path.rsplit('/').next().unwrap() {
                "ack" => "?receipt=0-0-0",
                "extend" => "?receipt=0-0-0&invisibleMs=0",
                "reset" => "?end=true",
                "{position}" if path.contains("transactions") => "?commit=true",
                _ => "",
            };
            let path = path.replace("{position}", "0").replace(['{', '}'], "") + query;
            lines.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
        }
        assert!(lines.len() > 20);
        lines
    }

    /// Checks that a request is refused with this status, and a message that has `part`.
    pub async fn refused(&self, line: &str, body: &str, status: u16, part: &str) {
        let answer = self.ask(line, body).await;
        assert!(answer.0 == status && answer.1.contains(part), "{line}: {answer:?}");
    }
}
