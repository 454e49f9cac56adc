//! What a shard still holds, for an operator who drains it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ogive_model::{ROUTE_LIFETIME, name};

use super::backlog::Backlog;
use super::stats::{Stats, TopicReport};
use crate::definitions::is_internal;

/// A report names this many groups, those with the most backlog.
const MAX_NAMED_GROUPS: usize = 20;

/// What would be lost if a shard were removed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Holdings {
    /// For how long it has been drained, if it is.
    pub drained_for_ms: Option<u64>,
    /// Messages that consumer groups have yet to consume, counted once for each group.
    pub backlog: u64,
    /// Those of them that are popped, and not yet acknowledged.
    pub leases: u64,
    /// Delayed messages and retries that are not yet due.
    pub timers: u64,
    /// Transactions without a verdict.
    pub transactions: u64,
    /// The dead letters of all groups.
    pub dead_letters: u64,
    /// Messages of topics that no consumer group reads here.
    pub unread: u64,
    /// Messages that were sent to it within [`ROUTE_LIFETIME`].
    pub recent_sends: u64,
    /// The groups with the most backlog, each with its own.
    pub groups: Vec<(String, u64)>,
}

impl Holdings {
    /// Adds everything up. All groups are counted, and only those for which `is_named` holds are named.
    pub(super) fn of(
        stats: &Stats,
        backlogs: Vec<Backlog>,
        topics: Vec<TopicReport>,
        is_named: impl Fn(&str) -> bool,
    ) -> Self {
        let mut holdings = Self {
            timers: stats.totals.timers as u64,
            transactions: stats.undecided as u64,
            recent_sends: stats.activity.sent.within(ROUTE_LIFETIME).0.count,
            ..Self::default()
        };
        let mut by_group = BTreeMap::<String, u64>::new();
        let mut read_topics = BTreeSet::new();
        for backlog in backlogs.into_iter().filter(|backlog| !name::is_of_tools(&backlog.group)) {
            *by_group.entry(backlog.group.clone()).or_default() += backlog.lag();
            if backlog.pops {
                holdings.leases += backlog.in_flight();
            }
            read_topics.insert(backlog.topic);
        }

        for TopicReport { settings, messages, .. } in topics {
            let topic = &settings.name;
            if topic.starts_with(name::DEAD_LETTER_PREFIX) {
                holdings.dead_letters += messages;
            } else if read_topics.contains(topic) || is_internal(topic) {
                continue;
            } else if let Some(group) = topic.strip_prefix(name::RETRY_PREFIX) {
                // Retries wait for their group even before it has an offset among them.
                *by_group.entry(group.into()).or_default() += messages;
            } else {
                holdings.unread += messages;
            }
        }

        holdings.backlog = by_group.values().sum();
        holdings.groups = by_group.into_iter().filter(|(group, backlog)| *backlog > 0 && is_named(group)).collect();
        holdings.groups.sort_by_key(|(_, backlog)| Reverse(*backlog));
        holdings.groups.truncate(MAX_NAMED_GROUPS);
        holdings
    }
}
