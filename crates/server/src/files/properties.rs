//! Java's properties files, such as `broker.conf`.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use java_properties::{LineContent, PropertiesIter};

use super::assignment::{Assignment, Origin};
use super::text;

/// Java knows the first two. Apache passes over lines with the others as unknown keys, so files have them too.
const COMMENT_MARKS: [&str; 5] = ["#", "!", ";", "//", "＃"];

impl Assignment {
    /// Reads a properties file in UTF-8, in GBK, or in UTF-16 with a byte-order mark. Its comments may be in any encoding.
    pub fn read_file(path: &Path) -> Result<Vec<Self>> {
        Self::parse_file(&text::read_bytes(path)?, &path.display().to_string())
    }

    /// Parses the contents of such a file.
    pub fn parse_file(bytes: &[u8], name: &str) -> Result<Vec<Self>> {
        let text = decode(bytes);
        ensure!(!text.contains('\0'), "{name} is not a text file in UTF-8, GBK, or UTF-16 with a byte-order mark");
        let text = without_comments(&text, name)?;

        let mut assignments = Vec::new();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            let line = line.map_err(|error| match error.line_number() {
                Some(number) => anyhow!("{name}:{number}: {error}"),
                None => anyhow!("{name}: {error}"),
            })?;
            let LineContent::KVPair(key, value) = line.content() else { continue };
            let mut assignment = Self::new(Origin::File, &format!("{name}:{}", line.line_number()), key, value);
            assignment.is_key_hidden |= java_misreads(bytes, line.line_number());
            assignments.push(assignment);
        }
        assignments.retain(|assignment| !assignment.key.is_empty());
        Ok(assignments)
    }
}

/// A properties file does not name its encoding, so the library tells it, with GBK as the likeliest after UTF-8. It is not
/// shown the comments, which are often pasted in from a file in another encoding.
fn decode(file: &[u8]) -> Cow<'_, str> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    for line in file.split_inclusive(|byte| b"\r\n".contains(byte)) {
        if !is_comment(&String::from_utf8_lossy(line)) {
            let before_comment = line.iter().position(|byte| *byte == b'#').unwrap_or(line.len());
            detector.feed(line.split_at(before_comment).0, false);
        }
    }
    detector.feed(b"\n", true);
    detector.guess(Some(b"cn"), Utf8Detection::Allow).decode(file).0
}

/// Java knows no byte-order mark. It takes that of UTF-8 for part of the first key, and finds no key at all in UTF-16.
fn java_misreads(file: &[u8], line_number: usize) -> bool {
    Encoding::for_bom(file).is_some_and(|(encoding, _)| encoding != UTF_8 || line_number == 1)
}

/// Leaves a bare `#` of each comment, whose backslashes must have no bearing on the rest of the file.
fn without_comments(text: &str, name: &str) -> Result<String> {
    // A carriage return alone ends a line too.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut kept = String::new();
    let mut is_continued = false;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if !is_continued && is_comment(line) {
            kept.push_str("#\n");
            continue;
        }
        kept.push_str(line);
        is_continued = ends_with_backslash(line);
        // That backslash may be half of a character, and would swallow the next line.
        let is_in_doubt = is_continued && text::is_unreadable(line);
        ensure!(!is_in_doubt, "{name}:{}: the line {}", index + 1, text::IS_UNREADABLE);
    }
    Ok(kept)
}

fn is_comment(line: &str) -> bool {
    let line = line.trim_start_matches(text::is_blank);
    COMMENT_MARKS.iter().any(|mark| line.starts_with(mark))
}

/// Two backslashes stand for one that is part of the value.
fn ends_with_backslash(line: &str) -> bool {
    let line = line.trim_end_matches('\n');
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    backslashes % 2 == 1
}
