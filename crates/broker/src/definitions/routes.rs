//! Topics as name servers and tools must see them, and the topics that every shard has.

use ogive_model::{Permission, Result, TopicSettings, ensure, name};
use ogive_node::Settings;

use crate::engine::Step;

/// Names that belong to a broker, this one or Apache's.
pub(super) const INTERNAL_TOPICS: [&str; 7] = [
    name::TEMPLATE_TOPIC,
    name::UNDECIDED_TOPIC,
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

/// Whether clients may neither change the topic nor send to it.
pub(crate) fn is_internal(name: &str) -> bool {
    INTERNAL_TOPICS.contains(&name) || name.starts_with("rmq_sys_")
}

pub(crate) fn check_not_internal(name: &str) -> Result<()> {
    name::check_topic(name)?;
    ensure!(!is_internal(name), Invalid, "topic {name} is the broker's own");
    Ok(())
}

/// All that a route depends on beside its topic.
pub(super) struct RouteView<'a> {
    pub settings: &'a Settings,
    pub shard_name: &'a str,
    pub is_drained: bool,
}

impl<'a> RouteView<'a> {
    pub fn of(step: &Step<'a>) -> Self {
        Self {
            settings: step.settings,
            shard_name: step.shard_name,
            is_drained: step.state.drained_since_ms().is_some(),
        }
    }

    /// A topic as routes must show it.
    pub fn routed(&self, mut topic: TopicSettings) -> TopicSettings {
        // The folder may have been written under another name.
        if let Some(queues) = &mut topic.static_queues {
            queues.shard = self.shard_name.into();
        }
        let mut allowed = self.settings.permission;
        if self.is_drained {
            allowed = allowed.without(Permission::WRITE);
        }
        TopicSettings { permission: topic.permission & (allowed | Permission::TEMPLATE), ..topic }
    }
}

/// The topic in whose image others are created. It exists only in routes, and only while topics are created on first
/// use.
pub(super) fn template_topic(settings: &Settings) -> Option<TopicSettings> {
    if !settings.auto_create_topics {
        return None;
    }
    let permission = Permission::READ_WRITE | Permission::TEMPLATE;
    Some(TopicSettings { permission, ..TopicSettings::new(name::TEMPLATE_TOPIC, settings.default_queues) })
}

/// The topics that clients and tools expect of every shard. Tools find shards by the first two.
pub(super) fn expected_topics(settings: &Settings, shard_name: &str) -> Vec<String> {
    let mut names = vec![settings.cluster.clone(), shard_name.into(), name::reply_topic(&settings.cluster)];
    if settings.trace {
        names.push(settings.trace_topic.clone());
    }
    names.retain(|name| name::check_topic(name).is_ok());
    names
}
