//! Apache's consume queues, which say what messages exist: the log still holds those of deleted topics.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ogive_protocol::message::Message;

use crate::log::{Log, Reading, number, numbered};

pub const ENTRY_BYTES: u64 = 20;
/// Each queue keeps this many in memory, which for 100,000 queues takes 250 MB at most.
const ENTRIES_A_READ: u64 = 128;
/// The size in the entries before a queue's first.
const PADDING: u64 = 0x7FFF_FFFF;

#[derive(Debug, Clone, Copy, Default)]
pub struct Entry {
    pub position: u64,
    pub size: u64,
    /// In the queue of a delay level, when the message is due. With `enableConsumeQueueExt` it is a negative address.
    pub tag: i64,
}

pub struct Queue {
    pub topic: String,
    pub number: u32,
    pub bounds: Range<u64>,
    pub folder: PathBuf,
    /// The name and size of each file.
    pub files: Vec<(u64, u64)>,
    /// The last entries, which a crash kept from reaching the files.
    unwritten: Vec<Entry>,
    cached_from: u64,
    cached: Vec<u8>,
}

impl Queue {
    /// The queue in a folder, without the messages before `first_position`, which have expired.
    pub fn open(folder: PathBuf, topic: &str, number: u32, first_position: u64) -> Result<Self> {
        let mut files = numbered(&folder)?;
        files.retain(|(_, size)| *size > 0);
        let (first, last) = (files.first().copied().unwrap_or_default(), files.last().copied().unwrap_or_default());
        let bounds = first.0 / ENTRY_BYTES..(last.0 + last.1) / ENTRY_BYTES;
        let (topic, unwritten, cached) = (topic.into(), Vec::new(), Vec::new());
        let mut queue = Self { topic, number, bounds, folder, files, unwritten, cached_from: 0, cached };
        queue.bounds.end = queue.search_end(last.0 / ENTRY_BYTES)?;
        let is_gone = |entry: Entry| entry.size == PADDING || (entry.size > 0 && entry.position < first_position);
        queue.bounds.start = queue.search(queue.bounds.start, is_gone)?;
        queue.cached = Vec::new();
        Ok(queue)
    }

    /// Looks further on too, so that a page of zeros is taken for damage and not for the end.
    fn search_end(&mut self, low: u64) -> Result<u64> {
        let (mut end, mut distance) = (self.search(low, |entry| entry.size > 0)?, 1);
        while end + distance < self.bounds.end {
            (end, distance) = match self.entry(end + distance)?.size {
                0 => (end, distance * 2),
                _ => (self.search(end + distance, |entry| entry.size > 0)?, 1),
            };
        }
        Ok(end)
    }

    /// The first offset from `low` whose entry is not `before` it.
    fn search(&mut self, mut low: u64, before: impl Fn(Entry) -> bool) -> Result<u64> {
        let mut high = self.bounds.end;
        while low < high {
            let middle = low.midpoint(high);
            if before(self.entry(middle)?) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    /// It has no size if its file is missing.
    pub fn entry(&mut self, offset: u64) -> Result<Entry> {
        if let Some(at) = offset.checked_sub(self.bounds.end - self.unwritten.len() as u64) {
            return Ok(self.unwritten.get(at as usize).copied().unwrap_or_default());
        }
        let at = offset * ENTRY_BYTES;
        if at < self.cached_from || at + ENTRY_BYTES > self.cached_from + self.cached.len() as u64 {
            let file = self.files.iter().find(|(base, size)| (*base..base + size).contains(&at));
            let Some(&(base, size)) = file else { return Ok(Entry::default()) };
            let path = self.folder.join(format!("{base:020}"));
            self.cached.resize((base + size - at).min(ENTRIES_A_READ * ENTRY_BYTES) as usize, 0);
            self.cached_from = at;
            let read = File::open(&path).and_then(|file| file.read_exact_at(&mut self.cached, at - base));
            read.with_context(|| path.display().to_string())?;
        }
        let at = (at - self.cached_from) as usize;
        let fields =
            (number::<8>(&self.cached, at), number::<4>(&self.cached, at + 8), number::<8>(&self.cached, at + 12));
        let (Some(position @ ..0x4000_0000_0000_0000), Some(size), Some(tag)) = fields else {
            return Ok(Entry::default());
        };
        Ok(Entry { position, size, tag: tag as i64 })
    }

    /// The entry before the end, if there is one.
    pub fn last(&mut self) -> Result<Option<Entry>> {
        self.bounds.clone().next_back().map(|offset| self.entry(offset)).transpose()
    }

    pub fn push(&mut self, entry: Entry) {
        self.unwritten.push(entry);
        self.bounds.end += 1;
    }

    pub fn read<'a>(&mut self, log: &'a mut Log, offset: u64) -> Result<Reading<'a>> {
        let entry = self.entry(offset)?;
        let belongs = |message: &Message<'_>| {
            (message.topic, message.stamp.queue, message.stamp.offset) == (&self.topic, self.number, offset)
        };
        let reading = match entry.size {
            0 => Err(format!("{} has no entry for it", self.folder.display())),
            _ => log.read(entry.position, belongs)?,
        };
        let (queue, topic) = (self.number, &self.topic);
        Ok(reading.map_err(|cause| format!("offset {offset} of queue {queue} of {topic} cannot be read: {cause}")))
    }
}
