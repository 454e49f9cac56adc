//! The data folder of a joined node.
//!
//! ```text
//! node.json      which node of which cluster this is
//! catalog/       its replica of the catalog
//! shards/NAME/   each of its other replicas
//! commitlog/ …   but for one that it has brought, which stays where a lone broker keeps it
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use ogive_broker::Seed;
use ogive_cluster::member_of_node;
use ogive_model::cluster::{CATALOG, NodeId};
use ogive_store::{Disk, Options, Wait};
use serde::{Deserialize, Serialize};

const FILE: &str = "node.json";
const VERSION: u32 = 1;

/// What `node.json` holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeFile {
    version: u32,
    pub id: NodeId,
    /// The cluster's id, from when that has admitted the node.
    pub cluster: Option<u64>,
    /// The shard whose store is the folder itself.
    pub brought: Option<String>,
    /// The catalog has all that the node has brought.
    pub is_member: bool,
    /// The logs that were restored into it, until it is a member.
    pub restored: Vec<String>,
}

impl NodeFile {
    pub fn new(id: NodeId) -> Self {
        Self { version: VERSION, id, cluster: None, brought: None, is_member: false, restored: Vec::new() }
    }

    pub fn load(disk: &dyn Disk, folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let read = || -> Result<Option<Self>> {
            let file = match disk.open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                file => file?,
            };
            let mut bytes = vec![0; file.size()?.min(1 << 20) as usize];
            file.read(&mut bytes, 0, Wait::Yes)?;
            let version =
                serde_json::from_slice::<serde_json::Value>(&bytes)?.get("version").and_then(|own| own.as_u64());
            ensure!(version <= Some(VERSION.into()), "a newer Ogive wrote it: upgrade this one");
            Ok(Some(serde_json::from_slice(&bytes)?))
        };
        read().with_context(|| path.display().to_string())
    }

    pub fn save(&self, disk: &dyn Disk, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        let write = || -> io::Result<()> {
            let draft = path.with_added_extension("new");
            disk.create_folder(folder)?;
            let file = disk.create(&draft)?;
            file.write(&serde_json::to_vec_pretty(self)?, 0)?;
            file.sync()?;
            disk.rename(&draft, &path)?;
            disk.sync_folder(folder)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn remove(disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        disk.remove(&folder.join(FILE))
    }

    /// Where this node keeps its replica of `shard`. `root` is for the folder itself.
    pub fn options(&self, root: &Options, shard: &str) -> Options {
        let own = if self.brought.as_deref() == Some(shard) {
            root.clone()
        } else {
            Options::new(shard_folder(&root.folder, shard))
        };
        Options { segment_bytes: root.segment_bytes, replicated: true, may_have_begun_alone: true, ..own }
    }
}

/// Where a joined node keeps its replica of a shard that it has not brought, or of the catalog.
pub fn shard_folder(folder: &Path, shard: &str) -> PathBuf {
    if shard == CATALOG { folder.join("catalog") } else { folder.join("shards").join(shard) }
}

/// Whether `folder` is that of a node which is of a cluster, or has been restored for one.
pub fn is_joined_folder(disk: &dyn Disk, folder: &Path) -> Result<bool> {
    Ok(NodeFile::load(disk, folder)?.is_some_and(|file| file.cluster.is_some() || !file.restored.is_empty()))
}

/// Makes a stopped folder that of a new node, which alone has each of its logs that `is_kept`, the catalog among them.
/// Returns their names.
///
/// With the catalog it founds a cluster when it starts. Without, it brings its shards to the one that awaits them.
pub fn begin_anew(
    owned_disk: Arc<dyn Disk>,
    root: &Options,
    id: NodeId,
    is_kept: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let disk = &*owned_disk;
    let brought = NodeFile::load(disk, &root.folder)?.and_then(|old| old.brought);
    let mut file = NodeFile { brought, ..NodeFile::new(id) };
    let in_folder = match disk.list(&root.folder.join("shards")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        names => names?,
    };
    // All are opened before any is changed, which fails if the node is running.
    let mut logs = Vec::new();
    for name in [CATALOG.to_owned()].into_iter().chain(file.brought.clone()).chain(in_folder) {
        let options = file.options(root, &name);
        if ogive_store::has_log(disk, &options)? {
            logs.push((Seed::open_on(owned_disk.clone(), &options)?, name));
        }
    }
    let (kept, dropped): (Vec<_>, Vec<_>) =
        logs.into_iter().partition(|(log, name)| is_kept(name) && log.store().tip().frames > 0);
    if kept.is_empty() {
        bail!("{} holds none of the logs that are to be restored", root.folder.display());
    }
    for (mut log, name) in kept {
        let (store, writer) = log.log();
        ogive_cluster::begin_alone(&member_of_node(file.id), store, |term, members| {
            writer.write_control_frame(term, Some(&members))
        })?;
        store.close()?;
        // It is this node's own from now on, whatever it was copied from.
        crate::server::identity::forget(disk, &file.options(root, &name).folder)?;
        file.restored.push(name);
    }
    if dropped.into_iter().any(|(_, name)| name == CATALOG) {
        ogive_store::erase(disk, &file.options(root, CATALOG))?;
    }
    file.save(disk, &root.folder)?;
    Ok(file.restored)
}
