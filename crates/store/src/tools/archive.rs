//! The entries of a backup, which is a tar archive of a store's files.

use std::path::PathBuf;

use crate::log::{Checkpoint, FlushNote};
use crate::segment::{FileName, Files};

/// No broker starts on a folder that has a file of this name: an import or a restore has not come to its end.
pub const UNFINISHED: &str = "unfinished";
/// The archive's last entry: the checksum of the names and contents of all others.
pub(super) const CHECKSUM_ENTRY: &str = "checksum";
/// The files of the store's owner that a backup holds.
pub(super) const OWNERS_FILES: [&str; 2] = ["offsets", "kvConfig.json"];
/// Files are copied in pieces of this size.
pub(super) const CHUNK_BYTES: usize = 1 << 20;

/// The contents of the last entry.
pub(super) fn checksum_line(checksum: &crc32fast::Hasher) -> String {
    format!("{:08x}\n", checksum.clone().finalize())
}

/// The name of a segment's or an index's entry.
pub(super) fn entry_name(name: FileName) -> String {
    match name {
        FileName::Segment(base) => format!("commitlog/{base:020}.log"),
        FileName::Index(base) => format!("index/{base:020}.index"),
    }
}

/// Where an entry belongs. No other name is written, so an archive cannot reach outside the folder.
pub(super) fn path_of_entry(files: &Files, entry: &str) -> Option<PathBuf> {
    if OWNERS_FILES.contains(&entry) || Checkpoint::FILE_NAMES.contains(&entry) || entry == FlushNote::FILE_NAME {
        return Some(files.folder.join(entry));
    }
    let (_, file_name) = entry.rsplit_once('/')?;
    let base = file_name.get(..20)?.parse().ok()?;
    let name = [FileName::Segment(base), FileName::Index(base)].into_iter().find(|name| entry_name(*name) == entry)?;
    Some(files.path(name))
}
