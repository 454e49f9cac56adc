//! The gRPC front, through a small client that can say anything that an SDK can, and more.

mod access;
mod admin;
mod calls;
mod client;
mod clients;
mod clusters;
mod filters;
mod leases;
mod ordering;
mod requests;
mod routes;
mod sends;
mod transactions;

use self::client::Client;
use crate::rig::Node;

/// The topic and the group of a test that needs only one of each.
const TOPIC: &str = "orders";
const GROUP: &str = "readers";

/// A node whose topic has one queue, and a client of it.
async fn start(lines: &str) -> (Node, Client) {
    let node = Node::start(lines).await;
    node.remoting().await.ok(admin::put_topic(TOPIC, 1, "")).await;
    let client = Client::connect(&node, "client").await;
    (node, client)
}
