//! Deleting a store for good, and nothing else that lies in its folder.

use std::io;
use std::path::Path;

use crate::disk::Disk;
use crate::error::{Error, io_error};
use crate::options::Options;

/// It is there from before the first file goes until after the last, so that half a store is never opened.
const ERASING: &str = "erasing";
/// How the names of a store's files start that lie in the folder itself, its owner's side files included.
const OWN_NAMES: [&str; 9] =
    ["checkpoint", "flushed", "vote", "offsets", "removed", "restored", "identity", "incoming", "lock"];

/// Whether the folder holds a log, whole or not.
pub fn has_log(disk: &dyn Disk, options: &Options) -> Result<bool, Error> {
    Ok(names_in(disk, &options.log_folder)?.iter().any(|name| name.ends_with(".log")))
}

/// Deletes the store, which must be closed, if there is one. Its folder goes too if nothing else is in it.
pub fn erase(disk: &dyn Disk, options: &Options) -> Result<(), Error> {
    if has_log(disk, options)? {
        let marker = options.folder.join(ERASING);
        disk.create(&marker).map_err(io_error(&marker))?;
        disk.sync_folder(&options.folder).map_err(io_error(&options.folder))?;
    }
    finish_erasing(disk, options)
}

/// Finishes what a crash has cut off of an [`erase`]. Call it before a store is opened that may have been erased.
pub fn finish_erasing(disk: &dyn Disk, options: &Options) -> Result<(), Error> {
    let folder = &options.folder;
    let names = names_in(disk, folder)?;
    if !names.iter().any(|name| name == ERASING) {
        return Ok(());
    }
    for inner in [options.log_folder.clone(), folder.join("index")] {
        // The log's folder is the operator's choice, and may hold files of others.
        let is_own = |name: &str| name.starts_with(|first: char| first.is_ascii_digit()) || name == "spare";
        remove_files(disk, &inner, |name| is_own(name) || name == "writer.lock")?;
        disk.remove_empty_folder(&inner);
    }
    remove_files(disk, folder, |name| OWN_NAMES.iter().any(|own| name.starts_with(own)))?;
    remove_files(disk, folder, |name| name == ERASING)?;
    disk.remove_empty_folder(folder);
    Ok(())
}

fn remove_files(disk: &dyn Disk, folder: &Path, is_picked: impl Fn(&str) -> bool) -> Result<(), Error> {
    let mut names = names_in(disk, folder)?;
    names.retain(|name| is_picked(name));
    for name in &names {
        let path = folder.join(name);
        disk.remove(&path).map_err(io_error(&path))?;
    }
    if names.is_empty() { Ok(()) } else { disk.sync_folder(folder).map_err(io_error(folder)) }
}

fn names_in(disk: &dyn Disk, folder: &Path) -> Result<Vec<String>, Error> {
    match disk.list(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        names => names.map_err(io_error(folder)),
    }
}
