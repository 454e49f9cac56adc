//! Lists, for operators, of the messages that consumers cannot see yet: pending timers and undecided transactions.

use std::sync::Arc;

use ogive_protocol::body::{PendingTimer, Undecided};
use ogive_protocol::property;
use ogive_store::Wait;

use crate::lookup::Copy;
use crate::{Broker, Client, Result};

const MAX_LISTED: usize = 10_000;
/// A list of one topic's timers looks among this many of the earliest.
const MAX_TIMERS_SEARCHED: usize = 200_000;

impl Broker {
    /// Up to `count` pending timers of one topic or of all, earliest first.
    pub async fn timers(
        self: &Arc<Self>,
        client: &Client,
        topic: Option<&str>,
        count: usize,
    ) -> Result<Vec<PendingTimer>> {
        let (only, count) = (self.topic_id(topic)?, count.min(MAX_LISTED));
        self.on_disk(client, move |broker| {
            let mut listed = Vec::new();
            for timer in broker.store.due_timers(i64::MAX - 1, MAX_TIMERS_SEARCHED)?.timers {
                if listed.len() == count {
                    break;
                }
                let copy = broker.store.read_one(timer.entry(), Wait::Yes, Copy::of)?;
                if only.map_or_else(
                    || broker.state.read().topics.by_id(copy.queue.topic).is_some(),
                    |id| id == copy.queue.topic,
                ) {
                    let message = copy.message()?;
                    let text = |name| message.property(name).unwrap_or_default().into();
                    listed.push(PendingTimer {
                        topic: message.topic.into(),
                        queue_id: copy.queue.queue,
                        unique_id: text(property::UNIQUE_ID),
                        offset_id: message.offset_id(),
                        due_ms: timer.due_ms,
                        tag: text(property::TAG),
                        keys: text(property::KEYS),
                    });
                }
            }
            Ok(listed)
        })
        .await
    }

    /// Up to `count` undecided transactions of one topic or of all, oldest first.
    pub async fn transactions(
        self: &Arc<Self>,
        client: &Client,
        topic: Option<&str>,
        count: usize,
    ) -> Result<Vec<Undecided>> {
        let (only, committed) = (self.topic_id(topic)?, self.store.committed());
        let halves: Vec<_> = {
            let state = self.state.read();
            let wanted = state
                .transactions
                .iter()
                .filter(|(position, half)| *position < committed && only.is_none_or(|id| id == half.topic));
            wanted.take(count.min(MAX_LISTED)).map(|(position, half)| (position, half.clone())).collect()
        };
        self.on_disk(client, move |broker| {
            let listed = halves.into_iter().map(|(position, half)| {
                let copy = broker.read_half(position, Wait::Yes)?;
                let message = copy.message()?;
                Ok(Undecided {
                    topic: message.topic.into(),
                    queue_id: copy.queue.queue,
                    producer_group: half.group.to_string(),
                    unique_id: message.property(property::UNIQUE_ID).unwrap_or_default().into(),
                    offset_id: message.offset_id(),
                    position,
                    stored_ms: message.stamp.stored_ms,
                    checks: half.checks,
                    given_up: half.is_given_up(),
                })
            });
            listed.collect()
        })
        .await
    }

    fn topic_id(&self, topic: Option<&str>) -> Result<Option<u32>> {
        topic.map(|topic| Ok(self.state.read().topics.existing(topic)?.id)).transpose()
    }
}
