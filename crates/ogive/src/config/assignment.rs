//! Keys and values as people write them, in a properties file or on the command line.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::{Encoding, GB18030, UTF_8};
use java_properties::{LineContent, PropertiesIter};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Java knows the first two. Apache passes over lines with the others as unknown keys, so files have them too.
const COMMENT_MARKS: [&str; 5] = ["#", "!", ";", "//", "＃"];

/// How an assignment was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// By a line of the configuration file.
    File,
    /// By `--set` or its variable, or by a key of a further file.
    Pair,
    /// By a bare `KEY=VALUE` on the command line.
    Argument,
    /// By a request to a running server.
    Request,
    /// By a flag or a variable for this one key, or by Ogive itself. Apache's habits have no bearing on it.
    Flag,
}

#[derive(Debug, Clone)]
pub struct Assignment {
    pub source: Source,
    /// Where it was written: a file and a line, or a flag.
    pub place: String,
    pub key: String,
    pub value: String,
    /// As Java reads it.
    pub(super) untrimmed_value: String,
    /// Java reads the key with invisible characters.
    pub(super) is_key_hidden: bool,
}

impl Assignment {
    pub fn new(source: Source, place: &str, key: &str, value: &str) -> Self {
        Self {
            source,
            place: place.into(),
            key: key.trim_matches(is_blank).into(),
            value: value.trim_matches(is_blank).into(),
            untrimmed_value: value.into(),
            is_key_hidden: key.contains(is_blank),
        }
    }

    /// Whether nothing, or only a comment, follows the key. A password may start with `#`, but hardly with `# `.
    pub(super) fn has_no_value(&self) -> bool {
        self.value.is_empty() || self.value.starts_with("# ")
    }

    /// A file in UTF-8, in UTF-16 with a byte-order mark, or else in GBK.
    pub fn read_file(path: &Path) -> Result<Vec<Self>> {
        Self::parse_file(&read_bytes(path)?, &path.display().to_string())
    }

    /// The contents of such a file.
    pub fn parse_file(bytes: &[u8], name: &str) -> Result<Vec<Self>> {
        let utf_16 = Encoding::for_bom(bytes)
            .filter(|(encoding, _)| *encoding != UTF_8)
            .map(|(utf_16, _)| utf_16.decode(bytes).0);
        let bytes = utf_16.as_deref().map_or(bytes, str::as_bytes);
        ensure!(!bytes.contains(&0), "{name} is not a text file in UTF-8, GBK, or UTF-16 with a byte-order mark");
        let starts_with_mark = Encoding::for_bom(bytes).is_some();
        let bytes = without_comments(bytes);
        let text = decode(&bytes);
        let mut assignments = Vec::new();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            let line = line.map_err(|error| anyhow!("{name}:{}: {error}", error.line_number().unwrap_or(0)))?;
            if let LineContent::KVPair(key, value) = line.content() {
                let mut assignment = Self::new(Source::File, &format!("{name}:{}", line.line_number()), key, value);
                assignment.is_key_hidden |= utf_16.is_some() || (starts_with_mark && line.line_number() == 1);
                assignments.push(assignment);
            }
        }
        assignments.retain(|assignment| !assignment.key.is_empty());
        Ok(assignments)
    }

    /// One `KEY=VALUE`, or several. A comma, a semicolon or a space separates them only before another `KEY=`,
    /// because values hold those too.
    pub fn parse_pairs(mut pairs: &str) -> Result<Vec<Self>> {
        let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | ';');
        let mut assignments = Vec::new();
        while !pairs.is_empty() {
            let pair = pairs.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            let (key, rest) = pair.with_context(|| format!("--set takes KEY=VALUE, not {pairs:?}"))?;
            let first_separator = rest.find(is_separator).unwrap_or(rest.len());
            let mut signs = rest.match_indices('=').skip_while(|(at, _)| *at < first_separator);
            let value_end = signs.find_map(|(at, _)| rest.get(..at)?.trim_end().rfind(is_separator));
            let (value, next) = rest.split_at(value_end.unwrap_or(rest.len()));
            assignments.push(Self::new(Source::Pair, "--set", key.trim(), value.trim_end_matches(is_separator).trim()));
            pairs = next.trim_start_matches(is_separator);
        }
        Ok(assignments)
    }

    /// The bare arguments of a command line. Compose files pass on the `&` that was meant for a shell.
    pub fn parse_arguments(arguments: &[String]) -> Result<Vec<Self>> {
        let parse = |argument: &String| {
            let pair = argument.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            let (key, value) =
                pair.with_context(|| format!("the argument {argument:?} is not KEY=VALUE. A file is named with -c"))?;
            Ok(Self::new(Source::Argument, "the command line", key, value))
        };
        arguments.iter().filter(|argument| *argument != "&").map(parse).collect()
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    ensure!(read.with_context(|| format!("cannot read {name}"))? as u64 <= MAX_FILE_BYTES, "{name} is over 1 MiB");
    Ok(bytes)
}

/// A file of another format, in one of the same encodings.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(decode(&read_bytes(path)?).trim_end_matches(['\x1A', '\0']).into())
}

/// Files that were joined have a byte-order mark in the middle, and web pages bring spaces of no width.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\x1A')
}

fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if str::from_utf8(bytes).is_ok() { UTF_8 } else { GB18030 }.decode(bytes).0
}

/// Leaves a bare `#` of each comment, whose encoding and backslashes must have no bearing on the rest of the file.
fn without_comments(bytes: &[u8]) -> Vec<u8> {
    let (mut kept, mut continued) = (Vec::new(), false);
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        // A carriage return alone ends a line too.
        for line in line.chunk_by(|this, next| *this != b'\r' || *next == b'\n') {
            let text = decode(line);
            if !continued && COMMENT_MARKS.iter().any(|mark| text.trim_start_matches(is_blank).starts_with(mark)) {
                kept.extend(b"#\n");
            } else {
                kept.extend(line);
                continued =
                    text.trim_end_matches(['\r', '\n']).chars().rev().take_while(|c| *c == '\\').count() % 2 == 1;
            }
        }
    }
    kept
}
