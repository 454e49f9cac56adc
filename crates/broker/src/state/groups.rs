//! The consumer groups of a shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ogive_filter::Function;
use ogive_model::attribute::{self, CONSUME_RATE, FUNCTION_PREFIX, LITE_PARENT, PAUSED};
use ogive_model::{Error, ErrorKind, GroupSettings, Offset, QueueId, Result, TopicId, ensure};
use ogive_node::collections::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};

use super::change::Change;
use super::cohorts::CohortId;
use super::rate_limiter::RateLimiter;
use crate::metrics::Consumption;

pub(crate) const MAX_GROUPS: usize = 100_000;
const MAX_PROVISIONAL: usize = 1024;
/// On average, deleting a topic visits no more groups than this to drop their counters.
const GROUPS_A_DELETION: usize = 16;

/// What holds a group's deliveries back.
pub(crate) enum DeliveryLimit {
    Paused,
    Rate(Arc<RateLimiter>),
}

impl DeliveryLimit {
    fn of(attributes: &BTreeMap<String, String>) -> Option<Self> {
        if attributes.get(PAUSED).is_some_and(|value| value == "true") {
            return Some(Self::Paused);
        }
        let rate = attribute::parse_rate(attributes.get(CONSUME_RATE)?).ok()?;
        Some(Self::Rate(Arc::new(RateLimiter::new(rate))))
    }
}

/// Who pulls a queue within a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Puller {
    /// It is set if the cohort has offsets apart from its group's.
    pub cohort: Option<CohortId>,
    pub queue: QueueId,
}

/// How far a [`Puller`] has come.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PullProgress {
    /// The offset after the last message that was sent to it.
    pub sent: Offset,
    /// In a priority topic, where it last asked from. All before that has surely reached the consumer.
    pub asked: Offset,
    /// The messages that were sent, each divided by the queue's weight.
    pub served: f64,
    /// In a priority topic, whether it had nothing waiting when it last asked.
    pub is_idle: bool,
}

/// What is counted for a group. It is volatile, and outlives a change of the group's settings.
#[derive(Default)]
struct Counters {
    pulls: Mutex<HashMap<Puller, PullProgress>>,
    consumption: Mutex<HashMap<TopicId, Consumption>>,
}

/// One group. A change of its settings replaces it.
pub(crate) struct Group {
    pub settings: GroupSettings,
    pub limit: Option<DeliveryLimit>,
    /// Its function filter for each topic that has one.
    functions: HashMap<String, Function>,
    has_function_failed: AtomicBool,
    counters: Arc<Counters>,
}

impl Group {
    fn new(settings: GroupSettings, counters: Arc<Counters>) -> Self {
        Self {
            functions: load_functions(&settings),
            limit: DeliveryLimit::of(&settings.attributes),
            settings,
            has_function_failed: AtomicBool::new(false),
            counters,
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Whether its members choose among the lite topics of a topic.
    pub fn reads_lite_topics(&self) -> bool {
        self.settings.attributes.contains_key(LITE_PARENT)
    }

    #[inline]
    pub fn function(&self, topic: &str) -> Option<&Function> {
        self.functions.get(topic)
    }

    /// Volatile: notes that a function filter has failed, and says whether that is the first time.
    pub fn note_function_failure(&self) -> bool {
        !self.has_function_failed.swap(true, Ordering::Relaxed)
    }

    /// Volatile: how far its consumers have pulled.
    #[inline]
    pub fn pulls(&self) -> MutexGuard<'_, HashMap<Puller, PullProgress>> {
        self.counters.pulls.lock()
    }

    /// Volatile: what it has done with each topic.
    #[inline]
    pub fn consumption(&self) -> MutexGuard<'_, HashMap<TopicId, Consumption>> {
        self.counters.consumption.lock()
    }
}

fn load_functions(settings: &GroupSettings) -> HashMap<String, Function> {
    let mut functions = HashMap::default();
    for (name, module) in &settings.attributes {
        let Some(topic) = name.strip_prefix(FUNCTION_PREFIX) else { continue };
        match load_function(module) {
            Ok(function) => {
                functions.insert(topic.into(), function);
            }
            Err(cause) => {
                let group = &settings.name;
                tracing::error!(
                    ?group,
                    ?topic,
                    ?cause,
                    "a group has no filter on a topic, since its module does not load"
                );
            }
        }
    }
    functions
}

/// Compiles a WebAssembly module that is given in base64.
pub(crate) fn load_function(module: &str) -> Result<Function, String> {
    let decoded = STANDARD_NO_PAD.decode(module.trim_end_matches('='));
    let module = decoded.map_err(|error| format!("not base64: {error}"))?;
    Function::load(&module).map_err(|error| error.to_string())
}

pub(crate) fn no_such_group(name: &str) -> Error {
    ErrorKind::NoGroup.because(format!("group {name} does not exist on this broker"))
}

#[derive(Default)]
pub(crate) struct GroupTable {
    logged: HashMap<String, Arc<Group>>,
    /// Groups that are used before they are logged. Each then hands on what it has counted. This is volatile.
    provisional: Mutex<HashMap<String, Arc<Group>>>,
    /// Deleted topics that groups may still have counters for. This is volatile.
    deleted_topics: HashSet<TopicId>,
}

impl GroupTable {
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Arc<Group>> {
        self.logged.get(name)
    }

    pub fn existing(&self, name: &str) -> Result<&Arc<Group>> {
        self.get(name).ok_or_else(|| no_such_group(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.logged.values()
    }

    pub fn names(&self) -> Vec<String> {
        self.logged.keys().cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.logged.len()
    }

    /// Refuses a new group if there are too many.
    pub fn check_room_for(&self, name: &str) -> Result<()> {
        let has_room = self.len() < MAX_GROUPS || self.get(name).is_some();
        ensure!(has_room, Invalid, "a broker holds at most {MAX_GROUPS} groups");
        Ok(())
    }

    /// Volatile: the group, or else one with the default settings that stands in for it until it is logged.
    pub fn get_or_provisional(&self, name: &str) -> Arc<Group> {
        if let Some(group) = self.get(name) {
            return group.clone();
        }
        let mut provisional = self.provisional.lock();
        if provisional.len() >= MAX_PROVISIONAL {
            provisional.clear();
        }
        let new = || Arc::new(Group::new(GroupSettings::new(name), Arc::default()));
        provisional.entry(name.into()).or_insert_with(new).clone()
    }

    pub(super) fn put(&mut self, settings: GroupSettings) {
        let provisional = self.provisional.get_mut().remove(&settings.name);
        let old = self.get(&settings.name).or(provisional.as_ref());
        let counters = old.map_or_else(Arc::default, |old| old.counters.clone());
        self.logged.insert(settings.name.clone(), Arc::new(Group::new(settings, counters)));
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.logged.remove(name);
    }

    /// Ids are never used again, so the counters of a deleted topic can wait until a visit to every group pays.
    pub(super) fn drop_topic(&mut self, id: TopicId) {
        self.deleted_topics.insert(id);
        if self.deleted_topics.len() * GROUPS_A_DELETION < self.logged.len() {
            return;
        }
        let deleted = std::mem::take(&mut self.deleted_topics);
        for group in self.logged.values() {
            group.pulls().retain(|puller, _| !deleted.contains(&puller.queue.topic));
            group.consumption().retain(|topic, _| !deleted.contains(topic));
        }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.iter().map(|group| Change::group(&group.settings))
    }
}
