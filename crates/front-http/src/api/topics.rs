//! Topics and their queues.

use std::collections::{BTreeMap, HashMap};

use ogive_broker::{Backlog, Broker, Cause, Resource, Result, TopicReport, Viewer};
use ogive_protocol::body::{TopicConfig, perm};
use ogive_protocol::{attribute, name};

use super::groups::Progress;
use super::{Counted, Done, Listed, Listing, attribute_update};
use crate::operation::{Call, inputs, outputs};

inputs! {
    pub struct Named {
        pub topic: String,
    }

    pub struct Purge {
        topic: String,
        /// Only those stored before this time.
        before_ms: Option<i64>,
    }

    pub struct Put {
        topic: String,
        /// For a new topic, `defaultTopicQueueNums` unless given.
        queues: Option<u32>,
        readable: Option<bool>,
        writable: Option<bool>,
        /// Refuses to change one that exists.
        only_new: Option<bool>,
    }
}

outputs! {
    pub struct Topic {
        name: String,
        queues: u32,
        /// Its `message.type` attribute.
        kind: Option<String>,
        /// How many its queues hold.
        messages: u64,
        /// Messages a second that were sent over the last ten seconds.
        rate: f64,
        /// How many groups read it.
        groups: usize,
        /// That of the group which is furthest behind.
        lag: u64,
    }

    pub struct TopicDetails {
        topic: Topic,
        readable: bool,
        writable: bool,
        attributes: BTreeMap<String, String>,
        /// For how long messages are kept, if their age is what removes them.
        lifetime_ms: Option<u64>,
        queues: Vec<Queue>,
        groups: Vec<Progress>,
    }

    pub struct Queue {
        queue: u32,
        /// The oldest message's offset.
        first: u64,
        /// The offset that the next message gets.
        end: u64,
    }
}

fn summary(TopicReport { config, messages, rate, .. }: &TopicReport, backlogs: &[Backlog]) -> Topic {
    Topic {
        name: config.topic_name.clone(),
        queues: config.queue_count(),
        kind: config.attributes.get(attribute::MESSAGE_TYPE).cloned(),
        messages: *messages,
        rate: *rate,
        groups: backlogs.len(),
        lag: backlogs.iter().map(Backlog::lag).max().unwrap_or(0),
    }
}

fn listed(broker: &Broker, listing: &Listing, viewer: &Viewer) -> Result<Listed<Topic>> {
    let (system, mut backlogs) = (broker.system_topics(), HashMap::<_, Vec<_>>::new());
    for backlog in broker.backlogs(None, None).into_iter().filter(|own| viewer.knows(Resource::Group(&own.group))) {
        backlogs.entry(backlog.topic.clone()).or_default().push(backlog);
    }
    let topics = broker.topic_reports(None).into_iter().filter_map(|report| {
        let name = &report.config.topic_name;
        let backlogs = backlogs.get(name).map(Vec::as_slice).unwrap_or_default();
        let is_wanted = listing.wants(name, name::group_of(name).is_some() || system.contains(name));
        (is_wanted && viewer.lists(Resource::Topic(name))).then(|| summary(&report, backlogs))
    });
    listing.page(topics.collect(), |topic| (&topic.name, topic.rate, topic.lag))
}

pub async fn list(call: Call, listing: Listing) -> Result<Listed<Topic>> {
    call.console.blocking(move |_, broker| listed(broker, &listing, &call.viewer)).await
}

fn details(broker: &Broker, name: &str, viewer: &Viewer) -> Result<TopicDetails> {
    let missing = || Cause::NoTopic.because(format!("topic {name} does not exist on this broker"));
    let report = broker.topic_reports(Some(name)).pop().ok_or_else(missing)?;
    let mut backlogs = broker.backlogs(None, Some(name));
    backlogs.retain(|backlog| viewer.knows(Resource::Group(&backlog.group)));
    backlogs.sort_by(|a, b| a.group.cmp(&b.group));
    let topic = summary(&report, &backlogs);
    let queues = (0..topic.queues).map(|queue| (queue, broker.bounds(name, queue)));
    Ok(TopicDetails {
        readable: report.config.perm & perm::READ != 0,
        writable: report.config.perm & perm::WRITE != 0,
        attributes: report.config.attributes,
        lifetime_ms: broker.topic_retention(name).map(|lifetime| lifetime.as_millis() as u64),
        queues: queues.map(|(queue, bounds)| Queue { queue, first: bounds.start, end: bounds.end }).collect(),
        groups: backlogs.iter_mut().map(|backlog| Progress::of(broker, backlog)).collect(),
        topic,
    })
}

pub async fn show(call: Call, Named { topic }: Named) -> Result<TopicDetails> {
    call.console.blocking(move |_, broker| details(broker, &topic, &call.viewer)).await
}

pub async fn put(call: Call, Put { topic, queues, readable, writable, only_new }: Put) -> Result<Done> {
    if only_new == Some(true) && call.broker.topic(&topic).is_ok() {
        return Err(Cause::TooLate.because(format!("topic {topic} exists already")));
    }
    let new = |_| TopicConfig::new(&topic, call.broker.settings().default_queues);
    let mut config =
        TopicConfig { attributes: attribute_update(call.family), ..call.broker.topic(&topic).unwrap_or_else(new) };
    match queues {
        Some(0) => return Err(Cause::Invalid.because("a topic has at least one queue")),
        Some(queues) => (config.read_queue_nums, config.write_queue_nums) = (queues, queues),
        None => {}
    }
    for (allowed, bit) in [(readable, perm::READ), (writable, perm::WRITE)] {
        config.perm =
            allowed.map_or(config.perm, |allowed| if allowed { config.perm | bit } else { config.perm & !bit });
    }
    call.broker.put_topic(config).await.map(|()| Done {})
}

pub async fn delete(call: Call, Named { topic }: Named) -> Result<Done> {
    call.broker.delete_topic(topic).await?;
    if let Some(registrar) = &call.console.node.registrar {
        registrar.settle().await;
    }
    Ok(Done {})
}

pub async fn purge(call: Call, Purge { topic, before_ms }: Purge) -> Result<Counted> {
    Ok(Counted { messages: call.broker.purge(&call.console.client, &topic, before_ms).await? })
}
