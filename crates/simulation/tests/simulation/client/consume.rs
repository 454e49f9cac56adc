//! Pulling, for clients that keep their own offsets.

use std::ops::Range;

use ogive_model::Offset;
use ogive_model::name::TOOLS_GROUP;
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;

use super::{Client, Place, Reach, Received, Reply, Topic, requests};
use crate::check::{Check, check};
use crate::time::pause;

pub const IN_STORED_ORDER: Check = Check::of_guarantee(
    "ordering: a pull returns messages as they were stored",
    "every pull returns them in that order",
);

pub struct Pulled {
    pub reply: Reply,
    pub messages: Vec<Received>,
    pub next: Offset,
    /// The offsets that the queue holds.
    pub bounds: Range<Offset>,
}

impl Pulled {
    pub fn is_moved(&self) -> bool {
        self.reply.code() == reply::PULL_OFFSET_MOVED
    }
}

impl Client {
    /// The messages in a reply, which the ledger has checked.
    pub fn receive(&self, reply: &Reply) -> Vec<Received> {
        self.world.ledger.borrow_mut().receive(self.topic.shard, reply.node, &reply.command.body)
    }

    /// Nothing if the pull was refused.
    pub fn take_pulled(&self, request: &Command, reply: Reply) -> Option<Pulled> {
        if !matches!(reply.code(), reply::SUCCESS | reply::PULL_NOT_FOUND..=reply::PULL_OFFSET_MOVED) {
            return None;
        }
        let messages = self.receive(&reply);
        let next = reply.field("nextBeginOffset");
        let asked: Offset = request.header.fields.required("queueOffset").unwrap();
        for message in &messages {
            let is_within = (asked..next).contains(&message.place.offset);
            check!(IN_STORED_ORDER if false, is_within, "a pull from {asked} to {next} has {}", message.label());
        }
        for [first, second] in messages.array_windows() {
            let is_in_order = first.place < second.place && first.position < second.position;
            check!(IN_STORED_ORDER, is_in_order, "{} comes before {}", first.label(), second.label());
        }
        let bounds = reply.field("minOffset")..reply.field("maxOffset");
        Some(Pulled { reply, messages, next, bounds })
    }

    /// With [`Reach::Leader`], it gives only the reply of a node that has known every acknowledged write.
    pub async fn pull(&self, reach: Reach, request: &Command) -> Option<Pulled> {
        let reply = match reach {
            Reach::Leader => self.ask_leader(request).await?,
            _ => self.call(reach, request).await?,
        };
        let pulled = self.take_pulled(request, reply);
        if pulled.is_none() {
            self.back_off(reach).await;
        }
        pulled
    }

    /// All that the leader holds in a topic, queue by queue. A topic that does not exist holds nothing.
    pub async fn read_topic(&self, topic: &str, queues: u32) -> Vec<Received> {
        self.read_through(topic, queues, async |request| self.ask_leader(request).await).await
    }

    pub async fn read_topic_at(&self, node: usize, topic: Topic) -> Vec<Received> {
        self.read_through(topic.name, topic.queues, async |request| self.call_at(node, request).await).await
    }

    /// A priority topic gives a queue only once the higher ones have been read to their ends.
    async fn read_through(
        &self,
        topic: &str,
        queues: u32,
        ask: impl AsyncFn(&Command) -> Option<Reply>,
    ) -> Vec<Received> {
        let mut messages = Vec::new();
        for queue in (0..queues).rev() {
            messages.splice(..0, self.read_queue(topic, queue, &ask).await);
        }
        messages
    }

    async fn read_queue(&self, topic: &str, queue: u32, ask: impl AsyncFn(&Command) -> Option<Reply>) -> Vec<Received> {
        let mut messages = Vec::new();
        let mut from = requests::start_of(queue);
        let mut failures = 0;
        loop {
            let request = requests::pull(TOOLS_GROUP, topic, from, 32, 0);
            let reply = ask(&request).await;
            if reply.as_ref().is_some_and(|reply| reply.code() == reply::NO_TOPIC) {
                return messages;
            }
            let description = reply.as_ref().map(Reply::describe);
            match reply.and_then(|reply| self.take_pulled(&request, reply)) {
                Some(pulled) if pulled.next > from.offset => {
                    messages.extend(pulled.messages);
                    from.offset = pulled.next;
                }
                Some(pulled) if pulled.next == pulled.bounds.end => return messages,
                _ => {
                    failures += 1;
                    assert!(failures < 100, "{topic} cannot be read from {from:?}: {description:?}");
                    pause(200..400).await;
                }
            }
        }
    }
}

/// Reads one queue from its start, without a heartbeat and without commits.
pub struct Reader {
    pub group: String,
    pub topic: String,
    pub next: Place,
}

impl Reader {
    pub fn new(group: &str, topic: &str, queue: u32) -> Self {
        Self { group: group.into(), topic: topic.into(), next: requests::start_of(queue) }
    }

    pub fn request(&self) -> Command {
        requests::pull(&self.group, &self.topic, self.next, 8, 500)
    }

    pub async fn pull(&mut self, client: &Client, reach: Reach) -> Option<Pulled> {
        let pulled = client.pull(reach, &self.request()).await?;
        self.next.offset = pulled.next;
        Some(pulled)
    }
}
