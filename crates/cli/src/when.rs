//! Dates and durations as people type and read them. What could mean two things is refused.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime};
use ogive_client::Position;

const DURATIONS: &str = "write a duration like 90s, 10m, 1h30m or \"2 days\"";
const DATES: &str =
    "write a time like 14:30, \"tomorrow 09:00\", 2027-03-04, \"2027-03-04 14:30\" or 2027-03-04T14:30+08:00";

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
    match text.trim().strip_prefix("in ") {
        Some(later) => SystemTime::now().checked_add(duration(later)?).ok_or_else(|| DURATIONS.into()),
        None => date_from(text.trim(), &ZonedDateTime::now()),
    }
}

/// A date, or a duration that counts back from now.
pub fn past(text: &str) -> Result<SystemTime, String> {
    let text = text.trim();
    match duration(text.strip_suffix(" ago").or(text.strip_prefix('-')).unwrap_or(text)) {
        // 14:30:00 reads as a duration too, and means a time of day.
        Ok(ago) if !text.contains(':') => Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH)),
        _ => date(text).map_err(|cause| cause.replace(DATES, &format!("{DATES}, or how long ago, like 1h"))),
    }
}

pub fn position(text: &str) -> Result<Position, String> {
    match text {
        "start" | "beginning" | "earliest" => Ok(Position::First),
        "end" | "now" | "latest" => Ok(Position::End),
        _ => past(text).map(Position::Time).map_err(|cause| cause.replace("write a time", "write start, end, a time")),
    }
}

/// `14:30`, `9:30`, `9am` or `2:30 pm`.
fn time_of_day(text: &str) -> Option<Time> {
    let text = text.replace(' ', "").to_uppercase();
    let twelve_hours = ["%I%p", "%I:%M%p"].iter().find_map(|format| Time::strptime(format, &text).ok());
    // 9 or 1430 alone could be anything.
    let padded = text.find(':').map(|colon| format!("{}{text}", if colon == 1 { "0" } else { "" }));
    twelve_hours.or_else(|| padded?.parse().ok())
}

fn date_from(text: &str, now: &ZonedDateTime) -> Result<SystemTime, String> {
    let (word, rest) = text.split_once(' ').unwrap_or((text, "00:00"));
    let day = match word.to_lowercase().as_str() {
        "yesterday" => now.date().yesterday().ok(),
        "today" => Some(now.date()),
        "tomorrow" => now.date().tomorrow().ok(),
        _ => None,
    };
    let instant = if let Some(seconds) = text.strip_prefix('@') {
        seconds
            .parse()
            .ok()
            .and_then(|seconds| Timestamp::from_second(seconds).ok())
            .ok_or("@ takes seconds since 1970")?
    } else if text.parse::<f64>().is_ok() {
        return Err(format!("a number alone is ambiguous; {DATES}"));
    } else if let Ok(instant) = text.parse::<Timestamp>() {
        instant
    } else if text.contains('[') {
        text.parse::<ZonedDateTime>().map_err(|error| error.to_string())?.timestamp()
    } else if text.contains('/') || word.matches('.').count() == 2 {
        return Err(format!("the order of day and month is ambiguous; {DATES}"));
    } else {
        let plain = |text: &str| Some(text).filter(|text| !text.contains(['+', '-'])).and_then(time_of_day);
        let civil: Option<DateTime> = match day.or_else(|| word.parse::<Date>().ok().filter(|_| word.len() == 10)) {
            Some(day) => plain(rest).map(|time| day.to_datetime(time)),
            None => text.parse().ok().or_else(|| plain(text).map(|time| now.date().to_datetime(time))),
        };
        let local = now.time_zone().to_ambiguous_timestamp(civil.ok_or(DATES)?).unambiguous();
        local.map_err(|_| "a change of the clocks skips or repeats that time; add an offset, like +01:00")?
    };
    u64::try_from(instant.as_millisecond())
        .map(|ms| UNIX_EPOCH + Duration::from_millis(ms))
        .map_err(|_| "that is before 1970".into())
}

fn timestamp(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or(Timestamp::MAX)
}

/// In this machine's time zone, in a form that [`date`] reads.
pub fn local(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

pub fn utc(time: SystemTime) -> String {
    format!("{:.3}", timestamp(time))
}

/// In its two largest units.
pub fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn since(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_berlin(text: &str) -> Result<String, String> {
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
    fn durations_take_any_unit_up_to_weeks() {
        let seconds = ["90s", "1h30m", "1.5h", "2 days", "1w"].map(|typed| duration(typed).unwrap().as_secs());
        assert_eq!(seconds, [90, 5400, 5400, 172_800, 604_800]);
    }
}
