//! The small table of values that a name server keeps for operators, in the file that Apache's keeps it in.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use serde::{Deserialize, Serialize};

const MAX_FILE_BYTES: usize = 4 << 20;

pub(super) type Namespace = BTreeMap<String, String>;

/// A table under a damaged name must not pass for an empty one, which the next change would save over it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Values {
    pub config_table: BTreeMap<String, Namespace>,
}

pub(super) struct Table {
    path: PathBuf,
    values: parking_lot::RwLock<Values>,
    saving: parking_lot::Mutex<()>,
}

impl Table {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let values = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Values::default()),
            read => read.and_then(|text| Ok(serde_json::from_slice(&text)?)),
        };
        let remedy = "mend the file, or delete it to start without its values";
        let values = values.map_err(|error| io::Error::other(format!("{}: {error}: {remedy}", path.display())))?;
        Ok(Self { path, values: values.into(), saving: Default::default() })
    }

    pub fn namespace(&self, namespace: &str) -> Option<Namespace> {
        self.values.read().config_table.get(namespace).cloned()
    }

    pub fn get(&self, namespace: &str, key: &str) -> Option<String> {
        self.values.read().config_table.get(namespace)?.get(key).cloned()
    }

    /// Sets or removes a value, durably. Blocks.
    pub fn set(&self, namespace: String, key: String, value: Option<String>) -> io::Result<()> {
        let _alone = self.saving.lock();
        let mut values = self.values.read().clone();
        match value {
            Some(value) => drop(values.config_table.entry(namespace).or_default().insert(key, value)),
            None => drop(values.config_table.get_mut(&namespace).map(|namespace| namespace.remove(&key))),
        }
        if values != *self.values.read() {
            save(&self.path, &serde_json::to_vec(&values)?)?;
            let _old = mem::replace(&mut *self.values.write(), values);
        }
        Ok(())
    }
}

fn save(path: &Path, text: &[u8]) -> io::Result<()> {
    if text.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("a name server's values take at most {MAX_FILE_BYTES} bytes")));
    }
    let path = std::path::absolute(path)?;
    let (draft, folder) = (path.with_added_extension("new"), path.parent().unwrap_or(&path));
    fs::create_dir_all(folder)?;
    let mut file = fs::File::create(&draft)?;
    file.write_all(text)?;
    file.sync_all()?;
    fs::rename(draft, &path)?;
    fs::File::open(folder)?.sync_all()
}
