//! Telling a node's own folder from a copy of it, which may lack what the node has acknowledged since it was made.
//!
//! The file `identity` holds what the file system says of that very file. A copy of it has another birth, and so has
//! one that is copied back over a later one, since each start makes it anew. A snapshot of the whole volume has not.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use ogive_store::{Disk, Store, Wait};

use crate::machine::Machine;

const FILE: &str = "identity";

/// Takes the vote from a node whose folder is a copy, and marks the folder as this node's own from now on.
pub fn check(machine: &Machine, folder: &Path, store: &Store) -> Result<()> {
    let path = folder.join(FILE);
    if is_copy(machine, &path).with_context(|| path.display().to_string())? {
        tracing::warn!(
            ?folder,
            "this is a copy of a node's folder, so this node does not vote until it has caught up with a leader"
        );
        ogive_cluster::forget_vote(store)?;
    }
    // A full disk must not keep the node from starting, and the old file is as good.
    if let Err(error) = renew(machine, &path) {
        tracing::warn!(?path, %error, "cannot write the file that tells this folder from a copy");
    }
    Ok(())
}

/// Has the next start take a folder for its own.
pub fn forget(disk: &dyn Disk, folder: &Path) -> io::Result<()> {
    match disk.remove(&folder.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| disk.sync_folder(folder)),
    }
}

fn is_copy(machine: &Machine, path: &Path) -> io::Result<bool> {
    let file = match machine.disk.open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(error),
    };
    let birth = machine.file_system.birth(path)?;
    if file.size()? != birth.len() as u64 {
        return Ok(true);
    }
    let mut written = vec![0; birth.len()];
    file.read(&mut written, 0, Wait::Yes)?;
    Ok(written != birth.as_bytes())
}

fn renew(machine: &Machine, path: &Path) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    // One that a crash has left may have been copied with the folder, and would keep its birth if it were overwritten.
    if let Err(error) = machine.disk.remove(&draft)
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(error);
    }
    let file = machine.disk.create(&draft)?;
    file.write(machine.file_system.birth(&draft)?.as_bytes(), 0)?;
    file.sync()?;
    machine.disk.rename(&draft, path)
}
