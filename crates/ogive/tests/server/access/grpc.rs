//! Just enough of a gRPC client to be let in or refused, and whose client a call is.

use std::net::SocketAddr;

use bytes::Bytes;
use h2::SendStream;
use h2::client::ResponseFuture;
use hmac::{Hmac, Mac};
use http::HeaderMap;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use prost::Message;
use prost::encoding::{bytes::encode, int32};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::AbortHandle;

use super::{GUARDED, as_user, user};
use crate::harness::Server;

pub const OK: i32 = 20000;
pub const UNAUTHENTICATED: i32 = 40100;
pub const FORBIDDEN: i32 = 40300;
/// For a method that the server does not have.
pub const UNKNOWN: i32 = 0;

#[derive(Message)]
struct Status {
    #[prost(int32, tag = 1)]
    code: i32,
}

#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = 1)]
    status: Option<Status>,
}

/// A message whose fields are all texts or messages.
pub fn nest(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    fields.iter().for_each(|(tag, value)| encode(*tag, &value.to_vec(), &mut out));
    out
}

pub fn with_number(mut message: Vec<u8>, tag: u32, number: i32) -> Vec<u8> {
    int32::encode(tag, &number, &mut message);
    message
}

pub fn resource(name: &str) -> Vec<u8> {
    nest(&[(2, name.as_bytes())])
}

pub fn send(topic: &str) -> Vec<u8> {
    send_body(topic, b"hello")
}

pub fn send_body(topic: &str, body: &[u8]) -> Vec<u8> {
    nest(&[(1, &nest(&[(1, &resource(topic)), (3, &with_number(nest(&[(3, b"01AB")]), 6, 1)), (4, body)]))])
}

/// A message as it goes on a stream.
pub fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// The code of the first answer in `frames`.
pub fn code(frames: &[u8]) -> i32 {
    let length = u32::from_be_bytes(frames[1..5].try_into().unwrap()) as usize;
    Answer::decode(&frames[5..5 + length]).unwrap().status.unwrap().code
}

/// One connection.
pub struct Endpoint {
    pub requests: h2::client::SendRequest<Bytes>,
    headers: HeaderMap,
    connection: AbortHandle,
}

impl Endpoint {
    pub async fn connect(server: &Server) -> Self {
        Self::at(server.printed_address("gRPC")).await
    }

    pub async fn at(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).await.unwrap()).await
    }

    pub async fn over(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        let (requests, connection) = h2::client::handshake(socket).await.unwrap();
        Self { requests, headers: HeaderMap::new(), connection: tokio::spawn(connection).abort_handle() }
    }

    /// The same connection, with a header for all its calls.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.try_into().unwrap());
        self
    }

    /// Closes the socket with no goodbye, as a process that is killed does.
    pub fn cut(self) {
        self.connection.abort();
    }

    /// Starts a call. Unless an id was given, each user is one client. A method of another service is a whole path.
    pub async fn open(&self, method: &str, user: Option<(&str, &str)>) -> (ResponseFuture, SendStream<Bytes>) {
        const DATE: &str = "20260102T030405Z";
        let service = if method.starts_with('/') { "" } else { "/apache.rocketmq.v2.MessagingService/" };
        let mut head = http::Request::post(format!("http://localhost{service}{method}"));
        head = head.header("x-mq-client-id", user.map_or("stranger", |(name, _)| name)).header("x-mq-date-time", DATE);
        if let Some((name, password)) = user {
            let mac = Hmac::<sha1::Sha1>::new_from_slice(password.as_bytes()).unwrap().chain_update(DATE);
            let signature = mac.finalize().into_bytes();
            let proof =
                format!("MQv2-HMAC-SHA1 Credential={name}, SignedHeaders=x-mq-date-time, Signature={signature:X}");
            head = head.header("authorization", proof);
        }
        head.headers_mut().unwrap().extend(self.headers.clone());
        self.requests.clone().ready().await.unwrap().send_request(head.body(()).unwrap(), false).unwrap()
    }

    /// The code of the first answer.
    pub async fn call(&self, method: &str, user: Option<(&str, &str)>, message: Vec<u8>) -> i32 {
        let (answer, mut input) = self.open(method, user).await;
        _ = input.send_data(framed(&message), true);
        let Some(Ok(frames)) = answer.await.unwrap().into_body().data().await else { return UNKNOWN };
        assert!(!String::from_utf8_lossy(&frames).contains(super::SECRET));
        code(&frames)
    }
}

const AL: Option<(&str, &str)> = Some(("al", "secret-of-al"));

#[tokio::test]
async fn another_user_cannot_end_or_hold_a_client_by_naming_its_id() {
    let server = Server::with(&["--set", GUARDED, "--set", "grpcServerPort=0"]);
    user(&server, "al", &["Allow Pub,Sub Topic:orders", "Allow Sub Group:readers"]).await;
    user(&server, "eve", &[]).await;
    let eve = Some(("eve", "secret-of-eve"));
    let endpoint = Endpoint::connect(&server).await.with("x-mq-client-id", "shared");
    let heartbeat = nest(&[(1, &resource("readers"))]);
    assert_eq!(endpoint.call("Heartbeat", eve, Vec::new()).await, OK);
    assert_eq!(endpoint.call("SendMessage", AL, send("orders")).await, OK);
    let settings =
        nest(&[(2, &nest(&[(6, &nest(&[(1, &resource("readers")), (2, &nest(&[(1, &resource("orders"))]))]))]))]);
    assert_eq!(endpoint.call("Telemetry", AL, settings).await, OK);
    assert_eq!(endpoint.call("Heartbeat", AL, heartbeat.clone()).await, OK);

    assert_eq!(endpoint.call("Heartbeat", eve, heartbeat).await, FORBIDDEN);
    assert_eq!(endpoint.call("SendMessage", eve, send("orders")).await, FORBIDDEN);
    assert_eq!(endpoint.call("NotifyClientTermination", eve, Vec::new()).await, OK);
    let members = Command::new(request::MEMBERS).field("consumerGroup", "readers");
    let members = as_user(&server, "admin").await.ok(members).await;
    assert_eq!(&members.body[..], br#"{"consumerIdList":["shared"]}"#);
}

#[tokio::test]
async fn each_call_of_a_client_is_judged_by_its_own_address() {
    let server = Server::with(&["--set", GUARDED, "--set", "grpcServerPort=0"]);
    user(&server, "al", &["Allow Pub Topic:orders 127.0.0.2"]).await;
    let from = async |host: u8| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, host], 0).into()).unwrap();
        Endpoint::over(socket.connect(server.printed_address("gRPC")).await.unwrap()).await
    };
    for (id, hosts) in [("first allowed", [2, 3, 2]), ("first refused", [3, 2, 3])] {
        for host in hosts {
            let code = from(host).await.with("x-mq-client-id", id).call("SendMessage", AL, send("orders")).await;
            assert_eq!(code, if host == 2 { OK } else { FORBIDDEN }, "{id}, from {host}");
        }
    }
}
