//! SQL92 conditions and lists of tags. A zero byte separates one from the properties of a message.

use ogive_filter::{Selector, Subject, tag_hash};
use ogive_model::message::property;

use crate::texts;

struct Properties<'a>(&'a str);

impl Subject for Properties<'_> {
    fn property(&self, name: &str) -> Option<&str> {
        property::get(self.0, name)
    }

    fn properties(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn body(&self) -> &[u8] {
        &[]
    }
}

pub fn conditions() -> Vec<Vec<u8>> {
    texts(&[
        "a BETWEEN -1 AND 2.5e1 AND (b IN ('x', 'it''s') OR NOT c = TRUE) /* c */ -- d\0a\x017\x02b\x01x\x02",
        "a IS NOT NULL AND b NOT CONTAINS '订' OR -a >= 9223372036854775807L AND b STARTSWITH 'x' <> FALSE\0a\x011",
    ])
}

pub fn sql(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (condition, properties) = text.split_once('\0').unwrap_or((&text, ""));
    let Ok(selector) = Selector::sql(condition).map_err(|error| error.to_string()) else { return false };
    let matches = selector.matches(&Properties(properties));
    // Either may pass the limit on nesting.
    if let Ok(wrapped) = Selector::sql(&format!("( {condition}\n)")) {
        assert_eq!(wrapped, selector);
    }
    if let Ok(opposite) = Selector::sql(&format!("NOT ( {condition}\n)")) {
        assert!(!(matches && opposite.matches(&Properties(properties))));
    }
    true
}

pub fn tag_lists() -> Vec<Vec<u8>> {
    texts(&["paid || 已发 ||| *\0TAGS\x01paid", " * ", "||a"])
}

pub fn tags(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (tags, properties) = text.split_once('\0').unwrap_or((&text, ""));
    let Ok(selector) = Selector::tags(tags) else { return false };
    let tag = property::get(properties, property::TAG);
    let is_listed = tags.split("||").any(|listed| Some(listed.trim_matches(|c| c <= ' ')) == tag);
    assert_eq!(selector.matches(&Properties(properties)), is_listed || selector == Selector::All);
    assert!(selector.may_match(tag_hash(tag)) || !is_listed);
    true
}
