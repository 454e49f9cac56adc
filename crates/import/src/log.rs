//! Apache's commit log: messages back to back, in files that are named by their first position.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ogive_protocol::message::{Message, checksum};

/// Half of what one of Ogive's frames holds, and eight times Apache's own default.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// What is read at once while reads follow each other, and while they do not.
const AHEAD_BYTES: (u64, u64) = (256 << 10, 4 << 10);
/// These stand in place of a magic number where the rest of a file is unused.
const BLANK: u32 = 0xCBD4_3194;
const DLEDGER_BLANK: u32 = u32::MAX;
const DLEDGER_HEADER_BYTES: u64 = 48;

/// A message, or a sentence that says where and how it is damaged.
pub type Reading<'a> = Result<Message<'a>, String>;

/// The entries of a folder, which need not exist.
pub fn list(folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let entry = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    match fs::read_dir(folder).and_then(|entries| entries.map(|found| found.map(entry)).collect()) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(BTreeMap::new()),
        listed => listed.with_context(|| folder.display().to_string()),
    }
}

/// The name and the size of each file that is named by a number in 20 digits.
pub fn numbered(folder: &Path) -> Result<Vec<(u64, u64)>> {
    let files = list(folder)?.into_iter().filter(|(name, _)| name.len() == 20);
    let files = files.filter_map(|(name, path)| Some((name.parse().ok().filter(|at| *at < 1 << 62)?, path)));
    files.map(|(at, path)| Ok((at, fs::metadata(&path).with_context(|| path.display().to_string())?.len()))).collect()
}

/// The big-endian number at a place.
pub fn number<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    Some(bytes.get(at..at + BYTES)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

struct Segment {
    path: PathBuf,
    size: u64,
    /// Each message follows one of DLedger's headers.
    has_headers: bool,
}

#[derive(Default)]
pub struct Log {
    segments: BTreeMap<u64, Segment>,
    open: Option<(u64, File)>,
    buffer: Vec<u8>,
    buffer_position: u64,
}

impl Log {
    /// Adds the files of a folder.
    pub fn add(&mut self, folder: &Path, has_headers: bool) -> Result<()> {
        for (base, size) in numbered(folder)?.into_iter().filter(|(_, size)| *size > 0) {
            let path = folder.join(format!("{base:020}"));
            let twin = self.segments.insert(base, Segment { path, size, has_headers });
            ensure!(twin.is_none(), "two folders have a file of the log named {base:020}; one is {}", folder.display());
        }
        Ok(())
    }

    /// The position of each file.
    pub fn bases(&self) -> Vec<u64> {
        self.segments.keys().copied().collect()
    }

    /// Nothing unless one file has all of them.
    fn bytes(&mut self, position: u64, length: usize) -> Result<Option<&[u8]>> {
        let Some((&base, segment)) = self.segments.range(..=position).next_back() else { return Ok(None) };
        let Some(left) = segment.size.checked_sub(position - base).filter(|left| *left >= length as u64) else {
            return Ok(None);
        };
        let end = self.buffer_position + self.buffer.len() as u64;
        if position < self.buffer_position || position + length as u64 > end {
            let follows = (self.buffer_position..end + AHEAD_BYTES.1).contains(&position);
            let ahead = if follows { AHEAD_BYTES.0 } else { AHEAD_BYTES.1 };
            self.buffer.resize(left.min(ahead.max(length as u64)) as usize, 0);
            self.buffer_position = position;
            let file = self.open.take().filter(|(open, _)| *open == base);
            let file = file.map_or_else(|| File::open(&segment.path), |(_, file)| Ok(file));
            let read = file.and_then(|file| file.read_exact_at(&mut self.buffer, position - base).map(|()| file));
            self.open = Some((base, read.with_context(|| segment.path.display().to_string())?));
        }
        Ok(self.buffer.get((position - self.buffer_position) as usize..).and_then(|bytes| bytes.get(..length)))
    }

    fn damage(&self, position: u64, cause: impl std::fmt::Display) -> String {
        match self.segments.range(..=position).next_back() {
            Some((base, Segment { path, size, .. })) if position - base < *size => {
                format!("{} is damaged at byte {}: {cause}", path.display(), position - base)
            }
            _ => format!("no file of the commit log has position {position}: one is missing or cut short"),
        }
    }

    /// The message at a position, if it is sound and `belongs` there.
    pub fn read(&mut self, position: u64, belongs: impl FnOnce(&Message<'_>) -> bool) -> Result<Reading<'_>> {
        let size = self.bytes(position, 4)?.and_then(|size| number::<4>(size, 0)).unwrap_or(0) as usize;
        if size > MAX_MESSAGE_BYTES || self.bytes(position, size)?.is_none() {
            let cause = format!("a message of {size} bytes is over the limit of {MAX_MESSAGE_BYTES}, or cut short");
            return Ok(Err(self.damage(position, cause)));
        }
        let bytes = self.buffer.get((position - self.buffer_position) as usize..).unwrap_or_default();
        Ok(match Message::decode(&mut { bytes }) {
            Err(cause) => Err(self.damage(position, cause)),
            Ok(message) if number::<4>(bytes, 8) != Some(checksum(message.body).into()) => {
                Err(self.damage(position, "the body fails its checksum"))
            }
            Ok(message) if !belongs(&message) => {
                Err(self.damage(position, "another message than its queue says is here"))
            }
            Ok(message) => Ok(message),
        })
    }

    /// Where the next message starts and ends, if the last one ended at `position`.
    pub fn next(&mut self, mut position: u64) -> Result<Option<(u64, u64)>> {
        while let Some((&base, &Segment { size, has_headers, .. })) = self.segments.range(..=position).next_back() {
            let head = self.bytes(position, 8)?.unwrap_or_default();
            let words = number::<4>(head, 0).zip(number::<4>(head, 4));
            match words.map(|(first, second)| if has_headers { (second, first as u32) } else { (first, second as u32) })
            {
                // Where DLedger's files follow older ones, the last of those ends in this way too.
                None | Some((0, _) | (_, BLANK | DLEDGER_BLANK)) => {
                    let later = self.segments.range(base + size..).next();
                    let Some((later, _)) = later.filter(|(later, _)| **later > position) else { break };
                    position = *later;
                }
                Some((size, _)) if !has_headers => return Ok(Some((position, position + size))),
                Some((size @ ..=DLEDGER_HEADER_BYTES, _)) => position += size,
                Some((size, _)) => return Ok(Some((position + DLEDGER_HEADER_BYTES, position + size))),
            }
        }
        Ok(None)
    }
}
