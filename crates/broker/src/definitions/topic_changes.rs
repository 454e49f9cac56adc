//! How the sequencer creates, changes and deletes topics, for an operator or for another rule.

use std::sync::Arc;

use ogive_model::attribute::{EXPIRY, OWN};
use ogive_model::{ErrorKind, Permission, Result, TopicId, TopicSettings, ensure, name};

use super::attributes::{check_update, update_between, updated};
use super::journal::note_first_use;
use super::routes::{RouteView, check_not_internal};
use super::static_topics;
use crate::engine::{Step, TopicEvent};
use crate::state::catalog::Defined;
use crate::state::topic_rules::{DEDUP_KEY, DEDUP_WINDOW, check_attribute};
use crate::state::topics::MAX_QUEUES;
use crate::state::{Change, Topic};

pub(crate) fn check_queue_count(settings: &TopicSettings) -> Result<()> {
    let queues = settings.queue_count();
    ensure!(queues <= MAX_QUEUES, Invalid, "a topic has at most {MAX_QUEUES} queues, not {queues}");
    Ok(())
}

/// Logs settings that have been checked, unless the topic has them already.
pub(crate) fn log_topic(step: &mut Step<'_>, settings: TopicSettings) -> Result<Arc<Topic>> {
    let id = match step.state.topics.get(&settings.name) {
        Some(old) if old.settings == settings => return Ok(old.clone()),
        Some(old) => {
            step.effects.wake_all(old.queues());
            old.id
        }
        None => step.state.topics.next_id()?,
    };
    step.change(Change::topic(id, &settings));
    let topic = step.state.topics.existing(&settings.name)?.clone();
    step.effects.announce(TopicEvent::Put(RouteView::of(step).routed(settings)));
    Ok(topic)
}

/// Carries out an operator's update. Its attributes are changes to those that the topic has.
pub(super) fn update_topic(step: &mut Step<'_>, update: TopicSettings) -> Result<Arc<Topic>> {
    let settings = checked_update(step, update)?;
    note_first_use(step, Defined::Topic(settings.name.clone()), false);
    log_topic(step, settings)
}

/// The update that gives a topic what `edit` makes of its settings. It keeps its name and its static queues.
pub(crate) fn edited_topic(
    step: &Step<'_>,
    name: String,
    edit: impl FnOnce(Option<&TopicSettings>) -> Result<TopicSettings>,
) -> Result<TopicSettings> {
    let old = step.state.topics.get(&name).map(|old| &old.settings);
    let edited = edit(old)?;
    let attributes = update_between(old.map(|old| &old.attributes), edited.attributes);
    let static_queues = old.and_then(|old| old.static_queues.clone());
    Ok(TopicSettings { name, attributes, static_queues, ..edited })
}

/// The settings that an operator's update leads to, if they are allowed.
pub(crate) fn checked_update(step: &Step<'_>, mut settings: TopicSettings) -> Result<TopicSettings> {
    check_not_internal(&settings.name)?;
    check_queue_count(&settings)?;
    let permission = settings.permission;
    let is_known = (Permission::READ_WRITE | Permission::TEMPLATE).allows(permission);
    ensure!(is_known, Invalid, "permission {permission} is none of 2 (write), 4 (read) and 6");

    check_update(&settings.attributes, check_attribute)?;
    let old = step.state.topics.get(&settings.name);
    settings.attributes = updated(old.map(|old| &old.settings.attributes), settings.attributes);
    let has = |name| settings.attributes.contains_key(name);
    ensure!(has(DEDUP_WINDOW) || !has(DEDUP_KEY), Invalid, "{DEDUP_KEY} needs {DEDUP_WINDOW}");

    static_topics::fit_queue_counts(&mut settings)?;
    Ok(settings)
}

/// Deletes a topic with its messages, timers, transactions and offsets, if it exists.
pub(crate) fn delete_topic(step: &mut Step<'_>, name: String) {
    if let Some(topic) = step.state.topics.get(&name).cloned() {
        step.change(Change::TopicDeleted { id: topic.id });
        step.batch.drop_topic(topic.id);
        step.effects.wake_all(topic.queues());
    }
    // A route may have outlived its topic, and deleting that again takes the route away.
    step.effects.announce(TopicEvent::Deleted(name));
}

/// A topic that the shard needs, created with `queues` if it is missing.
pub(crate) fn ensure_topic(step: &mut Step<'_>, name: &str, queues: u32) -> Result<Arc<Topic>> {
    match step.state.topics.get(name) {
        Some(topic) => Ok(topic.clone()),
        None => create_on_first_use(step, name, queues, false),
    }
}

/// The same for a topic that a producer sends to.
pub(crate) fn ensure_producers_topic(step: &mut Step<'_>, name: &str, queues: u32) -> Result<Arc<Topic>> {
    match step.state.topics.get(name) {
        Some(topic) => Ok(topic.clone()),
        None => create_on_first_use(step, name, queues, true),
    }
}

#[cold]
fn create_on_first_use(step: &mut Step<'_>, name: &str, queues: u32, is_by_producer: bool) -> Result<Arc<Topic>> {
    let topic = log_topic(step, TopicSettings::new(name, queues))?;
    note_first_use(step, Defined::Topic(name.into()), is_by_producer);
    Ok(topic)
}

/// Refuses a name that no producer may send to.
pub(crate) fn check_may_send_to(name: &str) -> Result<()> {
    check_not_internal(name).map_err(|error| ErrorKind::Forbidden.because(error))
}

/// Has a topic's messages checked for expiry from the first one that has a limit of its own. Dead letters never are.
#[cold]
pub(crate) fn enable_expiry(step: &mut Step<'_>, id: TopicId) -> Result<()> {
    // The caller's copy of the topic may be from before an earlier call in the same frame.
    let Some(topic) = step.state.topics.by_id(id) else { return Ok(()) };
    if topic.rules.lifetime.is_some() || topic.name().starts_with(name::DEAD_LETTER_PREFIX) {
        return Ok(());
    }
    let mut settings = topic.settings.clone();
    settings.attributes.insert(EXPIRY.into(), OWN.into());
    log_topic(step, settings)?;
    Ok(())
}
