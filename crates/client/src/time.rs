//! Times as the wire has them: milliseconds since 1970.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) fn to_ms(time: SystemTime) -> i64 {
    whole_ms(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn from_ms(ms: i64) -> SystemTime {
    UNIX_EPOCH.checked_add(Duration::from_millis(ms.try_into().unwrap_or(0))).unwrap_or(UNIX_EPOCH)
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
