//! A message as gRPC describes it, to and from the form in which it is stored.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use md5::{Digest, Md5};
use ogive_protocol::frame::MAX_FRAME_BYTES;
use ogive_protocol::message::{Message, push_hex, system_flag};
use ogive_protocol::{compression, name, property};

use super::sdk::Sdk;
use super::status::{Code, Result, ensure};
use super::wire::{self, System, Time};

const BORN_HOST: &str = "__BORNHOST";
const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
const IDENTITY: i32 = 1;
const GZIP: i32 = 2;
const CRC32: i32 = 1;
const MD5: i32 = 2;
/// For a message group or a lite topic.
pub(super) const MAX_LANE_BYTES: usize = 64;
/// For all that a user gives. The rest of what a message holds is for the broker's own.
const MAX_PROPERTY_BYTES: usize = 30 << 10;

/// Whether a property means something to a broker or a Remoting client, and so is no user's.
fn is_system(name: &str) -> bool {
    use property::*;
    const OTHERS: [&str; 7] = [
        "WAIT",
        "RECONSUME_TIME",
        "MAX_RECONSUME_TIMES",
        "BORN_TIMESTAMP",
        "TIMER_OUT_MS",
        "TIMER_ENQUEUE_MS",
        "TIMER_DEQUEUE_MS",
    ];
    matches!(name, UNIQUE_ID | TAG | KEYS | MESSAGE_GROUP | LITE_TOPIC | PRIORITY | BORN_HOST | TRACE_CONTEXT)
        || matches!(name, DELAY_LEVEL | DELAY_SECONDS | DELAY_MS | DELIVER_MS | REAL_TOPIC | REAL_QUEUE)
        || matches!(name, TRANSACTIONAL | PRODUCER_GROUP | CHECKS | CHECK_IMMUNITY_SECONDS)
        || matches!(name, RETRY_TOPIC | ORIGIN_ID | CLUSTER | REGION | TRACE_ON | POP_HANDLE)
        || matches!(name, MIN_OFFSET | MAX_OFFSET | CONSUME_START_TIME | FIRST_POP_TIME | RETRY_EXPIRES_AT_MS)
        || OTHERS.contains(&name)
}

/// The type that a message's own fields give it.
pub(super) fn type_of(system: &System) -> i32 {
    match system {
        System { message_type: wire::TRANSACTION, .. } => wire::TRANSACTION,
        System { due: Some(_), .. } => wire::DELAY,
        System { message_group: Some(_), .. } => wire::FIFO,
        System { lite_topic: Some(_), .. } => wire::LITE,
        System { priority: Some(_), .. } => wire::PRIORITY,
        _ => wire::NORMAL,
    }
}

/// Refuses, with `code`, a name that no message group or lite topic may have.
pub(super) fn check_lanes<'a>(names: impl IntoIterator<Item = &'a String>, code: Code) -> Result<()> {
    let fits = names.into_iter().all(|name| name.len() <= MAX_LANE_BYTES && !has_control(name));
    let rule =
        || format!("a message group or a lite topic has at most {MAX_LANE_BYTES} bytes, and no control character");
    if fits { Ok(()) } else { Err(code.because(rule())) }
}

fn has_control(text: &str) -> bool {
    text.contains(char::is_control)
}

/// Refuses, with `code`, a tag, a key or a message group that Apache refuses.
fn check_label(what: &str, label: Option<&str>, code: Code) -> Result<()> {
    match label {
        None | Some("") => Ok(()),
        Some(label) if label.trim_ascii().is_empty() => {
            Err(code.because(format!("{what} cannot be the char sequence of whitespace")))
        }
        Some(label) if has_control(label) => Err(code.because(format!("{what} cannot contain control character"))),
        Some(_) => Ok(()),
    }
}

/// The properties under which a message is stored. Refusals begin with Apache's words, on which programs match.
pub(super) fn properties(topic: &str, message: &wire::Message, system: &System) -> Result<String> {
    let mut out = String::with_capacity(256);
    let mut push = |name: &str, value: &str, code: Code| {
        if value.bytes().any(|byte| byte == 1 || byte == 2) {
            return Err(
                code.because(format!("the value of property cannot contain control character 1 or 2: {name:?}"))
            );
        }
        property::push(&mut out, name, value);
        Ok(())
    };
    for (name, value) in &message.properties {
        ensure!(!is_system(name), BadProperty, "property is used by system: {name}");
        ensure!(!name.is_empty(), BadProperty, "the key of property cannot be empty");
        ensure!(!has_control(name), BadProperty, "the key of property cannot contain control character");
        // In the stored form, and to every Remoting client, an empty value is no value.
        if !value.is_empty() {
            push(name, value, Code::BadProperty)?;
        }
    }
    check_label("message group", system.message_group.as_deref(), Code::BadMessageGroup)?;
    check_lanes(system.message_group.iter().chain(&system.lite_topic), Code::BadMessageGroup)?;
    check_label("tag", system.tag.as_deref(), Code::BadTag)?;
    ensure!(!system.tag.iter().any(|tag| tag.contains('|')), BadTag, "tag cannot contain '|'");
    for key in &system.keys {
        check_label("key", Some(key), Code::BadKey)?;
    }
    ensure!(system.priority.is_none_or(|priority| priority >= 0), BadRequest, "a priority is not negative");
    let is_half = system.message_type == wire::TRANSACTION;
    let (keys, priority) = (system.keys.join(" "), system.priority.map(|priority| priority.to_string()));
    let due = system.due.as_ref().map(|due| due.millis().max(0).to_string());
    let immunity = system.check_after.as_ref().map(|after| after.seconds.to_string());
    for (name, value, code) in [
        (property::UNIQUE_ID, Some(system.message_id.as_str()), Code::BadMessageId),
        (property::TAG, system.tag.as_deref(), Code::BadTag),
        (property::KEYS, Some(&keys), Code::BadKey),
        (property::MESSAGE_GROUP, system.message_group.as_deref(), Code::BadMessageGroup),
        (property::LITE_TOPIC, system.lite_topic.as_deref(), Code::BadMessageGroup),
        (property::PRIORITY, priority.as_deref(), Code::BadRequest),
        (property::DELIVER_MS, due.as_deref(), Code::BadDeliveryTime),
        (property::TRANSACTIONAL, is_half.then_some("true"), Code::BadRequest),
        (property::PRODUCER_GROUP, is_half.then_some(topic), Code::BadTopic),
        (property::CHECK_IMMUNITY_SECONDS, immunity.as_deref(), Code::BadRequest),
        (BORN_HOST, Some(&system.born_host), Code::BadRequest),
        (TRACE_CONTEXT, system.trace_context.as_deref(), Code::BadRequest),
    ] {
        value.filter(|value| !value.is_empty()).map(|value| push(name, value, code)).transpose()?;
    }
    ensure!(
        out.len() <= MAX_PROPERTY_BYTES,
        PropertiesTooLarge,
        "the total size of user property is too large, max is {MAX_PROPERTY_BYTES}, and these take {} bytes",
        out.len()
    );
    Ok(out)
}

/// The body as it is stored. No compression can be read by all kinds of consumer, so it is undone.
pub(super) fn body(message: &wire::Message, system: &System, limit_bytes: usize) -> Result<Bytes> {
    let mut body = message.body.clone();
    if system.encoding == GZIP {
        let plain = inflate(&body, limit_bytes);
        body =
            plain.map_err(|error| Code::BadRequest.because(format!("the body is neither gzip nor zlib: {error}")))?;
    }
    ensure!(!body.is_empty(), BodyEmpty, "message body cannot be empty");
    ensure!(
        body.len() <= limit_bytes,
        BodyTooLarge,
        "message body cannot exceed the max {limit_bytes} (maxMessageSize)"
    );
    Ok(body)
}

/// Stops one byte past the limit. What C++ labels as gzip is zlib.
fn inflate(packed: &[u8], limit_bytes: usize) -> std::io::Result<Bytes> {
    const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
    let decoder: &mut dyn Read =
        if packed.starts_with(&GZIP_MAGIC) { &mut MultiGzDecoder::new(packed) } else { &mut ZlibDecoder::new(packed) };
    let mut plain = Vec::new();
    decoder.take(limit_bytes as u64 + 1).read_to_end(&mut plain)?;
    Ok(plain.into())
}

/// MD5 is the one digest that all SDKs write alike, but it is slow. Java's writes a CRC in hex without leading zeros,
/// and so gets one that has none, which stays right if that SDK comes to write them.
fn digest(body: &[u8], language: &str) -> wire::Digest {
    let mut checksum = String::with_capacity(32);
    let crc = (language == "JAVA").then(|| crc32fast::hash(body)).filter(|crc| crc.leading_zeros() < 4);
    match crc {
        Some(crc) => push_hex(&mut checksum, &crc.to_be_bytes()),
        None => push_hex(&mut checksum, &Md5::digest(body)),
    }
    wire::Digest { kind: if crc.is_some() { CRC32 } else { MD5 }, checksum }
}

/// A stored message as this SDK wants it.
pub(super) fn deliver(stored: &Message<'_>, sdk: Sdk) -> wire::Message {
    let (body, encoding) = match compression::inflate(stored.body, stored.system_flag, MAX_FRAME_BYTES) {
        Ok(plain) => (plain.into_owned(), IDENTITY),
        Err(_) => (stored.body.to_vec(), GZIP),
    };
    let mut system = System {
        digest: Some(digest(&body, sdk.language)),
        encoding,
        born: Some(Time::of(stored.born_ms)),
        stored: Some(Time::of(stored.stamp.stored_ms)),
        store_host: stored.store_host.to_string(),
        queue: stored.stamp.queue as i32,
        offset: Some(stored.stamp.offset as i64),
        attempt: Some(stored.reconsume_times.saturating_add(1)),
        ..System::default()
    };
    let mut message = wire::Message { topic: wire::resource(stored.topic), body: body.into(), ..Default::default() };
    let mut first_topic = None;
    for (name, value) in property::iter(stored.properties) {
        match name {
            property::UNIQUE_ID => system.message_id = value.into(),
            property::TAG => system.tag = Some(value.into()),
            property::KEYS => system.keys = value.split(' ').filter(|key| !key.is_empty()).map(String::from).collect(),
            property::MESSAGE_GROUP => system.message_group = Some(value.into()),
            property::LITE_TOPIC => system.lite_topic = Some(value.into()),
            property::PRIORITY => system.priority = value.parse().ok(),
            property::DELIVER_MS => system.due = value.parse().ok().map(Time::of),
            property::RETRY_TOPIC => first_topic = Some(value),
            BORN_HOST => system.born_host = value.into(),
            TRACE_CONTEXT => system.trace_context = Some(value.into()),
            property::EXPIRES_AT_MS if property::has_expiry_of_retry(stored.properties) => {}
            _ if is_system(name) => {}
            _ => _ = message.properties.insert(name.into(), value.into()),
        }
    }
    if system.message_id.is_empty() {
        system.message_id = stored.offset_id();
    }
    if system.born_host.is_empty() {
        system.born_host = stored.born_host.to_string();
    }
    let first_topic = first_topic.filter(|_| stored.topic.starts_with(name::DEAD_LETTER_PREFIX));
    system.dead_letter =
        first_topic.map(|topic| wire::DeadLetter { topic: topic.into(), message_id: system.message_id.clone() });
    let kind = if stored.system_flag & system_flag::TRANSACTION == 0 { type_of(&system) } else { wire::TRANSACTION };
    system.message_type = if sdk.takes_type(kind) { kind } else { wire::NORMAL };
    wire::Message { system: Some(system), ..message }
}
