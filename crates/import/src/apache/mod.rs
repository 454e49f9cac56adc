//! An Apache store as its broker would find it at the next start. It is only read.

mod config;
mod crash;
mod damage;
pub mod files;
mod leases;
mod log;
pub mod names;
mod pending;
mod queue;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ogive_model::message::Message;
use ogive_model::{Offset, Position};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use self::config::Config;
use self::damage::Damage;
pub use self::damage::OnDamage;
pub use self::leases::Leases;
use self::log::{Layout, Log};
pub use self::pending::Pending;
pub use self::queue::Queue;
use self::queue::{ENTRY_BYTES, Entry};

/// By topic and number.
type Queues = BTreeMap<(String, u32), Queue>;

pub struct ApacheStore {
    pub config: Config,
    pub log: Log,
    pub queues: Queues,
    /// What is not carried, each in words that complete "Not carried:".
    pub omissions: Vec<String>,
    pub damage: Damage,
    _lock: Option<File>,
}

impl ApacheStore {
    pub fn open(folder: &Path, log_folders: &[PathBuf], on_damage: OnDamage) -> Result<Self> {
        std::fs::read_dir(folder).with_context(|| folder.display().to_string())?;
        let _lock = lock(folder)?;
        let mut omissions = Vec::new();
        let config = Config::load(folder, &mut omissions)?;
        let log = open_log(folder, log_folders)?;
        let first_position = log.bases().first().copied();
        let queues = open_queues(folder, first_position.unwrap_or(Position::ZERO))?;
        ensure!(
            first_position.is_some() || queues.values().all(|queue| queue.bounds.is_empty()),
            "{} has queues and no commit log: if storePathCommitLog puts it elsewhere, give --commitlog",
            folder.display()
        );

        let mut store = Self { config, log, queues, omissions, damage: Damage::new(on_damage), _lock };
        store.check_sizes()?;
        let has_crashed = folder.join("abort").exists();
        if store.queues.is_empty()
            && let Some(first_position) = first_position
            && store.log.next(first_position)?.is_some()
        {
            ensure!(
                !has_crashed && folder.join("consumequeue").exists(),
                "{} has messages and no consumequeue folder, or an empty one: start and stop Apache once, which fills it",
                folder.display()
            );
        }
        if has_crashed {
            store.recover(folder)?;
        }
        Ok(store)
    }

    /// It differs once the broker has run again.
    pub fn fingerprint(&self) -> u64 {
        let bounds: Vec<_> = self.queues.iter().map(|(name, queue)| (name, &queue.bounds)).collect();
        xxhash_rust::xxh3::xxh3_64(format!("{:?}{bounds:?}", self.config).as_bytes())
    }

    /// All of a store's queue files have one size. Nothing else would show that a queue has lost its end.
    fn check_sizes(&mut self) -> Result<()> {
        let sizes = self.queues.values().flat_map(|queue| &queue.files).map(|file| file.size);
        let Some(usual_size) = sizes.max() else { return Ok(()) };
        for queue in self.queues.values() {
            for file in queue.files.iter().filter(|file| file.size < usual_size || file.size % ENTRY_BYTES != 0) {
                let path = file.path(&queue.folder);
                self.damage.note(format!("{} is cut short, at {} bytes", path.display(), file.size))?;
            }
        }
        Ok(())
    }

    /// Hands `visit` the entry and the message at every offset of a queue from `first`, if the queue exists.
    fn for_each_message(
        &mut self,
        topic: &str,
        queue: u32,
        first: Offset,
        mut visit: impl FnMut(Entry, &Message<'_>),
    ) -> Result<()> {
        let Some(queue) = self.queues.get_mut(&(topic.into(), queue)) else { return Ok(()) };
        for offset in queue.bounds.start.max(first).until(queue.bounds.end) {
            match queue.read(&mut self.log, offset)? {
                Ok(message) => visit(queue.entry(offset)?, &message),
                Err(cause) => self.damage.note(cause)?,
            }
        }
        Ok(())
    }

    /// The topic and number of each queue whose topic's name starts like this.
    fn queues_of(&self, prefix: &str) -> Vec<(String, u32)> {
        self.queues.keys().filter(|(topic, _)| topic.starts_with(prefix)).cloned().collect()
    }
}

/// Keeps Apache from starting, as its own lock does.
fn lock(folder: &Path) -> Result<Option<File>> {
    let Ok(file) = File::open(folder.join("lock")) else { return Ok(None) };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::AGAIN | Errno::ACCESS) => bail!("{}: its broker is running. Stop it first", folder.display()),
        // A snapshot's file system may have no locks.
        _ => Ok(Some(file)),
    }
}

fn open_log(folder: &Path, log_folders: &[PathBuf]) -> Result<Log> {
    let mut log = Log::default();
    if log_folders.is_empty() {
        log.add(&folder.join("commitlog"), Layout::Plain)?;
    }
    for log_folder in log_folders {
        log.add(log_folder, Layout::Plain)?;
    }
    for (name, path) in files::list(folder)? {
        if name.starts_with("dledger-") {
            log.add(&path.join("data"), Layout::DLedger)?;
        }
    }
    Ok(log)
}

fn open_queues(folder: &Path, first_position: Position) -> Result<Queues> {
    let mut queues = Queues::new();
    for (topic, topic_folder) in files::list(&folder.join("consumequeue"))? {
        for (name, queue_folder) in files::list(&topic_folder)? {
            if let Ok(number) = name.parse() {
                queues.insert((topic.clone(), number), Queue::open(queue_folder, &topic, number, first_position)?);
            }
        }
    }
    Ok(queues)
}
