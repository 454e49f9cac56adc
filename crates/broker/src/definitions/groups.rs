//! Consumer groups: their settings, and their creation and deletion.

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_model::attribute::{self, CONSUME_RATE, FUNCTION_PREFIX, LITE_MODEL, LITE_PARENT, PAUSED};
use ogive_model::{GroupSettings, Result, ensure, name};
use ogive_node::Settings;

use super::attributes::{check_update, update_between, updated};
use super::journal::{note_first_use, revise};
use super::topic_changes::{delete_topic, ensure_topic};
use crate::engine::{Engine, Pending, Step};
use crate::state::catalog::{Defined, Subject};
use crate::state::change::to_json;
use crate::state::groups::{DeliveryLimit, load_function, no_such_group};
use crate::state::topics::MAX_QUEUES;
use crate::state::{Change, Group, Topic};

/// The most that a group's settings take as JSON. It has room for a dozen of the largest modules.
const MAX_SETTINGS_BYTES: usize = 4 << 20;

/// What goes with a group that is deleted. Its leases and its redrive always do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GroupDeletion {
    /// Its offsets go. Otherwise the next group of its name starts from them.
    pub with_offsets: bool,
    /// Its retry topic and its dead-letter topic go, with the retries that are not yet due.
    pub with_topics: bool,
}

/// A shard's consumer groups.
pub struct Groups {
    engine: Arc<Engine>,
    /// Queues a write of the commits that are not in the log yet.
    log_noted_commits: Box<dyn Fn() + Send + Sync>,
}

impl Groups {
    pub(crate) fn new(engine: Arc<Engine>, log_noted_commits: impl Fn() + Send + Sync + 'static) -> Self {
        Self { engine, log_noted_commits: Box::new(log_noted_commits) }
    }

    /// Creates a group or replaces its settings. Its attributes are an update: `+name` sets one, `-name` removes one.
    pub fn put(&self, settings: GroupSettings) -> Pending<()> {
        // Checking a module compiles it, which the sequencer should not wait for twice.
        let checked = check_retry_queues(&settings).and_then(|()| check_update(&settings.attributes, check_attribute));
        if let Err(error) = checked {
            return Pending::refused(error);
        }
        self.engine.write(attribute_bytes(&settings.attributes), |step| update_group(step, settings).map(drop))
    }

    /// Changes only the attributes of a group that exists, by an update like that of [`Groups::put`].
    pub fn update_attributes(&self, name: String, update: BTreeMap<String, String>) -> Pending<()> {
        if let Err(error) = check_update(&update, check_attribute) {
            return Pending::refused(error);
        }
        self.engine.write(attribute_bytes(&update), move |step| {
            let old = step.state.groups.existing(&name)?.clone();
            update_group(step, GroupSettings { attributes: update, ..old.settings.clone() })?;
            Ok(())
        })
    }

    /// Creates or changes a group in one step, and returns its new settings. `edit` gets the newest settings, if the
    /// group exists, and gives all that it is to have, with every attribute under its plain name. The group keeps its
    /// name.
    ///
    /// `edit` runs in the sequencer, so it must be quick and must not call the shard. A new function filter is checked
    /// there too, so [`Groups::update_attributes`] is the better way to attach one.
    pub fn edit(
        &self,
        name: String,
        edit: impl FnOnce(Option<&GroupSettings>) -> Result<GroupSettings> + Send + 'static,
    ) -> Pending<GroupSettings> {
        self.engine.write(0, move |step| {
            let old = step.state.groups.get(&name).map(|old| &old.settings);
            let edited = edit(old)?;
            check_retry_queues(&edited)?;
            let attributes = update_between(old.map(|old| &old.attributes), edited.attributes);
            check_update(&attributes, check_attribute)?;
            let group = update_group(step, GroupSettings { name, attributes, ..edited })?;
            Ok(group.settings.clone())
        })
    }

    /// Stops giving a group messages, or goes on. Its consumers see no error, and can settle what they have.
    pub fn set_paused(&self, name: &str, is_paused: bool) -> Pending<()> {
        let sign = if is_paused { '+' } else { '-' };
        self.update_attributes(name.into(), [(format!("{sign}{PAUSED}"), "true".into())].into())
    }

    /// Deletes a group and what `deletion` names, all in one frame. One that does not exist is no error.
    pub fn delete(&self, name: String, deletion: GroupDeletion) -> Pending<()> {
        // Commits that came before must not bring the group back afterwards.
        (self.log_noted_commits)();
        self.engine.write(0, move |step| {
            name::check_group(&name)?;
            delete_group(step, name, deletion);
            Ok(())
        })
    }

    /// A group's settings.
    pub fn get(&self, name: &str) -> Result<GroupSettings> {
        Ok(self.engine.state().groups.existing(name)?.settings.clone())
    }

    /// A group's settings. One that does not exist is created, if its first use would create it.
    pub fn get_or_create(&self, name: String) -> Pending<GroupSettings> {
        self.engine.write(0, move |step| Ok(ensure_group(step, &name)?.settings.clone()))
    }

    /// Every group's name.
    pub fn names(&self) -> Vec<String> {
        self.engine.state().groups.names()
    }

    /// Whether an operator has paused a group.
    pub fn is_paused(&self, name: &str) -> bool {
        self.engine.state().groups.get(name).is_some_and(|group| matches!(group.limit, Some(DeliveryLimit::Paused)))
    }
}

/// A group that a client is using. A new one is logged on the side, so that reading works even when writing does not.
pub(crate) fn use_group(engine: &Arc<Engine>, name: &str) -> Result<Arc<Group>> {
    if let Some(group) = engine.state().groups.get(name) {
        return Ok(group.clone());
    }
    name::check_group(name)?;
    if !is_created_on_first_use(&engine.settings(), name) {
        return Err(no_such_group(name));
    }
    let group = engine.state().groups.get_or_provisional(name);
    let name = name.to_owned();
    drop(engine.write(0, move |step| ensure_group(step, &name)));
    Ok(group)
}

/// A group, created if this is its first use and that is allowed.
pub(crate) fn ensure_group(step: &mut Step<'_>, name: &str) -> Result<Arc<Group>> {
    match step.state.groups.get(name) {
        Some(group) => Ok(group.clone()),
        None if is_created_on_first_use(step.settings, name) => {
            let group = log_group(step, &GroupSettings::new(name))?;
            note_first_use(step, Defined::Group(name.into()), false);
            Ok(group)
        }
        None => Err(no_such_group(name)),
    }
}

/// A group's retry topic, created with as many queues as the group asks for if it is missing.
pub(crate) fn ensure_retry_topic(step: &mut Step<'_>, group: &GroupSettings) -> Result<Arc<Topic>> {
    ensure_topic(step, &name::retry_topic(&group.name), group.retry_queues.max(1))
}

pub(crate) fn check_retry_queues(settings: &GroupSettings) -> Result<()> {
    ensure!(settings.retry_queues <= MAX_QUEUES, Invalid, "a retry topic has at most {MAX_QUEUES} queues");
    Ok(())
}

fn is_created_on_first_use(settings: &Settings, name: &str) -> bool {
    settings.auto_create_groups || name::is_of_tools(name)
}

/// Carries out an operator's update that has been checked. Its attributes are changes to those that the group has.
fn update_group(step: &mut Step<'_>, mut settings: GroupSettings) -> Result<Arc<Group>> {
    let old = step.state.groups.get(&settings.name);
    settings.attributes = updated(old.map(|old| &old.settings.attributes), settings.attributes);
    note_first_use(step, Defined::Group(settings.name.clone()), false);
    replace_group(step, &settings)
}

/// Gives a group these very settings, and has its waiting pulls look at them.
pub(crate) fn replace_group(step: &mut Step<'_>, settings: &GroupSettings) -> Result<Arc<Group>> {
    let group = log_group(step, settings)?;
    step.effects.wake_all(group.pulls().keys().map(|puller| puller.queue));
    Ok(group)
}

pub(crate) fn delete_group(step: &mut Step<'_>, name: String, deletion: GroupDeletion) {
    if deletion.with_topics {
        delete_topic(step, name::retry_topic(&name));
        delete_topic(step, name::dead_letter_topic(&name));
    }
    step.change(Change::GroupDeleted { group: name, with_offsets: deletion.with_offsets });
}

pub(crate) fn log_group(step: &mut Step<'_>, settings: &GroupSettings) -> Result<Arc<Group>> {
    name::check_group(&settings.name)?;
    step.state.groups.check_room_for(&settings.name)?;
    let json = to_json(settings);
    ensure!(json.len() <= MAX_SETTINGS_BYTES, Invalid, "a group's settings take at most {MAX_SETTINGS_BYTES} bytes");
    step.change(Change::Group { settings: json });
    revise(step, Subject::Group(settings.name.clone()));
    step.state.groups.existing(&settings.name).cloned()
}

fn attribute_bytes(attributes: &BTreeMap<String, String>) -> usize {
    attributes.values().map(String::len).sum()
}

/// Says why a group cannot have an attribute, if it cannot.
fn check_attribute(name: &str, value: &str) -> Result<(), String> {
    if let Some(topic) = name.strip_prefix(FUNCTION_PREFIX) {
        name::check_topic(topic).map_err(|error| error.text)?;
        return load_function(value).map(drop);
    }
    match (name, value) {
        (LITE_PARENT, topic) => name::check_topic(topic).map_err(|error| error.text),
        (LITE_MODEL, "Shared" | "Exclusive") | (PAUSED, "true" | "false") => Ok(()),
        (PAUSED, _) => Err(format!("{value:?} is neither true nor false")),
        (CONSUME_RATE, _) => attribute::parse_rate(value).map(drop),
        _ => Err(format!(
            "a group has only {PAUSED}, {CONSUME_RATE}, {FUNCTION_PREFIX}TOPIC, {LITE_PARENT} and {LITE_MODEL}"
        )),
    }
}
