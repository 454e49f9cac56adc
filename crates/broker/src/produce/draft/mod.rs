//! Messages that are encoded and labelled before they reach the sequencer, which only copies and stamps them.

mod fit;

use std::ops::Range;

use ogive_model::message::{Message, Stamp, property};
use ogive_model::{QueueId, Result};
use ogive_node::Settings;
use ogive_store::{Label, Placement, key_hash};

pub(crate) use self::fit::check_room;
use crate::engine::expiry;
use crate::engine::search::IndexedProperties;

/// About what the index's entries and the record's head add for each key.
const BYTES_A_KEY: usize = 36;

/// Where a draft lies in its [`Drafts`].
#[derive(Debug, Clone)]
pub(crate) struct Slot {
    bytes: Range<usize>,
    keys: Range<usize>,
    tag: u32,
    has_expiry: bool,
}

impl Slot {
    /// The size of the encoded message.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether the message has an expiry of its own.
    pub fn has_expiry(&self) -> bool {
        self.has_expiry
    }
}

/// Any number of drafts in two buffers.
#[derive(Default)]
pub(crate) struct Drafts {
    bytes: Vec<u8>,
    keys: Vec<u32>,
}

impl Drafts {
    pub fn with_capacity(messages: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), keys: Vec::with_capacity(2 * messages) }
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// About what they add to a frame.
    pub fn size(&self) -> usize {
        self.bytes.len() + BYTES_A_KEY * self.keys.len()
    }

    pub fn push(&mut self, message: &Message<'_>, settings: &Settings) -> Result<Slot> {
        self.push_indexed(message, IndexedProperties::of(message.properties), settings)
    }

    /// The same, for a caller that has gone through the properties already.
    pub fn push_indexed(
        &mut self,
        message: &Message<'_>,
        indexed: IndexedProperties<'_>,
        settings: &Settings,
    ) -> Result<Slot> {
        if message.properties.len() > property::MAX_BYTES {
            let (topic, properties) = fit::shorten(message)?;
            return self.push(&Message { topic, properties: &properties, ..*message }, settings);
        }
        if indexed.has_expiry {
            expiry::check(message)?;
        }
        let first_byte = self.bytes.len();
        message.encode(&mut self.bytes);
        let first_key = self.keys.len();
        self.keys.extend(indexed.unique_id.map(key_hash));
        if settings.index_keys {
            self.keys.extend(indexed.keys().map(key_hash));
        }
        Ok(Slot {
            bytes: first_byte..self.bytes.len(),
            keys: first_key..self.keys.len(),
            tag: ogive_filter::tag_hash(indexed.tag),
            has_expiry: indexed.has_expiry,
        })
    }

    /// The draft for which these drafts have given out `slot`.
    #[inline]
    #[expect(clippy::indexing_slicing, reason = "a wrong slot must stop the node before it stores a wrong message")]
    pub fn get(&self, slot: &Slot) -> Draft<'_> {
        Draft { bytes: &self.bytes[slot.bytes.clone()], keys: &self.keys[slot.keys.clone()], tag: slot.tag }
    }
}

/// A single draft with its own buffers.
pub(crate) struct OwnedDraft {
    drafts: Drafts,
    slot: Slot,
}

impl OwnedDraft {
    pub fn new(message: &Message<'_>, settings: &Settings) -> Result<Self> {
        let mut drafts = Drafts::default();
        let slot = drafts.push(message, settings)?;
        Ok(Self { drafts, slot })
    }

    /// About what it adds to a frame.
    pub fn size(&self) -> usize {
        self.drafts.size()
    }

    pub fn get(&self) -> Draft<'_> {
        self.drafts.get(&self.slot)
    }
}

/// One message, ready but for its stamp.
#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    pub bytes: &'a [u8],
    keys: &'a [u32],
    tag: u32,
}

impl<'a> Draft<'a> {
    pub fn property(&self, name: &str) -> Option<&'a str> {
        // A copy of an imported message may have a topic that is too long for the layout.
        Message::decode(&mut { self.bytes }).ok()?.property(name)
    }

    #[inline]
    pub fn label(&self, queue: QueueId) -> Label<'a> {
        Label { queue, tag: self.tag, keys: self.keys }
    }
}

/// Writes into a message where and when the store has placed it.
#[inline]
pub(crate) fn stamp(queue: u32) -> impl FnOnce(Placement, &mut [u8]) {
    move |Placement { position, offset, time_ms }, message| {
        Stamp { queue, offset, position, stored_ms: time_ms }.write(message);
    }
}
