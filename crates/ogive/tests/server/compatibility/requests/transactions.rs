//! Resuming the checks of a transaction that has run out of them.

use ogive_model::message::system_flag;
use ogive_model::name::UNDECIDED_TOPIC;
use ogive_protocol::body::{Heartbeat, ProducerData};

use super::*;
use crate::harness::{Raw, frame};

fn resume(offset_id: &str) -> Command {
    Command::new(request::RESUME_CHECKS).field("topic", UNDECIDED_TOPIC).field("msgId", offset_id)
}

async fn await_listed(client: &Client, count: u64) {
    let end = || Command::new(request::MAX_OFFSET).field("topic", UNDECIDED_TOPIC).field("queueId", 0);
    eventually("the checks have run out", async || client.number("offset", end()).await == count).await;
}

#[tokio::test]
async fn resumed_transaction_is_checked_again_until_it_is_decided() {
    let server = Server::with(&["--set", "transactionTimeOut=10,transactionCheckInterval=10,transactionCheckMax=1"]);
    let client = server.broker().await;
    let mut producer = Raw::connect(server.broker_address());
    let producer_data_set = vec![ProducerData { group_name: "shop".into() }];
    let heartbeat = Heartbeat { client_id: "one".into(), producer_data_set, ..Heartbeat::default() };
    producer.write(&frame(&Command::new(request::HEARTBEAT).json(&heartbeat)));
    assert_eq!(producer.code(), Some(reply::SUCCESS));
    let sent = client.ok(send("orders", 0, "TRAN_MSG\x01true\x02PGROUP\x01shop", "stuck")).await;
    assert_eq!(producer.code(), Some(request::CHECK_TRANSACTION));
    await_listed(&client, 1).await;

    let listing = pull_all(&client, UNDECIDED_TOPIC, 0).await;
    let listed = messages(&listing)[0];
    for (count, id) in [(2, &*listed.offset_id()), (3, sent.header.fields.get("msgId").unwrap())] {
        client.ok(resume(id)).await;
        assert_eq!(producer.code(), Some(request::CHECK_TRANSACTION));
        await_listed(&client, count).await;
    }

    let commit = Command::new(request::END_TRANSACTION).field("commitOrRollback", system_flag::COMMITTED);
    client.ok(commit.field("producerGroup", "shop").field("commitLogOffset", listed.half_position)).await;
    let delivered = pull_all(&client, "orders", 0).await;
    for id in [listed.offset_id(), messages(&delivered)[0].offset_id()] {
        assert_refused(&client, reply::ILLEGAL_OPERATION, resume(&id), "waiting for a verdict").await;
    }
    assert_eq!(client.read_queue("orders", 0).await, ["stuck"]);
}
