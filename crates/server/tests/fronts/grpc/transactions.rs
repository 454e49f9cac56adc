//! Half messages, their verdicts, and the checks that come over a producer's stream.

use std::time::Duration;

use ogive_front_grpc::proto::telemetry_frame::Content;
use ogive_front_grpc::proto::{Code, Empty, MessageType, SendResult, Verdict};

use super::client::Call;
use super::requests::{body, half_message, named, producer_settings, system, verdict};
use super::{Client, TOPIC, start};
use crate::rig::eventually;

/// Producers are asked at once, and again and again.
pub const EAGER_CHECKS: &str = "transactionTimeOut=10\ntransactionCheckInterval=50\ntransactionCheckMax=10000";

pub async fn decide(client: &Client, half: &SendResult, decision: Verdict) -> Code {
    client.code("EndTransaction", &verdict(&half.message_id, &half.transaction_id, decision)).await
}

/// Waits until the producer is asked about the message with this body, and commits it.
pub async fn commit_when_asked(producer: &Client, stream: &mut Call, expected: &str) {
    loop {
        let Content::Check(check) = stream.notice().await else { panic!("a producer is only asked") };
        let half = check.message.unwrap();
        if body(&half) != expected {
            continue;
        }
        assert_eq!(half.topic, named(TOPIC));
        assert_eq!(system(&half).message_type(), MessageType::Transaction);
        assert!(system(&half).digest.is_some());
        let commit = verdict(&system(&half).message_id, &check.transaction_id, Verdict::Commit);
        assert_eq!(producer.code("EndTransaction", &commit).await, Code::Ok);
        return;
    }
}

#[tokio::test]
async fn only_a_committed_message_is_delivered_and_the_first_verdict_wins() {
    let (_node, client) = start("").await;
    let undecided = client.publish(half_message("undecided")).await;
    let rolled_back = client.publish(half_message("rolled back")).await;
    let committed = client.publish(half_message("committed")).await;
    assert_eq!(decide(&client, &undecided, Verdict::Undecided).await, Code::Ok);
    assert_eq!(decide(&client, &rolled_back, Verdict::Rollback).await, Code::Ok);
    assert_eq!(decide(&client, &committed, Verdict::Commit).await, Code::Ok);

    assert_eq!(decide(&client, &committed, Verdict::Commit).await, Code::BadTransaction);
    assert_eq!(decide(&client, &rolled_back, Verdict::Commit).await, Code::BadTransaction);
    client.expect(&["committed"]).await;
}

#[tokio::test]
async fn a_verdict_on_an_unknown_transaction_is_refused() {
    let (_node, client) = start("").await;
    let half = client.publish(half_message("half")).await;
    for (message_id, transaction_id) in
        [("id-half", "garbled"), ("id-half", "x@broker-a"), ("id-half", "1@broker-a"), ("other", &half.transaction_id)]
    {
        let commit = verdict(message_id, transaction_id, Verdict::Commit);
        assert_eq!(client.code("EndTransaction", &commit).await, Code::BadTransaction, "{message_id} {transaction_id}");
    }
    client.expect(&[]).await;
}

#[tokio::test]
async fn another_producer_is_asked_once_the_sender_has_gone() {
    let (_node, sender) = start(EAGER_CHECKS).await;
    let _stream = sender.open_stream(producer_settings()).await;
    sender.publish(half_message("orphan")).await;
    assert_eq!(sender.code("NotifyClientTermination", &Empty {}).await, Code::Ok);

    let other = sender.named("other");
    let (mut stream, _) = other.open_stream(producer_settings()).await;
    commit_when_asked(&other, &mut stream, "orphan").await;
    other.expect(&["orphan"]).await;
}

#[tokio::test]
async fn a_producer_is_asked_only_while_it_has_a_stream() {
    let (node, producer) = start("transactionTimeOut=10\ntransactionCheckInterval=10\ntransactionCheckMax=10000").await;
    let is_member = || !node.service().members().producers(TOPIC).is_empty();
    producer.publish(half_message("in doubt")).await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert!(!is_member());

    let (mut stream, _) = producer.open_stream(producer_settings()).await;
    assert!(is_member());
    commit_when_asked(&producer, &mut stream, "in doubt").await;

    stream.input.send_reset(h2::Reason::CANCEL);
    // Its calls keep the client itself alive.
    eventually("it has left its producer group", async || {
        producer.heartbeat().await;
        !is_member()
    })
    .await;
}
