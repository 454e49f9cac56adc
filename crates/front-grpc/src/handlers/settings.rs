//! What a client says of itself, and the settings that it is given.

use ogive_model::access::{Actions, Resource};
use ogive_model::{BackoffKind, ExponentialBackoff, GroupSettings, name};

use super::consume::{DEFAULT_HOLD, MAX_MESSAGES};
use crate::clients::MAX_LITE_TOPICS;
use crate::context::{Context, MAX_TOPICS, check_topic_count};
use crate::message::MAX_ORDERING_KEY_BYTES;
use crate::proto::backoff::Waits;
use crate::proto::settings::Role;
use crate::proto::{
    self, Backoff, ClientType, Code, ConsumerSettings, Empty, ExponentialWaits, HeartbeatRequest, Language,
    ListedWaits, ProducerSettings, Settings, StatusResponse, name_of,
};
use crate::sdk::SdkKind;
use crate::status::Result;

const SEND_ATTEMPTS: i32 = 3;
const SEND_BACKOFF: ExponentialBackoff = ExponentialBackoff { first_ms: 10, max_ms: 1000, multiplier: 2 };
/// The waits of a group that has none of its own.
const RETRY_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// Notes what a client's settings say, and adds what the server decides.
pub(super) async fn complete(context: &Context, mut settings: Settings) -> Result<Settings> {
    let is_old_node = is_old_node(&settings);
    let client_type = settings.client_type();
    match &mut settings.role {
        Some(Role::Producer(producer)) => {
            complete_producer(context, producer)?;
            settings.backoff = Some(Backoff { max_attempts: SEND_ATTEMPTS, waits: Some(exponential(&SEND_BACKOFF)) });
        }
        Some(Role::Consumer(consumer)) => {
            let group = complete_consumer(context, consumer, client_type).await?;
            let waits = if is_old_node { waits_for_old_node(&group) } else { waits_of(&group) };
            let max_attempts = group.max_retries.max(0).saturating_add(1);
            settings.backoff = Some(Backoff { max_attempts, waits: Some(waits) });
        }
        None => {}
    }
    settings.metrics = Some(Empty {});

    context.client.pay_for_profile()?;
    context.announce().await;
    Ok(settings)
}

fn complete_producer(context: &Context, producer: &mut ProducerSettings) -> Result<()> {
    check_topic_count(producer.topics.len())?;
    context.require(Actions::PUB, producer.topics.iter().map(|topic| Resource::Topic(&topic.name)))?;
    let node_settings = context.service().node().settings();
    producer.max_body_bytes = node_settings.max_body_bytes as i32;
    producer.checks_message_types = node_settings.check_message_types;

    let mut profile = context.client.profile();
    for topic in &producer.topics {
        if profile.topics.len() < MAX_TOPICS && name::check_topic(&topic.name).is_ok() {
            profile.topics.insert(topic.name.clone());
        }
    }
    Ok(())
}

/// Gives the settings of the consumer's group, too.
async fn complete_consumer(
    context: &Context,
    consumer: &mut ConsumerSettings,
    client_type: ClientType,
) -> Result<GroupSettings> {
    let subscriptions = &consumer.subscriptions;
    check_topic_count(subscriptions.len())?;
    context.require(Actions::SUB, subscriptions.iter().map(|wanted| Resource::Topic(name_of(&wanted.topic))))?;
    let any_topic = subscriptions.first().map_or("", |wanted| name_of(&wanted.topic));
    let group = context.group_settings(name_of(&consumer.group), any_topic).await?;

    let sdk = context.client.sdk.kind;
    let mut profile = context.client.profile();
    profile.group = Some(group.name.clone());
    // A negative hold is none at all.
    profile.hold = consumer.hold.map(|hold| hold.to_std().unwrap_or_default());
    // Rust's simple consumer names its topics only in its receives.
    if sdk != SdkKind::Rust || !subscriptions.is_empty() {
        profile.subscriptions.clear();
        for wanted in subscriptions {
            profile.subscriptions.insert(name_of(&wanted.topic).into(), wanted.filter.clone().unwrap_or_default());
        }
    }
    // C++ sends no handle with a FIFO message that has used up its attempts.
    if sdk == SdkKind::Cpp && group.is_ordered {
        profile.start_keeping_handles();
    }
    if matches!(client_type, ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer) {
        profile.consume_lite_topics();
    }

    consumer.is_ordered = Some(group.is_ordered);
    consumer.max_messages = Some(MAX_MESSAGES);
    consumer.hold = Some(DEFAULT_HOLD.into());
    consumer.max_lite_topics = Some(MAX_LITE_TOPICS as i32);
    consumer.max_lite_topic_bytes = Some(MAX_ORDERING_KEY_BYTES as i32);
    Ok(group)
}

fn exponential(growth: &ExponentialBackoff) -> Waits {
    Waits::Exponential(ExponentialWaits {
        first: Some(proto::Duration::from_ms(growth.first_ms)),
        max: Some(proto::Duration::from_ms(growth.max_ms)),
        multiplier: growth.multiplier as f32,
    })
}

/// The waits that a group lists, or else the default ones. There is at least one.
fn listed_waits_ms(group: &GroupSettings) -> Vec<u64> {
    match &group.backoff.listed {
        Some(own) if !own.waits_ms.is_empty() => own.waits_ms.clone(),
        _ => RETRY_SECONDS.map(|seconds| seconds * 1000).into(),
    }
}

fn waits_of(group: &GroupSettings) -> Waits {
    match group.backoff.kind {
        BackoffKind::Exponential => exponential(&group.backoff.exponential.clone().unwrap_or_default()),
        BackoffKind::Listed => {
            let waits = listed_waits_ms(group).into_iter().map(proto::Duration::from_ms).collect();
            Waits::Listed(ListedWaits { waits })
        }
    }
}

/// Whether these are the settings of Node's SDK up to 1.0.8, which has two faults that a server can make up for.
pub(super) fn is_old_node(settings: &Settings) -> bool {
    let Some(agent) = &settings.user_agent else { return false };
    let Some(patch) = agent.version.strip_prefix("1.0.") else { return false };
    agent.language() == Language::Node && patch.parse::<u32>().is_ok_and(|patch| patch <= 8)
}

/// It reads only exponential waits, and takes their seconds for milliseconds. With any others it uses up a message's
/// attempts without a pause.
fn waits_for_old_node(group: &GroupSettings) -> Waits {
    let mut growth = match group.backoff.kind {
        BackoffKind::Exponential => group.backoff.exponential.clone().unwrap_or_default(),
        BackoffKind::Listed => {
            let waits_ms = listed_waits_ms(group);
            let (Some(&first_ms), Some(&max_ms)) = (waits_ms.first(), waits_ms.last()) else {
                unreachable!("there is at least one wait")
            };
            ExponentialBackoff { first_ms, max_ms, multiplier: 2 }
        }
    };
    growth.first_ms = growth.first_ms.saturating_mul(1000);
    growth.max_ms = growth.max_ms.saturating_mul(1000);
    exponential(&growth)
}

pub(super) async fn heartbeat(context: &Context, request: HeartbeatRequest) -> Result<StatusResponse> {
    let group = name_of(&request.group);
    if !group.is_empty() {
        name::check_group(group).map_err(|error| Code::BadGroup.because(error))?;
        context.require(Actions::SUB, [Resource::Group(group)])?;
        context.client.profile().group = Some(group.into());
    }
    context.client.profile().tell_lost_lite_topics();
    context.announce().await;
    Ok(StatusResponse::ok())
}

pub(super) async fn leave(context: &Context, _: Empty) -> Result<StatusResponse> {
    context.leave().await;
    Ok(StatusResponse::ok())
}
