//! Room for the properties that a message gains in its life.
//!
//! A send must leave that room. A message that was imported, or that an earlier release accepted, may have none. Its
//! copies then do without what is least needed, so that it can still be retried and become a dead letter.

use ogive_model::message::{Message, property};
use ogive_model::{Result, ensure, name};

/// It is for the first topic (140 bytes), the first offset id (75), a retry's expiry (75) and the count of checks (35),
/// with some to spare.
const RESERVED_BYTES: usize = 384;
const MAX_SENT_BYTES: usize = property::MAX_BYTES - RESERVED_BYTES;

/// What a copy gives up, the least needed first. The last two are what a consumer adds to a retry that it sends itself.
const DISPENSABLE: [&str; 10] = [
    property::REAL_QUEUE,
    property::REAL_TOPIC,
    property::TRACE_ON,
    property::REGION,
    property::CLUSTER,
    property::ORIGIN_ID,
    property::RETRY_TOPIC,
    property::RETRY_EXPIRES_AT_MS,
    property::DELAY_LEVEL,
    property::UNIQUE_ID,
];

/// Refuses a producer's message whose properties leave too little room.
#[inline]
pub(crate) fn check_room(properties: &str) -> Result<()> {
    let size = properties.len();
    ensure!(
        size <= MAX_SENT_BYTES,
        BadMessage,
        "the properties take {size} bytes with the broker's own, and {MAX_SENT_BYTES} fit"
    );
    Ok(())
}

/// The topic and the properties of a copy whose properties are too long.
///
/// A copy without room for `RETRY_TOPIC` names its first topic as its own, which is what clients make of that property.
#[cold]
pub(super) fn shorten<'a>(message: &Message<'a>) -> Result<(&'a str, String)> {
    let mut topic = message.topic;
    let mut properties = message.properties.to_owned();
    for dispensable in DISPENSABLE {
        if dispensable == property::RETRY_TOPIC
            && let Some(first_topic) = message.property(dispensable)
            && name::check_topic(first_topic).is_ok()
        {
            topic = first_topic;
        }
        if dispensable == property::RETRY_EXPIRES_AT_MS && property::has_expiry_of_retry(&properties) {
            properties = property::with(&properties, &[(property::EXPIRES_AT_MS, "")]);
        }
        properties = property::with(&properties, &[(dispensable, "")]);
        // The last separator is optional, and the producer may have left it out.
        properties.pop();
        if properties.len() <= property::MAX_BYTES {
            break;
        }
    }
    let size = properties.len();
    ensure!(size <= property::MAX_BYTES, BadMessage, "the properties take {size} bytes, and {MAX_SENT_BYTES} fit");
    Ok((topic, properties))
}
