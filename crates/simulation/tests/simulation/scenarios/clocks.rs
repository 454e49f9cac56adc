//! Clocks that differ between the nodes, or are set while the lead changes hands.

use ogive_model::message::property;
use tokio::time::sleep;

use super::{LONG, Shard, play, play_on};
use crate::client::{Client, Draft, Topic};
use crate::cluster::{Fault, Plan, Replication};
use crate::time::seconds;

const EXPIRING: Topic = Topic { name: "expiring", shard: 0, queues: 1 };
const HOUR_MS: i64 = 3_600_000;

/// The former leader must not take the step that its successor has logged for a second one.
#[test]
fn a_former_leader_expires_messages_on_time_after_a_step_of_the_clocks() {
    play(1, 3, 3, async |shard| {
        let world = shard.world;
        let client = Client::new(world, EXPIRING);
        client.create_topic(EXPIRING, "+message.expiry=10m").await;
        let [former, ..] = shard.roles::<3>();
        world.strike(former, Fault::LowSpace, LONG);
        shard.until("another leads", || shard.leader().is_some_and(|leader| leader != former)).await;
        world.heal();

        let lasting = Draft::new(EXPIRING);
        shard.send(&lasting).await;
        for offset_ms in [-HOUR_MS, HOUR_MS] {
            world.set_all_clocks(offset_ms);
            shard.send(&Draft::new(EXPIRING).with(property::EXPIRES_AFTER_MS, 100)).await;
            sleep(seconds(1)).await;
            let given = client.read_topic_at(former, EXPIRING).await;
            assert_eq!(Vec::from_iter(given.iter().map(|message| message.id)), [lasting.id]);
        }
    });
}

/// Sends one message that lasts and one that expires within seconds. `node` must give the first alone after those.
async fn check_expiry_at(shard: Shard, node: usize, clock_offset_ms: i64, meanwhile: impl AsyncFnOnce()) {
    let client = Client::new(shard.world, EXPIRING);
    client.create_topic(EXPIRING, "+message.expiry=50s").await;
    shard.world.set_clock(node, clock_offset_ms);
    let lasting = Draft::new(EXPIRING);
    shard.send(&lasting).await;
    shard.send(&Draft::new(EXPIRING).with(property::EXPIRES_AFTER_MS, 2000)).await;
    sleep(seconds(3)).await;
    meanwhile().await;

    let given = client.read_topic_at(node, EXPIRING).await;
    assert_eq!(Vec::from_iter(given.iter().map(|message| message.id)), [lasting.id]);
    sleep(seconds(50)).await;
    assert_eq!(client.read_topic_at(node, EXPIRING).await.len(), 0);
}

#[test]
fn a_follower_or_a_slave_with_a_wrong_clock_expires_messages_by_its_leaders() {
    for replication in [Replication::Failover { founders: 3, machines: 3 }, Replication::AsyncMaster] {
        for offset_ms in [HOUR_MS, 55_000, -HOUR_MS] {
            play_on(1, Plan::new(replication), async move |shard| {
                let [_, other] = shard.roles::<2>();
                check_expiry_at(shard, other, offset_ms, async || {}).await;
            });
        }
    }
}

#[test]
fn a_follower_with_a_wrong_clock_expires_nothing_early_once_it_leads() {
    for offset_ms in [HOUR_MS, -HOUR_MS] {
        play(1, 2, 2, async move |shard| {
            let [former, other] = shard.roles::<2>();
            check_expiry_at(shard, other, offset_ms, async || {
                shard.world.strike(former, Fault::LowSpace, LONG);
                shard.until("the other leads", || shard.leader() == Some(other)).await;
            })
            .await;
        });
    }
}
