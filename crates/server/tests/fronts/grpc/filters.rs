//! The filter that comes with each receive.

use ogive_front_grpc::proto::{Code, Filter, FilterType, Message, ReceiveRequest};

use super::requests::{bodies, code, message, message_with, receive};
use super::start;

fn filtered(filter_type: FilterType, expression: &str) -> ReceiveRequest {
    let filter = Filter { filter_type: filter_type.into(), expression: expression.into() };
    ReceiveRequest { filter: Some(filter), ..receive(32) }
}

fn tagged(tag: &str) -> Message {
    message_with(tag, |system| system.tag = Some(tag.into()))
}

#[tokio::test]
async fn tags_are_compared_as_strings() {
    let (_node, client) = start("").await;
    // "Aa" and "BB" have the same hash in Java.
    client.send([message("untagged"), tagged("BB"), tagged("Aa"), tagged("other"), tagged("last")]).await;
    client.consume(filtered(FilterType::Tags, "Aa || last"), &["Aa", "last"]).await;
}

#[tokio::test]
async fn sql_selects_by_property_and_is_named_as_the_cause_if_it_is_bad() {
    let (_node, client) = start("").await;
    let refusal = client.try_receive(filtered(FilterType::Sql, "amount >")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::BadFilter);

    client.publish(message("none")).await;
    for amount in ["5", "50", "7", "70"] {
        client.publish(Message { properties: [("amount".into(), amount.into())].into(), ..message(amount) }).await;
    }
    client.consume(filtered(FilterType::Sql, "amount > 10"), &["50", "70"]).await;
}

#[tokio::test]
async fn the_first_receive_finds_a_match_behind_a_backlog() {
    let (_node, client) = start("mappedFileSizeCommitLog=16777216\nflushDiskType=ASYNC_FLUSH").await;
    for _ in 0..20 {
        assert_eq!(code(&client.send(vec![message("chaff"); 1000]).await.status), Code::Ok);
    }
    client.publish(tagged("rare")).await;
    assert_eq!(bodies(&client.receive(filtered(FilterType::Tags, "rare")).await), ["rare"]);
}
