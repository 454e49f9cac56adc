//! Dates and durations as people type and read them. What could mean two things is refused.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime};
use ogive_client::Position;

const DURATIONS: &str = "write a duration like 90s, 10m, 1h30m or \"2 days\"";
const TIMES: &str = "a time like 14:30, \"tomorrow 09:00\", 2027-03-04, \"2027-03-04 14:30\" or 2027-03-04T14:30+08:00";
const TIMES_AGO: &str = "or how long ago, like 1h";

/// Why a text is no date.
#[derive(Debug, PartialEq)]
enum DateError {
    Unreadable,
    /// It names what could be read in two ways.
    Ambiguous(&'static str),
    /// It says by itself what to do.
    Other(String),
}

impl DateError {
    /// `forms` lists what the option takes, which differs between options.
    fn explain(self, forms: &str) -> String {
        match self {
            Self::Unreadable => format!("write {forms}"),
            Self::Ambiguous(what) => format!("{what} is ambiguous; write {forms}"),
            Self::Other(cause) => cause,
        }
    }

    fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<f64>().is_ok() {
        return Err(format!("a number alone is ambiguous; {DURATIONS}"));
    }
    let span: Span = text.trim().parse().map_err(|_| DURATIONS)?;
    if span.get_years() != 0 || span.get_months() != 0 {
        return Err("months and years differ in length; write days".into());
    }
    let exact = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| DURATIONS)?;
    exact.try_into().map_err(|_| "a duration cannot be negative".into())
}

pub fn date(text: &str) -> Result<SystemTime, String> {
    read_date(text).map_err(|error| error.explain(TIMES))
}

/// A date, or a duration that counts back from now.
pub fn past(text: &str) -> Result<SystemTime, String> {
    read_past(text).map_err(|error| error.explain(&format!("{TIMES}, {TIMES_AGO}")))
}

pub fn position(text: &str) -> Result<Position, String> {
    match text {
        "start" | "beginning" | "earliest" => Ok(Position::First),
        "end" | "now" | "latest" => Ok(Position::End),
        _ => match read_past(text) {
            Ok(time) => Ok(Position::Time(time)),
            Err(error) => Err(error.explain(&format!("start, end, {TIMES}, {TIMES_AGO}"))),
        },
    }
}

fn read_past(text: &str) -> Result<SystemTime, DateError> {
    let text = text.trim();
    let without_sign = text.strip_suffix(" ago").or(text.strip_prefix('-')).unwrap_or(text);
    // 14:30:00 reads as a duration too, and means a time of day.
    if !text.contains(':')
        && let Ok(ago) = duration(without_sign)
    {
        // Nothing was stored before 1970.
        return Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH));
    }
    read_date(text)
}

fn read_date(text: &str) -> Result<SystemTime, DateError> {
    let text = text.trim();
    let Some(later) = text.strip_prefix("in ") else { return date_from(text, &ZonedDateTime::now()) };
    let later = duration(later).map_err(DateError::Other)?;
    SystemTime::now().checked_add(later).ok_or_else(|| DateError::other(DURATIONS))
}

fn date_from(text: &str, now: &ZonedDateTime) -> Result<SystemTime, DateError> {
    let ms = read_timestamp(text, now)?.as_millisecond();
    let ms = u64::try_from(ms).map_err(|_| DateError::other("that is before 1970"))?;
    Ok(UNIX_EPOCH + Duration::from_millis(ms))
}

fn read_timestamp(text: &str, now: &ZonedDateTime) -> Result<Timestamp, DateError> {
    if let Some(seconds) = text.strip_prefix('@') {
        let timestamp = seconds.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
        return timestamp.ok_or_else(|| DateError::other("@ takes seconds since 1970"));
    }
    if text.parse::<f64>().is_ok() {
        return Err(DateError::Ambiguous("a number alone"));
    }
    if let Ok(with_offset) = text.parse::<Timestamp>() {
        return Ok(with_offset);
    }
    if text.contains('[') {
        let with_zone = text.parse::<ZonedDateTime>().map_err(DateError::other)?;
        return Ok(with_zone.timestamp());
    }
    let (first_word, _) = split_day(text);
    if text.contains('/') || first_word.matches('.').count() == 2 {
        return Err(DateError::Ambiguous("the order of day and month"));
    }

    let local = read_local(text, now.date()).ok_or(DateError::Unreadable)?;
    let timestamp = now.time_zone().to_ambiguous_timestamp(local).unambiguous();
    timestamp
        .map_err(|_| DateError::other("a change of the clocks skips or repeats that time; add an offset, like +01:00"))
}

/// The first word and the rest. A day alone means its start.
fn split_day(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, "00:00"))
}

/// Reads a day, a time of day, or both, without a time zone.
fn read_local(text: &str, today: Date) -> Option<DateTime> {
    let (first_word, rest) = split_day(text);
    if let Some(day) = read_day(first_word, today) {
        return Some(day.to_datetime(time_of_day(rest)?));
    }
    if let Ok(both) = text.parse() {
        return Some(both);
    }
    Some(today.to_datetime(time_of_day(text)?))
}

fn read_day(word: &str, today: Date) -> Option<Date> {
    match word.to_lowercase().as_str() {
        "yesterday" => today.yesterday().ok(),
        "today" => Some(today),
        "tomorrow" => today.tomorrow().ok(),
        // The parser would also take a date with a time behind it, and drop that time.
        _ if word.len() == "2027-03-04".len() => word.parse().ok(),
        _ => None,
    }
}

/// Reads `14:30`, `9:30`, `9am` or `2:30 pm`.
fn time_of_day(text: &str) -> Option<Time> {
    // The parser would drop an offset without a word.
    if text.contains(['+', '-']) {
        return None;
    }
    let text = text.replace(' ', "").to_uppercase();
    for twelve_hours in ["%I%p", "%I:%M%p"] {
        if let Ok(time) = Time::strptime(twelve_hours, &text) {
            return Some(time);
        }
    }

    // 9 or 1430 alone could be anything.
    let hour_digits = text.find(':')?;
    let padding = if hour_digits == 1 { "0" } else { "" };
    format!("{padding}{text}").parse().ok()
}

/// A message can claim any time, and one beyond the calendar shows as the last.
fn timestamp(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or(Timestamp::MAX)
}

/// The time in this machine's time zone, in a form that [`date`] reads.
pub fn local(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

pub fn utc(time: SystemTime) -> String {
    format!("{:.3}", timestamp(time))
}

/// The duration in its two largest units.
pub fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// It is zero for a time in the future, which another machine's clock can give.
pub fn since(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_berlin(text: &str) -> Result<String, DateError> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        date_from(text, &"2027-01-10T12:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone)).map(utc)
    }

    #[test]
    fn dates_are_local_unless_they_say_otherwise() {
        let cases = [
            ("14:30", "2027-01-10T13:30:00"),
            ("tomorrow 9:00", "2027-01-11T08:00:00"),
            ("tomorrow 5pm", "2027-01-11T16:00:00"),
            ("12:30 AM", "2027-01-09T23:30:00"),
            ("yesterday", "2027-01-08T23:00:00"),
            ("2027-07-01", "2027-06-30T22:00:00"),
            ("2027-03-04 9:30:05.000", "2027-03-04T08:30:05"),
            ("2027-03-04T14:30", "2027-03-04T13:30:00"),
            ("2027-03-04 14:30+08:00", "2027-03-04T06:30:00"),
            ("@1800000000", "2027-01-15T08:00:00"),
        ];
        for (typed, meant) in cases {
            assert_eq!(in_berlin(typed), Ok(format!("{meant}.000Z")), "{typed}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for typed in [
            "03/04/2027",
            "3.4.2027",
            "1430",
            "20270304",
            "2027-03-28 02:30",
            "2027-10-31 02:30",
            "14:30+08:00",
            "",
            "soon",
            "tomorrow 10",
        ] {
            assert!(in_berlin(typed).is_err(), "{typed}");
        }
        for typed in ["10", "1 month", "1M", "-5m", "1:30", ""] {
            assert!(duration(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_refusal_lists_the_forms_that_its_option_takes() {
        let times = "a time like 14:30, \"tomorrow 09:00\", 2027-03-04, \"2027-03-04 14:30\" or 2027-03-04T14:30+08:00";
        assert_eq!(date("soon"), Err(format!("write {times}")));
        assert_eq!(past("10"), Err(format!("a number alone is ambiguous; write {times}, or how long ago, like 1h")));
        assert_eq!(position("soon"), Err(format!("write start, end, {times}, or how long ago, like 1h")));
        assert_eq!(position("@soon"), Err("@ takes seconds since 1970".into()));
    }

    #[test]
    fn durations_take_any_unit_up_to_weeks() {
        let seconds = ["90s", "1h30m", "1.5h", "2 days", "1w"].map(|typed| duration(typed).unwrap().as_secs());
        assert_eq!(seconds, [90, 5400, 5400, 172_800, 604_800]);
    }
}
