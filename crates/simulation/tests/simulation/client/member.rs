//! A member of a group, which behaves as the Java push consumer does. It divides the queues late, reads ahead, drops
//! the tags that it does not select, and commits past what it was not given.

use std::collections::{BTreeMap, VecDeque};

use ogive_model::Offset;
use ogive_protocol::body::{MemberIds, consume_type};
use ogive_protocol::code::{pull_flag, reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use tokio::time::sleep;
use tracing::debug;

use super::{Client, Place, Reach, Received, Reply, Topic, requests};
use crate::cluster::World;
use crate::time::{millis, now, pause, seconds};

#[derive(Clone, Copy)]
pub struct Subscription {
    pub topic: Topic,
    pub group: &'static str,
    pub tags: &'static str,
    /// Where it pulls while the faults last. Afterwards it follows the route, as clients do before long.
    pub reach: Reach,
}

/// A queue that it reads.
struct Reading {
    next: Offset,
    unconsumed: VecDeque<Received>,
}

impl Reading {
    fn committable(&self) -> Offset {
        self.unconsumed.front().map_or(self.next, |message| message.place.offset)
    }
}

/// Dropping it is its death.
pub struct Member {
    client: Client,
    subscription: Subscription,
}

type Readings = BTreeMap<u32, Reading>;

impl Member {
    pub fn new(world: &'static World, subscription: Subscription) -> Self {
        Self { client: Client::new(world, subscription.topic), subscription }
    }

    fn heartbeat(&self) -> Command {
        let Subscription { topic, group, tags, .. } = self.subscription;
        requests::consumer_heartbeat(&self.client.id, group, consume_type::PUSH, topic.name, tags)
    }

    /// Returns once the leader knows the member, and has logged its cohort.
    pub async fn join(&self) {
        let Subscription { topic, group, .. } = self.subscription;
        loop {
            let Some(beat) = self.client.ask_leader(&self.heartbeat()).await.filter(Reply::is_ok) else { continue };
            // A write that succeeds later shows that the earlier ones are committed.
            sleep(millis(1100)).await;
            let later = self.client.ask_leader(&requests::group_offset(group, topic.name, 0)).await;
            if later.is_some() && self.client.world.has_led_since(topic.shard, beat.node, beat.began) {
                return;
            }
        }
    }

    /// Consumes while `goes_on` says so. It then commits, if it is to leave in good order.
    pub async fn consume(&self, goes_on: impl Fn() -> bool, listener: impl Fn(&Received), leaves: bool) {
        let work = async {
            let mut readings = Readings::new();
            let mut next_rebalance = now();
            while goes_on() {
                if now() >= next_rebalance {
                    self.rebalance(&mut readings).await;
                    next_rebalance = now() + seconds(2);
                }
                for queue in Vec::from_iter(readings.keys().copied()) {
                    self.read(queue, &mut readings, &listener).await;
                }
                pause(200..700).await;
            }
            readings
        };
        let readings = self.client.with_heartbeats(&self.heartbeat(), work).await;

        if leaves {
            for (queue, reading) in readings {
                self.commit(queue, &reading).await;
            }
            let leave = Command::new(request::LEAVE).field("consumerGroup", self.subscription.group);
            self.client.notify_all(&leave).await;
            sleep(millis(20)).await;
        }
    }

    fn reach(&self) -> Reach {
        if self.client.world.is_troubled() { self.subscription.reach } else { Reach::Leader }
    }

    async fn rebalance(&self, readings: &mut Readings) {
        let ask = Command::new(request::MEMBERS).field("consumerGroup", self.subscription.group);
        let Some(reply) = self.client.call(self.reach(), &ask).await.filter(Reply::is_ok) else { return };
        let mut ids = json::from_slice::<MemberIds>(&reply.command.body).unwrap().consumer_id_list;
        ids.sort();
        let Some(rank) = ids.iter().position(|id| *id == self.client.id) else { return };

        for queue in 0..self.client.readable_queues() {
            if queue as usize % ids.len() != rank {
                if let Some(reading) = readings.remove(&queue) {
                    self.commit(queue, &reading).await;
                }
            } else if !readings.contains_key(&queue)
                && let Some(next) = self.start_offset(queue).await
            {
                readings.insert(queue, Reading { next, unconsumed: VecDeque::new() });
            }
        }
    }

    /// It asks for the end of a queue in which the shard gives it no offset.
    async fn start_offset(&self, queue: u32) -> Option<Offset> {
        let Subscription { topic, group, .. } = self.subscription;
        let mut reply = self.client.write(&requests::group_offset(group, topic.name, queue)).await?;
        if reply.code() == reply::NOT_FOUND {
            let end = Command::new(request::MAX_OFFSET).field("topic", topic.name).field("queueId", queue);
            reply = self.client.write(&end).await?;
        }
        reply.is_ok().then(|| reply.field("offset"))
    }

    async fn commit(&self, queue: u32, reading: &Reading) {
        let Subscription { topic, group, .. } = self.subscription;
        let node = self.client.choose(self.reach()).await;
        let commit = requests::commit(group, topic.name, Place { queue, offset: reading.committable() });
        self.client.notify(node, &commit).await;
    }

    async fn read(&self, queue: u32, readings: &mut Readings, listener: impl Fn(&Received)) {
        let Subscription { topic, group, tags, .. } = self.subscription;
        let reading = readings.get_mut(&queue).unwrap();
        let pull = requests::bare_pull(group, topic.name, Place { queue, offset: reading.next }, fastrand::u32(2..12))
            .field("sysFlag", pull_flag::COMMIT)
            .field("commitOffset", reading.committable())
            .field("subVersion", 1);

        if let Some(pulled) = self.client.pull(self.reach(), &pull).await {
            reading.next = pulled.next;
            if pulled.is_moved() {
                reading.unconsumed.clear();
                self.commit(queue, reading).await;
                readings.remove(&queue);
                return;
            }
            let selected = pulled.messages.into_iter().filter(|message| requests::selects(tags, message.tag()));
            reading.unconsumed.extend(selected);
        }

        let count = reading.unconsumed.len().min(fastrand::usize(..12));
        for message in reading.unconsumed.drain(..count) {
            debug!("{} of {group} consumes {}", self.client.id, message.label());
            listener(&message);
        }
    }
}
