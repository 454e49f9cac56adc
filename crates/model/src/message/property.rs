//! A message's properties: `name 0x01 value 0x02`, repeated, the last 0x02 optional.

/// The most bytes that a message's properties may take.
pub const MAX_BYTES: usize = i16::MAX as usize;

/// The id that users see. It stays the same through retries.
pub const UNIQUE_ID: &str = "UNIQ_KEY";
/// The one tag.
pub const TAG: &str = "TAGS";
/// Keys for look-ups, separated by spaces.
pub const KEYS: &str = "KEYS";
/// A delay level.
pub const DELAY_LEVEL: &str = "DELAY";
/// A delay in seconds.
pub const DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
/// A delay in milliseconds.
pub const DELAY_MS: &str = "TIMER_DELAY_MS";
/// The time of delivery, in milliseconds since 1970.
pub const DELIVER_MS: &str = "TIMER_DELIVER_MS";
/// Ogive's own: the time from which the message is no longer delivered, in milliseconds since 1970.
pub const EXPIRES_AT_MS: &str = "EXPIRES_AT_MS";
/// Ogive's own: how many milliseconds after reaching its queue that is.
pub const EXPIRES_AFTER_MS: &str = "EXPIRES_AFTER_MS";
/// Ogive's own: repeats an [`EXPIRES_AT_MS`] that the broker has set for a retry, and so tells it from a producer's.
pub const RETRY_EXPIRES_AT_MS: &str = "RETRY_EXPIRES_AT_MS";
/// The topic that a delayed or half message is meant for.
pub const REAL_TOPIC: &str = "REAL_TOPIC";
/// The queue that a delayed or half message is meant for.
pub const REAL_QUEUE: &str = "REAL_QID";
/// The topic that a retried message was first sent to.
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
/// The offset id that a retried message first had.
pub const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";
/// `true` on a half message, and on what its commit delivers.
pub const TRANSACTIONAL: &str = "TRAN_MSG";
/// The producer group that decides a half message. A commit removes it.
pub const PRODUCER_GROUP: &str = "PGROUP";
/// How often a producer has been asked about a half message.
pub const CHECKS: &str = "TRANSACTION_CHECK_TIMES";
/// Seconds before a producer is first asked about a half message.
pub const CHECK_IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
/// The client id that waits for a reply.
pub const REPLY_TO: &str = "REPLY_TO_CLIENT";
/// Pairs a reply with its request.
pub const CORRELATION_ID: &str = "CORRELATION_ID";
/// How many milliseconds a requester waits for its reply.
pub const TTL: &str = "TTL";
/// `reply` on the answer to a request.
pub const KIND: &str = "MSG_TYPE";
/// The cluster that stored the message. A responder derives the reply topic from it.
pub const CLUSTER: &str = "CLUSTER";
/// Consumers trace only messages that have it.
pub const REGION: &str = "MSG_REGION";
/// `false` silences traces.
pub const TRACE_ON: &str = "TRACE_ON";
/// A receipt handle, which must not travel on with a message that is sent again.
pub const POP_HANDLE: &str = "POP_CK";
/// When a consumer first popped the message.
pub const FIRST_POP_TIME: &str = "1ST_POP_TIME";
/// When a consumer's listener was given the message. Java's client sends back what seems to have been there too long.
pub const CONSUME_START_TIME: &str = "CONSUME_START_TIME";
/// The start of the queue when a consumer pulled the message.
pub const MIN_OFFSET: &str = "MIN_OFFSET";
/// The end of the queue when a consumer pulled the message.
pub const MAX_OFFSET: &str = "MAX_OFFSET";
/// The message group, within which messages keep their order.
pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
/// The lite topic within the message's topic.
pub const LITE_TOPIC: &str = "__LITE_TOPIC";
/// The light queues in which Apache RocketMQ also lists the message. Ogive has none.
pub const LIGHT_QUEUES: &str = "INNER_MULTI_DISPATCH";
/// The timer that Apache RocketMQ deletes in place of delivering the message. Ogive has only the recall request.
pub const DELETED_TIMER: &str = "TIMER_DEL_UNIQKEY";
/// The priority, from 0 upward.
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";

/// Each name and value. Entries without either are skipped, as clients skip them.
#[inline]
pub fn iter(mut properties: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        while !properties.is_empty() {
            let entry;
            (entry, properties) = cut(properties, memchr::memchr(2, properties.as_bytes()));
            // Names are too short for a vector search to pay.
            let (name, value) = cut(entry, entry.bytes().position(|byte| byte == 1));
            if !name.is_empty() && !value.is_empty() {
                return Some((name, value));
            }
        }
        None
    })
}

#[inline]
fn cut(text: &str, at: Option<usize>) -> (&str, &str) {
    at.and_then(|at| text.get(..at).zip(text.get(at + 1..))).unwrap_or((text, ""))
}

/// One value. Of two with the same name the last counts, as it does in a client's map.
pub fn get<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    // Most names that are asked for are absent, and a search shows that in a fraction of the time.
    if !properties.contains(name) {
        return None;
    }
    iter(properties).filter(|(known, _)| *known == name).last().map(|(_, value)| value)
}

/// Whether it was the broker that set [`EXPIRES_AT_MS`], for a retry.
pub fn has_expiry_of_retry(properties: &str) -> bool {
    let of_retry = get(properties, RETRY_EXPIRES_AT_MS);
    of_retry.is_some() && of_retry == get(properties, EXPIRES_AT_MS)
}

/// Appends a property.
pub fn push(properties: &mut String, name: &str, value: &str) {
    if !properties.is_empty() && !properties.ends_with('\x02') {
        properties.push('\x02');
    }
    properties.push_str(name);
    properties.push('\x01');
    properties.push_str(value);
    properties.push('\x02');
}

/// A copy with some values replaced or added. An empty value removes its property.
pub fn with(properties: &str, changes: &[(&str, &str)]) -> String {
    let mut copy = String::with_capacity(properties.len() + 64);
    let kept = iter(properties).filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    for (name, value) in kept.chain(changes.iter().copied()).filter(|(_, value)| !value.is_empty()) {
        push(&mut copy, name, value);
    }
    copy
}
