//! What a client says of itself, and the settings that it is given.

use std::time::Duration;

use ogive_broker::Actions;
use ogive_broker::Resource::{Group, Topic};
use ogive_protocol::body::{GroupConfig, RetryKind};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::{json, name};
use tokio::sync::mpsc;

use super::call::{Call, Failure, frame};
use super::client::Client;
use super::consume::{HOLD, MAX_BATCH};
use super::message::MAX_LANE_BYTES;
use super::status::{Code, Result, ensure};
use super::wire::{self, Answer, BackOff, Exponential, Filter, Listed, Settings, Status, Telemetry, Time};

/// Of one client.
const MAX_TOPICS: usize = 10_000;
const MAX_LITE_TOPICS: usize = 2000;
/// Checks of transactions that wait for a client to read them.
const MAX_UNSENT_CHECKS: usize = 256;
const LITE_CONSUMERS: [i32; 2] = [5, 6];
/// The back-off of a group that has none of its own.
const RETRY_SECONDS: [i64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

impl Client {
    /// Notes a topic that the client may be asked about.
    pub async fn sends_to(&self, topic: &str) -> Result<()> {
        let is_new = {
            let topics = &mut self.profile.lock().topics;
            ensure!(
                topics.len() < MAX_TOPICS || topics.contains(topic),
                BadRequest,
                "a client has at most {MAX_TOPICS} topics"
            );
            topics.insert(topic.into())
        };
        if is_new {
            self.announce().await;
        }
        Ok(())
    }

    /// Notes a subscription, which each receive repeats.
    pub async fn reads(&self, group: &str, topic: &str, filter: &Filter) -> Result<()> {
        name::check_group(group).map_err(|error| Code::BadGroup.because(error))?;
        name::check_topic(topic).map_err(|error| Code::BadTopic.because(error))?;
        self.may(Actions::SUB, [Group(group), Topic(topic)])?;
        {
            let mut profile = self.profile.lock();
            if profile.group == group && profile.subscriptions.get(topic) == Some(filter) {
                return Ok(());
            }
            ensure!(profile.subscriptions.len() < MAX_TOPICS, BadRequest, "a client has at most {MAX_TOPICS} topics");
            profile.group = group.into();
            profile.subscriptions.insert(topic.into(), filter.clone());
        }
        self.announce().await;
        Ok(())
    }

    /// A group's settings here, or at a broker of one of its topics, or else those with which it would be created.
    pub async fn group(&self, group: &str, topic: &str) -> Result<GroupConfig> {
        name::check_group(group).map_err(|error| Code::BadGroup.because(error))?;
        self.may(Actions::SUB, [Group(group)].into_iter().chain((!topic.is_empty()).then_some(Topic(topic))))?;
        let layout = self.layout(topic).await.ok();
        let places = layout.iter().flat_map(|layout| &layout.parts).map(|part| &part.place);
        if let Some(place) = places.min_by_key(|place| &place.address).filter(|place| place.address.is_some())
            && let Ok(answer) =
                self.call(place, Command::new(request::GROUP_CONFIG).field("group", group), Duration::ZERO).await
        {
            return Ok(json::from_slice(&answer.body)?);
        }
        Ok(self.endpoint.gateway.broker.group(group).unwrap_or_else(|_| GroupConfig::new(group)))
    }
}

fn exponential(max_attempts: i32, initial_ms: u64, max_ms: u64, multiplier: u64) -> BackOff {
    let [initial, max] = [initial_ms, max_ms].map(|millis| Some(Time::of(millis as i64)));
    BackOff {
        max_attempts,
        exponential: Some(Exponential { initial, max, multiplier: multiplier as f32 }),
        listed: None,
    }
}

fn back_off(group: &GroupConfig) -> BackOff {
    let (policy, max_attempts) = (&group.group_retry_policy, group.retry_max_times.max(0).saturating_add(1));
    if policy.kind == RetryKind::Exponential {
        let growth = policy.exponential_retry_policy.clone().unwrap_or_default();
        return exponential(max_attempts, growth.initial, growth.max, growth.multiplier);
    }
    let next = match policy.customized_retry_policy.as_ref().filter(|own| !own.next.is_empty()) {
        Some(own) => own.next.iter().map(|millis| Time::of(*millis as i64)).collect(),
        None => RETRY_SECONDS.map(|seconds| Time::of(seconds * 1000)).into(),
    };
    BackOff { max_attempts, exponential: None, listed: Some(Listed { next }) }
}

async fn complete(client: &Client, mut settings: Settings) -> Result<Settings> {
    if let Some(publishing) = &mut settings.publishing {
        ensure!(publishing.topics.len() <= MAX_TOPICS, BadRequest, "a client has at most {MAX_TOPICS} topics");
        client.may(Actions::PUB, publishing.topics.iter().map(|topic| Topic(&topic.name)))?;
        publishing.max_body_bytes = client.endpoint.gateway.broker.settings().max_body_bytes as i32;
        publishing.validate_type = true;
        settings.back_off = Some(exponential(3, 10, 1000, 2));
        let topics = publishing.topics.iter().map(|topic| topic.name.clone());
        let known = &mut client.profile.lock().topics;
        known.extend(topics.take(MAX_TOPICS.saturating_sub(known.len())));
    }
    if let Some(subscription) = &mut settings.subscription {
        ensure!(subscription.entries.len() <= MAX_TOPICS, BadRequest, "a client has at most {MAX_TOPICS} topics");
        client.may(Actions::SUB, subscription.entries.iter().map(|entry| Topic(wire::name(&entry.topic))))?;
        let any_topic = subscription.entries.first().map_or("", |entry| wire::name(&entry.topic));
        let group = client.group(wire::name(&subscription.group), any_topic).await?;
        subscription.fifo = Some(group.consume_message_orderly);
        (subscription.batch_size, subscription.hold) = (Some(MAX_BATCH), Some(Time::of(HOLD.as_millis() as i64)));
        (subscription.lite_quota, subscription.max_lite_topic_bytes) =
            (Some(MAX_LITE_TOPICS as i32), Some(MAX_LANE_BYTES as i32));
        settings.back_off = Some(back_off(&group));
        let entries = subscription.entries.iter();
        let mut profile = client.profile.lock();
        profile.subscriptions =
            entries.map(|entry| (wire::name(&entry.topic).into(), entry.filter.clone().unwrap_or_default())).collect();
        profile.group = group.group_name;
        if settings.client_type.is_some_and(|kind| LITE_CONSUMERS.contains(&kind)) {
            profile.lite_topics.get_or_insert_default();
        }
    }
    client.announce().await;
    Ok(Settings { metrics: Some(wire::Empty {}), ..settings })
}

/// Answers each of the client's settings, and passes checks of transactions on to it.
pub(super) async fn telemetry(client: &Client, call: &mut Call) -> std::result::Result<(), Failure> {
    let (sender, mut checks) = mpsc::channel(MAX_UNSENT_CHECKS);
    client.profile.lock().telemetry = Some(sender);
    loop {
        let command = tokio::select! {
            Some(check) = checks.recv() => check,
            command = call.next() => match command? {
                Some(Telemetry { settings: Some(settings), .. }) => match complete(client, settings).await {
                    Ok(settings) => Telemetry { status: Status::ok(), settings: Some(settings), check: None },
                    Err(status) => Telemetry { status: Some(status), ..Telemetry::default() },
                },
                Some(_) => continue,
                None => return Ok(()),
            },
        };
        let mut frames = Vec::new();
        frame(&command, &mut frames);
        call.write(frames).await?;
    }
}

pub(super) async fn heartbeat(client: &Client, heartbeat: wire::Heartbeat) -> Result<Answer> {
    if let Some(group) = heartbeat.group.filter(|group| !group.name.is_empty()) {
        name::check_group(&group.name).map_err(|error| Code::BadGroup.because(error))?;
        client.may(Actions::SUB, [Group(&group.name)])?;
        client.profile.lock().group = group.name;
    }
    client.announce().await;
    Ok(Answer { status: Status::ok() })
}

pub(super) async fn leave(client: &Client, _: wire::Empty) -> Result<Answer> {
    client.leave();
    Ok(Answer { status: Status::ok() })
}

pub(super) async fn subscribe_lite(client: &Client, request: wire::LiteSubscription) -> Result<Answer> {
    let (topic, named) = (wire::name(&request.topic), request.lite_topics);
    let group = client.group(wire::name(&request.group), topic).await?;
    let is_bound = group.attributes.get("lite.bind.topic").is_some_and(|bound| bound == topic);
    ensure!(is_bound, BadGroup, "group {} lacks the attribute lite.bind.topic={topic}", group.group_name);
    ensure!(
        request.start.is_none(),
        BadRequest,
        "a lite topic is read from where its group has come to, and no other offset"
    );
    let fits = |name: &String| name.len() <= MAX_LANE_BYTES && !name.contains(char::is_control);
    ensure!(
        named.iter().all(fits),
        BadRequest,
        "a lite topic has at most {MAX_LANE_BYTES} bytes, and no control character"
    );
    let mut profile = client.profile.lock();
    let mut wanted = profile.lite_topics.clone().unwrap_or_default();
    match request.action {
        0 => wanted.extend(named),
        1 => named.iter().for_each(|name| _ = wanted.remove(name)),
        2 => wanted = named.into_iter().collect(),
        _ => wanted.clear(),
    }
    ensure!(
        wanted.len() <= MAX_LITE_TOPICS,
        BadRequest,
        "a client subscribes to at most {MAX_LITE_TOPICS} lite topics"
    );
    profile.lite_topics = Some(wanted);
    Ok(Answer { status: Status::ok() })
}
