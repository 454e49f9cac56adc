//! What an assignment plainly means, and whether Apache RocketMQ would take it so.
//!
//! Apache passes over a key in another letter case and a value that Java cannot parse, without a word. So files that have
//! run for years hold lines that never counted.

use super::assignment::{Assignment, Source};
use super::value::Kind;

const WRAPPED: &str = "Apache RocketMQ would take a comment or quotes for part of the value";

pub struct Reading<T> {
    pub value: T,
    /// Why the assignment may not mean this to Apache.
    pub doubt: Option<&'static str>,
}

impl<T> Reading<T> {
    /// Nothing if the value is not of this kind.
    pub fn of(key: &str, written: &Assignment, kind: &Kind<T>) -> Option<Self> {
        if written.source == Source::Flag {
            return (kind.read)(&written.value).map(|value| Self { value, doubt: None });
        }
        let reading = Self::of_value(written, kind)?;
        Some(Self { doubt: doubt_of_key(key, written).or(reading.doubt), ..reading })
    }

    /// The whole value is tried first, because a password may hold anything.
    fn of_value(written: &Assignment, kind: &Kind<T>) -> Option<Self> {
        if let Some(value) = (kind.read)(&written.value) {
            return Some(Self { value, doubt: (kind.doubt)(&written.untrimmed_value) });
        }
        let text = Some(bare(&written.value)).filter(|text| !text.is_empty())?;
        if let Some(value) = (kind.read)(text) {
            return Some(Self { value, doubt: Some(WRAPPED) });
        }
        let (mended, why) = (kind.mend)(text)?;
        Some(Self { value: (kind.read)(&mended)?, doubt: Some(why) })
    }
}

fn doubt_of_key(key: &str, written: &Assignment) -> Option<&'static str> {
    if written.source == Source::Argument {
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
    let quoted = |(open, close): (char, char)| value.strip_prefix(open)?.strip_suffix(close);
    [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(quoted).unwrap_or(value)
}

/// What stands before a `#` or a ` //`. In `mq#1` the mark is part of a name.
pub fn without_comment(value: &str) -> &str {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let before_comment = |(at, mark): (usize, &str)| {
        let (before, after) = (value.get(..at)?, value.get(at + mark.len()..)?);
        let is_comment = if mark == "/" {
            before.ends_with(char::is_whitespace) && after.starts_with('/')
        } else {
            !(before.ends_with(is_word) && after.starts_with(is_word)) || is_number_or_flag(before)
        };
        is_comment.then(|| before.trim_end())
    };
    value.match_indices(['#', '＃', '/']).find_map(before_comment).unwrap_or(value)
}

fn is_number_or_flag(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c == '.') || ["true", "false"].contains(&text)
}
