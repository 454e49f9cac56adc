//! The second step of a pop: the sequencer picks among the admitted messages, and leases them.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_model::Offset;
use ogive_node::{ConnectionId, clock};

use super::guests::Guests;
use super::plan::PopPlan;
use crate::engine::Step;
use crate::state::Change;
use crate::state::leases::{Lease, PopEvent, QueueOffset, Run, TopicLeases, Unsettled};

/// One pop gives no more, unless its first message is larger.
const MAX_BYTES: u32 = 4 << 20;
/// One pop looks at no more than this many messages that it cannot deliver.
const MAX_PASSED_OVER: usize = 256;
/// A lease that is renewed for its client runs this long each time, and is given up after the second.
const RENEWAL: Duration = Duration::from_secs(60);
const MAX_RENEWING: Duration = Duration::from_hours(3);
/// How long a message stands back that cannot be delivered: while one pop copies it to the dead letters, or after it
/// could not be read.
pub(super) const STAND_BACK: Duration = Duration::from_secs(10);

/// A message that a pop has leased.
#[derive(Clone, Copy)]
pub(super) struct Leased {
    pub at: QueueOffset,
    pub earlier_deliveries: u32,
}

/// What the sequencer has given a pop.
#[derive(Default)]
pub(super) struct Taken {
    pub stamp_ms: i64,
    pub leased: Vec<Leased>,
    /// These are leased too, so that this pop can make them dead letters.
    pub out_of_attempts: Vec<QueueOffset>,
    /// Another try may find more: removed messages were settled, or mixed leases have been looked through further.
    pub has_cleared_way: bool,
}

/// Where picking goes on after one message.
#[derive(PartialEq, Eq)]
enum GoOn {
    /// With the next message of the same order key.
    Behind,
    /// With the next ready message.
    Elsewhere,
    /// The pop is full.
    Nowhere,
}

/// Picks messages without changing anything.
struct Picker<'a> {
    step: &'a Step<'a>,
    plan: &'a PopPlan,
    leases: &'a TopicLeases,
    guests: &'a Guests,
    bytes: u32,
    picked: Picked,
}

#[derive(Default)]
struct Picked {
    taken: Taken,
    /// The leases that have run out while their holder is still there, each as it is to be.
    renewed: Vec<(QueueOffset, Lease)>,
    /// The messages that have expired or were removed from their queue.
    gone: BTreeSet<QueueOffset>,
}

/// Leases what is ready for a pop of `connection`, and settles what is found to be gone.
pub(super) fn take(step: &mut Step<'_>, plan: &PopPlan, connection: ConnectionId, guests: &Guests) -> Taken {
    let Some(leases) = step.state.leases.get(&plan.pop.group, plan.topic.id) else { return Taken::default() };
    let picker = Picker { step, plan, leases, guests, bytes: 0, picked: Picked::default() };
    let Picked { taken, renewed, gone } = picker.pick();

    let now_ms = step.now_ms;
    let new_lease = |time, holder| Lease { stamp_ms: taken.stamp_ms, until_ms: clock::after(now_ms, time), holder };
    let mut log = |event| step.change(Change::Popped { group: plan.pop.group.clone(), topic: plan.topic.id, event });
    if !taken.leased.is_empty() {
        let lease =
            if plan.pop.renew { new_lease(RENEWAL, Some(connection)) } else { new_lease(plan.pop.invisible, None) };
        log(PopEvent::Leased { runs: Run::join(taken.leased.iter().map(|leased| leased.at)), lease, counted: 1 });
    }
    if !taken.out_of_attempts.is_empty() {
        let runs = Run::join(taken.out_of_attempts.iter().copied());
        log(PopEvent::Leased { runs, lease: new_lease(STAND_BACK, None), counted: 0 });
    }
    for (at, lease) in renewed {
        log(PopEvent::Leased { runs: vec![Run::single(at)], lease, counted: 0 });
    }
    if !gone.is_empty() {
        log(PopEvent::Settled { runs: Run::join(gone) });
    }
    taken
}

impl Picker<'_> {
    fn pick(mut self) -> Picked {
        let Self { plan, leases, .. } = self;
        let now_ms = self.step.now_ms;
        self.picked.taken.stamp_ms = now_ms;
        for first in plan.ready(leases, now_ms).take(plan.max_messages as usize + MAX_PASSED_OVER) {
            if self.pick_from(first) == GoOn::Nowhere {
                break;
            }
        }

        if self.picked.taken.has_cleared_way || leases.is_full() {
            let is_renewed = |at: &QueueOffset| self.picked.renewed.iter().any(|(renewed, _)| renewed == at);
            let removed: Vec<_> =
                leases.removed(|queue| self.start_of(queue), now_ms).filter(|at| !is_renewed(at)).collect();
            self.picked.gone.extend(removed);
        }
        self.picked
    }

    /// Considers a ready message, and those that wait behind it.
    fn pick_from(&mut self, first: QueueOffset) -> GoOn {
        let leases = self.leases;
        let order_key = message_at(leases, first).order_key;
        let behind = order_key.into_iter().flat_map(|key| leases.with_order_key(key).skip(1));
        for at in [first].into_iter().chain(behind) {
            match self.consider(at, message_at(leases, at)) {
                GoOn::Behind => {}
                GoOn::Elsewhere => break,
                GoOn::Nowhere => return GoOn::Nowhere,
            }
        }
        // A listener gets a batch one message after another, so there one stuck order key would hold up the others.
        let is_full = self.plan.pop.renew && order_key.is_some() && !self.picked.taken.leased.is_empty();
        if is_full { GoOn::Nowhere } else { GoOn::Elsewhere }
    }

    fn consider(&mut self, at: QueueOffset, message: &Unsettled) -> GoOn {
        let now_ms = self.step.now_ms;
        if !message.is_visible(now_ms) || !self.plan.selects(self.leases, at) {
            return GoOn::Elsewhere;
        }
        if let Some(lease) = message.lease
            && self.is_renewed(lease)
        {
            self.picked.renewed.push((at, Lease { until_ms: clock::after(now_ms, RENEWAL), ..lease }));
            return GoOn::Elsewhere;
        }

        self.bytes += message.size;
        let is_too_large = self.bytes > MAX_BYTES && self.bytes > message.size;
        if is_too_large || self.picked.taken.leased.len() == self.plan.max_messages as usize {
            return GoOn::Nowhere;
        }
        let is_removed = at.offset < self.start_of(at.queue);
        let taken = &mut self.picked.taken;
        if let Some(earlier) = message.lease {
            taken.stamp_ms = taken.stamp_ms.max(earlier.stamp_ms + 1);
        }
        if is_removed || message.expires_ms.is_some_and(|expires_ms| expires_ms <= now_ms) {
            taken.has_cleared_way |= is_removed;
            self.picked.gone.insert(at);
            return GoOn::Elsewhere;
        }
        if message.deliveries > self.plan.group.settings.max_retries.max(0).unsigned_abs() {
            taken.out_of_attempts.push(at);
            return GoOn::Elsewhere;
        }
        taken.leased.push(Leased { at, earlier_deliveries: message.deliveries });
        // While a message is unacknowledged, no later pop gets one from behind it.
        if message.lease.is_some() { GoOn::Elsewhere } else { GoOn::Behind }
    }

    /// Whether a lease that has run out is for the life of a connection which is still in the group.
    fn is_renewed(&self, lease: Lease) -> bool {
        let is_there = |holder| self.guests.is_member_or_guest(self.step.members, &self.plan.pop.group, holder);
        lease.holder.is_some_and(is_there) && self.step.now_ms < clock::after(lease.stamp_ms, MAX_RENEWING)
    }

    fn start_of(&self, queue: u32) -> Offset {
        self.step.batch.bounds(self.plan.topic.queue(queue)).start
    }
}

#[expect(clippy::expect_used, reason = "the lists of ready and of ordered messages name only unsettled ones")]
fn message_at(leases: &TopicLeases, at: QueueOffset) -> &Unsettled {
    leases.get(at).expect("a listed message is unsettled")
}
