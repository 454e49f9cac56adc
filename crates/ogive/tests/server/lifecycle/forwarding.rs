//! A consumed message that is sent on arrives, and nothing of its first way decides its second.

use ogive_model::message::BatchEntry;
use ogive_model::message::property;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use super::requests::{bounds, consume, half, put_topic, send_back, send_with, verdict};
use crate::harness::{Server, send};

#[tokio::test]
async fn committed_message_arrives_when_a_plain_producer_sends_it_on() {
    let server = Server::plain();
    let client = server.broker().await;
    client.ok(verdict(&client.ok(half("orders", "", "paid")).await, true)).await;
    let committed = consume(&client, "orders", 0).await;
    assert_eq!(committed.property(property::TRANSACTIONAL), Some("true"), "Java's transaction id depends on it");

    client.ok(committed.sent_on("audit")).await;
    assert_eq!(client.read_queue("audit", 0).await, ["paid"]);

    // Apache RocketMQ and the first release leave the producer group in what they commit.
    let of_apache = property::with(&committed.properties, &[(property::PRODUCER_GROUP, "checkout")]);
    client.ok(send("audit", 0, &of_apache, "of Apache")).await;
    assert_eq!(client.read_queue("audit", 0).await, ["paid", "of Apache"]);

    for (body, commits) in [("rolled back", false), ("committed", true)] {
        let prepared = client.ok(half("billing", &committed.properties, body)).await;
        assert_eq!(bounds(&client, "billing").await, 0..0, "a new transaction waits for its verdict");
        client.ok(verdict(&prepared, commits)).await;
    }
    assert_eq!(client.read_queue("billing", 0).await, ["committed"]);
}

#[tokio::test]
async fn fired_timer_is_delayed_again_only_by_a_new_delay() {
    let server = Server::with(&["--set", "messageDelayLevel=1s"]);
    let client = server.broker().await;
    let soon_ms = (std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() + 500).to_string();
    let delays = [
        (property::DELIVER_MS, &*soon_ms),
        (property::DELAY_LEVEL, "1"),
        (property::DELAY_SECONDS, "1"),
        (property::DELAY_MS, "300"),
    ];
    for (offset, delay) in (0..).zip(delays) {
        client.ok(send_with("orders", &[delay], "timer")).await;
        let fired = consume(&client, "orders", offset).await;
        assert_eq!(client.number("queueOffset", fired.sent_on("audit")).await, offset, "{delay:?}");
        assert_eq!(bounds(&client, "audit").await.end, offset + 1, "{delay:?}");

        let far = property::with(&fired.properties, &[(property::DELAY_MS, "999999999999")]);
        client.expect(reply::MESSAGE_ILLEGAL, send("audit", 0, &far, "the new delay is the one that counts")).await;
    }
}

#[tokio::test]
async fn retry_and_dead_letter_leave_their_topic_and_expiry_behind() {
    let server = Server::with(&["--set", "messageDelayLevel=1s"]);
    let client = server.broker().await;
    client.ok(put_topic("quotes", "+message.expiry=1h")).await;
    client.ok(send_with("quotes", &[], "quote")).await;
    client.ok(send_back("pricing", &consume(&client, "quotes", 0).await, 1)).await;
    let retry = consume(&client, "%RETRY%pricing", 0).await;
    assert!(retry.property(property::EXPIRES_AT_MS).is_some());
    client.ok(send_back("pricing", &retry, -1)).await;
    let letter = consume(&client, "%DLQ%pricing", 0).await;

    for (offset, failed) in (0..).zip([retry, letter]) {
        client.ok(failed.sent_on("archive")).await;
        let archived = consume(&client, "archive", offset).await;
        assert_eq!(archived.property(property::EXPIRES_AT_MS), None);
        client.ok(send_back("archivers", &archived, -1)).await;
        assert_eq!(consume(&client, "%DLQ%archivers", offset).await.first_topic(), "archive");
    }
}

#[tokio::test]
async fn producers_own_expiry_goes_on_with_a_retry() {
    let server = Server::with(&["--set", "messageDelayLevel=1s"]);
    let client = server.broker().await;
    let expiry = "99999999999999";
    client.ok(send_with("quotes", &[(property::EXPIRES_AT_MS, expiry)], "quote")).await;
    client.ok(send_back("pricing", &consume(&client, "quotes", 0).await, 1)).await;
    client.ok(consume(&client, "%RETRY%pricing", 0).await.sent_on("archive")).await;
    assert_eq!(consume(&client, "archive", 0).await.property(property::EXPIRES_AT_MS), Some(expiry));
}

#[tokio::test]
async fn receipt_and_consumers_notes_do_not_travel_on_alone_or_in_a_batch() {
    let server = Server::plain();
    let client = server.broker().await;
    let notes = [property::POP_HANDLE, property::FIRST_POP_TIME, property::CONSUME_START_TIME, property::RETRY_TOPIC];
    let properties = &property::with("colour\x01red", &notes.map(|name| (name, "1")));
    let mut entries = Vec::new();
    BatchEntry { flag: 0, body: b"in a batch", properties }.encode(&mut entries);
    client.ok(send("orders", 0, "", entries).field("m", true)).await;
    client.ok(send("orders", 0, properties, "alone")).await;
    for offset in 0..2 {
        let consumed = consume(&client, "orders", offset).await;
        assert_eq!(notes.map(|name| consumed.property(name)), [None; 4]);
        assert_eq!(consumed.property("colour"), Some("red"));
    }
}

#[tokio::test]
async fn id_that_the_broker_made_does_not_make_a_message_its_own_duplicate() {
    let server = Server::plain();
    let client = server.broker().await;
    client.ok(put_topic("jobs", "+dedup.window=1h")).await;
    client.ok(Command::new(request::SEND_V2).field("b", "jobs").body("job")).await;
    let job = consume(&client, "jobs", 0).await;
    for _with_a_repeat in 0..2 {
        client.ok(job.sent_on("jobs")).await;
    }
    assert_eq!(client.read_queue("jobs", 0).await, ["job", "job"]);
}
