//! Apache's commit log: messages back to back, in files that are named by their first position.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ogive_model::Position;
use ogive_model::message::{Message, checksum};

use super::files::{self, u32_at};

/// Half of what one of Ogive's frames holds, and eight times Apache's own default.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// What is read at once while reads follow each other.
const SEQUENTIAL_READ_BYTES: u64 = 256 << 10;
/// What is read at once while they do not.
const RANDOM_READ_BYTES: u64 = 4 << 10;
/// These stand in place of a magic number where the rest of a file is unused.
const BLANK: u32 = 0xCBD4_3194;
const DLEDGER_BLANK: u32 = u32::MAX;
const DLEDGER_HEADER_BYTES: u64 = 48;
/// Where a message has the checksum of its body.
const CHECKSUM_AT: usize = 8;

/// A message, or a sentence that says where and how it is damaged.
pub type Reading<'a> = Result<Message<'a>, String>;

/// How messages lie in a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Plain,
    /// Each follows one of DLedger's headers.
    DLedger,
}

struct Segment {
    path: PathBuf,
    positions: Range<Position>,
    layout: Layout,
}

#[derive(Default)]
pub struct Log {
    /// By their first positions.
    segments: BTreeMap<Position, Segment>,
    buffer: ReadBuffer,
}

impl Log {
    /// Adds the files of a folder.
    pub fn add(&mut self, folder: &Path, layout: Layout) -> Result<()> {
        for file in files::numbered(folder)? {
            let base = Position(file.base);
            let segment = Segment { path: file.path(folder), positions: base..base + file.size, layout };
            ensure!(
                self.segments.insert(base, segment).is_none(),
                "two folders have a file of the log named {:020}; one is {}",
                file.base,
                folder.display()
            );
        }
        Ok(())
    }

    /// The position of each file.
    pub fn bases(&self) -> Vec<Position> {
        self.segments.keys().copied().collect()
    }

    /// The message at a position, if it is sound.
    pub fn read(&mut self, position: Position) -> Result<Reading<'_>> {
        self.read_expected(position, |_| true)
    }

    /// The same, if it also `is_expected` there.
    pub fn read_expected(
        &mut self,
        position: Position,
        is_expected: impl FnOnce(&Message<'_>) -> bool,
    ) -> Result<Reading<'_>> {
        // Where no file has even its size, it is cut short at no bytes.
        let size = self.bytes(position, 4)?.and_then(|head| u32_at(head, 0)).unwrap_or(0) as usize;
        if size > MAX_MESSAGE_BYTES || self.bytes(position, size)?.is_none() {
            let cause = format!("a message of {size} bytes is over the limit of {MAX_MESSAGE_BYTES}, or cut short");
            return Ok(Err(self.describe_damage(position, cause)));
        }

        let bytes = self.buffer.starting_at(position);
        let cause = match Message::decode(&mut { bytes }) {
            Err(malformed) => malformed.to_string(),
            Ok(message) if u32_at(bytes, CHECKSUM_AT) != Some(checksum(message.body)) => {
                "the body fails its checksum".into()
            }
            Ok(message) if !is_expected(&message) => "another message than its queue says is here".into(),
            Ok(message) => return Ok(Ok(message)),
        };
        Ok(Err(self.describe_damage(position, cause)))
    }

    /// Where the next message lies, if the last one ended at `position`.
    pub fn next(&mut self, mut position: Position) -> Result<Option<Range<Position>>> {
        while let Some(segment) = segment_before(&self.segments, position) {
            let layout = segment.layout;
            let segment_end = segment.positions.end;
            let Some(size) = self.entry_size(position, layout)? else {
                match self.segments.range(segment_end..).next() {
                    Some((&later, _)) if later > position => position = later,
                    _ => break,
                }
                continue;
            };
            match layout {
                Layout::Plain => return Ok(Some(position..position + size)),
                Layout::DLedger if size <= DLEDGER_HEADER_BYTES => position += size,
                Layout::DLedger => return Ok(Some(position + DLEDGER_HEADER_BYTES..position + size)),
            }
        }
        Ok(None)
    }

    /// The size of what starts at `position`, unless the rest of its file is unused.
    fn entry_size(&mut self, position: Position, layout: Layout) -> Result<Option<u64>> {
        let Some(head) = self.bytes(position, 8)? else { return Ok(None) };
        let (size, magic) = match layout {
            Layout::Plain => (u32_at(head, 0), u32_at(head, 4)),
            Layout::DLedger => (u32_at(head, 4), u32_at(head, 0)),
        };
        // Where DLedger's files follow older ones, the last of those ends with DLedger's mark too.
        if size == Some(0) || matches!(magic, Some(BLANK | DLEDGER_BLANK)) {
            return Ok(None);
        }
        Ok(size.map(u64::from))
    }

    /// Gives nothing unless one file has all of them.
    fn bytes(&mut self, position: Position, length: usize) -> Result<Option<&[u8]>> {
        let Some(segment) = segment_before(&self.segments, position) else { return Ok(None) };
        if position + length as u64 > segment.positions.end {
            return Ok(None);
        }
        self.buffer.fill(segment, position, length as u64).with_context(|| segment.path.display().to_string())?;
        let (bytes, _) = self.buffer.starting_at(position).split_at(length);
        Ok(Some(bytes))
    }

    fn describe_damage(&self, position: Position, cause: impl Display) -> String {
        match segment_before(&self.segments, position) {
            Some(Segment { path, positions, .. }) if positions.contains(&position) => {
                format!("{} is damaged at byte {}: {cause}", path.display(), position - positions.start)
            }
            _ => format!("no file of the commit log has position {position}: one is missing or cut short"),
        }
    }
}

/// The last segment that starts at `position` or before it.
fn segment_before(segments: &BTreeMap<Position, Segment>, position: Position) -> Option<&Segment> {
    let (_, segment) = segments.range(..=position).next_back()?;
    Some(segment)
}

/// The stretch of the log that was read last.
#[derive(Default)]
struct ReadBuffer {
    start: Position,
    bytes: Vec<u8>,
    /// The file that it came from, with that file's first position.
    file: Option<(Position, File)>,
}

impl ReadBuffer {
    /// Makes it hold `length` bytes from `position`, which all lie in `segment`.
    fn fill(&mut self, segment: &Segment, position: Position, length: u64) -> io::Result<()> {
        let end = self.start + self.bytes.len() as u64;
        if self.start <= position && position + length <= end {
            return Ok(());
        }
        let is_sequential = (self.start..end + RANDOM_READ_BYTES).contains(&position);
        let read_bytes = if is_sequential { SEQUENTIAL_READ_BYTES } else { RANDOM_READ_BYTES };
        let read_bytes = read_bytes.max(length).min(segment.positions.end - position);

        let base = segment.positions.start;
        let file = match self.file.take() {
            Some((open, file)) if open == base => file,
            _ => File::open(&segment.path)?,
        };
        self.start = position;
        self.bytes.resize(read_bytes as usize, 0);
        file.read_exact_at(&mut self.bytes, position - base)?;
        self.file = Some((base, file));
        Ok(())
    }

    /// All that it holds from a position for which it has been filled.
    fn starting_at(&self, position: Position) -> &[u8] {
        let (_, rest) = self.bytes.split_at((position - self.start) as usize);
        rest
    }
}
