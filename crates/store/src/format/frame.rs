//! Frames: records that are written together, and after a crash are all there or all gone.

use bytes::Bytes;
use ogive_model::{Position, Term};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::record::{self, HEAD_BYTES, Record};
use super::{FIRST_FORMAT, NEWEST_FORMAT};

const MAGIC: [u8; 4] = *b"OGIV";
/// A frame of records, the only kind so far.
const RECORDS: u16 = 1;
/// Holds the largest batch that a client can send, in which each message gains a head and a topic.
pub(crate) const MAX_FRAME_BYTES: usize = 64 << 20;
/// No position, index or term gets this far, so adding to one cannot overflow.
const MAX_COUNT: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// In every format a frame starts with these two.
    magic: [u8; 4],
    format: u16,
    kind: u16,
    /// The length of the whole frame.
    length: u32,
    /// Covers this header, with zero here, and each record's head and keys. Through their checksums it covers the
    /// payloads too, and a damaged payload leaves the frame's structure provably sound.
    checksum: u32,
    /// The checksum of the frame before.
    previous: u32,
    log_id: u32,
    term: Term,
    index: u64,
    position: Position,
    time_ms: i64,
}

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 56);

impl Header {
    fn tip(&self) -> Tip {
        Tip {
            end: self.position.saturating_add(self.length.into()),
            checksum: self.checksum,
            log_id: self.log_id,
            term: self.term,
            frames: self.index.saturating_add(1),
            time_ms: self.time_ms,
        }
    }

    /// Whether its checksum is right for the records with which `rest` starts, of whatever kind they are.
    fn covers(self, rest: &[u8]) -> bool {
        let Some(records_length) = (self.length as usize).checked_sub(HEADER_BYTES) else { return false };
        let Some(mut records) = rest.get(..records_length) else { return false };

        let mut checksum = self.start_checksum();
        while let Some((label, later)) = record::split_label(records) {
            checksum.update(label);
            records = later;
        }
        records.is_empty() && checksum.finalize() == self.checksum
    }

    fn start_checksum(self) -> crc32fast::Hasher {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(Self { checksum: 0, ..self }.as_bytes());
        checksum
    }
}

/// The end of a log: what the next frame has to follow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    /// The position after the last frame.
    pub end: Position,
    pub(crate) checksum: u32,
    /// Drawn at random when the log is begun, and the same in all its replicas. Zero before that.
    pub log_id: u32,
    /// The leadership under which the last frame was written.
    pub term: Term,
    /// How many frames there have been.
    pub frames: u64,
    /// The store time, which falls only after [`Writer::forget_time`](crate::Writer::forget_time).
    pub(crate) time_ms: i64,
}

impl Tip {
    /// Whether the header of `frame` has the position, the index and the chained checksum of the log's next frame, and
    /// the length that `frame` has. The records are not looked at.
    pub(crate) fn is_continued_by(&self, frame: &[u8]) -> bool {
        let Some(claim) = peek(frame, self.end) else { return false };
        claim.previous_checksum == self.checksum
            && claim.after.end - self.end == frame.len() as u64
            && claim.after.frames == self.frames.saturating_add(1)
    }
}

/// The tip after a frame, as its header has it, unless the bytes are too few for a header. Nothing is verified.
pub fn tip_after(frame: &[u8]) -> Option<Tip> {
    let (header, _) = Header::read_from_prefix(frame).ok()?;
    Some(header.tip())
}

/// The whole frames at the start of `frames`, as their headers measure them.
pub fn split_frames(mut frames: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let (header, _) = Header::read_from_prefix(&frames).ok()?;
        let length = header.length as usize;
        if !(HEADER_BYTES..=frames.len()).contains(&length) {
            return None;
        }
        Some(frames.split_to(length))
    })
}

/// What a frame's header says, before any checksum is verified.
pub(crate) struct HeaderClaim {
    pub previous_checksum: u32,
    pub after: Tip,
}

/// Reads the header with which `bytes` start, if it has the look of that of a frame at `position`.
pub(crate) fn peek(bytes: &[u8], position: Position) -> Option<HeaderClaim> {
    let (header, _) = Header::read_from_prefix(bytes).ok()?;
    let has_possible_length = (HEADER_BYTES..=MAX_FRAME_BYTES).contains(&(header.length as usize));
    if header.magic != MAGIC || header.position != position || !has_possible_length {
        return None;
    }
    Some(HeaderClaim { previous_checksum: header.previous, after: header.tip() })
}

/// The format of the frame that `bytes` start with, if it is newer than this Ogive. Nothing else of such a frame can be
/// judged, so it is never damage or a torn write, unless the version itself is what is damaged.
pub(crate) fn newer_format(bytes: &[u8]) -> Option<u16> {
    /// Formats are counted one by one, so a higher number is garbage unless a checksum vouches for it.
    const MAX_PLAUSIBLE: u16 = 255;

    let format = claimed_newer_format(bytes)?;
    let is_plausible = format <= MAX_PLAUSIBLE;
    let is_newer = match Header::read_from_prefix(bytes) {
        Ok((header, rest)) if is_plausible => {
            let is_sound_in = |format| Header { format, kind: RECORDS, ..header }.covers(rest);
            !(FIRST_FORMAT..=NEWEST_FORMAT).any(is_sound_in)
        }
        Ok((header, rest)) => header.covers(rest),
        Err(_) => is_plausible,
    };
    is_newer.then_some(format)
}

/// The same by the first six bytes alone, which may be damaged.
pub(crate) fn claimed_newer_format(bytes: &[u8]) -> Option<u16> {
    let format = u16::from_le_bytes(*bytes.strip_prefix(&MAGIC)?.first_chunk()?);
    (format > NEWEST_FORMAT).then_some(format)
}

/// Fills in the checksums and the header of a frame that follows `tip`, and returns the new tip.
///
/// Panics unless the frame is room for a header and then whole records.
#[expect(clippy::indexing_slicing, reason = "a record that parses holds its head and keys")]
pub(crate) fn finish(frame: &mut [u8], tip: Tip, time_ms: i64, format: u16) -> Tip {
    let mut header = Header {
        magic: MAGIC,
        format,
        kind: RECORDS,
        length: frame.len() as u32,
        checksum: 0,
        previous: tip.checksum,
        log_id: tip.log_id,
        term: tip.term,
        index: tip.frames,
        position: tip.end,
        time_ms,
    };
    let mut checksum = header.start_checksum();

    let mut at = HEADER_BYTES;
    while at < frame.len() {
        let rest = &mut frame[at..];
        let record = Record::parse_own(rest, tip.end + at as u64);
        let head = record.checksummed_head();
        let label_length = record.label_bytes().len();
        rest[..HEAD_BYTES].copy_from_slice(head.as_bytes());
        checksum.update(&rest[..label_length]);
        at += head.length as usize;
    }

    header.checksum = checksum.finalize();
    frame[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    header.tip()
}

/// A frame whose header and record heads are as they were written.
pub(crate) struct Frame<'a> {
    header: Header,
    records: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame that is all of `bytes`. Its payloads may be damaged.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, records) = Header::read_from_prefix(bytes).ok()?;
        let is_known = (FIRST_FORMAT..=NEWEST_FORMAT).contains(&header.format) && header.kind == RECORDS;
        let highest_count = header.position.0.max(header.index).max(header.term.0);
        if !is_known || highest_count > MAX_COUNT {
            return None;
        }

        let frame = Self { header, records };
        let mut checksum = header.start_checksum();
        let mut covered_bytes = 0;
        for record in frame.records() {
            checksum.update(record.label_bytes());
            covered_bytes += record.bytes().len();
        }
        (covered_bytes == records.len() && checksum.finalize() == header.checksum).then_some(frame)
    }

    /// The frame that is all of `bytes`, if its payloads are sound too.
    pub fn parse_intact(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(bytes).filter(Self::is_intact)
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let mut rest = self.records;
        let mut position = self.header.position + HEADER_BYTES as u64;
        std::iter::from_fn(move || {
            let record = Record::parse(rest, position)?;
            rest = rest.get(record.bytes().len()..)?;
            position = record.end();
            Some(record)
        })
    }

    /// Whether its payloads are sound too.
    pub fn is_intact(&self) -> bool {
        self.records().all(|record| record.is_intact())
    }

    pub fn follows(&self, tip: Tip) -> bool {
        self.header.previous == tip.checksum && self.header.position == tip.end
    }

    pub fn format(&self) -> u16 {
        self.header.format
    }

    /// The tip after it.
    pub fn tip(&self) -> Tip {
        self.header.tip()
    }
}
