//! Consumer groups: their members, their lag, and moving them.

use std::collections::{BTreeMap, HashMap};

use ogive_broker::{Backlog, Broker, Cause, Resource, Result, Target, Viewer};
use ogive_protocol::body::GroupConfig;
use ogive_protocol::{attribute, name};

use super::{Done, Listed, Listing, age, attribute_update, release};
use crate::operation::{Call, inputs, outputs};

/// A group's details show no more of its topics than this, those with the most lag.
const MAX_TOPICS: usize = 200;

inputs! {
    pub struct Named {
        pub group: String,
    }

    pub struct Put {
        group: String,
        /// How often a message is retried before it becomes a dead letter.
        max_retries: Option<u16>,
        /// Whether received messages keep their order.
        ordered: Option<bool>,
        /// Refuses to change one that exists.
        only_new: Option<bool>,
    }

    pub struct Pause {
        group: String,
        /// False resumes it.
        paused: Option<bool>,
    }

    pub struct Reset {
        topic: String,
        group: String,
        /// Every queue unless given.
        queue: Option<u32>,
        /// To the first message stored at or after this time; 0 is the start. Give this, `offset` or `end`.
        time_ms: Option<i64>,
        /// To this offset of `queue`.
        offset: Option<u64>,
        /// Past every message.
        end: Option<bool>,
    }
}

outputs! {
    pub struct Group {
        name: String,
        paused: bool,
        members: usize,
        /// How many topics it reads.
        topics: usize,
        /// Messages a second that it was given over the last ten seconds.
        rate: f64,
        /// The messages that it has not consumed.
        lag: u64,
        /// The age of the oldest of them.
        lag_ms: u64,
        dead_letters: u64,
    }

    pub struct GroupDetails {
        group: Group,
        max_retries: i32,
        ordered: bool,
        /// A function filter is shown as its size.
        attributes: BTreeMap<String, String>,
        members: Vec<Member>,
        /// Up to 200, by lag.
        topics: Vec<Progress>,
    }

    pub struct Member {
        client_id: String,
        address: String,
        language: String,
        release: Option<String>,
        /// `push`, `pull`, `pop` or `broadcast`.
        mode: String,
        /// Each topic's filter.
        subscriptions: BTreeMap<String, String>,
        /// Why it gets no messages.
        refusal: Option<String>,
    }

    /// One group in one topic.
    pub struct Progress {
        group: String,
        topic: String,
        rate: f64,
        lag: u64,
        lag_ms: u64,
        in_flight: u64,
        queues: Vec<QueueProgress>,
    }

    pub struct QueueProgress {
        queue: u32,
        /// The first that is not consumed.
        offset: u64,
        end: u64,
        lag: u64,
        lag_ms: u64,
        in_flight: u64,
    }

    pub struct Moved {
        /// The new offset, by queue.
        offsets: BTreeMap<u32, u64>,
    }
}

fn rate(broker: &Broker, backlog: &Backlog) -> f64 {
    broker.consumption(&backlog.group, &backlog.topic).pulled.rate(Broker::LATELY)
}

impl Progress {
    pub fn of(broker: &Broker, backlog: &mut Backlog) -> Self {
        broker.date(backlog);
        let queues = backlog.queues.iter().map(|queue| QueueProgress {
            queue: queue.queue,
            offset: queue.head,
            end: queue.bounds.end,
            lag: queue.lag,
            lag_ms: age(broker, queue.head_ms),
            in_flight: queue.in_flight,
        });
        Self {
            group: backlog.group.clone(),
            topic: backlog.topic.clone(),
            rate: rate(broker, backlog),
            lag: backlog.lag(),
            lag_ms: age(broker, backlog.oldest_ms()),
            in_flight: backlog.in_flight(),
            queues: queues.collect(),
        }
    }
}

/// All but the lag in time, which takes reading.
fn summary(broker: &Broker, name: String, backlogs: &[Backlog]) -> Group {
    let dead_letters = broker.bounds(&name::dead_letter_topic(&name), 0);
    Group {
        paused: broker.is_paused(&name),
        members: broker.consumers(&name).len(),
        topics: backlogs.iter().filter(|backlog| !backlog.topic.starts_with(name::RETRY_PREFIX)).count(),
        rate: backlogs.iter().fold(0.0, |sum, backlog| sum + rate(broker, backlog)),
        lag: backlogs.iter().map(Backlog::lag).sum(),
        lag_ms: 0,
        dead_letters: dead_letters.end - dead_letters.start,
        name,
    }
}

fn lag_ms(broker: &Broker, backlogs: &mut [Backlog]) -> u64 {
    backlogs.iter_mut().for_each(|backlog| broker.date(backlog));
    age(broker, backlogs.iter().filter_map(Backlog::oldest_ms).min())
}

/// A group's backlogs in the topics that the viewer may know.
fn backlogs_of(broker: &Broker, group: &str, viewer: &Viewer) -> Vec<Backlog> {
    let mut backlogs = broker.backlogs(Some(group), None);
    backlogs.retain(|backlog| viewer.knows(Resource::Topic(&backlog.topic)));
    backlogs
}

fn listed(broker: &Broker, listing: &Listing, viewer: &Viewer) -> Result<Listed<Group>> {
    let names = broker.group_names().into_iter().filter(|name| listing.wants(name, name::is_of_tools(name)));
    let names = names.filter(|name| viewer.lists(Resource::Group(name)));
    let mut backlogs: HashMap<_, _> = names.map(|name| (name.clone(), backlogs_of(broker, &name, viewer))).collect();
    let groups = backlogs.iter().map(|(name, backlogs)| summary(broker, name.clone(), backlogs));
    let mut listed = listing.page(groups.collect(), |group| (&group.name, group.rate, group.lag))?;
    for group in &mut listed.items {
        group.lag_ms = lag_ms(broker, &mut backlogs.remove(&group.name).unwrap_or_default());
    }
    Ok(listed)
}

pub async fn list(call: Call, listing: Listing) -> Result<Listed<Group>> {
    call.console.blocking(move |_, broker| listed(broker, &listing, &call.viewer)).await
}

fn member(member: ogive_broker::Member) -> Option<Member> {
    let consumer = member.consumer?;
    Some(Member {
        client_id: member.client_id,
        address: member.client.link.address().to_string(),
        language: member.language.into(),
        release: release(member.version),
        mode: if consumer.broadcasting { "broadcast" } else { consumer.mode() }.into(),
        subscriptions: consumer.topics().map(|(topic, wanted)| (topic.clone(), wanted.expression.clone())).collect(),
        refusal: member.refusal.map(|refusal| refusal.text),
    })
}

fn details(broker: &Broker, name: String, viewer: &Viewer) -> Result<GroupDetails> {
    let (mut config, mut backlogs) = (broker.group(&name)?, backlogs_of(broker, &name, viewer));
    let mut members: Vec<_> = broker.consumers(&name).into_iter().filter_map(member).collect();
    for member in &mut members {
        member.subscriptions.retain(|topic, _| viewer.knows(Resource::Topic(topic)));
    }
    for (_, module) in config.attributes.iter_mut().filter(|(name, _)| name.starts_with(attribute::FUNCTION_PREFIX)) {
        *module = format!("{} bytes", module.trim_end_matches('=').len() * 3 / 4);
    }
    backlogs.sort_by_cached_key(|backlog| (!backlog.lag(), backlog.topic.clone()));
    Ok(GroupDetails {
        max_retries: config.retry_max_times,
        ordered: config.consume_message_orderly,
        attributes: config.attributes,
        members,
        topics: backlogs.iter_mut().take(MAX_TOPICS).map(|backlog| Progress::of(broker, backlog)).collect(),
        group: Group { lag_ms: lag_ms(broker, &mut backlogs), ..summary(broker, name, &backlogs) },
    })
}

pub async fn show(call: Call, Named { group }: Named) -> Result<GroupDetails> {
    call.console.blocking(move |_, broker| details(broker, group, &call.viewer)).await
}

pub async fn put(call: Call, Put { group, max_retries, ordered, only_new }: Put) -> Result<Done> {
    if only_new == Some(true) && call.broker.group(&group).is_ok() {
        return Err(Cause::TooLate.because(format!("group {group} exists already")));
    }
    let old = call.broker.group(&group).unwrap_or_else(|_| GroupConfig::new(group));
    let config = GroupConfig {
        retry_max_times: max_retries.map_or(old.retry_max_times, i32::from),
        consume_message_orderly: ordered.unwrap_or(old.consume_message_orderly),
        attributes: attribute_update(call.family),
        ..old
    };
    call.broker.put_group(config)?.await.map(|()| Done {})
}

pub async fn delete(call: Call, Named { group }: Named) -> Result<Done> {
    call.broker.delete_group(group, true).await.map(|()| Done {})
}

pub async fn reset(call: Call, Reset { topic, group, queue, time_ms, offset, end }: Reset) -> Result<Moved> {
    let target = match (time_ms, offset, end.unwrap_or(false)) {
        (Some(time_ms), None, false) => Target::Time(time_ms),
        (None, Some(offset), false) if queue.is_some() => Target::Offset(offset),
        (None, None, true) => Target::End,
        _ => return Err(Cause::Invalid.because("give one of timeMs, offset with queue, and end=true")),
    };
    if call.broker.consumers(&group).iter().flat_map(|member| &member.consumer).any(|own| own.broadcasting) {
        return Err(Cause::Invalid.because("broadcasting members keep their own offsets: use `ogive group reset`"));
    }
    let moved = call.broker.reset_offsets(&call.console.client, &group, &topic, queue, target, true).await?;
    Ok(Moved { offsets: moved.into_iter().collect() })
}

pub async fn pause(call: Call, Pause { group, paused }: Pause) -> Result<Done> {
    call.broker.pause_group(&group, paused.unwrap_or(true))?.await.map(|()| Done {})
}
