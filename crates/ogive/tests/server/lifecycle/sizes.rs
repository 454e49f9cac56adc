//! Whatever is accepted can live its whole life: with the longest properties, names and body.

use ogive_broker::Seed;
use ogive_model::message::property;
use ogive_model::message::{Message, Stamp};
use ogive_model::name;
use ogive_protocol::body::TopicConfig;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_store::Options;

use super::requests::{Consumed, consume, half, pop, put_topic, send_back, settle, verdict};
use crate::harness::{Client, Home, Server, eventually, messages, send};

const QUICK_RETRIES: [&str; 2] = ["--set", "messageDelayLevel=1s"];

fn padded(size: usize) -> String {
    format!("padding\x01{}", "x".repeat(size))
}

/// Makes ever smaller sends until one is accepted, and gives its answer.
async fn send_largest(client: &Client, send: impl Fn(&str) -> Command) -> Command {
    for size in (30_000..=property::MAX_BYTES).rev() {
        let answer = client.call(send(&padded(size))).await;
        if answer.header.code == reply::SUCCESS {
            return answer;
        }
        assert_eq!(answer.header.code, reply::MESSAGE_ILLEGAL);
    }
    panic!("no size was accepted");
}

/// Takes a topic's first message through retries, dead letters and redrives, in a group that pulls, one that pulls in
/// order and one that pops.
async fn live_whole_life(client: &Client, topic: &str) {
    let first = consume(client, topic, 0).await;
    let assert_same = |copy: &Consumed| {
        assert!(copy.property("padding") == first.property("padding") && copy.body == first.body);
        assert_eq!(copy.first_topic(), topic);
    };
    let [pulling, orderly, popping] = ["a", "b", "c"].map(|letter| format!("{letter}{}", &topic[..119]));
    let redrive = |group: &str| Command::new(request::REDRIVE).field("group", group);

    client.ok(send_back(&pulling, &first, 1)).await;
    let retry = consume(client, &name::retry_topic(&pulling), 0).await;
    assert_same(&retry);
    client.ok(send_back(&pulling, &retry, -1)).await;
    assert_same(&consume(client, &name::dead_letter_topic(&pulling), 0).await);
    client.ok(redrive(&pulling)).await;
    assert_same(&consume(client, &name::retry_topic(&pulling), 1).await);

    // What Java's orderly consumer adds before it sends a message to its retry topic.
    let added = [
        (property::MIN_OFFSET, "0"),
        (property::MAX_OFFSET, "1"),
        (property::CONSUME_START_TIME, "1800000000000"),
        (property::ORIGIN_ID, &"0".repeat(32)),
        (property::RETRY_TOPIC, topic),
        (property::DELAY_LEVEL, "19"),
    ];
    let given_up =
        send(&name::retry_topic(&orderly), 0, &property::with(&first.properties, &added), first.body.clone());
    client.ok(given_up.field("j", 17)).await;
    assert_same(&consume(client, &name::dead_letter_topic(&orderly), 0).await);

    let popped = client.ok(pop(&popping, topic)).await;
    client.ok(settle(request::BURY, &popping, topic, &popped)).await;
    client.ok(redrive(&popping)).await;
    eventually("the letter is popped", async || {
        let popped = client.call(pop(&popping, topic)).await;
        messages(&popped).iter().map(Consumed::of).inspect(assert_same).count() == 1
    })
    .await;
}

#[tokio::test]
async fn longest_properties_that_are_accepted_live_their_whole_life() {
    let server = Server::with(&QUICK_RETRIES);
    let client = server.broker().await;
    let [plain, timed, decided] = ["p", "t", "d"].map(|letter| letter.repeat(127));
    for topic in [&plain, &timed, &decided] {
        client.ok(put_topic(topic, "+message.expiry=1h")).await;
    }
    send_largest(&client, |padding| send(&plain, 0, padding, "plain")).await;
    send_largest(&client, |padding| send(&timed, 0, &format!("{padding}\x02DELAY\x011"), "timed")).await;
    client.ok(verdict(&send_largest(&client, |padding| half(&decided, padding, "decided")).await, true)).await;
    tokio::join!(
        live_whole_life(&client, &plain),
        live_whole_life(&client, &timed),
        live_whole_life(&client, &decided)
    );

    for topic in [&plain, &timed, &decided] {
        let letter = consume(&client, &name::dead_letter_topic(&format!("b{}", &topic[..119])), 0).await;
        assert_eq!(letter.property(property::RETRY_TOPIC), Some(&**topic));
        assert_eq!(client.number("queueOffset", letter.sent_on(topic)).await, 1);
    }
}

/// The first release accepted such a message in a batch, and an import may bring one.
#[tokio::test]
async fn stored_message_with_no_room_at_all_lives_its_whole_life() {
    let home = Home::new();
    let topic = "o".repeat(127);
    let mut seed = Seed::open(&Options { segment_bytes: 1 << 20, ..Options::new(home.path("data")) }).unwrap();
    seed.put_topic(TopicConfig::new(&topic, 1).into()).unwrap();
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let message = Message {
        topic: &topic,
        stamp: Stamp { stored_ms: now_ms, ..Stamp::default() },
        flag: 0,
        system_flag: 0,
        born_ms: now_ms,
        born_host: ([127, 0, 0, 1], 1).into(),
        store_host: ([127, 0, 0, 1], 1).into(),
        reconsume_times: 0,
        half_position: ogive_model::Position::ZERO,
        body: b"old",
        properties: &padded(property::MAX_BYTES - padded(0).len()),
    };
    seed.enqueue(seed.queue(&topic, 0).unwrap(), &message, now_ms).unwrap();
    seed.close().unwrap();

    let server = Server::start(home.plain().args(QUICK_RETRIES).args(["--data", "data"]));
    let client = server.broker().await;
    client.ok(put_topic(&topic, "+message.expiry=1h")).await;
    live_whole_life(&client, &topic).await;
}

#[tokio::test]
async fn largest_body_lives_its_whole_life_even_if_its_consumer_makes_it_longer() {
    let server = Server::with(&["--set", "messageDelayLevel=1s,maxMessageSize=100000"]);
    let client = server.broker().await;
    let topic = "b".repeat(127);
    client.ok(send(&topic, 0, "", vec![7; 100_000])).await;
    live_whole_life(&client, &topic).await;
    // Random bytes grow when they are compressed.
    client.ok(send("%RETRY%orderly", 0, "", vec![7; 100_410])).await;
    client.expect(reply::MESSAGE_ILLEGAL, send("%RETRY%orderly", 0, "", vec![7; 110_000])).await;
}
