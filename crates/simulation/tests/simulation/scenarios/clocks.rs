//! Clocks that are set while the lead changes hands.

use ogive_model::message::property;
use tokio::time::sleep;

use super::{LONG, play};
use crate::client::{Client, Draft, Topic};
use crate::cluster::Fault;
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
