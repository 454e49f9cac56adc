//! Listing and reading the files of Apache's store, any of which may be missing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Holds the settings of a million topics.
const MAX_FILE_BYTES: u64 = 512 << 20;
/// No real position or name of a file is so high, and sums of those below it cannot overflow.
pub const MAX_POSITION: u64 = 1 << 62;

/// A piece of a log or a queue.
#[derive(Debug, Clone, Copy)]
pub struct NumberedFile {
    /// Its name, which is the place of its first byte in the whole.
    pub base: u64,
    pub size: u64,
}

impl NumberedFile {
    pub fn end(self) -> u64 {
        self.base + self.size
    }

    pub fn path(self, folder: &Path) -> PathBuf {
        folder.join(format!("{:020}", self.base))
    }
}

/// The entries of a folder, by name. One that does not exist has none.
pub fn list(folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let name = || folder.display().to_string();
    let mut listed = BTreeMap::new();
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(listed),
        entries => entries.with_context(name)?,
    };
    for entry in entries {
        let entry = entry.with_context(name)?;
        listed.insert(entry.file_name().to_string_lossy().into(), entry.path());
    }
    Ok(listed)
}

/// The files that are named by a number in 20 digits and are not empty, in order.
pub fn numbered(folder: &Path) -> Result<Vec<NumberedFile>> {
    let mut files = Vec::new();
    for (name, path) in list(folder)? {
        if name.len() == 20
            && let Ok(base @ ..MAX_POSITION) = name.parse()
        {
            let size = fs::metadata(&path).with_context(|| path.display().to_string())?.len();
            files.push(NumberedFile { base, size });
        }
    }
    files.retain(|file| file.size > 0);
    Ok(files)
}

/// The contents of a file. One that does not exist is empty.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let name = || path.display().to_string();
    let mut bytes = Vec::new();
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(bytes),
        file => file.with_context(name)?,
    };
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).with_context(name)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is over {MAX_FILE_BYTES} bytes", path.display());
    Ok(bytes)
}

/// The big-endian number at a place, if the bytes reach so far.
pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The same for eight bytes.
pub fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
