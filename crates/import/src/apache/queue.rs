//! Apache's consume queues, which say what messages exist: the log still holds those of deleted topics.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ogive_model::message::Message;
use ogive_model::{Offset, Position};

use super::files::{self, MAX_POSITION, NumberedFile, u32_at, u64_at};
use super::log::{Log, Reading};

pub const ENTRY_BYTES: u64 = 20;
/// Each queue keeps this many in memory, which for 100,000 queues takes 250 MB at most.
const ENTRIES_A_READ: u64 = 128;
/// The size in the entries before a queue's first.
const PADDING: u64 = 0x7FFF_FFFF;

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub position: Position,
    pub size: u64,
    /// In the queue of a delay level, when the message is due. With `enableConsumeQueueExt` it is a negative address.
    pub tag: i64,
}

impl Entry {
    /// What an unused place in a file holds. It also stands for an entry that is missing or cannot be right.
    const EMPTY: Self = Self { position: Position::ZERO, size: 0, tag: 0 };

    pub fn is_empty(self) -> bool {
        self.size == 0
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let position = u64_at(bytes, 0).filter(|position| *position < MAX_POSITION)?;
        Some(Self { position: Position(position), size: u32_at(bytes, 8)?.into(), tag: u64_at(bytes, 12)? as i64 })
    }
}

pub struct Queue {
    pub topic: String,
    pub number: u32,
    pub bounds: Range<Offset>,
    pub folder: PathBuf,
    pub files: Vec<NumberedFile>,
    /// The last entries, which a crash kept from reaching the files.
    unwritten: Vec<Entry>,
    /// The place of the cached bytes among those of all the files.
    cached_from: u64,
    cached: Vec<u8>,
}

impl Queue {
    /// The queue in a folder, without the messages before `first_position`, which have expired.
    pub fn open(folder: PathBuf, topic: &str, number: u32, first_position: Position) -> Result<Self> {
        let mut queue = Self {
            topic: topic.into(),
            number,
            bounds: Offset::ZERO..Offset::ZERO,
            files: files::numbered(&folder)?,
            folder,
            unwritten: Vec::new(),
            cached_from: 0,
            cached: Vec::new(),
        };
        let (Some(&first), Some(&last)) = (queue.files.first(), queue.files.last()) else { return Ok(queue) };

        queue.bounds = offset_at(first.base)..offset_at(last.end());
        queue.bounds.end = queue.search_end(offset_at(last.base))?;
        let is_gone = |entry: Entry| entry.size == PADDING || (!entry.is_empty() && entry.position < first_position);
        queue.bounds.start = queue.search(queue.bounds.start, is_gone)?;
        queue.cached = Vec::new();
        Ok(queue)
    }

    /// The entry is empty if its file is missing.
    pub fn entry(&mut self, offset: Offset) -> Result<Entry> {
        let written_end = self.bounds.end.saturating_sub(self.unwritten.len() as u64);
        if offset >= written_end {
            return Ok(self.unwritten.get((offset - written_end) as usize).copied().unwrap_or(Entry::EMPTY));
        }

        let at = offset.0 * ENTRY_BYTES;
        let is_cached = self.cached_from <= at && at + ENTRY_BYTES <= self.cached_from + self.cached.len() as u64;
        if !is_cached {
            let Some(&file) = self.files.iter().find(|file| (file.base..file.end()).contains(&at)) else {
                return Ok(Entry::EMPTY);
            };
            self.cache(file, at).with_context(|| file.path(&self.folder).display().to_string())?;
        }
        let (_, bytes) = self.cached.split_at((at - self.cached_from) as usize);
        Ok(Entry::decode(bytes).unwrap_or(Entry::EMPTY))
    }

    /// The entry before the end, if there is one.
    pub fn last(&mut self) -> Result<Option<Entry>> {
        if self.bounds.is_empty() {
            return Ok(None);
        }
        self.entry(self.bounds.end.saturating_sub(1)).map(Some)
    }

    /// Adds an entry that the files lack.
    pub fn push(&mut self, entry: Entry) {
        self.unwritten.push(entry);
        self.bounds.end += 1;
    }

    pub fn read<'a>(&mut self, log: &'a mut Log, offset: Offset) -> Result<Reading<'a>> {
        let entry = self.entry(offset)?;
        let Self { topic, number, .. } = &*self;
        let is_expected = |message: &Message<'_>| {
            message.topic == topic && message.stamp.queue == *number && message.stamp.offset == offset
        };
        let reading = if entry.is_empty() {
            Err(format!("{} has no entry for it", self.folder.display()))
        } else {
            log.read_expected(entry.position, is_expected)?
        };
        Ok(reading.map_err(|cause| format!("offset {offset} of queue {number} of {topic} cannot be read: {cause}")))
    }

    /// Looks further on too, so that a page of zeros is taken for damage and not for the end.
    fn search_end(&mut self, low: Offset) -> Result<Offset> {
        let is_used = |entry: Entry| !entry.is_empty();
        let mut end = self.search(low, is_used)?;
        let mut distance = 1;
        while end + distance < self.bounds.end {
            if self.entry(end + distance)?.is_empty() {
                distance *= 2;
            } else {
                end = self.search(end + distance, is_used)?;
                distance = 1;
            }
        }
        Ok(end)
    }

    /// The first offset from `low` for whose entry `is_before` does not hold.
    fn search(&mut self, mut low: Offset, is_before: impl Fn(Entry) -> bool) -> Result<Offset> {
        let mut high = self.bounds.end;
        while low < high {
            let middle = low + (high - low) / 2;
            if is_before(self.entry(middle)?) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    fn cache(&mut self, file: NumberedFile, at: u64) -> io::Result<()> {
        self.cached.resize((file.end() - at).min(ENTRIES_A_READ * ENTRY_BYTES) as usize, 0);
        self.cached_from = at;
        File::open(file.path(&self.folder))?.read_exact_at(&mut self.cached, at - file.base)
    }
}

/// The offset whose entry holds this byte of a queue's files.
fn offset_at(byte: u64) -> Offset {
    Offset(byte / ENTRY_BYTES)
}
