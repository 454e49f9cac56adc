//! Consumer groups: their settings, their function filters, and their creation and deletion.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use foldhash::{HashMap, HashSet};
use ogive_filter::Function;
use ogive_protocol::attribute::{self, CONSUME_RATE, FUNCTION_PREFIX, LITE_MODEL, LITE_PARENT, PAUSED};
use ogive_protocol::body::GroupConfig;
use ogive_protocol::{json, name};
use parking_lot::Mutex;

use crate::pace::Gate;
use crate::priority::{Reader, Reading};
use crate::refusal::ensure;
use crate::sequencer::Step;
use crate::state::Change;
use crate::topic::{MAX_QUEUES, updated_attributes};
use crate::{Broker, Cause, Consumption, Pending, Refusal, Result};

pub(crate) const MAX_GROUPS: usize = 100_000;
const MAX_STAND_INS: usize = 1024;
/// On average, deleting a topic visits no more groups than this to drop their counters.
const GROUPS_A_DELETION: usize = 16;
/// All of a group's settings, as JSON. It has room for a dozen of the largest modules.
const MAX_CONFIG_BYTES: usize = 4 << 20;

pub(crate) struct Group {
    pub config: GroupConfig,
    /// By topic.
    pub functions: HashMap<String, Function>,
    pub gate: Option<Gate>,
    /// A function's failure has been logged.
    pub function_failed: AtomicBool,
    /// How far its consumers have pulled. It is not logged, and outlives a change of settings.
    pub reading: Arc<Mutex<HashMap<Reader, Reading>>>,
    /// By topic, and kept in the same way.
    pub consumption: Arc<Mutex<HashMap<u32, Consumption>>>,
}

impl Group {
    pub fn lite_parent(&self) -> Option<&String> {
        self.config.attributes.get(LITE_PARENT)
    }

    pub fn new(config: GroupConfig) -> Self {
        let modules =
            config.attributes.iter().filter_map(|(name, module)| Some((name.strip_prefix(FUNCTION_PREFIX)?, module)));
        let functions = modules.filter_map(|(topic, module)| {
            let failed = |cause: &_| tracing::error!("group {} has no filter on {topic}: {cause}", config.group_name);
            Some((topic.into(), load_function(module).inspect_err(failed).ok()?))
        });
        Self {
            functions: functions.collect(),
            gate: Gate::of(&config.attributes),
            config,
            function_failed: false.into(),
            reading: Arc::default(),
            consumption: Arc::default(),
        }
    }
}

fn load_function(module: &str) -> Result<Function, String> {
    let module =
        STANDARD_NO_PAD.decode(module.trim_end_matches('=')).map_err(|error| format!("not base64: {error}"))?;
    Function::load(&module).map_err(|error| error.to_string())
}

fn check_attribute(name: &str, value: &str) -> Result<(), String> {
    match (name, value) {
        (LITE_PARENT, topic) => return name::check_topic(topic).map_err(|error| error.to_string()),
        (LITE_MODEL, "Shared" | "Exclusive") | (PAUSED, "true" | "false") => return Ok(()),
        (PAUSED, _) => return Err(format!("{value:?} is neither true nor false")),
        (CONSUME_RATE, _) => return attribute::parse_rate(value).map(drop),
        _ => {}
    }
    let topic = name.strip_prefix(FUNCTION_PREFIX).ok_or(format!(
        "a group has only {PAUSED}, {CONSUME_RATE}, {FUNCTION_PREFIX}TOPIC, {LITE_PARENT} and {LITE_MODEL}"
    ))?;
    name::check_topic(topic).map_err(|error| error.to_string())?;
    load_function(value).map(drop)
}

#[derive(Default)]
pub(crate) struct Groups {
    logged: HashMap<String, Arc<Group>>,
    /// Groups that are read before they are logged. Each then hands on what it has counted.
    stand_ins: Mutex<HashMap<String, Arc<Group>>>,
    /// Deleted topics that groups may still have counters for.
    deleted_topics: HashSet<u32>,
}

impl Groups {
    pub fn get(&self, name: &str) -> Option<&Arc<Group>> {
        self.logged.get(name)
    }

    pub fn existing(&self, name: &str) -> Result<&Arc<Group>> {
        self.get(name).ok_or_else(|| missing(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.logged.keys()
    }

    pub fn len(&self) -> usize {
        self.logged.len()
    }

    pub fn put(&mut self, config: GroupConfig) {
        let stand_in = self.stand_ins.get_mut().remove(&config.group_name);
        let old = self.get(&config.group_name).or(stand_in.as_ref());
        let kept = old.map(|old| (old.reading.clone(), old.consumption.clone()));
        let (reading, consumption) = kept.unwrap_or_default();
        self.logged.insert(config.group_name.clone(), Arc::new(Group { reading, consumption, ..Group::new(config) }));
    }

    fn stand_in(&self, name: &str) -> Arc<Group> {
        let mut stand_ins = self.stand_ins.lock();
        if stand_ins.len() >= MAX_STAND_INS {
            stand_ins.clear();
        }
        stand_ins.entry(name.into()).or_insert_with(|| Arc::new(Group::new(GroupConfig::new(name)))).clone()
    }

    pub fn remove(&mut self, name: &str) {
        self.logged.remove(name);
    }

    /// Ids are never used again, so the counters of a deleted topic can wait until a visit to every group pays.
    pub fn drop_topic(&mut self, id: u32) {
        self.deleted_topics.insert(id);
        if self.deleted_topics.len() * GROUPS_A_DELETION < self.logged.len() {
            return;
        }
        let deleted = std::mem::take(&mut self.deleted_topics);
        for group in self.logged.values() {
            group.reading.lock().retain(|(_, queue), _| !deleted.contains(&queue.topic));
            group.consumption.lock().retain(|topic, _| !deleted.contains(topic));
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.logged.values().map(|group| Change::Group { config: json::to_vec(&group.config) })
    }
}

fn missing(name: &str) -> Refusal {
    Cause::NoGroup.because(format!("group {name} does not exist on this broker"))
}

impl Step<'_> {
    fn put_group(&mut self, config: &GroupConfig) -> Result<Arc<Group>> {
        let groups = &self.state.groups;
        name::check_group(&config.group_name)?;
        let room = groups.len() < MAX_GROUPS || groups.get(&config.group_name).is_some();
        ensure!(room, Invalid, "a broker holds at most {MAX_GROUPS} groups");
        let text = json::to_vec(config);
        ensure!(text.len() <= MAX_CONFIG_BYTES, Invalid, "a group's settings take at most {MAX_CONFIG_BYTES} bytes");
        self.change(Change::Group { config: text });
        self.state.groups.existing(&config.group_name).cloned()
    }

    /// A group, created if this is its first use and that is allowed.
    pub fn ensure_group(&mut self, name: &str) -> Result<Arc<Group>> {
        match self.state.groups.get(name) {
            Some(group) => Ok(group.clone()),
            None if self.settings.auto_create_groups || name::is_of_tools(name) => {
                self.put_group(&GroupConfig::new(name))
            }
            None => Err(missing(name)),
        }
    }

    /// Gives a group's retry topic as many queues as the group asks for.
    pub fn ensure_retry_topic(&mut self, group: &GroupConfig) -> Result<()> {
        self.ensure_topic(&name::retry_topic(&group.group_name), group.retry_queue_nums.max(1)).map(drop)
    }
}

impl Broker {
    /// Creates a group or replaces its settings. Its attributes are an update: `+name` sets one, `-name` removes one.
    pub fn put_group(&self, mut config: GroupConfig) -> Result<Pending<()>> {
        ensure!(config.retry_queue_nums <= MAX_QUEUES, Invalid, "a retry topic has at most {MAX_QUEUES} queues");
        // Checking a module compiles it, which the sequencer should not wait for twice.
        updated_attributes(Default::default(), config.attributes.clone(), check_attribute)?;
        Ok(self.write(config.attributes.values().map(String::len).sum(), |step| {
            let old = step.state.groups.get(&config.group_name).map(|old| old.config.attributes.clone());
            config.attributes = updated_attributes(old.unwrap_or_default(), config.attributes, |_, _| Ok(()))?;
            let group = step.put_group(&config)?;
            step.effects.queues.extend(group.reading.lock().keys().map(|(_, queue)| queue));
            Ok(())
        }))
    }

    /// Changes only a group's attributes, by an update like that of [`Broker::put_group`].
    pub fn set_group_attributes(&self, group: &str, attributes: BTreeMap<String, String>) -> Result<Pending<()>> {
        self.put_group(GroupConfig { attributes, ..self.group(group)? })
    }

    /// Deletes a group, and its offsets if asked. One that does not exist is no error.
    pub fn delete_group(self: &Arc<Self>, group: String, with_offsets: bool) -> Pending<()> {
        // Commits that came before must not bring the group back afterwards.
        drop(self.log_offsets());
        self.write(0, move |step| {
            name::check_group(&group)?;
            step.change(Change::GroupDeleted { group, with_offsets });
            Ok(())
        })
    }

    /// Every group's name.
    pub fn group_names(&self) -> Vec<String> {
        self.state.read().groups.names().cloned().collect()
    }

    /// Whether an operator has paused a group.
    pub fn is_paused(&self, group: &str) -> bool {
        self.state.read().groups.get(group).is_some_and(|group| matches!(group.gate, Some(Gate::Paused)))
    }

    /// Every group's settings.
    pub fn groups(&self) -> Vec<GroupConfig> {
        let groups: Vec<_> = self.state.read().groups.logged.values().cloned().collect();
        groups.iter().map(|group| group.config.clone()).collect()
    }

    /// A group's settings.
    pub fn group(&self, name: &str) -> Result<GroupConfig> {
        Ok(self.state.read().groups.existing(name)?.config.clone())
    }

    /// A group's settings. One that does not exist is created, if its first use would create it.
    pub fn ensure_group(&self, name: String) -> Pending<GroupConfig> {
        self.write(0, move |step| Ok(step.ensure_group(&name)?.config.clone()))
    }

    /// A group that is being used. A new one is logged on the side, so that reading works even when writing does not.
    pub(crate) fn use_group(&self, name: &str) -> Result<Arc<Group>> {
        if let Some(group) = self.state.read().groups.get(name) {
            return Ok(group.clone());
        }
        name::check_group(name)?;
        if !self.settings().auto_create_groups && !name::is_of_tools(name) {
            return Err(missing(name));
        }
        let (state, owned) = (self.state.read(), name.to_owned());
        let group = state.groups.get(name).cloned().unwrap_or_else(|| state.groups.stand_in(name));
        drop(state);
        drop(self.write(0, move |step| step.ensure_group(&owned)));
        Ok(group)
    }
}
