//! Matches what was written to the keys that exist, and accounts for the rest.
//!
//! A notice is one sentence that begins with its place, as a compiler's does, and so it has no fields.

pub mod address;
mod names;
pub mod reading;
pub mod value;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail};

use self::reading::Reading;
use self::value::Kind;
use crate::files::{Assignment, Origin, text};

/// An unknown key is taken for a misspelt one if at most one letter in so many differs.
const TYPING_ERROR_SHARE: usize = 3;
/// Stands for the place of a mistake that no single line has made.
const NO_PLACE: &str = "the configuration";

pub struct Keys {
    /// What `~` stands for in a path.
    home: PathBuf,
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
    pub fn new(assignments: Vec<Assignment>, home: PathBuf) -> Self {
        Self {
            home,
            unread: assignments,
            known: Vec::new(),
            places: Vec::new(),
            own: Vec::new(),
            shown: Vec::new(),
            errors: Vec::new(),
        }
    }

    /// Adds assignments that count less than all others.
    pub fn add_weakest(&mut self, assignments: impl IntoIterator<Item = Assignment>) {
        self.unread.splice(..0, assignments);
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

    /// The same for a path.
    pub fn read_path(&mut self, key: &'static str, path: &mut PathBuf) {
        self.read(key, path, value::path(self.home.clone()));
    }

    /// Reads a key that has no setting of its own. Its value is `default` unless it is assigned.
    pub fn value<T>(&mut self, key: &'static str, default: T, kind: Kind<T>) -> T {
        let mut value = default;
        self.read(key, &mut value, kind);
        value
    }

    /// Reads a key that says when a message is given up. An assignment that Apache might not take was perhaps never
    /// tried, so it does not count if it `is_sooner` than what counts without it.
    pub fn read_lifetime<T>(
        &mut self,
        key: &'static str,
        setting: &mut T,
        kind: Kind<T>,
        is_sooner: fn(&T, &T) -> bool,
    ) {
        let assignments = self.take(key);
        let is_certain = |written| Reading::of(key, written, &kind).is_some_and(|reading| reading.doubt.is_none());
        let overridden = assignments.iter().rposition(is_certain).unwrap_or(0);
        for written in assignments.iter().skip(overridden) {
            let Some(reading) = self.interpret(key, written, &kind) else { continue };
            if let Some(doubt) = reading.doubt
                && is_sooner(&reading.value, setting)
            {
                let exact = format!("{key}={} ({})", (kind.show)(&reading.value), kind.expected);
                self.ignore_as_unsafe(written, doubt, &exact);
            } else {
                *setting = accept(key, written, reading, &kind);
            }
        }
        self.shown.push((key, (kind.show)(setting)));
    }

    /// Refuses a key that promises something that Ogive does not give, unless it has the `harmless` value.
    pub fn refuse(&mut self, key: &'static str, harmless: Option<&str>, lacking: &str) {
        if let Some(Assignment { place, value, .. }) = self.take(key).pop()
            && !harmless.is_some_and(|harmless| harmless.eq_ignore_ascii_case(reading::bare(&value)))
        {
            self.errors.push(format!("{place}: {key}={value} is not supported: this Ogive has no {lacking}"));
        }
        self.shown.push((key, harmless.unwrap_or("").into()));
    }

    /// Gives a notice for a key that is known, and has no effect here.
    pub fn ignore(&mut self, key: &'static str, why: &str) {
        if let Some(Assignment { place, .. }) = self.take(key).pop() {
            tracing::warn!("{place}: {key} is ignored: {why}");
        }
    }

    /// Whether a key that has been read was given a value.
    pub fn is_set(&self, key: &str) -> bool {
        self.place(key).is_some()
    }

    /// Says that a key which has been read counts as `value`, whatever was written.
    pub fn overrule(&mut self, key: &'static str, value: &str, why: &str) {
        tracing::warn!("{}: {key} counts as {value}: {why}", self.place(key).unwrap_or(NO_PLACE));
        for (_, shown) in self.shown.iter_mut().filter(|(read, _)| *read == key) {
            *shown = value.into();
        }
    }

    /// Refuses a key whose value, given or by default, does not go with others.
    pub fn contradiction(&mut self, key: &str, why: &str) {
        let last_place = self.places.last().map(|(_, place)| place.as_str());
        let place = self.place(key).or(last_place).unwrap_or(NO_PLACE);
        self.errors.push(format!("{place}: {key} is wrong: {why}"));
    }

    /// Gives one notice for each key that was not read, and returns the configuration as it counts.
    pub fn finish(mut self) -> Result<String> {
        let unread = std::mem::take(&mut self.unread);
        let mut noticed = HashSet::new();
        for assignment in &unread {
            if noticed.insert(&assignment.key) {
                self.account_for(assignment);
            }
        }
        if !self.errors.is_empty() {
            bail!(self.errors.join("\nogive: "));
        }
        if !self.own.is_empty() {
            tracing::info!("these keys count, though Apache RocketMQ would ignore them: {}", self.own.join(", "));
        }
        Ok(self.shown.iter().map(|(key, value)| line(key, value)).collect())
    }

    /// The assignments to a key in any letter case, the strongest last. One without a value ends those before it.
    fn take(&mut self, key: &'static str) -> Vec<Assignment> {
        self.known.push(key);
        let mut all: Vec<_> = self.unread.extract_if(.., |written| written.key.eq_ignore_ascii_case(key)).collect();
        let Some(last) = all.last() else { return all };
        if last.origin != Origin::Argument && all.iter().any(|written| written.origin == Origin::Argument) {
            tracing::warn!("the bare argument for {key} is ignored, as in Apache RocketMQ: {} sets it", last.place);
        }
        if last.has_no_value() {
            tracing::warn!("{}: {key} has no value, so its default counts", last.place);
            return Vec::new();
        }

        self.places.push((key, last.place.clone()));
        if last.origin == Origin::File && names::is_own(key) {
            self.own.push(key);
        }
        match all.iter().rposition(Assignment::has_no_value) {
            Some(empty) => all.split_off(empty + 1),
            None => all,
        }
    }

    fn place(&self, key: &str) -> Option<&str> {
        let (_, place) = self.places.iter().find(|(read, _)| *read == key)?;
        Some(place)
    }

    /// What an assignment means. If it means nothing, that is noted as an error.
    fn interpret<T>(&mut self, key: &str, written: &Assignment, kind: &Kind<T>) -> Option<Reading<T>> {
        let Assignment { place, value, .. } = written;
        let reading = Reading::of(key, written, kind);
        let is_unreadable = match &reading {
            Some(reading) => reading.is_unreadable,
            None => text::is_unreadable(reading::bare(value)),
        };
        if is_unreadable {
            self.errors.push(format!("{place}: {key} {}", text::IS_UNREADABLE));
            return None;
        }
        if reading.is_none() {
            self.errors.push(format!("{place}: {key} is {value:?}, but must be {}", kind.expected));
        }
        reading
    }

    /// A request is refused for it, since its sender does not see the log.
    fn ignore_as_unsafe(&mut self, written: &Assignment, doubt: &str, exact: &str) {
        let Assignment { place, key, value, .. } = written;
        let notice = format!(
            "{place}: {key}={value} is ignored, since it could lose messages: {doubt}. If it is meant, write exactly \
             {exact}"
        );
        if written.origin == Origin::Request {
            self.errors.push(notice);
        } else {
            tracing::warn!("{notice}");
        }
    }

    /// Says what becomes of an assignment to a key that was not read.
    fn account_for(&mut self, Assignment { place, key, .. }: &Assignment) {
        let (distance, nearest) = self.nearest_key(key);
        let is_garbled = self.is_garbled(key);
        let key = key.escape_debug().to_string();
        if is_garbled {
            self.errors.push(format!("{place}: \"{key}\" is not KEY=VALUE; the nearest key is {nearest}"));
        } else if names::is_tuning(&key) {
            tracing::warn!("{place}: {key} is ignored: it tunes Apache RocketMQ, and Ogive does not need it");
        } else if distance <= key.len() / TYPING_ERROR_SHARE {
            tracing::warn!("{place}: {key} is ignored: the nearest known key is {nearest}");
        } else {
            tracing::warn!("{place}: {key} is ignored: Ogive has no such key");
        }
    }

    /// How many letters differ from the most similar key, and that key.
    #[expect(clippy::expect_used, reason = "the list of tuning keys is not empty")]
    fn nearest_key(&self, key: &str) -> (usize, &'static str) {
        let key = key.to_lowercase();
        let names = self.known.iter().copied().chain(names::exact_tuning_keys());
        let distances = names.map(|name| (strsim::damerau_levenshtein(&name.to_lowercase(), &key), name));
        distances.min_by_key(|(distance, _)| *distance).expect("there are keys")
    }

    /// Whether it is a known key with a stray sign, such as a full-width one for `=`. It may well be one that promises
    /// safety. Prose that has lost its `#` starts otherwise.
    fn is_garbled(&self, key: &str) -> bool {
        let has_stray_sign = !key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let start = key.trim_start_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        has_stray_sign && self.known.iter().any(|name| start.starts_with(&name.to_lowercase()))
    }
}

/// A line of a properties file that reads as this key and value.
pub fn line(key: &str, value: &str) -> String {
    let value = value.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r");
    format!("{key}={value}\n")
}

/// Whether such a line sets `key`, in any letter case.
pub fn is_line_of(line: &str, key: &str) -> bool {
    line.split_once('=').is_some_and(|(name, _)| name.eq_ignore_ascii_case(key))
}

/// The value, with a notice if it is in doubt.
fn accept<T>(key: &str, written: &Assignment, reading: Reading<T>, kind: &Kind<T>) -> T {
    if let Some(doubt) = reading.doubt {
        let value = (kind.show)(&reading.value);
        tracing::warn!("{}: {} counts as {key}={value}: {doubt}", written.place, written.key);
    }
    reading.value
}
