//! Who gets which message: cohorts, offsets and order.

mod cohorts;
mod leases;
mod offsets;
mod order;

use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use crate::harness::messages;

/// A pop of the group `readers` from all queues, which does not wait.
fn pop(topic: &str, count: u32, invisible_ms: u64) -> Command {
    let pop = Command::new(request::POP).field("consumerGroup", "readers").field("topic", topic).field("queueId", -1);
    pop.field("maxMsgNums", count).field("invisibleTime", invisible_ms).field("initMode", 0)
}

/// A request with this code about each message that a pop has returned.
fn about_each(code: i32, popped: &Command) -> Vec<Command> {
    let handle = format!("0 {}", popped.header.fields.text("popTime").unwrap());
    let about = |message: ogive_model::message::Message<'_>| {
        let request = Command::new(code).field("consumerGroup", "readers").field("topic", message.topic);
        request.field("queueId", message.stamp.queue).field("offset", message.stamp.offset).field("extraInfo", &handle)
    };
    messages(popped).into_iter().map(about).collect()
}
