//! What pulls and pops share around a scan: whether a group may read, at what rate, and counting what it got.
//!
//! A group that is paused or over its rate is slowed rather than refused, so its consumers need not know: a pull or a
//! pop is held.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Offset, Permission, QueueId, Result, TopicId, ensure};
use ogive_store::{Error as StoreError, Wait};
use tokio::time::Instant;

use crate::definitions::groups::use_group;
use crate::engine::Engine;
use crate::engine::reads::entry_of;
use crate::metrics::PopCounts;
use crate::state::groups::DeliveryLimit;
use crate::state::rate_limiter::RateLimiter;
use crate::state::{Group, Topic};

/// No pull or pop is held for longer. Clients give one up after 30 s.
pub(crate) const MAX_HOLD: Duration = Duration::from_secs(60);
/// A consumer that is kept waiting looks this often whether the group's settings have changed.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// A group and a topic, if the one may read the other.
pub(crate) fn readable(engine: &Arc<Engine>, group_name: &str, topic_name: &str) -> Result<(Arc<Group>, Arc<Topic>)> {
    ensure!(engine.settings().permission.allows(Permission::READ), Forbidden, "brokerPermission forbids reading");
    let group = use_group(engine, group_name)?;
    ensure!(group.settings.may_consume, Forbidden, "consuming is switched off for group {group_name}");
    let topic = engine.state().topics.existing(topic_name)?.clone();
    ensure!(topic.settings.permission.allows(Permission::READ), Forbidden, "topic {topic_name} is not readable");
    Ok((group, topic))
}

/// Whether a queue's very first message is still near the log's end. A new group may then read all of it.
pub(crate) fn is_young(engine: &Engine, queue: QueueId, wait: Wait) -> Result<bool, StoreError> {
    let Some(first) = entry_of(engine.store(), queue, Offset::ZERO, wait)? else { return Ok(false) };
    Ok(engine.store().committed() - first.position <= engine.settings().young_bytes)
}

/// What a group's limit says to a request.
#[derive(Clone, Copy)]
pub(crate) enum Allowance {
    /// It may take so many messages.
    Messages(u32),
    /// It must sleep this long, and then ask again.
    Wait(Duration),
}

/// Messages that are reserved under a group's rate limit. What is not used is given back.
struct Reservation {
    limiter: Arc<RateLimiter>,
    count: u32,
    /// The uptime from which it holds.
    from: Duration,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.limiter.release(self.count);
    }
}

/// One request's place among those that wait for their group's rate limit.
#[derive(Default)]
pub(crate) struct Permit(Option<Reservation>);

impl Permit {
    /// How many of the `wanted` messages the request may have. It reserves none that would come only after `deadline`.
    #[inline]
    pub fn ask(&mut self, engine: &Engine, group: &Group, wanted: u32, deadline: Instant) -> Allowance {
        let limiter = match &group.limit {
            None => return Allowance::Messages(wanted),
            Some(DeliveryLimit::Paused) => return Allowance::Wait(LOOK_AGAIN),
            Some(DeliveryLimit::Rate(limiter)) => limiter,
        };
        let uptime = engine.uptime();
        if self.0.as_ref().is_none_or(|reserved| !Arc::ptr_eq(&reserved.limiter, limiter)) {
            let count = wanted.clamp(1, limiter.turn_size());
            let wait = limiter.reserve(count, uptime, deadline.saturating_duration_since(Instant::now()));
            self.0 = wait.map(|wait| Reservation { limiter: limiter.clone(), count, from: uptime + wait });
        }
        match &self.0 {
            Some(reserved) if reserved.from <= uptime => Allowance::Messages(reserved.count),
            Some(reserved) => Allowance::Wait((reserved.from - uptime).min(LOOK_AGAIN)),
            None => Allowance::Wait(LOOK_AGAIN),
        }
    }

    /// Notes that messages were delivered.
    pub fn spend(&mut self, count: u32) {
        if let Some(reserved) = &mut self.0 {
            reserved.count = reserved.count.saturating_sub(count);
        }
    }

    /// Gives up the place, because the request has nothing to read.
    pub fn release(&mut self) {
        self.0 = None;
    }
}

/// Messages that a pull or a pop has read for a group.
pub(crate) struct Delivered {
    pub topic: TopicId,
    pub count: usize,
    pub bytes: usize,
    /// The uptime at which the read began.
    pub began: Duration,
    /// It is counted in the same step, so that no scrape takes a pop's retries for first deliveries.
    pub popped: PopCounts,
}

#[inline]
pub(crate) fn count_delivery(engine: &Engine, group: &Group, delivered: &Delivered) {
    let uptime = engine.uptime();
    let mut by_topic = group.consumption();
    let consumption = by_topic.entry(delivered.topic).or_default();
    consumption.pulled.add(uptime, delivered.count, delivered.bytes);
    consumption.popped.leases += delivered.popped.leases;
    consumption.popped.redelivered += delivered.popped.redelivered;
    consumption.popped.redelivered_bytes += delivered.popped.redelivered_bytes;
    drop(by_topic);

    let mut activity = engine.activity();
    activity.pulled.add(uptime, delivered.count, delivered.bytes);
    activity.slowest_read = activity.slowest_read.max(uptime.saturating_sub(delivered.began));
}

/// Counts a pull or a pop that has found nothing.
pub(crate) fn count_miss(engine: &Engine) {
    let uptime = engine.uptime();
    engine.activity().missed.add(uptime, 0, 0);
}
