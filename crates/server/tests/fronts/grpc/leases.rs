//! A simple consumer's hold on the messages that it has received.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ogive_front_grpc::proto::{
    self, AckRequest, AckResponse, ChangeInvisibleRequest, Code, DeadLetter, ReceiveRequest,
};

use super::admin::{lag, put_group, put_ordered_group};
use super::requests::{
    self, LEASE, ack, bodies, body, code, fifo_message, handle, message_to, named, receive, receive_briefly,
    receive_from, system,
};
use super::{Client, TOPIC, start};
use crate::rig::{Node, eventually};

const DEAD_LETTERS: &str = "%DLQ%readers";
const LONGER_MS: u64 = 2 * LEASE.as_millis() as u64;

#[tokio::test]
async fn consumers_share_one_queue() {
    let (_node, client) = start("").await;
    client.publish_all(&["a", "b", "c", "d", "e"]).await;
    assert_eq!(bodies(&client.named("first").receive(receive(2)).await), ["a", "b"]);
    assert_eq!(bodies(&client.named("second").receive(receive(2)).await), ["c", "d"]);
    assert_eq!(bodies(&client.named("third").receive(receive(100)).await), ["e"]);
}

#[tokio::test]
async fn only_an_unacknowledged_message_returns_and_not_early() {
    let (node, client) = start("").await;
    client.publish_all(&["a", "b", "c"]).await;
    let batch = client.receive(receive(3)).await;
    assert_eq!(client.acknowledge(&batch[2]).await, Code::Ok);
    assert_eq!(client.acknowledge(&batch[0]).await, Code::Ok);
    assert_eq!(client.acknowledge(&batch[0]).await, Code::Ok, "a second acknowledgement is harmless");

    node.advance_clock(LEASE / 2);
    assert_eq!(client.poll(receive(3)).await, []);
    node.advance_clock(LEASE / 2);
    let again = client.receive(receive(3)).await;
    assert_eq!(bodies(&again), ["b"]);
    assert_eq!(again[0].topic, named(TOPIC));
    assert_eq!(system(&again[0]).message_id, "id-b");
    assert_eq!(system(&again[0]).attempt, Some(2));
}

#[tokio::test]
async fn an_invisible_time_can_be_lengthened_and_shortened() {
    let (node, client) = start("").await;
    client.publish_all(&["lengthened", "left", "acknowledged"]).await;
    let mut batch = client.receive(receive(3)).await;
    assert_eq!(client.change_invisible_time(&mut batch[0], LONGER_MS).await, Code::Ok);
    assert_eq!(client.change_invisible_time(&mut batch[2], 50_000).await, Code::Ok);
    assert_eq!(client.acknowledge(&batch[2]).await, Code::Ok);

    node.advance_clock(LEASE);
    client.expect(&["left"]).await;
    assert_eq!(client.change_invisible_time(&mut batch[0], 1).await, Code::Ok);
    client.expect(&["lengthened"]).await;
}

#[tokio::test]
async fn a_stale_or_forged_handle_is_refused() {
    let (_node, client) = start("").await;
    client.publish_all(&["slow"]).await;
    let mut stale = client.receive(receive_briefly(1)).await.remove(0);
    let mut fresh = client.receive_one().await;
    assert_eq!(client.acknowledge(&stale).await, Code::BadHandle);
    let before = handle(&stale).to_owned();
    assert_eq!(client.change_invisible_time(&mut stale, LONGER_MS).await, Code::BadHandle);
    assert_eq!(handle(&stale), before, "SDKs take the handle from a refusal too");

    let genuine = handle(&fresh);
    for forged in ["", "garbled", &genuine[..genuine.len() / 2]] {
        assert_eq!(client.code("AckMessage", &ack(TOPIC, &[forged])).await, Code::BadHandle);
    }
    let of_strangers = AckRequest { group: named("strangers"), ..ack(TOPIC, &[genuine]) };
    assert_eq!(client.code("AckMessage", &of_strangers).await, Code::BadHandle);

    assert_eq!(client.change_invisible_time(&mut fresh, 1).await, Code::Ok);
    client.expect(&["slow"]).await;
}

#[tokio::test]
async fn the_acknowledgements_of_one_call_are_judged_apart() {
    let (node, client) = start("").await;
    client.publish_all(&["good"]).await;
    let message = client.receive_one().await;
    let response: AckResponse = client.call("AckMessage", &ack(TOPIC, &["garbled", handle(&message)])).await;
    assert_eq!(code(&response.status), Code::Mixed);
    assert_eq!(Vec::from_iter(response.entries.iter().map(|entry| code(&entry.status))), [Code::BadHandle, Code::Ok]);
    assert_eq!(response.entries[1].receipt_handle, handle(&message));
    assert_eq!(lag(&node).await, 0);
}

#[tokio::test]
async fn a_bad_receive_or_invisible_time_is_refused_with_its_cause() {
    let (_node, client) = start("").await;
    client.publish_all(&["held"]).await;
    let held = client.receive_one().await;
    for seconds in [-1, 13 * 3600] {
        let invisible = Some(proto::Duration { seconds, nanos: 0 });
        let refusal = client.try_receive(ReceiveRequest { invisible, ..receive(1) }).await.unwrap_err();
        assert_eq!(refusal.code(), Code::BadInvisibleTime);
        let change = ChangeInvisibleRequest { invisible, ..requests::change_invisible_time(&held, 0) };
        assert_eq!(client.code("ChangeInvisibleDuration", &change).await, Code::BadInvisibleTime);
    }
    for (request, expected) in [
        (receive(0), Code::BadRequest),
        (receive_from("two words", TOPIC), Code::BadGroup),
        (receive_from("readers", "two words"), Code::BadTopic),
    ] {
        assert_eq!(client.try_receive(request).await.unwrap_err().code(), expected);
    }
    assert_eq!(client.acknowledge(&held).await, Code::Ok);
}

#[tokio::test]
async fn an_empty_receive_is_answered_before_its_clients_deadline() {
    let (_node, client) = start("").await;
    let began = std::time::Instant::now();
    assert_eq!(client.with("grpc-timeout", "600m").receive(receive(1)).await, []);
    assert!((Duration::from_millis(100)..Duration::from_secs(15)).contains(&began.elapsed()));
}

#[tokio::test]
async fn a_suspended_attempt_is_not_counted() {
    let (_node, client) = start("").await;
    client.publish_all(&["later"]).await;
    let change = requests::change_invisible_time(&client.receive_one().await, 1);
    assert_eq!(
        client.code("ChangeInvisibleDuration", &ChangeInvisibleRequest { suspend: true, ..change }).await,
        Code::Ok
    );
    assert_eq!(system(&client.receive_one().await).attempt, Some(1));
}

#[tokio::test]
async fn a_repeated_attempt_gets_the_batch_whose_answer_was_lost() {
    let (node, client) = start("").await;
    node.remoting().await.ok(put_ordered_group()).await;
    client.publish(fifo_message("g", "first")).await;
    let attempt = |id: &str| ReceiveRequest { attempt_id: id.into(), ..receive(32) };
    assert_eq!(bodies(&client.receive(attempt("one")).await), ["first"]);
    assert_eq!(client.poll(attempt("two")).await, []);

    let again = client.receive(attempt("one")).await;
    assert_eq!(bodies(&again), ["first"]);
    assert_eq!(system(&again[0]).attempt, Some(1));
}

#[tokio::test]
async fn a_message_that_keeps_expiring_or_is_given_up_becomes_a_dead_letter() {
    let (node, client) = start("").await;
    node.remoting().await.ok(put_group(|group| group.retry_max_times = 1)).await;
    client.publish_all(&["given up", "poison"]).await;
    let given_up = requests::dead_letter(&client.receive_one().await);
    assert_eq!(client.code("ForwardMessageToDeadLetterQueue", &given_up).await, Code::Ok);
    for attempt in [1, 2] {
        assert_eq!(system(&client.receive(receive_briefly(1)).await[0]).attempt, Some(attempt));
    }

    eventually("both are settled", async || client.poll(receive(1)).await.is_empty() && lag(&node).await == 0).await;
    let letters = client.named("operator").receive(receive_from("operators", DEAD_LETTERS)).await;
    assert_eq!(bodies(&letters), ["given up", "poison"]);
    assert_eq!(system(&letters[1]).message_id, "id-poison");
    assert_eq!(
        system(&letters[1]).dead_letter,
        Some(DeadLetter { topic: TOPIC.into(), message_id: "id-poison".into() })
    );
}

#[tokio::test]
async fn lag_counts_what_is_in_flight() {
    let (node, client) = start("").await;
    client.publish_all(&["a", "b", "c", "d", "e"]).await;
    let held = client.receive(receive(3)).await;
    assert_eq!(lag(&node).await, 5);
    client.acknowledge(&held[0]).await;
    assert_eq!(lag(&node).await, 4);
    client.acknowledge(&held[2]).await;
    client.acknowledge(&held[1]).await;
    assert_eq!(lag(&node).await, 2);
}

#[tokio::test]
async fn groups_and_topics_with_similar_names_share_no_retries() {
    let (_node, client) = start("").await;
    let readers = [("a_b", "c"), ("a", "b_c")];
    for (group, topic) in readers {
        client.publish(message_to(topic, topic)).await;
        let brief = ReceiveRequest { invisible: Some(proto::Duration::from_ms(1)), ..receive_from(group, topic) };
        assert_eq!(bodies(&client.named(group).receive(brief).await), [topic]);
    }
    for (group, topic) in readers {
        client.named(group).consume(receive_from(group, topic), &[topic]).await;
    }
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        if entry.file_type().unwrap().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else if let Err(error) = fs::copy(entry.path(), to.join(entry.file_name())) {
            // The node may have renamed a file that it was still writing.
            assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
        }
    }
}

#[tokio::test]
async fn leases_and_acknowledgements_survive_a_crash() {
    let (node, client) = start("").await;
    client.publish_all(&["held", "acknowledged", "abandoned"]).await;
    let mut batch = client.receive(receive(3)).await;
    assert_eq!(client.acknowledge(&batch[1]).await, Code::Ok);
    assert_eq!(client.change_invisible_time(&mut batch[2], 1).await, Code::Ok);

    // The folder of a node that runs is what a crash would leave.
    let remains = tempfile::tempdir().unwrap();
    copy_folder(&node.folder().join("data"), remains.path());
    let successor = Node::start(&format!("storePathRootDir={}", remains.path().display())).await;
    let client = Client::connect(&successor, "client").await;

    let again = client.receive_one().await;
    assert_eq!(body(&again), "abandoned");
    assert_eq!(system(&again).attempt, Some(2));
    assert_eq!(client.poll(receive(3)).await, []);
    assert_eq!(client.change_invisible_time(&mut batch[0], 1).await, Code::Ok);
    client.expect(&["held"]).await;
}
