//! Reading an operator's file as text.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::UTF_8;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Completes a sentence about something for which [`is_unreadable`] holds.
pub const IS_UNREADABLE: &str = "has characters that are not in UTF-8: save the file in UTF-8";

/// The text is in UTF-8, or in what its byte-order mark names. Other bytes become the replacement character, which does
/// no harm in a comment.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// Whether some of this text could not be decoded. It must not pass for a name, a path or a password.
pub fn is_unreadable(text: &str) -> bool {
    text.contains(char::REPLACEMENT_CHARACTER)
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let cannot_read = || format!("cannot read {name}");
    let file = File::open(path).with_context(cannot_read)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).with_context(cannot_read)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is over 1 MiB");
    Ok(bytes)
}

/// Reads a file, without the marks that old editors put at its end.
pub fn read(path: &Path) -> Result<String> {
    let bytes = read_bytes(path)?;
    Ok(decode(&bytes).trim_end_matches(['\x1A', '\0']).into())
}

/// Files that were joined have a byte-order mark in the middle, and web pages bring spaces of no width.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\x1A')
}
