//! `ogive cluster backup`: a folder with a tar archive for each shard and for the catalog, and the cluster's map.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{HumanBytes, ProgressBar};
use ogive_client::Error;
use ogive_client::admin::Admin;
use ogive_client::admin::cluster::{CATALOG, ClusterMap, ClusterStatus};
use ogive_protocol::code::reply;

use crate::failure::{Failure, note};
use crate::output::{Cell, Output, counted, progress, row};

const SHARDS_FOLDER: &str = "shards";
const CATALOG_FILE: &str = "catalog.tar";
/// It is written last, and marks the backup as complete.
const MAP_FILE: &str = "cluster.json";
/// With their pauses, these outlast an election or a restart.
const MAX_ATTEMPTS: usize = 15;
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How often the catalog is read, if nodes keep bringing new shards meanwhile.
const MAX_ROUNDS: usize = 5;

#[derive(clap::Args)]
pub struct Backup {
    /// The folder for the backup, which must not exist yet
    folder: PathBuf,
}

/// An archive that has been written.
struct Archive {
    bytes: u64,
    damage: Option<String>,
}

/// By the name of their shard, or of the catalog.
type Archives = BTreeMap<String, Archive>;

impl Backup {
    pub async fn run(self, admin: &Admin, output: Output, status: ClusterStatus) -> Result<()> {
        let name = self.folder.display().to_string();
        if !admin.manages(&status.map.name, CATALOG) {
            bail!(Failure::usage("a backup is of the whole cluster").next("leave --broker out"));
        }
        for other in admin.broker_groups().await? {
            if !status.map.shards.contains_key(&other.name) {
                note(format_args!("ogive: {} has not joined the cluster, so the backup leaves it out", other.name));
            }
        }
        match create_private_folder(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                bail!(Failure::usage(format!("{name} exists")).next("choose another name"))
            }
            result => result.with_context(|| format!("cannot create {name}"))?,
        }

        let archives = self.write(admin, status.map).await;
        if archives.is_err() {
            // The first error is the one that matters, and the map goes first so that no rest looks complete.
            _ = fs::remove_file(self.folder.join(MAP_FILE));
            _ = fs::remove_dir_all(&self.folder);
        }
        let archives = archives?;
        ensure_sound(&archives)?;

        let bytes = archives.values().map(|archive| archive.bytes).sum();
        let shards: Vec<_> = archives.keys().filter(|shard| *shard != CATALOG).collect();
        let sentence = format!("backed up {} of {} to {name}", HumanBytes(bytes), counted(shards.len(), "shard"));
        output.done(sentence, row![folder: &name, shards: Cell::list(shards), bytes: Cell::size(bytes)])?;
        note(format_args!("next: to restore it, run `ogive restore {name} --data DIR` on one new node"));
        Ok(())
    }

    /// The catalog follows the shards, so that it knows every topic that they hold.
    async fn write(&self, admin: &Admin, mut map: ClusterMap) -> Result<Archives> {
        let shards_folder = self.folder.join(SHARDS_FOLDER);
        create_private_folder(&shards_folder).with_context(|| format!("cannot create {}", shards_folder.display()))?;
        let bar = progress("MiB backed up:", None);
        let mut archives = Archives::new();
        for _ in 0..MAX_ROUNDS {
            check_shards(&map)?;
            for shard in founded(&map) {
                if !archives.contains_key(shard) {
                    let path = shards_folder.join(format!("{shard}.tar"));
                    archives.insert(shard.clone(), copy(admin, &map, shard, &path, &bar).await?);
                }
            }
            archives.insert(CATALOG.into(), copy(admin, &map, CATALOG, &self.folder.join(CATALOG_FILE), &bar).await?);

            map = admin.clone().partial().cluster_status().await?.map;
            if founded(&map).all(|shard| archives.contains_key(shard)) {
                self.complete(&map).with_context(|| format!("cannot write {MAP_FILE} in {}", self.folder.display()))?;
                return Ok(archives);
            }
        }
        bail!(Failure::failed("the cluster keeps gaining shards").next("repeat the backup when all nodes have joined"))
    }

    fn complete(&self, map: &ClusterMap) -> io::Result<()> {
        sync_folder(&self.folder.join(SHARDS_FOLDER))?;
        sync_folder(&self.folder)?;

        let path = self.folder.join(MAP_FILE);
        let draft = path.with_added_extension("part");
        let mut file = create_private_file(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(map)?)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        sync_folder(&self.folder)?;
        sync_folder(&self.folder.join(".."))
    }
}

/// The others have never been in a route, and hold nothing.
fn founded(map: &ClusterMap) -> impl Iterator<Item = &String> {
    map.shards.iter().filter(|(_, shard)| shard.is_founded).map(|(name, _)| name)
}

fn check_shards(map: &ClusterMap) -> Result<()> {
    for (name, shard) in &map.shards {
        if name.contains('/') {
            bail!(Failure::failed(format!("no file can be named after the shard {name}")));
        }
        if shard.placement.replicas.is_empty() {
            let next =
                format!("start a node with its restored folder and --join, or run `ogive cluster remove {name}`");
            bail!(Failure::unreachable(format!("no node holds {name}")).next(next));
        }
    }
    Ok(())
}

/// Writes the archive of a shard or of the catalog, and begins it again if its leader changes.
async fn copy(admin: &Admin, map: &ClusterMap, shard: &str, path: &Path, bar: &ProgressBar) -> Result<Archive> {
    let position = bar.position();
    let mut last_error = Error::NotFound("the cluster has no shard".into());
    // Any shard passes the catalog on, so each attempt asks another.
    for (attempt, through) in map.shards.keys().cycle().take(MAX_ATTEMPTS).enumerate() {
        if attempt == 1 {
            bar.suspend(|| note(format_args!("ogive: beginning {shard} again: {last_error}")));
        }
        if attempt > 0 {
            tokio::time::sleep(RETRY_PAUSE).await;
            bar.set_position(position);
        }

        // A new `Admin` asks the name servers anew who leads.
        let admin = admin.clone().partial();
        let source =
            if shard == CATALOG { admin.catalog_backup(through).await } else { admin.shard_backup(shard).await };
        let written = match source {
            Ok(source) => write_archive(source, path, bar).await,
            Err(error) => Err(error.into()),
        };
        match written {
            Ok(archive) => return Ok(archive),
            Err(error) => last_error = error.downcast()?,
        }
        if !is_worth_retrying(&last_error) {
            break;
        }
    }
    Err(Failure::from(last_error).about(format_args!("nothing was backed up, since {shard} cannot be read")).into())
}

/// A new leader refuses a backup that it does not know, and a new shard is not listed at once.
fn is_worth_retrying(error: &Error) -> bool {
    match error {
        Error::Refused { code, .. } => *code != reply::NO_PERMISSION,
        Error::NotFound(_) => true,
        _ => error.is_transient(),
    }
}

async fn write_archive(mut source: ogive_client::admin::Backup, path: &Path, bar: &ProgressBar) -> Result<Archive> {
    let unwritable = || format!("cannot write {}", path.display());
    let mut file = create_private_file(path).with_context(unwritable)?;
    let position = bar.position();
    let mut bytes = 0;
    while let Some(more) = source.next_bytes().await? {
        file.write_all(&more).with_context(unwritable)?;
        bytes += more.len() as u64;
        bar.set_position(position + (bytes >> 20));
    }
    file.sync_all().with_context(unwritable)?;
    Ok(Archive { bytes, damage: source.damage().map(String::from) })
}

/// A backup with damage in it is kept, since it may be all that there is.
fn ensure_sound(archives: &Archives) -> Result<(), Failure> {
    let damaged: Vec<_> =
        archives.iter().filter_map(|(name, archive)| Some((name, archive.damage.as_ref()?))).collect();
    if damaged.is_empty() {
        return Ok(());
    }
    let parts: Vec<_> = damaged.iter().map(|(name, damage)| format!("{name}: {damage}")).collect();
    let failure =
        Failure::failed(format!("the backup is written, but has the leader's damage in {}", parts.join("; ")));
    Err(failure.next("drain that leader's node and back up again, or see `ogive store check` there"))
}

/// A backup holds the users' secrets.
fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
