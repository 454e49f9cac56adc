//! What a client says of itself, and the settings that it is given.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_broker::Actions;
use ogive_broker::Resource::{Group, Topic};
use ogive_protocol::body::{GroupConfig, RetryKind};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::{json, name};
use tokio::time::timeout;

use super::caller::Caller;
use super::consume::{HOLD, MAX_BATCH};
use super::lite::MAX_LITE_TOPICS;
use super::message::MAX_LANE_BYTES;
use super::status::{Code, Result, ensure};
use super::wire::{self, Answer, BackOff, Exponential, Filter, Listed, Settings, Status, Time};

/// Of one client.
const MAX_TOPICS: usize = 10_000;
const MAX_FILTER_BYTES: usize = 1 << 20;
/// SDKs wait 3 s for the answer to their goodbye.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
const NODE: i32 = 8;
const LITE_CONSUMERS: [i32; 2] = [5, 6];
/// The back-off of a group that has none of its own.
const RETRY_SECONDS: [i64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

fn check_topics(count: usize) -> Result<()> {
    ensure!(count <= MAX_TOPICS, BadRequest, "a client has at most {MAX_TOPICS} topics");
    Ok(())
}

impl Caller {
    /// Notes a topic that the client may be asked about.
    pub async fn sends_to(&self, topic: &str) -> Result<()> {
        let is_new = {
            let topics = &mut self.client.profile.lock().topics;
            check_topics(topics.len() + usize::from(!topics.contains(topic)))?;
            topics.insert(topic.into())
        };
        if is_new {
            self.client.pay_for_profile()?;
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
            let mut profile = self.client.profile.lock();
            if profile.group == group && profile.subscriptions.get(topic) == Some(filter) {
                return Ok(());
            }
            check_topics(profile.subscriptions.len() + 1)?;
            let held_bytes: usize =
                profile.subscriptions.values().chain([filter]).map(|filter| filter.expression.len()).sum();
            ensure!(
                held_bytes <= MAX_FILTER_BYTES,
                BadFilter,
                "a client's filters take at most {MAX_FILTER_BYTES} bytes"
            );
            profile.group = group.into();
            profile.subscriptions.insert(topic.into(), filter.clone());
        }
        self.client.pay_for_profile()?;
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
        Ok(self.connection.endpoint.gateway.broker.group(group).unwrap_or_else(|_| GroupConfig::new(group)))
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

/// Whether these are the settings of Node's SDK up to 1.0.8, which has two faults that a server can make up for.
pub(super) fn is_old_node(settings: &Settings) -> bool {
    let agent = settings.user_agent.as_ref().filter(|agent| agent.language == NODE);
    agent.and_then(|agent| agent.version.strip_prefix("1.0.")?.parse::<u32>().ok()).is_some_and(|patch| patch <= 8)
}

/// It reads only an exponential back-off, and takes its seconds for milliseconds. With any other it uses up a
/// message's attempts without a pause.
fn suit_old_node(back_off: BackOff) -> BackOff {
    let (first, last, multiplier) = match (&back_off.exponential, &back_off.listed) {
        (Some(growth), _) => (growth.initial.as_ref(), growth.max.as_ref(), growth.multiplier as u64),
        (None, Some(listed)) => (listed.next.first(), listed.next.last(), 2),
        (None, None) => return back_off,
    };
    let [initial, max] = [first, last].map(|time| (time.map_or(0, Time::millis) as u64).saturating_mul(1000));
    exponential(back_off.max_attempts, initial, max, multiplier)
}

/// Notes what a client's settings say, and adds what the server decides.
pub(super) async fn complete(caller: &Caller, mut settings: Settings) -> Result<Settings> {
    let is_old_node = is_old_node(&settings);
    let language = caller.client.sdk.language;
    if let Some(publishing) = &mut settings.publishing {
        check_topics(publishing.topics.len())?;
        caller.may(Actions::PUB, publishing.topics.iter().map(|topic| Topic(&topic.name)))?;
        publishing.max_body_bytes = caller.connection.endpoint.gateway.broker.settings().max_body_bytes as i32;
        publishing.validate_type = true;
        settings.back_off = Some(exponential(3, 10, 1000, 2));
        let topics = publishing.topics.iter().map(|topic| &topic.name);
        let topics = topics.filter(|topic| name::check_topic(topic).is_ok()).cloned();
        let known = &mut caller.client.profile.lock().topics;
        known.extend(topics.take(MAX_TOPICS.saturating_sub(known.len())));
    }
    if let Some(subscription) = &mut settings.subscription {
        check_topics(subscription.entries.len())?;
        caller.may(Actions::SUB, subscription.entries.iter().map(|entry| Topic(wire::name(&entry.topic))))?;
        let any_topic = subscription.entries.first().map_or("", |entry| wire::name(&entry.topic));
        let group = caller.group(wire::name(&subscription.group), any_topic).await?;
        subscription.fifo = Some(group.consume_message_orderly);
        subscription.batch_size = Some(MAX_BATCH);
        let own_hold = subscription.hold.replace(Time::of(HOLD.as_millis() as i64));
        (subscription.lite_quota, subscription.max_lite_topic_bytes) =
            (Some(MAX_LITE_TOPICS as i32), Some(MAX_LANE_BYTES as i32));
        settings.back_off = Some(if is_old_node { suit_old_node(back_off(&group)) } else { back_off(&group) });
        let entries = subscription.entries.iter();
        let mut profile = caller.client.profile.lock();
        // Rust's simple consumer names its topics only in its receives.
        if language != "RUST" || !subscription.entries.is_empty() {
            profile.subscriptions = entries
                .map(|entry| (wire::name(&entry.topic).into(), entry.filter.clone().unwrap_or_default()))
                .collect();
        }
        // C++ sends no handle with a FIFO message that has used up its attempts.
        if language == "CPP" && group.consume_message_orderly {
            profile.handles.get_or_insert_default();
        }
        (profile.group, profile.hold) = (group.group_name, own_hold);
        if settings.client_type.is_some_and(|kind| LITE_CONSUMERS.contains(&kind)) {
            profile.lite_topics.get_or_insert_default();
        }
    }
    caller.client.pay_for_profile()?;
    caller.announce().await;
    Ok(Settings { metrics: Some(wire::Empty {}), ..settings })
}

pub(super) async fn heartbeat(caller: &Caller, heartbeat: wire::Heartbeat) -> Result<Answer> {
    if let Some(group) = heartbeat.group.filter(|group| !group.name.is_empty()) {
        name::check_group(&group.name).map_err(|error| Code::BadGroup.because(error))?;
        caller.may(Actions::SUB, [Group(&group.name)])?;
        caller.client.profile.lock().group = group.name;
    }
    caller.client.profile.lock().tell_displaced();
    caller.announce().await;
    Ok(Answer { status: Status::ok() })
}

pub(super) async fn leave(caller: &Caller, _: wire::Empty) -> Result<Answer> {
    // A closed connection may be a fault, so only this ends the claim of the client's filters at once.
    let (group, topics): (String, Vec<String>) = {
        let profile = caller.client.profile.lock();
        (profile.group.clone(), profile.subscriptions.keys().cloned().collect())
    };
    let unregister = async {
        let mut places = BTreeSet::new();
        for topic in topics {
            let layout = caller.layout(&topic).await;
            places.extend(layout.iter().flat_map(|layout| &layout.parts).map(|part| part.place.clone()));
        }
        let request =
            Command::new(request::LEAVE).field("clientID", &caller.client.identity.id).field("consumerGroup", group);
        join_all(places.iter().map(|place| caller.call(place, request.clone(), Duration::ZERO))).await;
    };
    // At a broker that does not hear of it, the claim runs out.
    _ = timeout(LEAVE_TIMEOUT, unregister).await;
    caller.client.leave();
    Ok(Answer { status: Status::ok() })
}
