//! A message that was consumed, and that a producer sends on. What brokers and consumers added to it on its first
//! way is removed, so that only what producers have set decides its next.

use ogive_model::message::{Message, property};
use ogive_model::name;

/// Whether a property is left over from an earlier delivery, for a message that is sent to `topic`.
#[inline]
pub(super) fn is_left_over(property: &str, topic: &str) -> bool {
    use property::*;
    match property {
        CLUSTER | REGION | TRACE_ON | REAL_TOPIC | REAL_QUEUE | CHECKS => true,
        POP_HANDLE | FIRST_POP_TIME | CONSUME_START_TIME | MIN_OFFSET | MAX_OFFSET => true,
        // A consumer's send to its group's own topics continues the delivery that these describe.
        RETRY_TOPIC | ORIGIN_ID | RETRY_EXPIRES_AT_MS => name::group_of(topic).is_none(),
        _ => false,
    }
}

/// The properties with which the message goes on. `producer_group` is the sender's, if it names one.
pub(super) fn properties(message: &Message<'_>, producer_group: Option<&str>, now_ms: i64) -> String {
    let was_held = message.property(property::REAL_TOPIC).is_some();
    let transaction_is_over = was_held && !starts_transaction(message, producer_group);
    let due_ms = message.property(property::DELIVER_MS).and_then(|due_ms| due_ms.parse::<i64>().ok());
    let timer_is_over = was_held && due_ms.is_some_and(|due_ms| due_ms <= now_ms);
    let retry_is_over = name::group_of(message.topic).is_none() && property::has_expiry_of_retry(message.properties);

    let mut kept = String::with_capacity(message.properties.len());
    for (name, value) in property::iter(message.properties) {
        let is_removed = match name {
            property::TRANSACTIONAL | property::PRODUCER_GROUP => transaction_is_over,
            property::DELIVER_MS => timer_is_over,
            property::EXPIRES_AT_MS => retry_is_over,
            _ => is_left_over(name, message.topic),
        };
        if !is_removed {
            property::push(&mut kept, name, value);
        }
    }
    kept
}

/// A committed message keeps `TRAN_MSG`, from which clients even derive the flag of a half message, so neither proves
/// anything. But a transactional producer always writes its own group into `PGROUP`. A commit here removes that
/// property, and one by Apache RocketMQ leaves the first producer's group in it.
fn starts_transaction(message: &Message<'_>, producer_group: Option<&str>) -> bool {
    let Some(deciding_group) = message.property(property::PRODUCER_GROUP) else { return false };
    producer_group.is_none_or(|sending_group| sending_group == deciding_group)
}
