//! What operators and name servers can do with a shard's topics.

use std::sync::Arc;

use ogive_model::{Result, StaticQueues, TopicSettings, ensure, name};
use ogive_node::SettingsObserver;

use super::routes::{INTERNAL_TOPICS, RouteView, check_not_internal, expected_topics, template_topic};
use super::topic_changes::{delete_topic, edited_topic, ensure_topic, update_topic};
use super::{drain, static_topics};
use crate::engine::{Engine, Pending, TopicEvent};

/// A shard's topics.
pub struct Topics {
    engine: Arc<Engine>,
}

impl Topics {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// Creates a topic or replaces its settings. Its attributes are an update: `+name` sets one, `-name` removes one.
    /// A static topic keeps its queues.
    pub fn put(&self, settings: TopicSettings) -> Pending<()> {
        self.engine.write(0, move |step| {
            let old = step.state.topics.get(&settings.name);
            let static_queues = old.and_then(|old| old.settings.static_queues.clone());
            update_topic(step, TopicSettings { static_queues, ..settings })?;
            Ok(())
        })
    }

    /// Creates or changes a topic in one step, and returns its new settings. `edit` gets the newest settings, if the
    /// topic exists, and gives all that it is to have, with every attribute under its plain name. The topic keeps its
    /// name and its static queues.
    ///
    /// `edit` runs in the sequencer, so it must be quick and must not call the shard.
    pub fn edit(
        &self,
        name: String,
        edit: impl FnOnce(Option<&TopicSettings>) -> Result<TopicSettings> + Send + 'static,
    ) -> Pending<TopicSettings> {
        self.engine.write(0, move |step| {
            let update = edited_topic(step, name, edit)?;
            let topic = update_topic(step, update)?;
            Ok(topic.settings.clone())
        })
    }

    /// Creates this shard's part of a static topic, or adds queues to it. The rest is as in [`Topics::put`].
    pub fn put_static(&self, settings: TopicSettings, queues: StaticQueues) -> Pending<()> {
        if let Err(error) = static_topics::check_queues(&queues, &settings.name, self.engine.name()) {
            return Pending::refused(error);
        }
        self.engine.write(16 * queues.queues.len(), move |step| {
            ensure!(step.has_format_2(), Disabled, "a group takes static topics once all its nodes are upgraded");
            if let Some(old) = step.state.topics.get(&settings.name) {
                static_topics::check_change(&old.settings, &queues)?;
            }
            update_topic(step, TopicSettings { static_queues: Some(Box::new(queues)), ..settings })?;
            Ok(())
        })
    }

    /// Deletes a topic with its messages, timers, transactions and offsets. One that does not exist is no error.
    pub fn delete(&self, name: String) -> Pending<()> {
        self.engine.write(0, |step| {
            check_not_internal(&name)?;
            delete_topic(step, name);
            Ok(())
        })
    }

    /// Creates the topics that clients and tools expect of every shard.
    pub fn create_system_topics(&self) -> Pending<()> {
        self.engine.write(0, |step| {
            if step.is_catalog() {
                return Ok(());
            }
            for name in expected_topics(step.settings, step.shard_name) {
                ensure_topic(step, &name, 1)?;
            }
            Ok(())
        })
    }

    /// Starts or ends the drain, during which routes offer no topic for writing. Doing either again changes nothing.
    pub fn set_drained(&self, is_drained: bool) -> Pending<()> {
        self.engine.write(0, move |step| drain::set_drained(step, is_drained))
    }

    /// Since when the shard has been drained, if it is.
    pub fn drained_since_ms(&self) -> Option<i64> {
        self.engine.state().drained_since_ms()
    }

    /// A topic's settings.
    pub fn get(&self, name: &str) -> Result<TopicSettings> {
        if name == name::TEMPLATE_TOPIC
            && let Some(template) = template_topic(&self.engine.settings())
        {
            return Ok(template);
        }
        Ok(self.engine.state().topics.existing(name)?.settings.clone())
    }

    /// Every topic's settings.
    pub fn list(&self) -> Vec<TopicSettings> {
        // The settings are copied once the state is unlocked, so that writes go on meanwhile.
        let topics: Vec<_> = self.engine.state().topics.iter().cloned().collect();
        topics.iter().map(|topic| topic.settings.clone()).chain(template_topic(&self.engine.settings())).collect()
    }

    /// Every topic's name.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.engine.state().topics.iter().map(|topic| topic.name().into()).collect();
        names.extend(template_topic(&self.engine.settings()).map(|template| template.name));
        names
    }

    /// The names that belong to the shard and not to its users.
    pub fn system_names(&self) -> Vec<String> {
        let mut names = expected_topics(&self.engine.settings(), self.engine.name());
        names.extend(INTERNAL_TOPICS.map(String::from));
        names
    }

    /// A topic as routes must show it.
    pub fn routed(&self, name: &str) -> Result<TopicSettings> {
        let topic = self.get(name)?;
        Ok(self.with_route_view(|view| view.routed(topic)))
    }

    /// Every topic as routes must show it.
    pub fn list_routed(&self) -> Vec<TopicSettings> {
        self.with_route_view(|view| self.list().into_iter().map(|topic| view.routed(topic)).collect())
    }

    fn with_route_view<T>(&self, use_view: impl FnOnce(&RouteView<'_>) -> T) -> T {
        let is_drained = self.drained_since_ms().is_some();
        use_view(&RouteView { settings: &self.engine.settings(), shard_name: self.engine.name(), is_drained })
    }

    /// Has `observer` told of each change to the topics before its request is answered. It must not block, nor call the
    /// shard.
    ///
    /// # Panics
    ///
    /// If the shard has such an observer already.
    pub fn observe(&self, observer: impl Fn(TopicEvent) + Send + Sync + 'static) {
        self.engine.observe_topics(Box::new(observer));
    }
}

/// Routes and the system topics depend on the node's settings too.
impl SettingsObserver for Topics {
    fn settings_changed(&self) {
        drop(self.create_system_topics());
        let Some(observer) = self.engine.topic_observer() else { return };
        for topic in self.list_routed() {
            observer(TopicEvent::Put(topic));
        }
        if template_topic(&self.engine.settings()).is_none() {
            observer(TopicEvent::Deleted(name::TEMPLATE_TOPIC.into()));
        }
    }
}
