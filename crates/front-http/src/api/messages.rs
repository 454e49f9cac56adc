//! Looking at messages, and at what has become of one.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_broker::{Broker, Browse, Cause, Chapter, Resource, Result, Viewer};
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::Message as Stored;
use ogive_protocol::{compression, property};

use crate::operation::{Call, inputs, outputs};

const MAX_MESSAGES: usize = 200;
/// The bodies of one answer inflate to no more than this together, so that a follower can pass the answer on.
const MAX_INFLATED_BYTES: usize = 6 << 20;

inputs! {
    pub struct Search {
        topic: String,
        /// A key, a unique id or an offset id.
        key: Option<String>,
        queue: Option<u32>,
        /// From this offset on, oldest first.
        offset: Option<u64>,
        /// From this store time on, oldest first. Without this, `offset` and `after`, the newest come first.
        since_ms: Option<i64>,
        until_ms: Option<i64>,
        /// Beyond this position, oldest first. To follow a topic, give the last one that you have.
        after: Option<u64>,
        /// Before this position.
        before: Option<u64>,
        /// 50 unless given, and at most 200.
        limit: Option<usize>,
        /// Cut each body to this many bytes.
        preview: Option<usize>,
    }

    pub struct At {
        topic: String,
        position: u64,
    }
}

outputs! {
    pub struct Messages {
        pub messages: Vec<Message>,
    }

    pub struct Message {
        /// The unique id, which stays the same through retries.
        id: String,
        topic: String,
        queue: u32,
        offset: u64,
        /// Its place in the broker's log.
        position: u64,
        tag: Option<String>,
        keys: Vec<String>,
        stored_ms: i64,
        /// By the producer's clock.
        born_ms: i64,
        born_host: String,
        /// How often consuming it has failed.
        failures: i32,
        properties: BTreeMap<String, String>,
        body: String,
        encoding: Encoding,
        /// The whole body's bytes.
        size: usize,
        /// Acknowledges a message that was received.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub receipt: Option<String>,
    }

    /// How a body is given. `compressed` is base64 of a body that did not inflate within the answer's 6 MiB.
    pub enum Encoding {
        Text,
        Base64,
        Compressed,
    }

    pub struct Story {
        /// For a delayed or half message that has since been delivered, the delivered copy.
        message: Message,
        phase: Phase,
        /// When the broker took it.
        accepted_ms: i64,
        /// While it is scheduled.
        due_ms: Option<i64>,
        groups: Vec<Chapter>,
        /// More than 1,000 groups read the topic, and some are left out.
        is_cut_short: bool,
    }

    /// `withdrawn` is recalled or rolled back.
    pub enum Phase {
        Queued,
        Scheduled,
        Undecided,
        Withdrawn,
    }
}

/// Reads messages in the wire layout.
pub fn decode(mut bytes: &[u8], preview: Option<usize>) -> Result<Vec<Message>> {
    let (mut messages, mut room) = (Vec::new(), MAX_INFLATED_BYTES);
    while !bytes.is_empty() {
        let stored = Stored::decode(&mut bytes)?;
        let inflated = compression::inflate(stored.body, stored.system_flag, room).ok();
        let whole = inflated.as_deref().unwrap_or(stored.body);
        let shown = preview.unwrap_or(usize::MAX).min(whole.len());
        room = room.saturating_sub(shown);
        // JSON takes six bytes for a control character.
        let is_plain = |text: &&str| text.bytes().all(|byte| byte >= b' ' || b"\t\n\r".contains(&byte));
        let base64 = || STANDARD.encode(whole.get(..shown).unwrap_or_default());
        let (body, encoding) = match str::from_utf8(whole).ok().filter(is_plain) {
            _ if inflated.is_none() => (base64(), Encoding::Compressed),
            Some(text) => (text.get(..text.floor_char_boundary(shown)).unwrap_or_default().into(), Encoding::Text),
            None => (base64(), Encoding::Base64),
        };
        let mut properties: BTreeMap<String, String> =
            property::iter(stored.properties).map(|(name, value)| (name.into(), value.into())).collect();
        let keys = properties.remove(property::KEYS).unwrap_or_default();
        messages.push(Message {
            id: properties.remove(property::UNIQUE_ID).unwrap_or_else(|| stored.offset_id()),
            topic: stored.topic.into(),
            queue: stored.stamp.queue,
            offset: stored.stamp.offset,
            position: stored.stamp.position,
            tag: properties.remove(property::TAG),
            keys: keys.split(' ').filter(|key| !key.is_empty()).map(Into::into).collect(),
            stored_ms: stored.stamp.stored_ms,
            born_ms: stored.born_ms,
            born_host: stored.born_host.to_string(),
            failures: stored.reconsume_times,
            properties,
            body,
            encoding,
            size: whole.len(),
            receipt: None,
        });
    }
    Ok(messages)
}

pub async fn search(call: Call, search: Search) -> Result<Messages> {
    let Search { topic, key, queue, offset, since_ms, until_ms, after, before, limit, preview } = search;
    let browse = Browse {
        queue,
        key: key.clone(),
        offset: offset.unwrap_or(0),
        positions: after.map_or(0, |after| after.saturating_add(1))..before.unwrap_or(u64::MAX),
        times_ms: since_ms.unwrap_or(i64::MIN)..=until_ms.unwrap_or(i64::MAX),
        forward: since_ms.is_some() || after.or(offset).is_some(),
        count: super::limit(limit, MAX_MESSAGES)?,
    };
    let name = topic.clone();
    let mut messages = call.console.blocking(move |_, broker| decode(&broker.browse(&name, &browse)?, preview)).await?;
    if let Some(id) = key.filter(|_| messages.is_empty() && after.or(before).is_none())
        && let Ok(OffsetId { position, .. }) = id.parse()
        && let Some(bytes) = call.broker.message_at(&call.console.client, position).await?
        && Stored::decode(&mut &bytes[..]).is_ok_and(|it| it.topic == topic && it.offset_id().eq_ignore_ascii_case(&id))
    {
        messages = decode(&bytes, preview)?;
    }
    Ok(Messages { messages })
}

fn tell(broker: &Broker, At { topic, position }: At, viewer: &Viewer) -> Result<Story> {
    use ogive_broker::Phase as P;
    let missing = || Cause::NoTopic.because(format!("topic {topic} has no message at position {position}"));
    let mut story = broker.story(&topic, position)?.ok_or_else(missing)?;
    let is_cut_short = story.phase == P::Queued && broker.groups_reading(&topic).len() > story.chapters.len();
    story.chapters.retain(|chapter| viewer.knows(Resource::Group(&chapter.group)));
    let (phase, due_ms) = match story.phase {
        P::Queued => (Phase::Queued, None),
        P::Scheduled(due_ms) => (Phase::Scheduled, Some(due_ms)),
        P::Undecided => (Phase::Undecided, None),
        P::Withdrawn => (Phase::Withdrawn, None),
    };
    let message = decode(&story.message, None)?.pop().ok_or_else(missing)?;
    Ok(Story { message, phase, accepted_ms: story.accepted_ms, due_ms, groups: story.chapters, is_cut_short })
}

pub async fn story(call: Call, at: At) -> Result<Story> {
    call.console.blocking(move |_, broker| tell(broker, at, &call.viewer)).await
}
