//! Topics: their settings, their attributes, and their creation and deletion.

mod drain;
mod mapping;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use ogive_protocol::attribute::{self, EXPIRY, OWN, RETENTION_AGE, RETENTION_CONSUMED, RETENTION_SIZE, SEND_RATE};
use ogive_protocol::body::{TopicConfig, perm};
use ogive_protocol::{json, name, property};
use ogive_store::QueueId;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::dedup::{self, Dedup};
use crate::expiry::Lifetime;
use crate::pace::Pace;
use crate::priority::{self, Priority};
use crate::refusal::ensure;
use crate::retention::{self, Retention};
use crate::sequencer::Step;
use crate::state::Change;
use crate::traffic::Traffic;
use crate::{Broker, Cause, Pending, Result, Settings};

/// With one retry topic for each of the most groups, as many again are left for users.
pub(crate) const MAX_TOPICS: usize = 200_000;
pub(crate) const MAX_QUEUES: u32 = 65_536;
/// Names that belong to a broker, this one or Apache's.
const INTERNAL: [&str; 7] = [
    name::TEMPLATE_TOPIC,
    name::UNDECIDED_TOPIC,
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];
const MESSAGE_TYPES: [&str; 8] = ["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY", "LITE", "MIXED"];

/// A committed change to the topics, as name servers must learn it.
#[derive(Debug, Clone, PartialEq)]
pub enum TopicEvent {
    /// Created or changed, and now to be routed like this.
    Put(TopicConfig),
    /// Deleted.
    Deleted(String),
}

pub(crate) type Observer = Box<dyn Fn(TopicEvent) + Send + Sync>;

pub(crate) struct Topic {
    pub id: u32,
    pub config: TopicConfig,
    pub priority: Option<Priority>,
    pub dedup: Option<Dedup>,
    pub retention: Option<Retention>,
    pub lifetime: Option<Lifetime>,
    pub pace: Option<Pace>,
    /// Not logged. It outlives a change of settings.
    pub traffic: Arc<Mutex<Traffic>>,
}

impl Topic {
    pub fn name(&self) -> &str {
        &self.config.topic_name
    }

    pub fn queue(&self, queue: u32) -> QueueId {
        QueueId { topic: self.id, queue }
    }

    /// Those that can be read or written.
    pub fn queue_count(&self) -> u32 {
        self.config.queue_count()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        (0..self.queue_count()).map(|queue| self.queue(queue))
    }

    pub fn existing_queue(&self, queue: u32) -> Result<QueueId> {
        let count = self.queue_count();
        ensure!(queue < count, Invalid, "topic {} has {count} queues, so there is no queue {queue}", self.name());
        Ok(self.queue(queue))
    }

    /// What held pulls of a queue wait on. In a priority topic one queue's progress frees another, so they share it.
    pub fn wakes(&self, queue: u32) -> QueueId {
        self.queue(if self.priority.is_some() { 0 } else { queue })
    }

    /// A queue that is only read is still accepted, because producers learn of a smaller count only with their next
    /// route. `spread` is any number that varies.
    pub fn queue_to_send_to(&self, queue: Option<u32>, spread: u64) -> Result<u32> {
        let picked =
            || self.readable_queue(xxh3_64(&spread.to_le_bytes()) as u32 % self.config.write_queue_nums.max(1));
        let queue = self.existing_queue(queue.unwrap_or_else(picked))?.queue;
        self.config.queue_mapping.as_ref().map_or(Ok(queue), |mapping| mapping::own_queue(mapping, queue))
    }

    /// `queue`, or another if the topic has shrunk since a message chose it.
    pub fn readable_queue(&self, queue: u32) -> u32 {
        queue.checked_rem(self.config.read_queue_nums).unwrap_or(queue)
    }
}

#[derive(Default)]
pub(crate) struct Topics {
    by_name: HashMap<String, Arc<Topic>>,
    by_id: HashMap<u32, Arc<Topic>>,
    /// The highest id ever used.
    pub last_id: u32,
}

impl Topics {
    pub fn get(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn existing(&self, name: &str) -> Result<&Arc<Topic>> {
        self.get(name).ok_or_else(|| Cause::NoTopic.because(format!("topic {name} does not exist on this broker")))
    }

    pub fn by_id(&self, id: u32) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.values()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn put(&mut self, id: u32, config: TopicConfig) -> Arc<Topic> {
        let (priority, dedup) = (Priority::of(&config.attributes), Dedup::of(&config.attributes));
        let traffic = self.by_id(id).map(|old| old.traffic.clone()).unwrap_or_default();
        let (retention, pace) = (Retention::of(&config.attributes), Pace::of(&config.attributes, SEND_RATE));
        let lifetime = Lifetime::of(&config.topic_name, &config.attributes);
        let topic = Arc::new(Topic { id, config, priority, dedup, retention, lifetime, pace, traffic });
        self.last_id = self.last_id.max(id);
        self.by_name.insert(topic.name().into(), topic.clone());
        self.by_id.insert(id, topic.clone());
        topic
    }

    pub fn remove(&mut self, id: u32) {
        self.last_id = self.last_id.max(id);
        self.by_id.remove(&id).inspect(|topic| drop(self.by_name.remove(topic.name())));
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let topics =
            self.by_id.values().map(|topic| Change::Topic { id: topic.id, config: json::to_vec(&topic.config) });
        // Deleting the last id first keeps it from being used again, whether or not its topic still exists.
        std::iter::once(Change::TopicDeleted { id: self.last_id }).chain(topics)
    }
}

/// Applies an update, in which `+name` sets an attribute and `-name` removes it, checking each new value.
pub(crate) fn updated_attributes(
    mut attributes: BTreeMap<String, String>,
    update: BTreeMap<String, String>,
    check: impl Fn(&str, &str) -> Result<(), String>,
) -> Result<BTreeMap<String, String>> {
    for (name, value) in update {
        if let Some(removed) = name.strip_prefix('-') {
            attributes.remove(removed);
        } else {
            let name = name.strip_prefix('+').unwrap_or(&name);
            check(name, &value).map_err(|cause| Cause::Invalid.because(format!("attribute {name}: {cause}")))?;
            attributes.insert(name.into(), value);
        }
    }
    Ok(attributes)
}

pub(crate) fn check_attribute(name: &str, value: &str) -> Result<(), String> {
    let one_of = |allowed: &[&str]| match allowed.contains(&value) {
        true => Ok(()),
        false => Err(format!("{value:?} is not supported; use {}", allowed.join(" or "))),
    };
    match name {
        attribute::MESSAGE_TYPE => one_of(&MESSAGE_TYPES),
        "queue.type" => one_of(&["SimpleCQ"]),
        "cleanup.policy" => one_of(&["DELETE"]),
        "reserve.time" => one_of(&["-1"]),
        priority::MODE => one_of(&["strict", "weighted"]),
        dedup::WINDOW => dedup::parse_window(value).map(drop),
        dedup::KEY if value.is_empty() || value.len() > property::MAX_BYTES => Err("it must name a property".into()),
        dedup::KEY => Ok(()),
        RETENTION_AGE => retention::parse_age(value).map(drop),
        RETENTION_SIZE => attribute::parse_size(value).map(drop),
        RETENTION_CONSUMED => one_of(&["true", "false"]),
        EXPIRY => Lifetime::parse(value).map(drop),
        SEND_RATE => attribute::parse_rate(value).map(drop),
        _ => Err(format!(
            "a topic has message.type, {RETENTION_AGE}, {RETENTION_SIZE}, {RETENTION_CONSUMED}, {EXPIRY}, {SEND_RATE}, {}, {} and {}",
            priority::MODE,
            dedup::WINDOW,
            dedup::KEY
        )),
    }
}

pub(crate) fn check_queues(config: &TopicConfig) -> Result<()> {
    let queues = config.queue_count();
    ensure!(queues <= MAX_QUEUES, Invalid, "a topic has at most {MAX_QUEUES} queues, not {queues}");
    Ok(())
}

fn is_internal(name: &str) -> bool {
    INTERNAL.contains(&name) || name.starts_with("rmq_sys_")
}

fn check_not_internal(name: &str) -> Result<()> {
    name::check_topic(name)?;
    ensure!(!is_internal(name), Invalid, "topic {name} is the broker's own");
    Ok(())
}

impl Settings {
    /// A topic as routes must show it.
    fn routed(&self, mut topic: TopicConfig, is_drained: bool) -> TopicConfig {
        // The folder may have been written under another name.
        if let Some(mapping) = &mut topic.queue_mapping {
            mapping.bname.clone_from(&self.name);
        }
        let permission = if is_drained { self.permission & !perm::WRITE } else { self.permission };
        TopicConfig { perm: topic.perm & (permission | perm::TEMPLATE), ..topic }
    }

    /// Exists only in routes, and only while topics are created on first use.
    fn template_topic(&self) -> Option<TopicConfig> {
        let template = TopicConfig::new(name::TEMPLATE_TOPIC, self.default_queues);
        self.auto_create_topics.then_some(TopicConfig { perm: perm::READ_WRITE | perm::TEMPLATE, ..template })
    }

    /// The topics that clients and tools expect of every broker. Tools find brokers by the first two.
    fn expected_topics(&self) -> impl Iterator<Item = String> + use<> {
        let names = [self.cluster.clone(), self.name.clone(), name::reply_topic(&self.cluster)];
        names
            .into_iter()
            .chain(self.trace.then(|| self.trace_topic.clone()))
            .filter(|name| name::check_topic(name).is_ok())
    }
}

impl Step<'_> {
    fn put_topic(&mut self, config: TopicConfig) -> Result<Arc<Topic>> {
        let topics = &self.state.topics;
        let id = match topics.get(&config.topic_name).cloned() {
            Some(old) if old.config == config => return Ok(old),
            Some(old) => {
                self.effects.queues.extend(old.queues());
                old.id
            }
            None => {
                ensure!(topics.len() < MAX_TOPICS, Invalid, "a broker holds at most {MAX_TOPICS} topics");
                topics.last_id.checked_add(1).ok_or_else(|| Cause::Invalid.because("all topic numbers are used"))?
            }
        };
        self.change(Change::Topic { id, config: json::to_vec(&config) });
        let topic = self.state.topics.existing(&config.topic_name).cloned();
        let is_drained = self.state.drained_since_ms.is_some();
        self.effects.topics.push(TopicEvent::Put(self.settings.routed(config, is_drained)));
        topic
    }

    /// Carries out an operator's update. Its attributes are changes to those that the topic has.
    fn update_topic(&mut self, mut config: TopicConfig) -> Result<()> {
        check_not_internal(&config.topic_name)?;
        check_queues(&config)?;
        ensure!(config.perm < 8, Invalid, "permission {} is none of 2 (write), 4 (read) and 6", config.perm);
        let old = self.state.topics.get(&config.topic_name).map(|old| old.config.attributes.clone());
        config.attributes = updated_attributes(old.unwrap_or_default(), config.attributes, check_attribute)?;
        let has = |name| config.attributes.contains_key(name);
        ensure!(has(dedup::WINDOW) || !has(dedup::KEY), Invalid, "{} needs {}", dedup::KEY, dedup::WINDOW);
        mapping::fit(&mut config)?;
        self.put_topic(config).map(drop)
    }

    /// A topic's messages are checked for expiry from the first one that has a limit of its own. Dead letters never are.
    #[cold]
    pub fn allow_expiry(&mut self, id: u32) -> Result<()> {
        let is_unchecked =
            |topic: &&Arc<Topic>| topic.lifetime.is_none() && !topic.name().starts_with(name::DEAD_LETTER_PREFIX);
        let Some(mut config) = self.state.topics.by_id(id).filter(is_unchecked).map(|topic| topic.config.clone())
        else {
            return Ok(());
        };
        config.attributes.insert(EXPIRY.into(), OWN.into());
        self.put_topic(config).map(drop)
    }

    /// A topic that the broker needs, created with `queues` if it is missing.
    pub fn ensure_topic(&mut self, name: &str, queues: u32) -> Result<Arc<Topic>> {
        self.state.topics.get(name).cloned().map_or_else(|| self.put_topic(TopicConfig::new(name, queues)), Ok)
    }

    pub fn topic_to_send_to(&mut self, name: &str, create_queues: Option<u32>) -> Result<Arc<Topic>> {
        check_not_internal(name).map_err(|refusal| Cause::Forbidden.because(refusal))?;
        let topic = match create_queues.filter(|_| self.settings.auto_create_topics) {
            _ if name::group_of(name).is_some_and(|group| self.ensure_group(group).is_ok()) => {
                self.ensure_topic(name, 1)?
            }
            Some(queues) => self.ensure_topic(name, queues.min(self.settings.default_queues).max(1))?,
            None => self.state.topics.existing(name)?.clone(),
        };
        ensure!(topic.config.perm & perm::WRITE != 0, Forbidden, "topic {name} is not writable");
        // Others are left to the route, so that a broker can be drained without a failed send.
        let writable = self.settings.permission & perm::WRITE != 0 || !topic.config.order;
        ensure!(writable, Forbidden, "brokerPermission forbids sending to the ordered topic {name}");
        Ok(topic)
    }
}

impl Broker {
    /// Creates a topic or replaces its settings. Its attributes are an update: `+name` sets one, `-name` removes one.
    /// A static topic keeps its mapping.
    pub fn put_topic(&self, config: TopicConfig) -> Pending<()> {
        self.write(0, move |step| {
            let old = step.state.topics.get(&config.topic_name);
            let queue_mapping = old.and_then(|old| old.config.queue_mapping.clone());
            step.update_topic(TopicConfig { queue_mapping, ..config })
        })
    }

    /// Deletes a topic with its messages, timers, transactions and offsets. One that does not exist is no error.
    pub fn delete_topic(&self, name: String) -> Pending<()> {
        self.write(0, |step| {
            check_not_internal(&name)?;
            if let Some(topic) = step.state.topics.get(&name).cloned() {
                step.change(Change::TopicDeleted { id: topic.id });
                step.batch.drop_topic(topic.id);
                step.effects.queues.extend(topic.queues());
            }
            // A route may have outlived its topic, and deleting that again takes the route away.
            step.effects.topics.push(TopicEvent::Deleted(name));
            Ok(())
        })
    }

    /// A topic's settings.
    pub fn topic(&self, name: &str) -> Result<TopicConfig> {
        let template = (name == name::TEMPLATE_TOPIC).then(|| self.settings().template_topic()).flatten();
        template.map_or_else(|| Ok(self.state.read().topics.existing(name)?.config.clone()), Ok)
    }

    /// Every topic's settings.
    pub fn topics(&self) -> Vec<TopicConfig> {
        let stored: Vec<_> = self.state.read().topics.by_id.values().cloned().collect();
        stored.iter().map(|topic| topic.config.clone()).chain(self.settings().template_topic()).collect()
    }

    /// Every topic's name.
    pub fn topic_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.state.read().topics.by_name.keys().cloned().collect();
        names.extend(self.settings().template_topic().map(|template| template.topic_name));
        names
    }

    /// A topic as routes must show it.
    pub fn routed_topic(&self, name: &str) -> Result<TopicConfig> {
        Ok(self.settings().routed(self.topic(name)?, self.drained_since_ms().is_some()))
    }

    /// Every topic as routes must show it.
    pub fn routed_topics(&self) -> Vec<TopicConfig> {
        let settings = self.settings();
        let is_drained = self.drained_since_ms().is_some();
        self.topics().into_iter().map(|topic| settings.routed(topic, is_drained)).collect()
    }

    /// The names that belong to the broker and not to its users.
    pub fn system_topics(&self) -> Vec<String> {
        self.settings().expected_topics().chain(INTERNAL.map(String::from)).collect()
    }

    /// Routes depend on the broker's settings too.
    pub(crate) fn announce_topics(&self) {
        drop(self.create_system_topics());
        if let Some(observer) = self.topic_observer.get() {
            self.routed_topics().into_iter().map(TopicEvent::Put).for_each(observer);
            if self.settings().template_topic().is_none() {
                observer(TopicEvent::Deleted(name::TEMPLATE_TOPIC.into()));
            }
        }
    }

    /// Has `observer` told of each change to the topics before its request is answered. It must not block.
    pub fn observe_topics(&self, observer: impl Fn(TopicEvent) + Send + Sync + 'static) {
        _ = self.topic_observer.set(Box::new(observer));
    }

    /// Creates the topics that clients and tools expect of every broker.
    pub fn create_system_topics(&self) -> Pending<()> {
        self.write(0, |step| step.settings.expected_topics().try_for_each(|name| step.ensure_topic(&name, 1).map(drop)))
    }
}
