//! From a producer's message to what is stored. Refusals begin with Apache's words, on which programs match.

use std::collections::BTreeMap;
use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ogive_model::message::property;

use super::{BORN_HOST, TRACE_CONTEXT, is_system};
use crate::proto::{self, Code, Encoding, SystemProperties};
use crate::status::{Result, ensure};

/// For a message group or a lite topic, which are the keys by which messages keep their order.
pub(crate) const MAX_ORDERING_KEY_BYTES: usize = 64;
/// For all that a user gives. The rest of what a message holds is for the broker's own.
const MAX_PROPERTY_BYTES: usize = 30 << 10;

fn has_control(text: &str) -> bool {
    text.contains(char::is_control)
}

/// Refuses, with `code`, a name that no message group or lite topic may have.
pub(crate) fn check_ordering_key(name: &str, code: Code) -> Result<()> {
    if name.len() > MAX_ORDERING_KEY_BYTES || has_control(name) {
        return Err(code.because(format!(
            "a message group or a lite topic has at most {MAX_ORDERING_KEY_BYTES} bytes, and no control character"
        )));
    }
    Ok(())
}

/// Refuses, with `code`, a tag, a key or a message group that Apache refuses.
fn check_label(what: &str, label: &str, code: Code) -> Result<()> {
    if !label.is_empty() && label.trim_ascii().is_empty() {
        return Err(code.because(format!("{what} cannot be the char sequence of whitespace")));
    }
    if has_control(label) {
        return Err(code.because(format!("{what} cannot contain control character")));
    }
    Ok(())
}

fn check_system_properties(system: &SystemProperties) -> Result<()> {
    check_label("message group", system.message_group(), Code::BadMessageGroup)?;
    check_ordering_key(system.message_group(), Code::BadMessageGroup)?;
    check_ordering_key(system.lite_topic(), Code::BadMessageGroup)?;
    check_label("tag", system.tag(), Code::BadTag)?;
    ensure!(!system.tag().contains('|'), BadTag, "tag cannot contain '|'");
    for key in &system.keys {
        check_label("key", key, Code::BadKey)?;
    }
    ensure!(system.priority() >= 0, BadRequest, "a priority is not negative");
    Ok(())
}

/// Appends a property, or refuses it with `code`. In the stored form, and to every Remoting client, an empty value is no
/// value, so it is left out.
fn push(out: &mut String, name: &str, value: &str, code: Code) -> Result<()> {
    if value.bytes().any(|byte| byte == 1 || byte == 2) {
        return Err(code.because(format!("the value of property cannot contain control character 1 or 2: {name:?}")));
    }
    if !value.is_empty() {
        property::push(out, name, value);
    }
    Ok(())
}

fn push_system_properties(out: &mut String, topic: &str, system: &SystemProperties) -> Result<()> {
    push(out, property::UNIQUE_ID, &system.message_id, Code::BadMessageId)?;
    push(out, property::TAG, system.tag(), Code::BadTag)?;
    push(out, property::KEYS, &system.keys.join(" "), Code::BadKey)?;
    push(out, property::MESSAGE_GROUP, system.message_group(), Code::BadMessageGroup)?;
    push(out, property::LITE_TOPIC, system.lite_topic(), Code::BadMessageGroup)?;
    if let Some(priority) = system.priority {
        property::push(out, property::PRIORITY, &priority.to_string());
    }
    if let Some(due_at) = system.due_at {
        property::push(out, property::DELIVER_MS, &due_at.to_ms().max(0).to_string());
    }
    if system.message_type() == proto::MessageType::Transaction {
        property::push(out, property::TRANSACTIONAL, "true");
        push(out, property::PRODUCER_GROUP, topic, Code::BadTopic)?;
    }
    if let Some(check_after) = system.check_after {
        property::push(out, property::CHECK_IMMUNITY_SECONDS, &check_after.seconds.to_string());
    }
    push(out, BORN_HOST, &system.born_host, Code::BadRequest)?;
    push(out, TRACE_CONTEXT, system.trace_context(), Code::BadRequest)
}

/// The properties under which a message is stored: the user's own, and then the system's.
pub(crate) fn stored_properties(
    topic: &str,
    user_properties: &BTreeMap<String, String>,
    system: &SystemProperties,
) -> Result<String> {
    let mut out = String::with_capacity(256);
    for (name, value) in user_properties {
        ensure!(!is_system(name), BadProperty, "property is used by system: {name}");
        ensure!(!name.is_empty(), BadProperty, "the key of property cannot be empty");
        ensure!(!has_control(name), BadProperty, "the key of property cannot contain control character");
        push(&mut out, name, value, Code::BadProperty)?;
    }
    check_system_properties(system)?;
    push_system_properties(&mut out, topic, system)?;
    ensure!(
        out.len() <= MAX_PROPERTY_BYTES,
        PropertiesTooLarge,
        "the total size of user property is too large, max is {MAX_PROPERTY_BYTES}, and these take {} bytes",
        out.len()
    );
    Ok(out)
}

/// The body as it is stored. No compression can be read by all kinds of consumer, so it is undone. That stops one byte
/// past `limit_bytes`, which is enough for the caller to refuse it.
pub(crate) fn plain_body(body: Bytes, encoding: Encoding, limit_bytes: usize) -> Result<Bytes> {
    const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
    if encoding != Encoding::Gzip {
        return Ok(body);
    }
    // What C++ labels as gzip is zlib.
    let decoder: &mut dyn Read =
        if body.starts_with(&GZIP_MAGIC) { &mut MultiGzDecoder::new(&*body) } else { &mut ZlibDecoder::new(&*body) };
    let mut plain = Vec::new();
    match decoder.take(limit_bytes as u64 + 1).read_to_end(&mut plain) {
        Ok(_) => Ok(plain.into()),
        Err(error) => Err(Code::BadRequest.because(format!("the body is neither gzip nor zlib: {error}"))),
    }
}
