//! All that the log says beside messages: the [`Change`] records, and one table for each rule.
//!
//! What is logged changes only through [`State::apply`]. A few tables also hold *volatile* data, which is not logged
//! because it is worthless after a restart or can be found out again. Every method that changes such data says so.

pub(crate) mod catalog;
pub(crate) mod change;
pub(crate) mod clock_jumps;
pub(crate) mod cohorts;
pub(crate) mod damaged_timers;
pub(crate) mod dedup;
pub(crate) mod groups;
pub(crate) mod leases;
pub(crate) mod locks;
pub(crate) mod offsets;
pub(crate) mod rate_limiter;
pub(crate) mod redrives;
pub(crate) mod selector;
mod topic_index;
pub(crate) mod topic_rules;
pub(crate) mod topics;
pub(crate) mod transactions;
pub(crate) mod users;

use std::time::Duration;

use ogive_model::{Malformed, Offset, QueueId, TopicId, TopicSettings};

use self::catalog::{CatalogEvent, CatalogTable, Subject};
use self::change::from_json;
pub(crate) use self::change::{Change, FORMAT_2};
use self::clock_jumps::{ClockJump, ClockJumps};
use self::cohorts::CohortTable;
use self::damaged_timers::DamagedTimerTable;
use self::dedup::DedupTable;
pub(crate) use self::groups::Group;
use self::groups::GroupTable;
use self::leases::{LeaseTable, PopEvent};
use self::locks::LockTable;
use self::offsets::OffsetTable;
use self::redrives::RedriveTable;
pub(crate) use self::topics::Topic;
use self::topics::TopicTable;
use self::transactions::TransactionTable;
use self::users::UserTable;

/// The tables, as a checkpoint and the records after it have left them.
#[derive(Default)]
pub(crate) struct State {
    pub users: UserTable,
    pub topics: TopicTable,
    pub groups: GroupTable,
    pub catalog: CatalogTable,
    pub offsets: OffsetTable,
    pub cohorts: CohortTable,
    pub leases: LeaseTable,
    pub locks: LockTable,
    pub transactions: TransactionTable,
    pub dedup: DedupTable,
    pub clock_jumps: ClockJumps,
    pub redrives: RedriveTable,
    pub damaged_timers: DamagedTimerTable,
    drained_since_ms: Option<i64>,
    /// This is volatile.
    claims_since: Duration,
    /// This node was elected while the log was of format 1, so it has inherited no filters of pops. This is volatile.
    pub was_elected_in_format_1: bool,
}

impl State {
    /// Since when the shard has been drained, if it is.
    pub fn drained_since_ms(&self) -> Option<i64> {
        self.drained_since_ms
    }

    /// The uptime at which this node loaded the state or took the lead. Claims whose renewals are not logged, those of
    /// locks, cohorts and filters, count from then.
    pub fn claims_since(&self) -> Duration {
        self.claims_since
    }

    /// Volatile: this node has loaded the state or taken the lead, and knows nothing of what another has seen since the
    /// last record. Any claim may have been renewed a moment ago.
    pub fn reset_volatile_times(&mut self, uptime: Duration) {
        self.claims_since = uptime;
        self.locks.renew_all(uptime);
    }

    /// Decides nothing and reads no clock, so that a replay comes to the same state.
    pub fn apply(&mut self, change: Change) -> Result<(), Malformed> {
        match change {
            Change::Topic { id, settings } => self.put_topic(id, from_json(&settings)?),
            Change::TopicDeleted { id } => self.delete_topic(id),
            Change::Group { settings } => self.groups.put(from_json(&settings)?),
            Change::GroupDeleted { group, with_offsets } => {
                self.groups.remove(&group);
                self.leases.drop_group(&group);
                self.redrives.set(&group, None);
                if with_offsets {
                    self.offsets.drop_group(&group);
                    self.cohorts.drop_group(&group);
                }
            }
            Change::Offsets { group, offsets } => self.offsets.set(&group, &offsets),
            Change::Reset { group, offsets } => self.reset(&group, &offsets),
            Change::ResetFollowed { group, queue } => self.offsets.end_reset(&group, queue),
            Change::Lock { group, queue, holder } => self.locks.set(group, queue, None, holder),
            Change::CohortLock { group, queue, cohort, holder } => self.locks.set(group, queue, Some(cohort), holder),
            Change::Undecided { position, half } => self.transactions.put(position, half),
            Change::Decided { position } => self.transactions.remove(position),
            Change::Seen { topic, seen } => {
                if let Some(rule) = self.topics.dedup_rule(topic) {
                    self.dedup.add(topic, rule, seen);
                }
            }
            Change::Unseen { topic, key } => self.dedup.remove(topic, key),
            Change::Popped { group, topic, event } => self.apply_pop_event(&group, topic, event),
            Change::Popping { group, topic, on: true } => self.leases.tell_to_pop(&group, topic),
            Change::Popping { group, topic, on: false } => self.leases.tell_to_pull(&group, topic),
            Change::PopFilters { group, topic, selectors, is_mixed } => {
                let selectors = selectors.into_iter().map(|logged| logged.0).collect();
                self.leases.set_logged_filters(&group, topic, leases::FilterSet { selectors, is_mixed });
            }
            Change::Cohort { group, event } => self.cohorts.apply(&group, event),
            Change::User(user) => self.users.put(*user),
            Change::UserDeleted { name } => self.users.remove(&name),
            Change::ClockJump(jump) => self.follow_clock_jump(jump),
            Change::Redrive { group, redrive } => self.redrives.set(&group, redrive),
            Change::DamagedTimer { position, timer } => self.damaged_timers.set(position, timer),
            Change::Drain { since_ms } => self.drained_since_ms = since_ms,
            Change::Catalog(event) => self.apply_catalog_event(event)?,
        }
        Ok(())
    }

    fn apply_catalog_event(&mut self, event: CatalogEvent) -> Result<(), Malformed> {
        self.catalog.apply(event, |subject| match subject {
            Subject::Map | Subject::Users => true,
            Subject::Topic(name) => self.topics.get(name).is_some(),
            Subject::Group(name) => self.groups.get(name).is_some(),
            Subject::TopicDeleted { .. } | Subject::GroupDeleted { .. } => false,
        })
    }

    fn put_topic(&mut self, id: TopicId, settings: TopicSettings) {
        let topic = self.topics.put(id, settings);
        if topic.rules.dedup.is_none() {
            self.dedup.drop_topic(id);
        }
        // Members that read a deleted topic of this name may still hold its offsets, so they are sent to the start.
        for group in self.cohorts.put_topic(topic.name()) {
            let starts: Vec<_> = topic.queues().map(|queue| (queue, Offset::ZERO)).collect();
            self.offsets.reset(&group, &starts);
        }
    }

    fn delete_topic(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.by_id(id) {
            self.cohorts.drop_topic(topic);
        }
        self.topics.remove(id);
        self.groups.drop_topic(id);
        self.offsets.drop_topic(id);
        self.leases.drop_topic(id);
        self.locks.drop_topic(id);
        self.transactions.drop_topic(id);
        self.dedup.drop_topic(id);
    }

    fn reset(&mut self, group: &str, offsets: &[(QueueId, Offset)]) {
        for (queue, _) in offsets {
            self.leases.clear(group, *queue);
            self.cohorts.reset(group, *queue);
        }
        self.offsets.reset(group, offsets);
    }

    fn apply_pop_event(&mut self, group: &str, topic: TopicId, event: PopEvent) {
        let mut offsets = self.leases.apply(group, topic, event);
        // Members that pull the topic hold the group's offset back too.
        if let Some(cohorts) = self.cohorts.get(group) {
            for (queue, offset) in &mut offsets {
                if let Some(pulled) = cohorts.lowest_offset(*queue) {
                    *offset = pulled.min(*offset);
                }
            }
        }
        offsets.retain(|(queue, offset)| self.offsets.get(group, *queue) < Some(*offset));
        self.offsets.set(group, &offsets);
    }

    fn follow_clock_jump(&mut self, jump: ClockJump) {
        self.clock_jumps.add(jump);
        if !jump.is_doubtful {
            self.leases.shift(jump.by_ms);
            self.transactions.shift(jump.by_ms);
            self.dedup.shift(jump.by_ms);
        }
    }

    /// The changes that build this state up again, in an order in which none undoes another.
    fn changes(&self) -> impl Iterator<Item = Change> {
        let drain = self.drained_since_ms.map(|since_ms| Change::Drain { since_ms: Some(since_ms) });
        // The jumps come first, where there is nothing yet for them to move.
        let definitions = self.clock_jumps.changes().chain(self.topics.changes()).chain(self.groups.changes());
        let definitions = definitions.chain(self.users.changes()).chain(drain).chain(self.catalog.changes());
        // A reset of a group drops the offsets of its cohorts, so those come after it.
        let progress = self.offsets.changes().chain(self.cohorts.changes());
        let progress = progress.chain(self.leases.changes()).chain(self.locks.changes());
        let messages = self.transactions.changes().chain(self.dedup.changes());
        let messages = messages.chain(self.redrives.changes()).chain(self.damaged_timers.changes());
        definitions.chain(progress).chain(messages)
    }
}

impl ogive_store::State for State {
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Malformed> {
        *self = Self::default();
        self.replay(snapshot)
    }

    fn replay(&mut self, mut payload: &[u8]) -> Result<(), Malformed> {
        while !payload.is_empty() {
            self.apply(Change::decode(&mut payload)?)?;
        }
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.changes().fold(Vec::new(), |out, change| change.encode(out))
    }
}
