//! Looking at messages, and at what has become of one. The API calls a message's history its story.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_model::message::{self, compression, property};
use ogive_model::{Offset, Position, Result};
use ogive_service::operations::{
    self, Browse, BrowseMessages, DeliveryStatus, GetHistory, GroupHistory, VisibleHistory,
};

use super::call::{Call, Handled};
use super::lists::checked_limit;
use super::schema::{inputs, outputs};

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
    #[derive(Default)]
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
        /// In a joined cluster, its shard.
        #[serde(skip_serializing_if = "Option::is_none")]
        broker: Option<String>,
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

    /// One group's part in a story.
    pub struct Chapter {
        /// The group.
        group: String,
        /// Where the message stands.
        fate: Fate,
        /// The group's filter, known while it has members. Without it, a message that a filter skipped counts as consumed.
        filter: Option<String>,
        /// While it waits, how many messages are before it in its queue.
        ahead: u64,
        /// How often it is known to have failed.
        failures: u32,
        /// When it was sent back, oldest first. The return of a popped message leaves no trace.
        failed_ms: Vec<i64>,
        /// When its retry is due or its lease ends, or when it became a dead letter.
        at_ms: Option<i64>,
    }

    /// Where a message stands in one group.
    pub enum Fate {
        /// No consumer has it.
        Waiting,
        /// The group's filter, as it is now, does not select it.
        FilteredOut,
        /// A consumer has it.
        InFlight,
        /// It has failed, and waits for another attempt.
        Retrying,
        /// The group is past it.
        Consumed,
        /// It is among the group's dead letters.
        Dead,
        /// Its time ran out before the group came to it.
        Expired,
        /// The members broadcast, and keep their places to themselves.
        Unknown,
    }
}

/// A body as an answer shows it.
struct ShownBody {
    text: String,
    encoding: Encoding,
    /// The size of the whole body.
    size: usize,
    /// How much of it `text` stands for.
    shown_bytes: usize,
}

impl ShownBody {
    /// It inflates the body only if that takes no more than `room_bytes`.
    fn of(stored: &message::Message<'_>, preview_bytes: Option<usize>, room_bytes: usize) -> Self {
        let inflated = compression::inflate(stored.body, stored.system_flag, room_bytes).ok();
        let whole = inflated.as_deref().unwrap_or(stored.body);
        let shown_bytes = preview_bytes.map_or(whole.len(), |preview_bytes| preview_bytes.min(whole.len()));
        let in_base64 = || STANDARD.encode(whole.split_at(shown_bytes).0);

        let (text, encoding) = if inflated.is_none() {
            (in_base64(), Encoding::Compressed)
        } else if let Some(text) = as_plain_text(whole) {
            (text.split_at(text.floor_char_boundary(shown_bytes)).0.into(), Encoding::Text)
        } else {
            (in_base64(), Encoding::Base64)
        };
        Self { text, encoding, size: whole.len(), shown_bytes }
    }
}

/// JSON takes six bytes for a control character, so a text with such is better off in base64.
fn as_plain_text(body: &[u8]) -> Option<&str> {
    let is_plain = body.iter().all(|byte| *byte >= b' ' || b"\t\n\r".contains(byte));
    if is_plain { str::from_utf8(body).ok() } else { None }
}

impl Message {
    fn new(stored: &message::Message<'_>, body: ShownBody) -> Self {
        let mut properties: BTreeMap<String, String> =
            property::iter(stored.properties).map(|(name, value)| (name.into(), value.into())).collect();
        let keys = properties.remove(property::KEYS).unwrap_or_default();
        Self {
            id: properties.remove(property::UNIQUE_ID).unwrap_or_else(|| stored.offset_id()),
            topic: stored.topic.into(),
            queue: stored.stamp.queue,
            offset: stored.stamp.offset.0,
            position: stored.stamp.position.0,
            tag: properties.remove(property::TAG),
            keys: keys.split(' ').filter(|key| !key.is_empty()).map(Into::into).collect(),
            stored_ms: stored.stamp.stored_ms,
            born_ms: stored.born_ms,
            born_host: stored.born_host.to_string(),
            failures: stored.reconsume_times,
            properties,
            body: body.text,
            encoding: body.encoding,
            size: body.size,
            broker: None,
            receipt: None,
        }
    }
}

/// Reads messages that lie one after another in their stored layout.
pub fn decode(mut bytes: &[u8], preview_bytes: Option<usize>) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    let mut room_bytes = MAX_INFLATED_BYTES;
    while !bytes.is_empty() {
        let stored = message::Message::decode(&mut bytes)?;
        let body = ShownBody::of(&stored, preview_bytes, room_bytes);
        room_bytes = room_bytes.saturating_sub(body.shown_bytes);
        messages.push(Message::new(&stored, body));
    }
    Ok(messages)
}

pub async fn search(call: Call<BrowseMessages>, search: Search) -> Handled<Messages> {
    let first = search.after.map_or(Position::ZERO, |after| Position(after).saturating_add(1));
    let browse = Browse {
        queue: search.queue,
        key: search.key,
        offset: search.offset.map_or(Offset::ZERO, Offset),
        positions: first..search.before.map_or(Position::MAX, Position),
        times_ms: search.since_ms.unwrap_or(i64::MIN)..=search.until_ms.unwrap_or(i64::MAX),
        forward: search.since_ms.is_some() || search.after.is_some() || search.offset.is_some(),
        count: checked_limit(search.limit, MAX_MESSAGES)?,
    };
    let stored = call.run(BrowseMessages { topic: search.topic, browse }).await?;

    // Inflating hundreds of bodies would hold up other connections.
    let messages = call.service().inspect(move |_| decode(&stored, search.preview)).await?;
    Ok(Messages { messages })
}

impl From<GroupHistory> for Chapter {
    fn from(history: GroupHistory) -> Self {
        let GroupHistory { group, status, filter, ahead, failures, failed_ms, at_ms } = history;
        let fate = match status {
            DeliveryStatus::Waiting => Fate::Waiting,
            DeliveryStatus::FilteredOut => Fate::FilteredOut,
            DeliveryStatus::InFlight => Fate::InFlight,
            DeliveryStatus::Retrying => Fate::Retrying,
            DeliveryStatus::Consumed => Fate::Consumed,
            DeliveryStatus::Dead => Fate::Dead,
            DeliveryStatus::Expired => Fate::Expired,
            DeliveryStatus::Unknown => Fate::Unknown,
        };
        Self { group, fate, filter, ahead, failures, failed_ms, at_ms }
    }
}

impl Story {
    fn of(VisibleHistory { history, is_cut_short }: VisibleHistory) -> Result<Self> {
        let stored = message::Message::decode(&mut history.message.as_slice())?;
        let (phase, due_ms) = match history.phase {
            operations::Phase::Queued => (Phase::Queued, None),
            operations::Phase::Scheduled(due_ms) => (Phase::Scheduled, Some(due_ms)),
            operations::Phase::Undecided => (Phase::Undecided, None),
            operations::Phase::Withdrawn => (Phase::Withdrawn, None),
        };
        Ok(Self {
            message: Message::new(&stored, ShownBody::of(&stored, None, MAX_INFLATED_BYTES)),
            phase,
            accepted_ms: history.accepted_ms,
            due_ms,
            groups: history.groups.into_iter().map(Chapter::from).collect(),
            is_cut_short,
        })
    }
}

pub async fn history(call: Call<GetHistory>, At { topic, position }: At) -> Handled<Story> {
    let history = call.run(GetHistory { topic, position: Position(position) }).await?;
    Ok(call.service().inspect(move |_| Story::of(history)).await?)
}
