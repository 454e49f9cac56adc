//! Matches what was written to the keys that exist, and accounts for the rest.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::assignment::{Assignment, Source};
use super::names::{TUNING, is_own, is_tuning};
use super::reading::{Reading, bare};
use super::value::Kind;

/// An unknown key is taken for a misspelt one if at most one letter in so many differs.
const TYPING_ERROR_SHARE: usize = 3;

pub struct Keys {
    unread: Vec<Assignment>,
    known: Vec<&'static str>,
    /// Where each key that was read was written.
    places: Vec<(&'static str, String)>,
    /// Ogive's own keys that a file has set.
    own: Vec<&'static str>,
    /// Every key that was read, with the value that counts.
    shown: Vec<(&'static str, String)>,
    errors: Vec<String>,
}

impl Keys {
    pub fn new(assignments: Vec<Assignment>) -> Self {
        Self {
            unread: assignments,
            known: Vec::new(),
            places: Vec::new(),
            own: Vec::new(),
            shown: Vec::new(),
            errors: Vec::new(),
        }
    }

    /// The assignments to a key in any letter case, the strongest last. One without a value ends those before it.
    fn take(&mut self, key: &'static str) -> Vec<Assignment> {
        self.known.push(key);
        let mut all: Vec<_> = self.unread.extract_if(.., |written| written.key.eq_ignore_ascii_case(key)).collect();
        let Some(last) = all.last() else { return all };
        if last.source != Source::Argument && all.iter().any(|written| written.source == Source::Argument) {
            tracing::warn!("the bare argument for {key} is ignored, as in Apache RocketMQ: {} sets it", last.place);
        }
        if last.has_no_value() {
            tracing::warn!("{}: {key} has no value, so its default counts", last.place);
            return Vec::new();
        }
        self.places.push((key, last.place.clone()));
        if last.source == Source::File && is_own(key) {
            self.own.push(key);
        }
        let first = all.iter().rposition(Assignment::has_no_value).map_or(0, |empty| empty + 1);
        all.split_off(first)
    }

    fn place(&self, key: &str) -> Option<&str> {
        self.places.iter().find(|(read, _)| *read == key).map(|(_, place)| place.as_str())
    }

    /// Whether a key that has been read was given a value.
    pub fn is_set(&self, key: &str) -> bool {
        self.place(key).is_some()
    }

    /// Sets `setting` from the last assignment to its key, if there is one.
    pub fn read<T>(&mut self, key: &'static str, setting: &mut T, kind: Kind<T>) {
        if let Some(written) = self.take(key).pop()
            && let Some(reading) = self.interpret(key, &written, &kind)
        {
            *setting = accept(key, &written, reading, &kind);
        }
        self.shown.push((key, (kind.show)(setting)));
    }

    /// The same for a key that says when a message is given up. An assignment that Apache might not take was perhaps
    /// never tried, so it does not count if it is `sooner` than what counts without it.
    pub fn read_patience<T>(&mut self, key: &'static str, setting: &mut T, kind: Kind<T>, sooner: fn(&T, &T) -> bool) {
        let all = self.take(key);
        let is_certain = |written| Reading::of(key, written, &kind).is_some_and(|reading| reading.doubt.is_none());
        let first = all.iter().rposition(is_certain).unwrap_or(0);
        for written in all.iter().skip(first) {
            let Some(reading) = self.interpret(key, written, &kind) else { continue };
            let Some(doubt) = reading.doubt.filter(|_| sooner(&reading.value, setting)) else {
                *setting = accept(key, written, reading, &kind);
                continue;
            };
            let Assignment { place, key: spelling, value, .. } = written;
            let notice = format!(
                "{place}: {spelling}={value} is ignored, since it could lose messages: {doubt}. If it is meant, \
                 write exactly {key}={} ({})",
                (kind.show)(&reading.value),
                kind.expected
            );
            if written.source == Source::Request {
                self.errors.push(notice);
            } else {
                tracing::warn!("{notice}");
            }
        }
        self.shown.push((key, (kind.show)(setting)));
    }

    fn interpret<T>(&mut self, key: &str, written: &Assignment, kind: &Kind<T>) -> Option<Reading<T>> {
        let reading = Reading::of(key, written, kind);
        if reading.is_none() {
            let Assignment { place, value, .. } = written;
            self.errors.push(format!("{place}: {key} is {value:?}, but must be {}", kind.expected));
        }
        reading
    }

    /// A key that promises something that Ogive does not give, unless it has one of the `harmless` values.
    pub fn refuse(&mut self, key: &'static str, harmless: &[&str], lacking: &str) {
        let is_harmless = |value: &str| harmless.iter().any(|known| known.eq_ignore_ascii_case(bare(value)));
        if let Some(Assignment { place, value, .. }) = self.take(key).pop()
            && !is_harmless(&value)
        {
            self.errors.push(format!("{place}: {key}={value} is not supported: this Ogive has no {lacking}"));
        }
        self.shown.push((key, harmless.first().copied().unwrap_or_default().into()));
    }

    /// Says that a key which has been read counts as `value`, whatever was written.
    pub fn overrule(&mut self, key: &'static str, value: &str, why: &str) {
        tracing::warn!("{}: {key} counts as {value}: {why}", self.place(key).unwrap_or("the configuration"));
        for (_, shown) in self.shown.iter_mut().filter(|(read, _)| *read == key) {
            *shown = value.into();
        }
    }

    /// Adds assignments that count less than all others.
    pub fn underlay(&mut self, assignments: impl IntoIterator<Item = Assignment>) {
        self.unread.splice(..0, assignments);
    }

    /// Refuses a key whose value, given or by default, does not go with others.
    pub fn contradiction(&mut self, key: &str, why: &str) {
        let place = self.place(key).or(self.places.last().map(|(_, place)| place.as_str()));
        self.errors.push(format!("{}: {key} is wrong: {why}", place.unwrap_or("the configuration")));
    }

    /// A key that is known, and has no effect here.
    pub fn ignore(&mut self, key: &'static str, why: &str) {
        if let Some(Assignment { place, .. }) = self.take(key).pop() {
            tracing::warn!("{place}: {key} is ignored: {why}");
        }
    }

    /// Gives one notice for each key that was not read, and returns the configuration as it counts.
    pub fn finish(mut self) -> Result<String> {
        let mut noticed = HashSet::new();
        for Assignment { place, key, .. } in self.unread.iter().filter(|unread| noticed.insert(&unread.key)) {
            let names = self.known.iter().chain(TUNING.iter().filter(|name| !name.contains('*')));
            let distance = |name: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &key.to_lowercase());
            let nearest = names.min_by_key(|name| distance(name)).unwrap_or(&"");
            let is_garbled = self.is_garbled(key);
            let key = key.escape_debug().to_string();
            if is_garbled {
                self.errors.push(format!("{place}: \"{key}\" is not KEY=VALUE; the nearest key is {nearest}"));
            } else if is_tuning(&key) {
                tracing::warn!("{place}: {key} is ignored: it tunes Apache RocketMQ, and Ogive does not need it");
            } else if distance(nearest) <= key.len() / TYPING_ERROR_SHARE {
                tracing::warn!("{place}: {key} is ignored: the nearest known key is {nearest}");
            } else {
                tracing::warn!("{place}: {key} is ignored: Ogive has no such key");
            }
        }
        if !self.errors.is_empty() {
            bail!(self.errors.join("\nogive: "));
        }
        if !self.own.is_empty() {
            tracing::info!("these keys count, though Apache RocketMQ would ignore them: {}", self.own.join(", "));
        }
        let line = |(key, value): &(_, String)| format!("{key}={}\n", value.replace('\\', "\\\\").replace('\n', "\\n"));
        Ok(self.shown.iter().map(line).collect())
    }

    /// A known key with a stray sign, such as a full-width one for `=`. It may well be one that promises safety. Prose
    /// that has lost its `#` starts otherwise.
    fn is_garbled(&self, key: &str) -> bool {
        let start = key.trim_start_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        !key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            && self.known.iter().any(|name| start.starts_with(&name.to_lowercase()))
    }
}

/// The value, with a notice if it is in doubt.
fn accept<T>(key: &str, written: &Assignment, reading: Reading<T>, kind: &Kind<T>) -> T {
    if let Some(doubt) = reading.doubt {
        let value = (kind.show)(&reading.value);
        tracing::warn!("{}: {} counts as {key}={value}: {doubt}", written.place, written.key);
    }
    reading.value
}
