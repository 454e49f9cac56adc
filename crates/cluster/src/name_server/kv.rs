//! The small table of values that a name server keeps for operators. The roster of shards is among them.

use std::io;
use std::path::PathBuf;

use ogive_protocol::body::{Roster, RosterEntry};
use parking_lot::{Mutex, RwLock};

use super::kv_file::{self, Namespace, Values};

pub(super) struct Table {
    /// Without a file, the values last as long as the process.
    path: Option<PathBuf>,
    values: RwLock<Values>,
    /// Held for each change. It is true while the file lacks a change to the roster.
    is_unsaved: Mutex<bool>,
}

impl Table {
    pub fn open(path: Option<PathBuf>) -> io::Result<Self> {
        let values = match &path {
            Some(path) => kv_file::load(path)?,
            None => Values::new(),
        };
        Ok(Self { path, values: RwLock::new(values), is_unsaved: Mutex::new(false) })
    }

    pub fn namespace(&self, namespace: &str) -> Option<Namespace> {
        self.values.read().get(namespace).cloned()
    }

    pub fn get(&self, namespace: &str, key: &str) -> Option<String> {
        self.values.read().get(namespace)?.get(key).cloned()
    }

    /// The roster's new entry for a shard that has registered, if it needs one.
    pub fn roster_entry_for(&self, shard: &str, cluster: &str) -> Option<RosterEntry> {
        let known = self.get(Roster::NAMESPACE, shard).and_then(|value| RosterEntry::parse(&value));
        RosterEntry::registered(known.as_ref(), cluster)
    }

    /// Sets or removes a value, durably. A change to the roster counts even if it cannot be saved, so that a name
    /// server without a disk misses a dead shard for as long as it runs. It waits for the disk.
    pub fn set(&self, namespace: &str, key: String, value: Option<String>) -> io::Result<()> {
        let mut is_unsaved = self.is_unsaved.lock();
        let mut values = self.values.read().clone();
        if let Some(value) = value {
            values.entry(namespace.into()).or_default().insert(key, value);
        } else if let Some(namespace) = values.get_mut(namespace) {
            namespace.remove(&key);
        }
        if !*is_unsaved && values == *self.values.read() {
            return Ok(());
        }

        let text = kv_file::encode(&values)?;
        let saved = match &self.path {
            Some(path) => kv_file::save(path, &text),
            None => Ok(()),
        };
        if saved.is_ok() || namespace == Roster::NAMESPACE {
            *self.values.write() = values;
            *is_unsaved = saved.is_err();
        }
        saved
    }
}
