//! Unpacking a backup.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::archive::{CHECKSUM_ENTRY, CHUNK_BYTES, UNFINISHED, checksum_line, path_of_entry};
use crate::disk::Disk;
use crate::error::{Error, absent_is_none, io_error};
use crate::options::Options;
use crate::segment::Files;

/// It is in backups of format 1, and never restored: with it, a node would vote as if it still had all that it once
/// had.
const VOTE_ENTRY: &str = "vote";
/// What the file [`UNFINISHED`] says during a restore, as opposed to an import.
const RESTORING: &[u8] = b"restore\n";
/// A folder that has only these counts as empty.
const IGNORED_NAMES: [&str; 4] = ["lost+found", "lock", "writer.lock", UNFINISHED];

/// Unpacks a backup into an empty folder. `progress` hears of every piece's size.
pub fn restore(
    disk: Arc<dyn Disk>,
    options: &Options,
    backup: impl Read,
    progress: &mut dyn FnMut(u64),
) -> Result<(), Error> {
    let files = &Files::new(disk, options);
    let _folder_locks = claim_folder(files)?;
    let mut unpacker = Unpacker { files, checksum: crc32fast::Hasher::new(), chunk: Vec::new(), progress };

    let mut archive = tar::Archive::new(backup);
    // The entries are taken raw, so that none can ask for a long name to be held in memory.
    for entry in archive.entries().map_err(|cause| bad_backup(files, cause))?.raw(true) {
        let mut entry = entry.map_err(|cause| bad_backup(files, cause))?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if name == CHECKSUM_ENTRY {
            unpacker.verify_checksum(&mut entry)?;
            files.sync_folders()?;
            files.disk.remove(&files.folder.join(UNFINISHED)).map_err(io_error(&files.folder))?;
            return files.sync_folders();
        }
        unpacker.unpack(&name, &mut entry)?;
    }
    Err(bad_backup(files, "it ends before its checksum"))
}

fn bad_backup(files: &Files, cause: impl Display) -> Error {
    Error::unusable(&files.folder, format!("the backup is damaged, cut short, or none of Ogive's: {cause}"))
}

struct Unpacker<'a> {
    files: &'a Files,
    checksum: crc32fast::Hasher,
    chunk: Vec<u8>,
    progress: &'a mut dyn FnMut(u64),
}

impl Unpacker<'_> {
    /// Reads the next chunk of an entry, and returns its size.
    fn read_chunk(&mut self, entry: &mut impl Read) -> Result<usize, Error> {
        self.chunk.clear();
        entry.take(CHUNK_BYTES as u64).read_to_end(&mut self.chunk).map_err(|cause| bad_backup(self.files, cause))
    }

    fn unpack(&mut self, name: &str, entry: &mut impl Read) -> Result<(), Error> {
        self.checksum.update(name.as_bytes());
        if name == VOTE_ENTRY {
            self.read_chunk(entry)?;
            self.checksum.update(&self.chunk);
            return Ok(());
        }

        let Some(path) = path_of_entry(self.files, name) else {
            return Err(bad_backup(self.files, format!("it has a file named {name:?}")));
        };
        let file = self.files.disk.create(&path).map_err(io_error(&path))?;
        let mut at = 0;
        while self.read_chunk(entry)? > 0 {
            file.write(&self.chunk, at).map_err(io_error(&path))?;
            self.checksum.update(&self.chunk);
            at += self.chunk.len() as u64;
            (self.progress)(self.chunk.len() as u64);
        }
        file.sync().map_err(io_error(&path))
    }

    fn verify_checksum(&mut self, entry: &mut impl Read) -> Result<(), Error> {
        self.read_chunk(entry)?;
        if self.chunk != checksum_line(&self.checksum).as_bytes() {
            return Err(bad_backup(self.files, "its checksum is wrong"));
        }
        Ok(())
    }
}

/// Locks the folder and marks it as unfinished. It empties what an interrupted restore has left, and refuses a folder
/// that holds anything else.
fn claim_folder(files: &Files) -> Result<Box<dyn Send + Sync>, Error> {
    let folders = [&files.folder, &files.log_folder, &files.index_folder];
    let unfinished = files.folder.join(UNFINISHED);
    let found = contents_of(files, &folders)?;
    if !found.is_empty() && files.load(&unfinished)?.as_deref() != Some(RESTORING) {
        return Err(Error::unusable(&files.folder, "it is not empty, and a restore needs a folder of its own"));
    }

    for folder in folders {
        files.create_folder(folder)?;
    }
    let folder_locks = files.lock_folders()?;
    files.replace(&unfinished, |file| file.write(RESTORING, 0))?;
    for path in found.iter().filter(|path| is_from_a_backup(files, path)) {
        files.disk.remove(path).map_err(io_error(path))?;
    }
    Ok(folder_locks)
}

/// All that lies in those of `folders` that exist, but for the folders themselves and the ignored names.
fn contents_of(files: &Files, folders: &[&PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut found = Vec::new();
    for folder in folders {
        let Some(names) = absent_is_none(files.disk.list(folder)).map_err(io_error(folder))? else { continue };
        for name in names {
            let path = folder.join(&name);
            if !IGNORED_NAMES.contains(&name.as_str()) && !folders.contains(&&path) {
                found.push(path);
            }
        }
    }
    Ok(found)
}

/// Whether some entry of a backup would be unpacked to `path`.
fn is_from_a_backup(files: &Files, path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    let entries = [name.to_string(), format!("commitlog/{name}"), format!("index/{name}")];
    entries.iter().any(|entry| path_of_entry(files, entry).as_deref() == Some(path))
}
