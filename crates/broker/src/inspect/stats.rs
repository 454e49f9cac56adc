//! What a shard has done since it was opened, and what it holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Result, TopicSettings};
use ogive_store::{Positions, Space, Totals};

use super::backlog::Backlogs;
use super::holdings::Holdings;
use crate::engine::Engine;
use crate::metrics::{Activity, Consumption, RateCounter, TopicCounts};
use crate::state::Topic;

/// A shard's figures.
#[derive(Debug, Clone)]
pub struct Stats {
    /// When it was opened, by the wall clock.
    pub started_ms: i64,
    /// What it has done since.
    pub activity: Activity,
    /// How many topics it has.
    pub topics: usize,
    /// How many groups it has.
    pub groups: usize,
    /// How many transactions wait for a verdict.
    pub undecided: usize,
    /// How many writes wait for the sequencer.
    pub queued_writes: usize,
    /// How long the oldest write that is not committed has waited.
    pub oldest_write: Duration,
    /// How far its log has come.
    pub positions: Positions,
    /// What its log holds.
    pub totals: Totals,
    /// How full its disk is.
    pub space: Space,
}

/// A topic at one moment.
#[derive(Debug, Clone)]
pub struct TopicReport {
    /// Its settings.
    pub settings: TopicSettings,
    /// How many messages its queues hold.
    pub messages: u64,
    /// Messages a second that were sent to it within [`TopicReport::RATE_SPAN`].
    pub rate: f64,
    /// What has gone into it.
    pub counts: TopicCounts,
}

impl TopicReport {
    /// The span over which reports give rates.
    pub const RATE_SPAN: Duration = Duration::from_secs(10);
}

/// What one group has done with one topic.
#[derive(Debug, Clone)]
pub struct GroupConsumption {
    /// The group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// Its counters. Their totals hold, and their rates do not.
    pub consumption: Consumption,
}

/// Reads a shard's counters.
pub struct Statistics {
    engine: Arc<Engine>,
    backlogs: Arc<Backlogs>,
    started_ms: i64,
}

impl Statistics {
    pub(crate) fn new(engine: Arc<Engine>, backlogs: Arc<Backlogs>) -> Self {
        Self { started_ms: engine.now_ms(), engine, backlogs }
    }

    /// The shard's figures.
    pub fn get(&self) -> Result<Stats> {
        let engine = &self.engine;
        let space = engine.store().space()?;
        let activity = engine.activity().read_at(engine.uptime());
        let oldest_write = engine.oldest_write();
        let state = engine.state();
        Ok(Stats {
            started_ms: self.started_ms,
            activity,
            topics: state.topics.len(),
            groups: state.groups.len(),
            undecided: state.transactions.len(),
            queued_writes: engine.queued_writes(),
            oldest_write,
            positions: engine.store().positions(),
            totals: engine.store().totals(),
            space,
        })
    }

    /// What would be lost if the shard were removed. It walks every topic and group, and names only the groups for
    /// which `is_named` holds.
    pub fn holdings(&self, is_named: impl Fn(&str) -> bool) -> Result<Holdings> {
        let holdings = Holdings::of(&self.get()?, self.backlogs.list(None, None), self.topic_reports(None), is_named);
        let since_ms = self.engine.state().drained_since_ms();
        let drained_for_ms = since_ms.map(|since_ms| (self.engine.now_ms() - since_ms).max(0).unsigned_abs());
        Ok(Holdings { drained_for_ms, ..holdings })
    }

    /// What producers have sent to a topic. That is nothing if it does not exist.
    pub fn sent_to(&self, topic: &str) -> RateCounter {
        let state = self.engine.state();
        let Some(topic) = state.topics.get(topic) else { return RateCounter::default() };
        topic.traffic().sent.read_at(self.engine.uptime())
    }

    /// What a group has done with a topic.
    pub fn consumption(&self, group: &str, topic: &str) -> Consumption {
        let state = self.engine.state();
        let (Some(group), Some(topic)) = (state.groups.get(group), state.topics.get(topic)) else {
            return Consumption::default();
        };
        group.consumption().get(&topic.id).map_or_else(Consumption::default, |own| own.read_at(self.engine.uptime()))
    }

    /// What each group has done with each topic. The state is locked for one group at a time, so that writes go on.
    pub fn consumptions(&self) -> Vec<GroupConsumption> {
        let groups: Vec<_> = self.engine.state().groups.iter().cloned().collect();
        let mut all = Vec::new();
        for group in groups {
            let by_topic = group.consumption().clone();
            let state = self.engine.state();
            for (id, consumption) in by_topic {
                if let Some(topic) = state.topics.by_id(id) {
                    all.push(GroupConsumption { group: group.name().into(), topic: topic.name().into(), consumption });
                }
            }
        }
        all
    }

    /// A report on one topic, or on all.
    pub fn topic_reports(&self, only: Option<&str>) -> Vec<TopicReport> {
        let topics: Vec<_> = match only {
            Some(name) => self.engine.state().topics.get(name).cloned().into_iter().collect(),
            None => self.engine.state().topics.iter().cloned().collect(),
        };
        let uptime = self.engine.uptime();
        topics.iter().map(|topic| self.topic_report(topic, uptime)).collect()
    }

    fn topic_report(&self, topic: &Topic, uptime: Duration) -> TopicReport {
        let held = topic.queues().map(|queue| self.engine.store().bounds(queue));
        let messages = held.map(|offsets| offsets.end - offsets.start).sum();
        let settings = topic.settings.clone();
        let traffic = topic.traffic();
        let rate = traffic.sent.read_at(uptime).rate(TopicReport::RATE_SPAN);
        TopicReport { settings, messages, rate, counts: traffic.counts }
    }

    /// How many transactions wait for a verdict in each topic that has any.
    pub fn undecided_by_topic(&self) -> BTreeMap<String, u64> {
        let state = self.engine.state();
        let mut counts = BTreeMap::new();
        for (_, half) in state.transactions.iter() {
            *counts.entry(half.topic).or_default() += 1;
        }
        counts.into_iter().filter_map(|(id, count)| Some((state.topics.by_id(id)?.name().into(), count))).collect()
    }
}
