//! Requests of Apache's proxy, its tools and the programs around it.

mod groups;
mod sends;
pub mod static_topics;
mod transactions;

use ogive_protocol::code::pull_flag;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::harness::{Client, Server, assert_contains, eventually, messages, pull, send};

async fn pull_all(client: &Client, topic: &str, queue: u32) -> Command {
    client.ok(pull(topic, queue, 0, pull_flag::SUBSCRIPTION)).await
}

async fn assert_refused(client: &Client, code: i32, request: Command, cause: &str) {
    assert_contains(&client.expect(code, request).await.header.remark, cause);
}
