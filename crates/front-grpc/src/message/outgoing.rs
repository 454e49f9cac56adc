//! From a stored message to what an SDK is given.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use md5::{Digest, Md5};
use ogive_model::message::{Message, MessageType, compression, property, push_hex, system_flag};
use ogive_model::name;
use ogive_protocol::frame::MAX_FRAME_BYTES;

use super::{BORN_HOST, TRACE_CONTEXT, is_system, type_of};
use crate::proto::{self, DeadLetter, DigestType, Encoding, Resource, SystemProperties, Timestamp};
use crate::sdk::{Sdk, SdkKind};

/// A message as this SDK wants it. `stored` was decoded from `buffer`, which its body then shares.
pub(crate) fn deliver(stored: &Message<'_>, buffer: &Bytes, sdk: Sdk) -> proto::Message {
    let (body, encoding) = match compression::inflate(stored.body, stored.system_flag, MAX_FRAME_BYTES) {
        Ok(Cow::Borrowed(plain)) => (buffer.slice_ref(plain), Encoding::Plain),
        Ok(Cow::Owned(plain)) => (plain.into(), Encoding::Plain),
        Err(_) => (buffer.slice_ref(stored.body), Encoding::Gzip),
    };
    let mut system = SystemProperties {
        digest: Some(digest(&body, sdk)),
        encoding: encoding.into(),
        born_at: Some(Timestamp::from_ms(stored.born_ms)),
        stored_at: Some(Timestamp::from_ms(stored.stamp.stored_ms)),
        store_host: stored.store_host.to_string(),
        queue: stored.stamp.queue as i32,
        offset: Some(stored.stamp.offset.0 as i64),
        attempt: Some(stored.reconsume_times.saturating_add(1)),
        ..SystemProperties::default()
    };
    let properties = read_properties(stored.properties, &mut system);

    if system.message_id.is_empty() {
        system.message_id = stored.offset_id();
    }
    if system.born_host.is_empty() {
        system.born_host = stored.born_host.to_string();
    }
    if stored.topic.starts_with(name::DEAD_LETTER_PREFIX)
        && let Some(first_topic) = stored.property(property::RETRY_TOPIC)
    {
        system.dead_letter = Some(DeadLetter { topic: first_topic.into(), message_id: system.message_id.clone() });
    }
    let is_transactional = stored.system_flag & system_flag::TRANSACTION != 0;
    let message_type = if is_transactional { MessageType::Transaction } else { type_of(&system) };
    let shown_type = if sdk.takes_type(message_type) { message_type } else { MessageType::Normal };
    system.set_message_type(shown_type.into());

    proto::Message { topic: Some(Resource::named(stored.topic)), properties, system: Some(system), body }
}

/// Puts the stored properties that gRPC has fields for into `system`, and returns those that are the user's.
fn read_properties(stored: &str, system: &mut SystemProperties) -> BTreeMap<String, String> {
    let mut user_properties = BTreeMap::new();
    for (name, value) in property::iter(stored) {
        match name {
            property::UNIQUE_ID => system.message_id = value.into(),
            property::TAG => system.tag = Some(value.into()),
            property::KEYS => system.keys = value.split(' ').filter(|key| !key.is_empty()).map(String::from).collect(),
            property::MESSAGE_GROUP => system.message_group = Some(value.into()),
            property::LITE_TOPIC => system.lite_topic = Some(value.into()),
            property::PRIORITY => system.priority = value.parse().ok(),
            property::DELIVER_MS => system.due_at = value.parse().ok().map(Timestamp::from_ms),
            BORN_HOST => system.born_host = value.into(),
            TRACE_CONTEXT => system.trace_context = Some(value.into()),
            property::EXPIRES_AT_MS if property::has_expiry_of_retry(stored) => {}
            _ if is_system(name) => {}
            _ => {
                user_properties.insert(name.into(), value.into());
            }
        }
    }
    user_properties
}

/// MD5 is the one digest that all SDKs write alike, but it is slow. Java's writes a CRC in hex without leading zeros,
/// and so gets one that has none, which stays right if that SDK comes to write them.
fn digest(body: &[u8], sdk: Sdk) -> proto::Digest {
    let mut checksum = String::with_capacity(32);
    if sdk.kind == SdkKind::Java {
        let crc = crc32fast::hash(body);
        if crc.leading_zeros() < 4 {
            push_hex(&mut checksum, &crc.to_be_bytes());
            return proto::Digest { digest_type: DigestType::Crc32.into(), checksum };
        }
    }
    push_hex(&mut checksum, &Md5::digest(body));
    proto::Digest { digest_type: DigestType::Md5.into(), checksum }
}
