//! Keeping a store's files from other accounts, also those that were created or copied with wider permissions.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub(super) const FILE_MODE: u32 = 0o600;
pub(super) const FOLDER_MODE: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;
/// Marks a folder in which every account keeps files, such as `/tmp`.
const STICKY: u32 = 0o1000;

/// All that these hold is the store's.
const FOLDERS: [&str; 3] = ["commitlog", "index", "damaged"];
/// The store's files, up to the first dot. Those of segments are named by a position instead.
const FILES: [&str; 10] =
    ["checkpoint", "flushed", "vote", "offsets", "incoming", "unfinished", "kvConfig", "spare", "lock", "writer"];

/// Closes the store's files in `folder` to other accounts, and the folder too, unless others seem to live in it: an
/// operator may have named a home folder, or the top of a shared disk.
pub(super) fn tighten(folder: &Path) {
    if let Err(error) = tighten_own(folder) {
        tracing::warn!(?folder, %error, "the folder holds passwords, and cannot be closed to other accounts");
    }
}

fn tighten_own(folder: &Path) -> io::Result<()> {
    let metadata = fs::metadata(folder)?;
    let mut is_shared = metadata.permissions().mode() & STICKY != 0;
    let mut result = Ok(());
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if is_own(&name) {
            result = result.and(close_all(&entry.path()));
        } else if entry.file_type()?.is_dir() && name != "lost+found" {
            is_shared = true;
        }
    }
    if !is_shared {
        // The top of a mounted volume often belongs to another account. The files in it are closed all the same.
        _ = close(folder, &metadata);
    }
    result
}

fn is_own(name: &str) -> bool {
    let stem = name.split_once('.').map_or(name, |(stem, _)| stem);
    let is_segment = stem.len() == 20 && stem != name && stem.bytes().all(|byte| byte.is_ascii_digit());
    is_segment || FOLDERS.contains(&name) || FILES.contains(&stem)
}

/// Follows no symbolic link.
fn close_all(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_symlink() {
        return Ok(());
    }
    let mut result = close(path, &metadata);
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_name() != "lost+found" {
                result = result.and(close_all(&entry.path()));
            }
        }
    }
    result
}

fn close(path: &Path, metadata: &Metadata) -> io::Result<()> {
    let mode = metadata.permissions().mode();
    if mode & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
}
