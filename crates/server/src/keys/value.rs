//! The kinds of value that keys take: how each is parsed, and how it is shown.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use ogive_model::attribute;
use ogive_node::Flush;

/// Stands for a secret where the configuration is shown.
const HIDDEN: &str = "(set)";
const NOT_AN_INTEGER: &str = "Apache RocketMQ would ignore a value that is not a plain whole number";
const MISSPELT: &str = "Apache RocketMQ would ignore a value that is not spelt so";

type Parse<T> = Box<dyn Fn(&str) -> Option<T>>;
/// A text to parse in place of the one that was written, and what was wrong with that one.
pub type Correction = (String, &'static str);

pub struct Kind<T> {
    /// Completes "it must be".
    pub expected: String,
    pub parse: Parse<T>,
    pub show: Box<dyn Fn(&T) -> String>,
    /// Why Apache would not take a text as `parse` does.
    pub doubt: fn(&str) -> Option<&'static str>,
    /// For a text that `parse` refuses, though its meaning is plain.
    pub correct: fn(&str) -> Option<Correction>,
}

impl<T> Kind<T> {
    /// A kind that Apache reads alike, and that nothing corrects.
    pub fn new(
        expected: impl Into<String>,
        parse: impl Fn(&str) -> Option<T> + 'static,
        show: impl Fn(&T) -> String + 'static,
    ) -> Self {
        Self {
            expected: expected.into(),
            parse: Box::new(parse),
            show: Box::new(show),
            doubt: |_| None,
            correct: |_| None,
        }
    }
}

pub fn flag() -> Kind<bool> {
    let parse = |text: &str| text.to_ascii_lowercase().parse().ok();
    Kind { doubt: doubt_of_flag, ..Kind::new("true or false", parse, bool::to_string) }
}

fn doubt_of_flag(text: &str) -> Option<&'static str> {
    let text = text.to_ascii_lowercase();
    if text != "true" && text.contains("true") {
        return Some("Apache RocketMQ would read false, for the space beside the value");
    }
    None
}

pub fn number<T: FromStr + Display + PartialOrd + 'static>(range: RangeInclusive<T>) -> Kind<T> {
    let expected = format!("a whole number from {} to {}", range.start(), range.end());
    let parse = move |text: &str| text.parse().ok().filter(|number| range.contains(number));
    like_java_integer(Kind::new(expected, parse, T::to_string))
}

fn like_java_integer<T>(kind: Kind<T>) -> Kind<T> {
    let correct = |text: &str| Some((product(text)?.to_string(), NOT_AN_INTEGER));
    Kind { doubt: doubt_of_number, correct, ..kind }
}

/// Most of Apache's numbers are Java's `int`.
fn doubt_of_number(text: &str) -> Option<&'static str> {
    match text.parse::<i64>() {
        Ok(number) if i32::try_from(number).is_ok() => None,
        Ok(_) => Some("Apache RocketMQ ignores so large a number for most keys"),
        Err(_) => Some("Apache RocketMQ would ignore a number with a space beside it"),
    }
}

/// A number as it is copied from Java's source, such as `1024 * 1024 * 4` or `30000L`.
fn product(text: &str) -> Option<u64> {
    let mut product = 1_u64;
    for factor in text.split('*').map(str::trim) {
        let factor = factor.strip_suffix('L').unwrap_or(factor);
        product = product.checked_mul(factor.parse().ok()?)?;
    }
    Some(product)
}

/// A size such as `4M` or `4MB`, with the units of Java's flags: powers of two.
fn binary_size(text: &str) -> Option<u64> {
    attribute::parse_size(&format!("{}iB", text.trim_end_matches(['i', 'B', 'b']))).ok()
}

/// Bytes that travel in one frame. Apache takes any number, but its frames end at 16 MiB too.
pub fn bytes_in_frame<const MOST_BYTES: usize>() -> Kind<usize> {
    let correct = |text: &str| {
        let bytes = product(text).or_else(|| binary_size(text))?;
        if bytes > MOST_BYTES as u64 {
            return Some((MOST_BYTES.to_string(), "no more fits the 16 MiB frame that RocketMQ's clients read"));
        }
        Some((bytes.to_string(), NOT_AN_INTEGER))
    };
    Kind { correct, ..number(1..=MOST_BYTES) }
}

/// A share of the disk. It is shown without a value unless it was set.
pub fn optional_percent() -> Kind<Option<u8>> {
    let Kind { expected, parse, doubt, .. } = number(1..=99);
    let parse = move |text: &str| parse(text).map(Some);
    let show = |percent: &Option<u8>| percent.map_or(String::new(), |percent| percent.to_string());
    Kind { doubt, correct: correct_percent, ..Kind::new(expected, parse, show) }
}

/// Apache's JVM properties of the same names take a fraction.
fn correct_percent(text: &str) -> Option<Correction> {
    let number: f64 = text.trim_end_matches('%').trim_end().parse().ok()?;
    let is_fraction = number <= 1.0 && !text.ends_with('%');
    let percent = if is_fraction { number * 100.0 } else { number };
    let percent = percent.round();
    if !(1.0..=100.0).contains(&percent) {
        return None;
    }
    Some((percent.min(99.0).to_string(), "Apache RocketMQ would not read it as this percentage"))
}

fn duration(unit: Duration, unit_name: &str, least: u32) -> Kind<Duration> {
    let parse = move |text: &str| {
        let count: u32 = text.parse().ok()?;
        if count >= least { Some(unit * count) } else { None }
    };
    let show = move |duration: &Duration| (duration.as_millis() / unit.as_millis()).to_string();
    like_java_integer(Kind::new(format!("a whole number of {unit_name}, at least {least}"), parse, show))
}

pub fn millis(least: u32) -> Kind<Duration> {
    duration(Duration::from_millis(1), "milliseconds", least)
}

pub fn seconds(least: u32) -> Kind<Duration> {
    duration(Duration::from_secs(1), "seconds", least)
}

pub fn hours() -> Kind<Duration> {
    duration(Duration::from_hours(1), "hours", 0)
}

/// A number of bytes, with a unit or without.
pub fn size(least_bytes: usize) -> Kind<usize> {
    const MOST_BYTES: u64 = 1 << 50;
    let parse = move |text: &str| {
        let bytes = text.parse().or_else(|_| attribute::parse_size(text)).ok()?;
        if (least_bytes as u64..=MOST_BYTES).contains(&bytes) { usize::try_from(bytes).ok() } else { None }
    };
    let expected = format!("a size such as 1GiB, and at least {}", show_size(least_bytes));
    Kind::new(expected, parse, |bytes| show_size(*bytes))
}

fn show_size(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 30) {
        format!("{}GiB", bytes >> 30)
    } else if bytes.is_multiple_of(1 << 20) {
        format!("{}MiB", bytes >> 20)
    } else {
        bytes.to_string()
    }
}

pub fn name() -> Kind<String> {
    let parse = |text: &str| {
        let is_allowed = |c: char| c.is_alphanumeric() || "%|_-.@".contains(c);
        if text.len() <= 127 && text.chars().all(is_allowed) { Some(text.into()) } else { None }
    };
    Kind::new("a name of up to 127 letters, digits and %|_-.@", parse, String::clone)
}

pub fn path(home: PathBuf) -> Kind<PathBuf> {
    let parse = move |text: &str| parse_path(text, &home);
    let show = |path: &PathBuf| path.display().to_string();
    let doubt = |text: &str| {
        if text.starts_with("~/") { Some("Apache RocketMQ would not take ~ for the home folder") } else { None }
    };
    Kind { doubt, ..Kind::new("one path, with no comma, drive letter or variable", parse, show) }
}

/// Refuses what would quietly become a folder named after a drive, a variable or a quote.
fn parse_path(text: &str, home: &Path) -> Option<PathBuf> {
    let has_drive = matches!(text.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', ..]);
    let has_stray_mark = [",", "\"", "${", " #", "\t#", " //"].iter().any(|mark| text.contains(mark));
    if has_drive || has_stray_mark || text.starts_with(['$', '\'', '“']) {
        return None;
    }
    match Path::new(text).strip_prefix("~") {
        Ok(in_home) => Some(home.join(in_home)),
        Err(_) => Some(text.into()),
    }
}

/// Any text. It is never shown.
pub fn secret() -> Kind<String> {
    let show = |secret: &String| if secret.is_empty() { String::new() } else { HIDDEN.into() };
    Kind::new("any text", |text| Some(text.into()), show)
}

/// One of some words, each of which stands for a value. A default that has no word is shown without a value.
pub fn choice<T: Copy + PartialEq + 'static>(words: &'static [(&'static str, T)]) -> Kind<T> {
    let parse = |text: &str| {
        let (_, value) = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text))?;
        Some(*value)
    };
    let show = |value: &T| match words.iter().find(|(_, known)| known == value) {
        Some((word, _)) => word.to_string(),
        None => String::new(),
    };
    let listed: Vec<_> = words.iter().map(|(word, _)| *word).collect();
    Kind::new(format!("one of {}", listed.join(", ")), parse, show)
}

/// The same for one of Apache's enums, whose words are in capitals.
pub fn constant<T: Copy + PartialEq + 'static>(words: &'static [(&'static str, T)]) -> Kind<T> {
    let doubt = |text: &str| if text.contains(char::is_lowercase) { Some(MISSPELT) } else { None };
    Kind { doubt, ..choice(words) }
}

pub fn flush() -> Kind<Flush> {
    let parse = |text: &str| match text.to_ascii_uppercase().trim_end_matches("_FLUSH") {
        "SYNC" => Some(Flush::Sync),
        "ASYNC" => Some(Flush::Async),
        _ => None,
    };
    let show = |flush: &Flush| match flush {
        Flush::Sync => "SYNC_FLUSH".into(),
        Flush::Async => "ASYNC_FLUSH".into(),
    };
    let doubt = |text: &str| match text.trim_ascii() {
        "SYNC_FLUSH" | "ASYNC_FLUSH" => None,
        _ => Some(MISSPELT),
    };
    Kind { doubt, ..Kind::new("SYNC_FLUSH (sync) or ASYNC_FLUSH (async)", parse, show) }
}

pub fn delay_levels() -> Kind<Vec<Duration>> {
    let parse = |text: &str| {
        let levels = text.split_whitespace().map(str::to_ascii_lowercase);
        levels.map(|level| humantime::parse_duration(&level).ok()).collect()
    };
    let show = |levels: &Vec<Duration>| levels.iter().map(show_delay).collect::<Vec<_>>().join(" ");
    Kind::new("delays separated by spaces, such as 1s 30s 5m 2h 1d", parse, show)
}

/// Shows it in the largest unit that divides it.
fn show_delay(delay: &Duration) -> String {
    let delay_ms = delay.as_millis();
    for (unit_ms, unit) in [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")] {
        if delay_ms.is_multiple_of(unit_ms) {
            return format!("{}{unit}", delay_ms / unit_ms);
        }
    }
    format!("{delay_ms}ms")
}

/// The items of a list that semicolons or commas separate.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([';', ',']).map(str::trim).filter(|item| !item.is_empty())
}
