//! The bytes of records and frames, and the versions of their format. Nothing here does I/O.
//!
//! A folder's format is the highest that its checkpoint or any of its frames has. It never falls. The checkpoint is
//! raised before the first such frame is written, so an older Ogive refuses the folder before it reads the log.

pub(crate) mod frame;
pub(crate) mod record;

use std::path::Path;

use ogive_model::Position;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::Error;

/// What every Ogive reads. A log begins in it.
pub const FIRST_FORMAT: u16 = 1;
/// The newest that this Ogive reads and writes. Format 2 adds kinds of change to the owner's state.
pub const NEWEST_FORMAT: u16 = 2;
/// The version of the layout of indexes and thinned segments, which no format has changed yet.
pub(crate) const PAGED_LAYOUT: u32 = 1;
/// Clients take positions and offsets for signed numbers, so a file that claims a higher one is damaged.
pub(crate) const MAX_SIGNED: u64 = i64::MAX as u64;

/// Says why something in a `format` above [`NEWEST_FORMAT`] cannot be used.
pub(crate) fn too_new(format: u32) -> String {
    format!(
        "a newer Ogive wrote this, in format {format}, and this one reads formats up to {NEWEST_FORMAT}: upgrade it"
    )
}

/// The error that stops a start at such a file.
pub(crate) fn too_new_file(path: &Path, format: u32) -> Error {
    Error::unusable(path, too_new(format))
}

/// The bytes of a small file, followed by their checksum.
pub(crate) fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// What [`with_checksum`] was given, unless it is damaged.
pub(crate) fn without_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(bytes).to_le_bytes() == *checksum).then_some(bytes)
}

/// Whether a segment that starts at `base` can end at `end`.
pub(crate) fn is_plausible_end(base: Position, end: Position) -> bool {
    (base..=Position(MAX_SIGNED)).contains(&end)
}

/// The earliest and the latest store time of a segment's messages.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct TimeSpan {
    pub first_ms: i64,
    pub last_ms: i64,
}

impl TimeSpan {
    /// What the files say of a segment that holds no message.
    pub const EMPTY: Self = Self { first_ms: 1, last_ms: 0 };

    pub fn at(time_ms: i64) -> Self {
        Self { first_ms: time_ms, last_ms: time_ms }
    }

    /// The least span that holds both `span` and `time_ms`.
    pub fn widened(span: Option<Self>, time_ms: i64) -> Self {
        match span {
            Some(span) => Self { first_ms: span.first_ms.min(time_ms), last_ms: span.last_ms.max(time_ms) },
            None => Self::at(time_ms),
        }
    }

    pub fn unless_empty(self) -> Option<Self> {
        (self.first_ms <= self.last_ms).then_some(self)
    }
}
