//! What waits in Apache's own topics: delays, retries, timers, half messages, and what popping consumers hold.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use ogive_broker::Settings;
use ogive_protocol::message::Message;
use ogive_protocol::{json, property};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::source::{DELAY_TOPIC, Source};

const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const VERDICT_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
pub const LEASE_TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
/// A timer is filed under the second before the one in which it is due.
const TIMER_STEP_MS: i64 = 1000;

/// A message that is not in its queue yet.
#[derive(Clone, Copy)]
pub struct Pending {
    pub position: u64,
    /// Nothing for a half message.
    pub due_ms: Option<i64>,
}

/// The same for all copies of a message. It is also the form in which a recall names one.
fn identity(message: &Message<'_>) -> Option<u128> {
    let (topic, id) = (message.property(property::REAL_TOPIC)?, message.property(property::UNIQUE_ID)?);
    Some(xxh3_128(format!("{topic}+{id}").as_bytes()))
}

/// The same for a message and the copies that the broker makes while it waits, with or without an id.
fn lineage(message: &Message<'_>) -> u128 {
    let Message { born_ms, born_host, body, .. } = message;
    xxh3_128(format!("{:?} {born_ms} {born_host} {}", identity(message), xxh3_128(body)).as_bytes())
}

/// A pop, or an acknowledgement of some of its messages.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lease {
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

/// Messages by `topic@group`, queue, offset and the time of their pop. An acknowledgement may be met before its pop.
#[derive(Default)]
pub struct Leases {
    popped: BTreeSet<(String, i32, i64, i64)>,
    acknowledged: BTreeSet<(String, i32, i64, i64)>,
}

impl Leases {
    /// Takes in a pop or an acknowledgement. Each is a timer until its lease ends, and then lies in the topic of leases.
    pub fn note(&mut self, message: &Message<'_>) {
        let Ok(lease) = json::from_slice::<Lease>(message.body) else { return };
        let name = |offset| (format!("{}@{}", lease.topic, lease.group), lease.queue, offset, lease.popped_ms);
        match message.property(property::TAG) {
            Some("ck") => {
                let unacknowledged = (0..lease.count.min(32)).filter(|at| lease.acknowledged_bits >> at & 1 == 0);
                self.popped.extend(unacknowledged.map(|at| {
                    let distance = lease.distances.iter().flatten().nth(at.into());
                    name(lease.first.saturating_add(distance.copied().unwrap_or(at.into())))
                }));
            }
            Some("ack") => _ = self.acknowledged.insert(name(lease.acknowledged)),
            _ => self.acknowledged.extend(lease.all_acknowledged.iter().copied().map(name)),
        }
    }
}

impl Source {
    /// All that is pending, in the same order at every call.
    pub fn pending(&mut self) -> Result<Vec<Pending>> {
        let (levels, mut pending) = (Settings::default().delay_levels, Vec::new());
        for (topic, queue) in self.queues_of(DELAY_TOPIC) {
            let first = self.config.delays.get(&queue.saturating_add(1)).copied().unwrap_or(0);
            let delay_ms = levels.get(queue as usize).or(levels.last()).map_or(0, |delay| delay.as_millis() as i64);
            self.each(&topic, queue, first, |entry, message| {
                let due_ms = if entry.tag > 0 { entry.tag } else { message.stamp.stored_ms.saturating_add(delay_ms) };
                pending.push(Pending { position: entry.position, due_ms: Some(due_ms) });
            })?;
        }
        pending.extend(self.timers()?);
        pending.extend(self.halves()?);
        pending.sort_unstable_by_key(|pending| pending.position);
        Ok(pending)
    }

    fn timers(&mut self) -> Result<Vec<Pending>> {
        let (fired_ms, unread) = self.config.timers;
        let (mut timers, mut last_copies, mut recalled) = (BTreeMap::new(), HashMap::new(), HashSet::new());
        self.each(TIMER_TOPIC, 0, 0, |entry, message| {
            let time = |name| message.property(name).and_then(|time| time.parse::<i64>().ok());
            let filed_ms = time("TIMER_OUT_MS").unwrap_or(message.stamp.stored_ms);
            if let Some(id) = message.property("TIMER_DEL_UNIQKEY") {
                let topic = message.property(property::REAL_TOPIC).unwrap_or_default();
                recalled.extend([id.into(), format!("{topic}+{id}")].map(|id| (xxh3_128(id.as_bytes()), filed_ms)));
            } else if filed_ms >= fired_ms || message.stamp.offset >= unread {
                let earlier = last_copies.insert(lineage(message), entry.position);
                earlier.filter(|_| message.property("TIMER_ROLL_TIMES").is_some()).map(|at| timers.remove(&at));
                let latest_ms = filed_ms.saturating_add(TIMER_STEP_MS);
                let due_ms = time(property::DELIVER_MS).filter(|due| (filed_ms..latest_ms).contains(due));
                timers.insert(entry.position, (identity(message).zip(Some(filed_ms)), due_ms.unwrap_or(latest_ms)));
            }
        })?;
        timers.retain(|_, (name, _)| name.is_none_or(|name| !recalled.contains(&name)));
        Ok(timers.into_iter().map(|(position, (_, due_ms))| Pending { position, due_ms: Some(due_ms) }).collect())
    }

    /// Each check writes a half message again, and a verdict may name any of its copies.
    fn halves(&mut self) -> Result<Vec<Pending>> {
        let unchecked = self.config.offset(HALF_TOPIC, "CID_RMQ_SYS_TRANS", 0).unwrap_or(0);
        let mut open = HashMap::new();
        self.each(HALF_TOPIC, 0, unchecked, |entry, half| _ = open.insert(lineage(half), entry.position))?;
        if open.is_empty() {
            return Ok(Vec::new());
        }
        // One bit for each offset.
        let mut decided = HashMap::<u64, u64>::new();
        self.each(VERDICT_TOPIC, 0, 0, |_, verdict| {
            for offset in String::from_utf8_lossy(verdict.body).split(',').filter_map(|at| at.parse::<u64>().ok()) {
                *decided.entry(offset / 64).or_default() |= 1 << (offset % 64);
            }
        })?;
        self.each(HALF_TOPIC, 0, 0, |_, half| {
            if decided.get(&(half.stamp.offset / 64)).is_some_and(|bits| bits >> (half.stamp.offset % 64) & 1 == 1) {
                open.remove(&lineage(half));
            }
        })?;
        Ok(open.into_values().map(|position| Pending { position, due_ms: None }).collect())
    }

    /// A popping group's offset is past what it has yet to acknowledge. This takes it back to the first of those.
    pub fn rewind_to_leases(&mut self, mut leases: Leases) -> Result<()> {
        for (topic, queue) in self.queues_of(LEASE_TOPIC_PREFIX) {
            let settled = self.config.offset(&topic, "CID_RMQ_SYS_REVIVE_GROUP", queue);
            self.each(&topic, queue, settled.map_or(0, |last| last + 1), |_, message| leases.note(message))?;
        }
        for (reader, queue, first, _) in leases.popped.difference(&leases.acknowledged).cloned() {
            let offset = self.config.offsets.get_mut(&reader).and_then(|offsets| offsets.get_mut(&queue));
            if let Some(offset) = offset.filter(|offset| first < **offset) {
                self.omissions.push(format!(
                    "the leases of {reader} in queue {queue}: it goes back from offset {offset} to {first}"
                ));
                *offset = first;
            }
        }
        Ok(())
    }
}
