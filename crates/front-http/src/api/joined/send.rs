//! Picking the shard for a message.

use axum::http::StatusCode;
use ogive_model::message::{checksum, property};
use ogive_model::{ErrorKind, Permission, Result, ensure};

use super::BROKER;
use super::answer::{Coverage, output_of};
use super::asking::Asking;
use crate::api::Reply;

/// A send may wait for an election at each shard that it tries.
const MAX_TRIES: usize = 3;

/// What all sends that must meet on one shard have in common: a queue, a message group, or the id by which a repeat is known.
fn affinity(asking: &Asking<'_>) -> Option<usize> {
    let property = |name| asking.parameter(&format!("property.{name}"));
    let message_group = asking.parameter("messageGroup").or_else(|| property(property::MESSAGE_GROUP));
    let key = message_group.or_else(|| asking.parameter("id")).or_else(|| property(property::UNIQUE_ID));
    // The low bits pick the queue within the shard.
    asking.number("queue").or_else(|| Some((checksum(key?.as_bytes()) >> 16) as usize))
}

/// The shards to try, in that order.
fn candidates(asking: &Asking<'_>) -> Result<Vec<String>> {
    let topic = asking.parameter("topic").unwrap_or_default();
    let mut route = asking.cluster.shards_of(topic);
    if route.is_empty() {
        route = asking.cluster.future_route(topic).into_iter().map(|own| (own.shard, own.permission)).collect();
    }
    if route.is_empty() {
        // No first use creates a topic, and any shard says so.
        route = asking.concerned()?.into_iter().map(|shard| (shard, Permission::WRITE)).collect();
    }
    let mut shards: Vec<_> = route.iter().map(|(shard, _)| shard.clone()).collect();

    if let Some(named) = &asking.named {
        ensure!(
            shards.contains(named),
            Invalid,
            "topic {topic:.200} lies on {}, and not on {named}",
            shards.join(", ")
        );
        return Ok(vec![named.clone()]);
    }
    if let Some(affinity) = affinity(asking) {
        return Ok(shards.get(affinity % shards.len()).cloned().into_iter().collect());
    }
    asking.rotate(&mut shards);
    asking.led_first(&mut shards);
    let takes_sends =
        |shard: &String| route.iter().any(|(own, allowed)| own == shard && allowed.allows(Permission::WRITE));
    shards.sort_by_key(|shard| !takes_sends(shard));
    shards.truncate(MAX_TRIES);
    Ok(shards)
}

pub(super) async fn send(asking: &Asking<'_>) -> Result<Reply, Reply> {
    let mut last_refusal = Reply::from(ErrorKind::Unavailable.because("no shard takes the message"));
    for shard in candidates(asking)? {
        match output_of(asking.ask(&shard, asking.request.clone()).await) {
            Ok(mut sent) => {
                sent.insert(BROKER.into(), shard.as_str().into());
                return Ok(Coverage { brokers: vec![shard], ..Coverage::default() }.around(sent));
            }
            Err(refusal) if refusal.status == StatusCode::SERVICE_UNAVAILABLE => last_refusal = refusal,
            // The message may be stored, or the next shard would refuse it too.
            Err(refusal) => return Err(refusal),
        }
    }
    Err(last_refusal)
}
