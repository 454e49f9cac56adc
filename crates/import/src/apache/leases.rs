//! What popping consumers hold and have not acknowledged.

use std::collections::BTreeSet;

use anyhow::Result;
use ogive_model::Offset;
use ogive_model::message::{Message, property};
use ogive_protocol::json;
use serde::Deserialize;

use super::ApacheStore;
use super::names::{LEASE_GROUP, LEASE_TOPIC_PREFIX};

/// A pop has one bit for each of its messages.
const MAX_POPPED: u8 = 32;

/// A pop, or an acknowledgement of some of its messages. Its offsets are as Java writes them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    #[serde(rename = "t", alias = "topic")]
    topic: String,
    #[serde(rename = "c", alias = "consumerGroup")]
    group: String,
    #[serde(rename = "q", alias = "queueId")]
    queue: i32,
    #[serde(rename = "pt", alias = "popTime")]
    popped_ms: i64,
    #[serde(rename = "so", alias = "startOffset")]
    first: i64,
    #[serde(rename = "n")]
    count: u8,
    /// Each message's distance from the first, if some were filtered out between them.
    #[serde(rename = "d")]
    distances: Option<Vec<i64>>,
    #[serde(rename = "bm")]
    acknowledged_bits: i32,
    #[serde(rename = "ao", alias = "ackOffset")]
    acknowledged: i64,
    #[serde(rename = "aol", alias = "ackOffsetList")]
    all_acknowledged: Vec<i64>,
}

impl Record {
    fn lease(&self, offset: i64) -> Lease {
        Lease { reader: format!("{}@{}", self.topic, self.group), queue: self.queue, offset, popped_ms: self.popped_ms }
    }

    /// The offset of a pop's message with this index.
    fn offset(&self, index: u8) -> i64 {
        let listed = self.distances.as_ref().and_then(|distances| distances.get(usize::from(index)));
        self.first.saturating_add(listed.copied().unwrap_or(index.into()))
    }
}

/// One message of one pop.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Lease {
    /// `topic@group`.
    reader: String,
    queue: i32,
    offset: i64,
    popped_ms: i64,
}

/// An acknowledgement may be met before its pop.
#[derive(Default)]
pub struct Leases {
    popped: BTreeSet<Lease>,
    acknowledged: BTreeSet<Lease>,
}

impl Leases {
    /// Takes in a pop or an acknowledgement. Each is a timer until its lease ends, and then lies in the topic of leases.
    pub fn note(&mut self, message: &Message<'_>) {
        // Apache passes over what it cannot parse, too.
        let Ok(record) = json::from_slice::<Record>(message.body) else { return };
        match message.property(property::TAG) {
            Some("ck") => {
                let is_open = |index: &u8| record.acknowledged_bits >> index & 1 == 0;
                for index in (0..record.count.min(MAX_POPPED)).filter(is_open) {
                    self.popped.insert(record.lease(record.offset(index)));
                }
            }
            Some("ack") => {
                self.acknowledged.insert(record.lease(record.acknowledged));
            }
            _ => self.acknowledged.extend(record.all_acknowledged.iter().map(|offset| record.lease(*offset))),
        }
    }
}

impl ApacheStore {
    /// A popping group's offset is past what it has yet to acknowledge. This takes it back to the first of those.
    /// `leases` has the ones that are still timers.
    pub fn rewind_to_leases(&mut self, mut leases: Leases) -> Result<()> {
        for (topic, queue) in self.queues_of(LEASE_TOPIC_PREFIX) {
            let last_settled = self.config.offset(&topic, LEASE_GROUP, queue);
            let first = last_settled.map_or(Offset::ZERO, |last| last + 1);
            self.for_each_message(&topic, queue, first, |_, message| leases.note(message))?;
        }
        for Lease { reader, queue, offset: first, .. } in leases.popped.difference(&leases.acknowledged) {
            if let Some(offsets) = self.config.offsets.get_mut(reader)
                && let Some(offset) = offsets.get_mut(queue)
                && *first < *offset
            {
                self.omissions.push(format!(
                    "the leases of {reader} in queue {queue}: it goes back from offset {offset} to {first}"
                ));
                *offset = *first;
            }
        }
        Ok(())
    }
}
