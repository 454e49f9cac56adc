//! An Apache store as its broker would find it at the next start. It is only read.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ogive_protocol::message::Message;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use crate::config::{self, Config};
use crate::log::{Log, list, number};
use crate::queue::{ENTRY_BYTES, Entry, Queue};

pub const DELAY_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// Far more than a crash leaves, and 240 MB of memory.
const MAX_UNWRITTEN: usize = 10_000_000;
/// Apache notes how far its queues are flushed only roughly, and itself goes back this far.
const CHECKPOINT_MARGIN_MS: i64 = 3000;
/// Beyond this many, unreadable messages are only counted.
const MAX_NAMED: usize = 100;

pub struct Source {
    pub config: Config,
    pub log: Log,
    pub queues: BTreeMap<(String, u32), Queue>,
    /// What is not carried, each in words that complete "Not carried:".
    pub omissions: Vec<String>,
    pub damage: Damage,
    _lock: Option<File>,
}

/// What becomes of messages that cannot be read.
pub struct Damage {
    skip: bool,
    pub count: u64,
    pub causes: Vec<String>,
}

impl Damage {
    /// Fails unless such messages are to be skipped.
    pub fn note(&mut self, cause: String) -> Result<()> {
        ensure!(self.skip, "{cause}. Mend the store from a replica, or go on without the message: --skip-damaged");
        self.count += 1;
        self.causes.extend((self.causes.len() < MAX_NAMED).then_some(cause));
        Ok(())
    }
}

/// Keeps Apache from starting, as its own lock does.
fn lock(store: &Path) -> Result<Option<File>> {
    let Ok(file) = File::open(store.join("lock")) else { return Ok(None) };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::AGAIN | Errno::ACCESS) => bail!("{}: its broker is running. Stop it first", store.display()),
        // A snapshot's file system may have no locks.
        _ => Ok(Some(file)),
    }
}

impl Source {
    pub fn open(store: &Path, log_folders: &[PathBuf], skip_damaged: bool) -> Result<Self> {
        std::fs::read_dir(store).with_context(|| store.display().to_string())?;
        let (_lock, mut omissions, mut log) = (lock(store)?, Vec::new(), Log::default());
        let config = Config::load(store, &mut omissions)?;
        for folder in if log_folders.is_empty() { vec![store.join("commitlog")] } else { log_folders.into() } {
            log.add(&folder, false)?;
        }
        for (_, folder) in list(store)?.into_iter().filter(|(name, _)| name.starts_with("dledger-")) {
            log.add(&folder.join("data"), true)?;
        }
        let (first, mut queues) = (log.bases().first().copied(), BTreeMap::new());
        for (topic, folder) in list(&store.join("consumequeue"))? {
            for (number, folder) in list(&folder)?.into_iter().filter_map(|(name, at)| Some((name.parse().ok()?, at))) {
                queues.insert((topic.clone(), number), Queue::open(folder, &topic, number, first.unwrap_or(0))?);
            }
        }
        ensure!(
            first.is_some() || queues.values().all(|queue| queue.bounds.is_empty()),
            "{} has queues and no commit log: if storePathCommitLog puts it elsewhere, give --commitlog",
            store.display()
        );
        let damage = Damage { skip: skip_damaged, count: 0, causes: Vec::new() };
        let mut source = Self { config, log, queues, omissions, damage, _lock };
        source.check_sizes()?;
        let crashed = store.join("abort").exists();
        if let Some(first) = first.filter(|_| source.queues.is_empty()) {
            ensure!(
                source.log.next(first)?.is_none() || (!crashed && store.join("consumequeue").exists()),
                "{} has messages and no consumequeue folder, or an empty one: start and stop Apache once, which fills it",
                store.display()
            );
        }
        if crashed {
            source.drop_unwritten_messages()?;
            let flushed_ms = number::<8>(&config::read(&store.join("checkpoint"))?, 8).unwrap_or(0) as i64;
            source.add_unwritten_entries(store, flushed_ms.saturating_sub(CHECKPOINT_MARGIN_MS))?;
        }
        Ok(source)
    }

    /// All of a store's queue files have one size. Nothing else would show that a queue has lost its end.
    fn check_sizes(&mut self) -> Result<()> {
        let files = || self.queues.values().flat_map(|queue| queue.files.iter().map(move |file| (queue, *file)));
        let usual = files().map(|(_, (_, size))| size).max().unwrap_or(0);
        for (queue, (base, size)) in files().filter(|(_, (_, size))| *size < usual || size % ENTRY_BYTES != 0) {
            self.damage.note(format!("{}/{base:020} is cut short, at {size} bytes", queue.folder.display()))?;
        }
        Ok(())
    }

    /// After a power cut a queue can list messages that never reached the disk. They lie after the last sound one.
    fn drop_unwritten_messages(&mut self) -> Result<()> {
        let (mut sound_end, mut ends) = (0, Vec::new());
        for queue in self.queues.values_mut() {
            let mut end = queue.bounds.end;
            while end > queue.bounds.start && queue.read(&mut self.log, end - 1)?.is_err() {
                end -= 1;
            }
            if end > queue.bounds.start {
                sound_end = sound_end.max(queue.entry(end - 1)?.position + 1);
            }
            ends.push(end);
        }
        // Only the last two files can have been open, so what is wrong before them is damage.
        let sound_end = sound_end.max(self.log.bases().iter().rev().nth(1).copied().unwrap_or(0));
        for (queue, mut end) in self.queues.values_mut().zip(ends) {
            while end < queue.bounds.end && queue.entry(end)?.position < sound_end {
                end += 1;
            }
            if end < queue.bounds.end {
                let (last, number, topic) = (queue.bounds.end - 1, queue.number, &queue.topic);
                self.omissions.push(format!(
                    "offsets {end} to {last} of queue {number} of {topic}, which the crash kept from the commit log"
                ));
                queue.bounds.end = end;
            }
        }
        Ok(())
    }

    /// After a crash the log can hold messages that their queues do not list yet.
    fn add_unwritten_entries(&mut self, store: &Path, flushed_ms: i64) -> Result<()> {
        let mut listed_end = 0;
        for queue in self.queues.values_mut() {
            listed_end = listed_end.max(queue.last()?.map_or(0, |entry| entry.position + entry.size));
        }
        let bases = self.log.bases();
        let mut position = bases.first().copied().unwrap_or(0);
        for &base in bases.iter().take_while(|base| **base <= listed_end) {
            if let Some((first, _)) = self.log.next(base)?
                && self.log.read(first, |_| true)?.is_ok_and(|message| message.stamp.stored_ms <= flushed_ms)
            {
                position = base;
            }
        }
        let mut added = 0;
        while let Some((start, end)) = self.log.next(position)? {
            let Ok(Message { topic, stamp, .. }) = self.log.read(start, |_| true)? else {
                if position >= listed_end {
                    break;
                }
                position = listed_end;
                continue;
            };
            position = end;
            let exists = topic == DELAY_TOPIC || self.config.topics.topic_config_table.contains_key(topic);
            if !exists || (start < listed_end && stamp.stored_ms <= flushed_ms) {
                continue;
            }
            let key = (topic.to_owned(), stamp.queue);
            if !self.queues.contains_key(&key) {
                let folder = store.join("consumequeue").join(topic).join(stamp.queue.to_string());
                self.queues.insert(key.clone(), Queue::open(folder, topic, stamp.queue, 0)?);
            }
            let Some(queue) = self.queues.get_mut(&key).filter(|queue| queue.bounds.end == stamp.offset) else {
                continue;
            };
            // A topic that was deleted and made again has used its offsets twice.
            if queue.last()?.is_none_or(|last| last.position < start) {
                queue.push(Entry { position: start, size: end - start, tag: 0 });
                added += 1;
                ensure!(
                    added < MAX_UNWRITTEN,
                    "over {MAX_UNWRITTEN} messages are in no queue: start and stop Apache once"
                );
            }
        }
        Ok(())
    }

    /// Hands `each` the entry and the message at every offset of a queue from `first`.
    pub fn each(
        &mut self,
        topic: &str,
        queue: u32,
        first: u64,
        mut each: impl FnMut(Entry, &Message<'_>),
    ) -> Result<()> {
        let Some(queue) = self.queues.get_mut(&(topic.into(), queue)) else { return Ok(()) };
        for offset in queue.bounds.start.max(first)..queue.bounds.end {
            match queue.read(&mut self.log, offset)? {
                Ok(message) => each(queue.entry(offset)?, &message),
                Err(cause) => self.damage.note(cause)?,
            }
        }
        Ok(())
    }

    /// The topic and number of each queue whose topic's name starts like this.
    pub fn queues_of(&self, prefix: &str) -> Vec<(String, u32)> {
        self.queues.keys().filter(|(topic, _)| topic.starts_with(prefix)).cloned().collect()
    }

    /// Differs once the broker has run again.
    pub fn fingerprint(&self) -> u64 {
        let bounds: Vec<_> = self.queues.iter().map(|(name, queue)| (name, &queue.bounds)).collect();
        xxhash_rust::xxh3::xxh3_64(format!("{:?}{bounds:?}", self.config).as_bytes())
    }
}
