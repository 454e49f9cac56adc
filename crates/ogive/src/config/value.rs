//! The kinds of value that keys take: how each is read, and how it is shown.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use ogive_broker::Flush;
use ogive_protocol::attribute;

use crate::host;

/// Stands for a secret where the configuration is shown.
pub const HIDDEN: &str = "(set)";

type Read<T> = Box<dyn Fn(&str) -> Option<T>>;

pub struct Kind<T> {
    /// Completes "it must be".
    pub expected: String,
    pub read: Read<T>,
    pub show: Box<dyn Fn(&T) -> String>,
    /// Why Apache would not take a text as `read` does.
    pub doubt: fn(&str) -> Option<&'static str>,
    /// For a text that `read` refuses, though its meaning is plain: one that it takes, and what was wrong.
    pub mend: fn(&str) -> Option<(String, &'static str)>,
}

pub fn kind<T>(
    expected: impl Into<String>,
    read: impl Fn(&str) -> Option<T> + 'static,
    show: impl Fn(&T) -> String + 'static,
) -> Kind<T> {
    Kind { expected: expected.into(), read: Box::new(read), show: Box::new(show), doubt: |_| None, mend: |_| None }
}

pub fn flag() -> Kind<bool> {
    let doubt = |text: &str| {
        let is_padded = !text.eq_ignore_ascii_case("true") && text.to_ascii_lowercase().contains("true");
        is_padded.then_some("Apache RocketMQ would read false, for the space beside the value")
    };
    Kind { doubt, ..kind("true or false", |text| text.to_ascii_lowercase().parse().ok(), bool::to_string) }
}

const NOT_AN_INTEGER: &str = "Apache RocketMQ would ignore a value that is not a plain whole number";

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
    text.split('*').try_fold(1_u64, |product, factor| {
        let factor = factor.trim();
        product.checked_mul(factor.strip_suffix('L').unwrap_or(factor).parse().ok()?)
    })
}

/// A size such as `4M` or `4MB`, with the units of Java's flags: powers of two.
fn binary_size(text: &str) -> Option<u64> {
    attribute::parse_size(&format!("{}iB", text.trim_end_matches(['i', 'B', 'b']))).ok()
}

fn integer<T>(kind: Kind<T>) -> Kind<T> {
    Kind { doubt: doubt_of_number, mend: |text| Some((product(text)?.to_string(), NOT_AN_INTEGER)), ..kind }
}

pub fn number<T: FromStr + Display + PartialOrd + 'static>(range: RangeInclusive<T>) -> Kind<T> {
    let expected = format!("a whole number from {} to {}", range.start(), range.end());
    integer(kind(expected, move |text| text.parse().ok().filter(|number| range.contains(number)), T::to_string))
}

/// Bytes that travel in one frame. Apache takes any number, but its frames end at 16 MiB too.
pub fn frame_share<const MOST_BYTES: usize>() -> Kind<usize> {
    let mend = |text: &str| match product(text).or_else(|| binary_size(text))? {
        bytes if bytes > MOST_BYTES as u64 => {
            Some((MOST_BYTES.to_string(), "no more fits the 16 MiB frame that RocketMQ's clients read"))
        }
        bytes => Some((bytes.to_string(), NOT_AN_INTEGER)),
    };
    Kind { mend, ..number(1..=MOST_BYTES) }
}

/// A share of the disk. Is shown without a value unless it was set.
pub fn optional_percent() -> Kind<Option<u8>> {
    let Kind { expected, read, doubt, .. } = number(1..=99);
    let show = |percent: &Option<u8>| percent.map_or(String::new(), |percent| percent.to_string());
    // Apache's JVM properties of the same names take a fraction.
    let mend = |text: &str| {
        let number: f64 = text.trim_end_matches('%').trim_end().parse().ok()?;
        let is_fraction = number <= 1.0 && !text.ends_with('%');
        let percent = if is_fraction { number * 100.0 } else { number }.round();
        let why = "Apache RocketMQ would not read it as this percentage";
        (1.0..=100.0).contains(&percent).then(|| (percent.min(99.0).to_string(), why))
    };
    Kind { doubt, mend, ..kind(expected, move |text| read(text).map(Some), show) }
}

fn duration(unit: Duration, unit_name: &str, least: u32) -> Kind<Duration> {
    let read = move |text: &str| text.parse().ok().filter(|count| *count >= least).map(|count: u32| unit * count);
    let show = move |duration: &Duration| (duration.as_millis() / unit.as_millis()).to_string();
    integer(kind(format!("a whole number of {unit_name}, at least {least}"), read, show))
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
    let read = move |text: &str| {
        let bytes = text.parse().or_else(|_| attribute::parse_size(text)).ok().filter(|bytes| *bytes <= MOST_BYTES)?;
        usize::try_from(bytes).ok().filter(|bytes| *bytes >= least_bytes)
    };
    let show = |bytes: &usize| match bytes {
        _ if bytes.is_multiple_of(1 << 30) => format!("{}GiB", bytes >> 30),
        _ if bytes.is_multiple_of(1 << 20) => format!("{}MiB", bytes >> 20),
        _ => bytes.to_string(),
    };
    kind(format!("a size such as 1GiB, and at least {}", show(&least_bytes)), read, show)
}

pub fn name() -> Kind<String> {
    let allowed = |c: char| c.is_alphanumeric() || "%|_-.@".contains(c);
    let read = move |text: &str| (text.len() <= 127 && text.chars().all(allowed)).then(|| text.into());
    kind("a name of up to 127 letters, digits and %|_-.@", read, String::clone)
}

/// Refuses what would quietly become a folder named after a drive, a variable or a quote.
pub fn path() -> Kind<PathBuf> {
    let read = |text: &str| {
        let has_drive = matches!(text.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', ..]);
        let stray = text.starts_with(['$', '\'', '“'])
            || [",", "\"", "${", " #", "\t#", " //"].iter().any(|mark| text.contains(mark));
        let in_home = Path::new(text).strip_prefix("~").map(|rest| host::home().join(rest));
        (!has_drive && !stray).then(|| in_home.unwrap_or(text.into()))
    };
    let doubt = |text: &str| text.starts_with("~/").then_some("Apache RocketMQ would not take ~ for the home folder");
    let show = |path: &PathBuf| path.display().to_string();
    Kind { doubt, ..kind("one path, with no comma, drive letter or variable", read, show) }
}

/// Is never shown.
pub fn secret() -> Kind<String> {
    kind("any text", |text| Some(text.into()), |secret: &String| if secret.is_empty() { "" } else { HIDDEN }.into())
}

/// One of some words, each of which stands for a value.
pub fn choice<T: Copy + PartialEq + 'static>(words: &'static [(&'static str, T)]) -> Kind<T> {
    let read = |text: &str| words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
    let show = |value: &T| words.iter().find(|(_, known)| known == value).map_or("", |(word, _)| word).into();
    kind(format!("one of {}", words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ")), read, show)
}

/// The same for one of Apache's enums, whose words are in capitals.
pub fn constant<T: Copy + PartialEq + 'static>(words: &'static [(&'static str, T)]) -> Kind<T> {
    Kind { doubt: |text| text.contains(char::is_lowercase).then_some(MISSPELT), ..choice(words) }
}

const MISSPELT: &str = "Apache RocketMQ would ignore a value that is not spelt so";

pub fn flush() -> Kind<Flush> {
    let read = |text: &str| match text.to_ascii_uppercase().trim_end_matches("_FLUSH") {
        "SYNC" => Some(Flush::Sync),
        "ASYNC" => Some(Flush::Async),
        _ => None,
    };
    let show = |flush: &Flush| if *flush == Flush::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" }.into();
    let doubt = |text: &str| (!["SYNC_FLUSH", "ASYNC_FLUSH"].contains(&text.trim_ascii())).then_some(MISSPELT);
    Kind { doubt, ..kind("SYNC_FLUSH (sync) or ASYNC_FLUSH (async)", read, show) }
}

pub fn delay_levels() -> Kind<Vec<Duration>> {
    let show_one = |level: &Duration| {
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")].into_iter();
        let (unit, name) =
            units.into_iter().find(|(unit, _)| level.as_millis().is_multiple_of(*unit)).unwrap_or((1, "ms"));
        format!("{}{name}", level.as_millis() / unit)
    };
    kind(
        "delays separated by spaces, such as 1s 30s 5m 2h 1d",
        |text| {
            text.split_whitespace().map(|level| humantime::parse_duration(&level.to_ascii_lowercase()).ok()).collect()
        },
        move |levels: &Vec<Duration>| levels.iter().map(show_one).collect::<Vec<_>>().join(" "),
    )
}

pub fn ip() -> Kind<IpAddr> {
    let read = |text: &str| {
        if text == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { text.trim_matches(['[', ']']).parse().ok() }
    };
    kind("an IP address without a port, which listenPort sets", read, IpAddr::to_string)
}

fn port_to_reach(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}

/// A host and perhaps a port. An IPv6 address takes brackets before a port.
fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some((ip.to_string(), None));
    }
    let (host, port) =
        text.rsplit_once(':').map_or(Some((text, None)), |(host, port)| Some((host, Some(port_to_reach(port)?))))?;
    let host = host.trim_matches(['[', ']']);
    let is_name = host.contains(|c: char| c.is_ascii_alphabetic())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    (is_name || host.parse::<IpAddr>().is_ok()).then(|| (host.into(), port))
}

pub fn advertised() -> Kind<Option<(String, Option<u16>)>> {
    let reachable = |(host, _): &(String, _)| !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let read = move |text: &str| host_and_port(text).filter(reachable).map(Some);
    let show = |address: &Option<(String, _)>| address.as_ref().map(|(host, _)| host.clone()).unwrap_or_default();
    let mend = |text: &str| {
        (text == "0.0.0.0").then(|| ("127.0.0.1".into(), "a client that is told 0.0.0.0 connects to its own machine"))
    };
    Kind { mend, ..kind("a host name or an IP address that clients can reach", read, show) }
}

pub fn addresses() -> Kind<Vec<String>> {
    let one = |text: &str| host_and_port(text).and_then(|(host, port)| Some(format!("{host}:{}", port?)));
    // RocketMQ writes IPv6 without brackets, even before a port.
    let bare = |text: &str| {
        text.rsplit_once(':')
            .and_then(|(ip, port)| Some(format!("{}:{}", ip.parse::<IpAddr>().ok()?, port_to_reach(port)?)))
    };
    let read = move |text: &str| {
        text.split([';', ','])
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .map(|text| bare(text).or(one(text)))
            .collect()
    };
    kind("HOST:PORT addresses separated by ;", read, |addresses: &Vec<String>| addresses.join(";"))
}

/// A port that is opened only if it is set.
pub fn optional_port() -> Kind<Option<u16>> {
    let show = |port: &Option<u16>| port.map_or("off".into(), |port| port.to_string());
    let read = |text: &str| if text.eq_ignore_ascii_case("off") { Some(None) } else { text.parse().ok().map(Some) };
    kind("a port from 0 to 65535, or off", read, show)
}
