//! Matches what was written to the keys that exist, and accounts for the rest.

use std::fmt::Write;

use anyhow::{Result, bail};

use super::Assignment;
use super::value::Kind;

/// Keys that tune what Ogive does not have: thread pools, mapped files, and "system busy". `*` stands for any text.
const TUNING: &[&str] = &[
    "*ThreadPoolNums",
    "*ThreadPoolQueueCapacity",
    "*ThreadPoolQueueSize",
    "server*Threads",
    "client*Threads",
    "*SemaphoreValue",
    "*Socket*",
    "useEpollNativeSelector",
    "useReentrantLockWhenPutMessage",
    "waitTimeMillsIn*",
    "osPageCacheBusyTimeOutMills",
    "brokerFastFailureEnable",
    "transientStorePool*",
    "warmMapedFileEnable",
    "transferMsgByHeap",
    "*LeastPages",
    "*ThoroughInterval",
    "flushIntervalConsumeQueue",
    "maxTransfer*OnMessageInDisk",
    "mappedFileSizeConsumeQueue",
    "mapedFileSize*",
    "maxHashSlotNum",
    "maxIndexNum",
    "storeType",
    "*edFileInterval*",
    "storePathConsumeQueue",
    "storePathIndex",
    "storeCheckpoint",
    "abortFile",
    "deleteWhen",
    "diskMaxUsedSpaceRatio",
    "timerPrecisionMs",
    "checkTransactionMessageEnable",
    "rocketmqHome",
    "configStorePath",
];

fn is_tuning(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    TUNING.iter().any(|pattern| {
        let pattern = pattern.to_ascii_lowercase();
        let mut parts = pattern.split('*');
        let rest = parts.next().and_then(|first| key.strip_prefix(first));
        let rest = parts.fold(rest, |rest, part| Some(rest?.rsplit_once(part)?.1));
        rest == Some("")
    })
}

/// Names two habits from other formats, which in a properties file become part of the value.
fn hint(value: &str) -> &'static str {
    if value.contains('#') || value.contains(" //") {
        " (a comment needs a line of its own)"
    } else if value.starts_with(['"', '\'', '“']) {
        " (a value takes no quotes)"
    } else {
        ""
    }
}

pub struct Keys {
    unread: Vec<Assignment>,
    known: Vec<&'static str>,
    /// Where each key that was read was written.
    places: Vec<(&'static str, String)>,
    /// Every key that was read, with the value that counts.
    shown: String,
    errors: Vec<String>,
}

impl Keys {
    pub fn new(assignments: Vec<Assignment>) -> Self {
        Self { unread: assignments, known: Vec::new(), places: Vec::new(), shown: String::new(), errors: Vec::new() }
    }

    /// The last assignment counts, whatever its letter case. An empty value is none.
    fn take(&mut self, key: &'static str) -> Option<Assignment> {
        self.known.push(key);
        let last = self.unread.extract_if(.., |written| written.key.eq_ignore_ascii_case(key)).last()?;
        if last.value.is_empty() {
            tracing::warn!("{}: {key} has no value, so its default counts", last.place);
            return None;
        }
        self.places.push((key, last.place.clone()));
        Some(last)
    }

    fn show(&mut self, key: &str, value: &str) {
        _ = writeln!(self.shown, "{key}={}", value.replace('\\', "\\\\").replace('\n', "\\n"));
    }

    /// Sets `setting` from its key, if that was written.
    pub fn read<T>(&mut self, key: &'static str, setting: &mut T, kind: Kind<T>) {
        if let Some(Assignment { place, value, .. }) = self.take(key) {
            match (kind.read)(&value) {
                Some(value) => *setting = value,
                None => {
                    self.errors.push(format!(
                        "{place}: {key} is {value:?}, but must be {}{}",
                        kind.expected,
                        hint(&value)
                    ));
                }
            }
        }
        self.show(key, &(kind.show)(setting));
    }

    /// A key that promises something that Ogive does not give, unless it has one of the `harmless` values.
    pub fn refuse(&mut self, key: &'static str, harmless: &[&str], lacking: &str) {
        let written =
            self.take(key).filter(|written| !harmless.iter().any(|value| value.eq_ignore_ascii_case(&written.value)));
        if let Some(Assignment { place, value, .. }) = written {
            let hint = hint(&value);
            self.errors.push(format!("{place}: {key}={value} is not supported: this Ogive has no {lacking}{hint}"));
        }
        self.show(key, harmless.first().unwrap_or(&""));
    }

    /// Adds assignments that count less than all others.
    pub fn underlay(&mut self, assignments: impl IntoIterator<Item = Assignment>) {
        self.unread.splice(..0, assignments);
    }

    /// Refuses a key whose value, given or by default, does not go with others.
    pub fn contradiction(&mut self, key: &str, why: &str) {
        let place = self.places.iter().find(|(read, _)| *read == key).or(self.places.last());
        self.errors.push(format!("{}: {key} is wrong: {why}", place.map_or("the configuration", |(_, place)| place)));
    }

    /// A key that is known, and has no effect here.
    pub fn ignore(&mut self, key: &'static str, why: &str) {
        if let Some(Assignment { place, .. }) = self.take(key) {
            tracing::warn!("{place}: {key} is ignored: {why}");
        }
    }

    /// Gives one notice for each key that was not read, and returns the configuration as it counts.
    pub fn finish(mut self) -> Result<String> {
        let mut noticed = std::collections::HashSet::new();
        for Assignment { place, key, .. } in self.unread.iter().filter(|unread| noticed.insert(&unread.key)) {
            let names = self.known.iter().chain(TUNING.iter().filter(|name| !name.contains('*')));
            let nearest =
                names.min_by_key(|name| strsim::damerau_levenshtein(&name.to_lowercase(), &key.to_lowercase()));
            let (nearest, key) = (nearest.unwrap_or(&""), key.escape_debug().to_string());
            // Such as a full-width sign for `=`. It may well hide a key that promises safety.
            if !key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
                && self.known.iter().any(|name| key.to_lowercase().contains(&name.to_lowercase()))
            {
                self.errors.push(format!("{place}: \"{key}\" is not KEY=VALUE; the nearest key is {nearest}"));
            } else if is_tuning(&key) {
                tracing::warn!("{place}: {key} is ignored: it tunes Apache RocketMQ, and Ogive does not need it");
            } else {
                tracing::warn!("{place}: {key} is ignored: the nearest known key is {nearest}");
            }
        }
        if !self.errors.is_empty() {
            bail!(self.errors.join("\nogive: "));
        }
        Ok(self.shown)
    }
}
