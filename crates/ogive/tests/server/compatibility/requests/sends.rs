//! A send is carried out as it was meant, or refused.

use ogive_model::message::compression;
use ogive_model::message::compression::Compression;
use ogive_model::message::{BatchEntry, system_flag};

use super::*;

fn flagged(system_flag: i32, properties: &str, body: impl Into<Vec<u8>>) -> Command {
    let send = Command::new(request::SEND_V2).field("b", "orders").field("c", "TBW102").field("d", 1).field("e", 0);
    send.field("f", system_flag).field("i", properties).body(body.into())
}

fn batch(system_flag: i32, entries: &[(&[u8], &str)]) -> Command {
    let mut encoded = Vec::new();
    for &(body, properties) in entries {
        BatchEntry { flag: 0, body, properties }.encode(&mut encoded);
    }
    flagged(system_flag, "", encoded).field("m", true)
}

#[tokio::test]
async fn entries_of_a_compressed_batch_can_be_inflated() {
    let server = Server::plain();
    let client = server.broker().await;
    for kind in [Compression::Zlib, Compression::Lz4, Compression::Zstd] {
        let (one, flag) = kind.deflate(b"one").unwrap();
        let (two, _) = kind.deflate(b"two").unwrap();
        client.ok(batch(flag, &[(&one, ""), (&two, "")])).await;
    }
    let pulled = pull_all(&client, "orders", 0).await;
    let read = messages(&pulled).into_iter().map(|one| compression::inflate(one.body, one.system_flag, 100).unwrap());
    assert_eq!(Vec::from_iter(read).concat(), b"onetwo".repeat(3));
}

#[tokio::test]
async fn what_would_be_ignored_is_refused() {
    let server = Server::plain();
    let client = server.broker().await;
    let light_queues = "INNER_MULTI_DISPATCH\x01%LMQ%a,%LMQ%b";
    let in_batch = |properties| batch(0, &[(b"sound", ""), (b"lost", properties)]);
    for (request, cause) in [
        (flagged(0, light_queues, "lost"), "light queues"),
        (in_batch(light_queues), "light queues"),
        (flagged(0, "TIMER_DELAY_SEC\x015\x02TIMER_DEL_UNIQKEY\x01id", "lost"), "recall"),
        (in_batch("DELAY\x013"), "delayed or transactional"),
        (in_batch("TIMER_DELAY_SEC\x0160"), "delayed or transactional"),
        (in_batch("TRAN_MSG\x01true\x02PGROUP\x01shop"), "delayed or transactional"),
        (flagged(system_flag::HALF, "", "lost"), "TRAN_MSG"),
        (flagged(system_flag::ROLLED_BACK, "", "lost"), "TRAN_MSG"),
        (flagged(system_flag::INNER_BATCH, "", "lost"), "batch queue"),
        (flagged(system_flag::COMPRESSED | 0x400, "", "lost"), "compression"),
    ] {
        assert_refused(&client, reply::MESSAGE_ILLEGAL, request, cause).await;
    }

    client.ok(batch(0, &[(b"no delay", "DELAY\x010"), (b"due", "TIMER_DELIVER_MS\x011")])).await;
    client.ok(flagged(system_flag::HALF, "TRAN_MSG\x01true\x02REAL_TOPIC\x01first", "sent on")).await;
    assert_eq!(client.read_queue("orders", 0).await, ["no delay", "due", "sent on"]);
    client.ok(send("%RETRY%readers", 0, light_queues, "sent back")).await;
}
