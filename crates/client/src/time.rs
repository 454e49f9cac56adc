//! Times as the wire has them: milliseconds since 1970.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A time before 1970 counts as 1970.
pub(crate) fn to_ms(time: SystemTime) -> i64 {
    whole_ms(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// Any producer can put any number in a message, so one that is no time counts as 1970.
pub(crate) fn from_ms(ms: i64) -> SystemTime {
    let Ok(ms) = u64::try_from(ms) else { return UNIX_EPOCH };
    UNIX_EPOCH.checked_add(Duration::from_millis(ms)).unwrap_or(UNIX_EPOCH)
}

pub(crate) fn now_ms() -> i64 {
    to_ms(SystemTime::now())
}

pub(crate) fn whole_ms(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A wait that is short enough to add to an instant.
pub(crate) fn bounded(wait: Duration) -> Duration {
    wait.min(Duration::from_hours(24 * 365))
}
