//! What the gRPC SDKs of every version and language send, directly and through proxies.

mod clients;
mod health;
mod messages;

use h2::RecvStream;
use prost::Message;

use crate::access::grpc::{Endpoint, framed, nest, resource, with_number};
use crate::harness::Server;

const NO_MESSAGE: i32 = 40401;

#[derive(Clone, PartialEq, Message)]
struct Status {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(string, tag = 2)]
    message: String,
}

/// Any answer. Its second field is a route's queues, a send's entries, or a received message.
#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = 1)]
    status: Option<Status>,
    #[prost(bytes = "vec", repeated, tag = 2)]
    items: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Delivery {
    #[prost(btree_map = "string, string", tag = 2)]
    properties: std::collections::BTreeMap<String, String>,
    #[prost(bytes = "vec", tag = 4)]
    body: Vec<u8>,
}

/// The messages that are left of a call's answer, and gRPC's own status.
async fn read_to_end<M: Message + Default>(mut body: RecvStream) -> (Vec<M>, String) {
    let mut frames = Vec::new();
    while let Some(data) = body.data().await {
        frames.extend(data.unwrap());
    }
    let mut messages = Vec::new();
    let mut rest = &frames[..];
    while let Some((&[_, a, b, c, d], tail)) = rest.split_first_chunk() {
        let message;
        (message, rest) = tail.split_at(u32::from_be_bytes([a, b, c, d]) as usize);
        messages.push(M::decode(message).unwrap());
    }
    (messages, body.trailers().await.unwrap().unwrap()["grpc-status"].to_str().unwrap().into())
}

async fn exchange<M: Message + Default>(endpoint: &Endpoint, method: &str, request: &[u8]) -> (Vec<M>, String) {
    let (answer, mut input) = endpoint.open(method, None).await;
    _ = input.send_data(framed(request), true);
    read_to_end(answer.await.unwrap().into_body()).await
}

async fn ask(endpoint: &Endpoint, method: &str, request: &[u8]) -> Answer {
    exchange(endpoint, method, request).await.0.remove(0)
}

/// A new connection of the client with this id.
async fn connect(server: &Server, id: &str) -> Endpoint {
    Endpoint::connect(server).await.with("x-mq-client-id", id)
}

/// A push consumer's receive of one message of `orders` for the group `readers`.
fn receive(hold_seconds: i32) -> Vec<u8> {
    let hold = with_number(Vec::new(), 1, hold_seconds);
    let request = nest(&[(1, &resource("readers")), (2, &nest(&[(1, &resource("orders"))])), (7, &hold)]);
    with_number(with_number(request, 4, 1), 6, 1)
}

async fn received(endpoint: &Endpoint) -> Delivery {
    let (answers, _) = exchange::<Answer>(endpoint, "ReceiveMessage", &receive(40)).await;
    let message = answers.iter().flat_map(|answer| &answer.items).next();
    Delivery::decode(&message.unwrap_or_else(|| panic!("{answers:?}"))[..]).unwrap()
}
