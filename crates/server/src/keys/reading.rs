//! What an assignment plainly means, and whether Apache RocketMQ would take it so.
//!
//! Apache passes over a key in another letter case and a value that Java cannot parse, without a word. So files that have
//! run for years hold lines that never counted.

use super::value::Kind;
use crate::files::{Assignment, Origin, text};

const WRAPPED: &str = "Apache RocketMQ would take a comment or quotes for part of the value";
const QUOTES: [(char, char); 3] = [('"', '"'), ('\'', '\''), ('“', '”')];

pub struct Reading<T> {
    pub value: T,
    /// Why the assignment may not mean this to Apache.
    pub doubt: Option<&'static str>,
    /// Part of the value, and not only of its comment, could not be decoded.
    pub is_unreadable: bool,
}

impl<T> Reading<T> {
    /// Gives nothing if the value is not of this kind.
    pub fn of(key: &str, written: &Assignment, kind: &Kind<T>) -> Option<Self> {
        if written.origin == Origin::Flag {
            return Self::of_text(&written.value, kind, None);
        }
        let reading = Self::of_value(written, kind)?;
        Some(Self { doubt: doubt_of_key(key, written).or(reading.doubt), ..reading })
    }

    /// The whole value is tried first, because a password may hold anything.
    fn of_value(written: &Assignment, kind: &Kind<T>) -> Option<Self> {
        if let Some(reading) = Self::of_text(&written.value, kind, (kind.doubt)(&written.untrimmed_value)) {
            return Some(reading);
        }
        let text = bare(&written.value);
        if text.is_empty() {
            return None;
        }
        if let Some(reading) = Self::of_text(text, kind, Some(WRAPPED)) {
            return Some(reading);
        }
        let (corrected, why) = (kind.correct)(text)?;
        Self::of_text(&corrected, kind, Some(why))
    }

    fn of_text(text: &str, kind: &Kind<T>, doubt: Option<&'static str>) -> Option<Self> {
        Some(Self { value: (kind.parse)(text)?, doubt, is_unreadable: text::is_unreadable(text) })
    }
}

fn doubt_of_key(key: &str, written: &Assignment) -> Option<&'static str> {
    if written.origin == Origin::Argument {
        Some("Apache RocketMQ would ignore a setting that is a bare argument")
    } else if written.key != key {
        Some("Apache RocketMQ would ignore a key in another letter case")
    } else if written.is_key_hidden {
        Some("Apache RocketMQ would miss the key, for a byte-order mark or another invisible character")
    } else {
        None
    }
}

/// A value without the comment and the quotes that other formats allow.
pub fn bare(value: &str) -> &str {
    let value = without_comment(value);
    let inside = |(open, close): (char, char)| value.strip_prefix(open)?.strip_suffix(close);
    QUOTES.into_iter().find_map(inside).unwrap_or(value)
}

/// What stands before a `#` or a ` //`.
pub fn without_comment(value: &str) -> &str {
    for (at, _) in value.char_indices() {
        let (before, rest) = value.split_at(at);
        if starts_comment(before, rest) {
            return before.trim_end();
        }
    }
    value
}

fn starts_comment(before: &str, rest: &str) -> bool {
    if rest.starts_with("//") {
        return before.ends_with(char::is_whitespace);
    }
    let Some(after_mark) = rest.strip_prefix(['#', '＃']) else { return false };
    // In `mq#1` the mark is part of a name.
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let is_within_word = before.ends_with(is_word) && after_mark.starts_with(is_word);
    !is_within_word || is_number_or_flag(before)
}

fn is_number_or_flag(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c == '.') || ["true", "false"].contains(&text)
}
