//! Values and files that several commands take.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, bail};

use crate::failure::Failure;

/// The most that a consumer inflates. A broker's own limit, on the compressed size, is usually 4 MiB.
pub const MAX_INPUT_BYTES: u64 = 64 << 20;

/// Reads `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write NAME=VALUE"),
    }
}

/// Reads a file, or standard input for `-`, unless it is too large to send.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let content = if path == "-" { read_bounded(io::stdin()) } else { File::open(path).and_then(read_bounded) };
    let content = content.map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
    if content.len() as u64 > MAX_INPUT_BYTES {
        bail!(Failure::usage(format!("{} holds more than {MAX_INPUT_BYTES} bytes", path.display())));
    }
    Ok(content)
}

/// It stops one byte beyond the limit, which is enough to tell that the input is too large.
fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut content)?;
    Ok(content)
}
