//! The order of a message group under POP.

use ogive_protocol::body::GroupConfig;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::{about_each, pop};
use crate::harness::{Server, bodies, send};

#[tokio::test]
async fn nothing_later_comes_until_the_first_is_settled() {
    let server = Server::plain();
    let client = server.broker().await;
    let group = GroupConfig { consume_message_orderly: true, ..GroupConfig::new("readers") };
    client.ok(Command::new(request::PUT_GROUP).json(&group)).await;
    for number in 0..7 {
        client.ok(send("orders", 0, "__SHARDINGKEY\x01order-1", number.to_string())).await;
    }
    for expected in [&["0", "1", "2"][..], &["0"], &["0"]] {
        let popped = client.ok(pop("orders", 3, 600_000)).await;
        assert_eq!(bodies(&popped), expected);
        for acknowledgement in about_each(request::ACKNOWLEDGE, &popped).into_iter().skip(1) {
            client.ok(acknowledgement).await;
        }
        client.expect(ogive_protocol::code::reply::POP_TIMEOUT, pop("orders", 3, 600_000)).await;
        client.ok(about_each(request::CHANGE_INVISIBLE_TIME, &popped).remove(0).field("invisibleTime", 0)).await;
    }
    let popped = client.ok(pop("orders", 3, 600_000)).await;
    client.ok(about_each(request::ACKNOWLEDGE, &popped).remove(0)).await;
    assert_eq!(bodies(&client.ok(pop("orders", 3, 600_000)).await), ["3", "4", "5"]);
}
