//! Records: a head that says how to index them, hashes of their keys, and a payload that the store does not read.

use std::mem::offset_of;

use ogive_model::{Offset, Position, QueueId};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

/// What a record is, and what the `value` in its head means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u16)]
pub enum RecordKind {
    /// A message in a queue, at offset `value`.
    Queued = 1,
    /// A message that is due at time `value`.
    Timer = 2,
    /// A message in no queue, which the store's owner keeps track of.
    Held = 3,
    /// A change of the owner's [`State`](crate::State).
    State = 4,
    /// From here on the queue starts at offset `value`.
    Trim = 5,
    /// The topic is deleted.
    Drop = 6,
    /// Timers have fired, up to the one that the payload names.
    Fired = 7,
    /// The timer that the payload names will not fire.
    Recalled = 8,
    /// The nodes that replicate the log, from the frame with index `value` on.
    Members = 9,
}

/// How a message is found again.
#[derive(Debug, Clone, Copy, Default)]
pub struct Label<'a> {
    /// Where it is, or will be, delivered.
    pub queue: QueueId,
    /// Its tag's hash.
    pub tag: u32,
    /// The [`key_hash`] of each of its keys. The first 65,535 count.
    pub keys: &'a [u32],
}

/// What is indexed of a key. Equal hashes prove nothing, so a hit is checked against the message.
pub fn key_hash(key: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(key.as_bytes()) as u32
}

/// Where a message is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    /// Its record's position.
    pub position: Position,
    /// Its record's size.
    pub size: u32,
    /// Its tag's hash.
    pub tag: u32,
}

impl Entry {
    /// Whether only its offset is left, because an import or a repair could not read the message.
    pub fn is_lost(&self) -> bool {
        self.size as usize == HEAD_BYTES
    }

    /// The position after its record.
    pub(crate) fn end(&self) -> Position {
        self.position + u64::from(self.size)
    }
}

/// The size of the records of `entries`.
pub(crate) fn total_bytes<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    entries.into_iter().map(|entry| u64::from(entry.size)).sum()
}

/// A message that waits for its time. Timers compare in the order in which they fire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    /// When, by the wall clock.
    pub due_ms: i64,
    /// Its record's position.
    pub position: Position,
    /// Its record's size.
    pub size: u32,
}

impl Timer {
    /// Where to read its message.
    pub fn entry(self) -> Entry {
        Entry { position: self.position, size: self.size, tag: 0 }
    }
}

/// The start of every record.
#[derive(Debug, Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Head {
    /// The length of the whole record.
    pub length: u32,
    /// Covers all that follows it, and starts from the record's position so that it holds nowhere else.
    pub checksum: u32,
    pub kind: RecordKind,
    pub key_count: u16,
    pub tag: u32,
    pub queue: QueueId,
    pub value: u64,
}

pub(crate) const HEAD_BYTES: usize = size_of::<Head>();
const _: () = assert!(HEAD_BYTES == 32);

/// The size of a record's head and keys.
fn label_length(key_count: u16) -> usize {
    HEAD_BYTES + size_of::<u32>() * usize::from(key_count)
}

/// The head and the keys of the record that `bytes` start with, and what follows that record. Its kind is not looked
/// at.
pub(super) fn split_label(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, _) = u32::read_from_prefix(bytes).ok()?;
    let (key_count, _) = u16::read_from_prefix(bytes.get(offset_of!(Head, key_count)..)?).ok()?;
    let (record, rest) = bytes.split_at_checked(length as usize)?;
    Some((record.get(..label_length(key_count))?, rest))
}

/// A record, borrowed from the bytes that were read.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    head: Head,
    position: Position,
    /// The whole record, which is at least as long as its head and keys.
    bytes: &'a [u8],
}

#[expect(clippy::indexing_slicing, reason = "parsing has checked that the bytes hold the head and the keys")]
impl<'a> Record<'a> {
    /// The record at the start of `bytes`, if it has the shape of one. Its checksum is not verified.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8], position: Position) -> Option<Self> {
        let (head, _) = Head::try_read_from_prefix(bytes).ok()?;
        let bytes = bytes.get(..head.length as usize)?;
        (label_length(head.key_count) <= bytes.len()).then_some(Self { head, position, bytes })
    }

    /// The record at the start of `bytes`, if it is as it was written at `position`.
    pub(crate) fn parse_intact(bytes: &'a [u8], position: Position) -> Option<Self> {
        Self::parse(bytes, position).filter(Self::is_intact)
    }

    /// A record that this process has just encoded, at the start of `bytes`.
    #[inline]
    #[expect(clippy::expect_used, reason = "a record that does not parse must never be written")]
    pub(crate) fn parse_own(bytes: &'a [u8], position: Position) -> Self {
        Self::parse(bytes, position).expect("a record that was just encoded has the shape of one")
    }

    /// Its head, with the checksum that is right for the rest.
    pub(crate) fn checksummed_head(&self) -> Head {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.position.0 as u32);
        checksum.update(&self.bytes[offset_of!(Head, kind)..]);
        Head { checksum: checksum.finalize(), ..self.head }
    }

    pub(crate) fn is_intact(&self) -> bool {
        self.checksummed_head().checksum == self.head.checksum
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The head and the keys: all that indexing a message needs.
    pub(crate) fn label_bytes(&self) -> &'a [u8] {
        &self.bytes[..label_length(self.head.key_count)]
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = u32> {
        let (keys, _) = self.label_bytes()[HEAD_BYTES..].as_chunks();
        keys.iter().map(|key| u32::from_le_bytes(*key))
    }

    pub(crate) fn entry(&self) -> Entry {
        Entry { position: self.position, size: self.head.length, tag: self.head.tag }
    }

    /// The position after it.
    pub(crate) fn end(&self) -> Position {
        self.entry().end()
    }

    /// What it is.
    pub fn kind(&self) -> RecordKind {
        self.head.kind
    }

    /// Whether the payload is a message.
    pub fn is_message(&self) -> bool {
        let may_be_message = matches!(self.head.kind, RecordKind::Queued | RecordKind::Timer | RecordKind::Held);
        may_be_message && !self.entry().is_lost()
    }

    /// Where it starts in the log.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The queue in its label.
    pub fn queue(&self) -> QueueId {
        self.head.queue
    }

    /// The number in its head, whose meaning its [`RecordKind`] gives.
    pub fn value(&self) -> u64 {
        self.head.value
    }

    /// Its offset in its queue, if it is in one.
    pub fn offset(&self) -> Option<Offset> {
        (self.head.kind == RecordKind::Queued).then_some(Offset(self.head.value))
    }

    /// The timer that it is, if it is one.
    pub fn timer(&self) -> Option<Timer> {
        let timer = Timer { due_ms: self.head.value as i64, position: self.position, size: self.head.length };
        (self.head.kind == RecordKind::Timer).then_some(timer)
    }

    /// The bytes that were given to the store.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[label_length(self.head.key_count)..]
    }
}
