//! `ogive restore` for a cluster: from a folder of `ogive cluster backup`, or from the copies that one node has.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ogive_cli::failure::{Failure, note};
use ogive_cli::output::{Cell, progress};
use ogive_cli::row;
use ogive_model::cluster::{CATALOG, ClusterMap, NodeId};
use ogive_server::shard_folder;
use ogive_store::{Options, OsDisk, UNFINISHED};

use super::place::Place;

/// What operators call the catalog.
const CATALOG_WORD: &str = "catalog";

fn is_chosen(only: &[String], log: &str) -> bool {
    only.is_empty() || only.iter().any(|name| name == log || (name == CATALOG_WORD && log == CATALOG))
}

/// Unpacks a cluster's backup, or `only` some of its logs, into the empty folder of one node.
pub fn restore(backup: &Path, only: &[String], place: &Place) -> Result<()> {
    let not_a_backup =
        || Failure::usage(format!("{} is no complete backup of a cluster: it lacks cluster.json", backup.display()));
    let map = fs::read(backup.join("cluster.json")).map_err(|_| not_a_backup())?;
    let map: ClusterMap = serde_json::from_slice(&map).context("cluster.json")?;
    let shards = map.shards.iter().filter(|(_, shard)| shard.is_founded).map(|(name, _)| name.as_str());
    let mut logs: Vec<&str> = shards.chain([CATALOG]).collect();
    ensure!(
        logs.iter().all(|log| !log.contains('/') && !log.starts_with('.')),
        "cluster.json names a shard that no cluster has"
    );
    if let Some(unknown) = only.iter().find(|name| *name != CATALOG_WORD && !logs.contains(&name.as_str())) {
        return Err(Failure::not_found(format!("the backup has no shard {unknown}")).into());
    }
    logs.retain(|log| is_chosen(only, log));

    let folder = &place.folder;
    let mut names = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_empty = names.all(|entry| entry.file_name() == "lost+found");
    ensure!(
        is_empty,
        Failure::usage(format!("{} is not empty", folder.display())).next("name an empty folder with --data")
    );
    // No node starts on the folder before all of it is there.
    let unfinished = folder.join(UNFINISHED);
    ogive_store::Disk::create_folder(&OsDisk, folder).with_context(|| folder.display().to_string())?;
    File::create(&unfinished)?.sync_all()?;
    let bar = progress("MiB restored:", None);
    let mut bytes = 0;
    for log in logs {
        let path =
            if log == CATALOG { backup.join("catalog.tar") } else { backup.join("shards").join(format!("{log}.tar")) };
        let archive = File::open(&path).with_context(|| path.display().to_string())?;
        let mut show = |more| {
            bytes += more;
            bar.set_position(bytes >> 20);
        };
        let options = Options::new(shard_folder(folder, log));
        ogive_store::restore(Arc::new(OsDisk), &options, archive, &mut show)
            .with_context(|| path.display().to_string())?;
    }
    let restored = claim(&[], place)?;
    fs::remove_file(&unfinished)?;
    report(restored, place)
}

/// `ogive restore --new-cluster`.
pub fn begin_anew(only: &[String], place: &Place) -> Result<()> {
    let is_joined = ogive_server::is_joined_folder(&OsDisk, &place.folder)?;
    ensure!(is_joined, Failure::usage(format!("{} is not the folder of a cluster's node", place.folder.display())));
    report(claim(only, place)?, place)
}

fn claim(only: &[String], place: &Place) -> Result<Vec<String>> {
    let id = NodeId(RandomState::new().hash_one(()));
    ogive_server::begin_anew(Arc::new(OsDisk), &place.options(), id, |log| is_chosen(only, log))
}

fn report(mut restored: Vec<String>, place: &Place) -> Result<()> {
    let has_catalog = restored.iter().any(|log| log == CATALOG);
    restored.retain(|log| log != CATALOG);
    restored.sort();
    let folder = place.folder.display().to_string();
    let names = restored.iter().map(String::as_str).chain(has_catalog.then_some("the catalog"));
    let sentence = format!("{folder} has {}", Vec::from_iter(names).join(", "));
    place.output().done(sentence, row! { folder: &folder, shards: Cell::list(&restored), catalog: has_catalog })?;
    note(if has_catalog {
        "next: start it with --join, at any address, and any further nodes with empty folders. The cluster makes the copies"
    } else {
        "next: start it with a --join that names the node to which the catalog was restored"
    });
    Ok(())
}
