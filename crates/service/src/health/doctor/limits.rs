//! Where the doctor draws the line.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Result};

/// Where the doctor draws the line. Tools and other nodes send it as text, such as `stuckAfterMs=60000&nowMs=17`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// How long a consumer may take over one message: a minute unless given.
    pub stuck_after: Option<Duration>,
    /// The caller's clock, to compare the node's with.
    pub caller_now_ms: Option<i64>,
}

impl fmt::Display for Limits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pairs = Vec::new();
        if let Some(stuck_after) = self.stuck_after {
            pairs.push(format!("stuckAfterMs={}", stuck_after.as_millis()));
        }
        if let Some(now_ms) = self.caller_now_ms {
            pairs.push(format!("nowMs={now_ms}"));
        }
        formatter.write_str(&pairs.join("&"))
    }
}

impl FromStr for Limits {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut limits = Self::default();
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            let wrong =
                || ErrorKind::Invalid.because(format!("bad parameter: {pair:.100?} is no limit of the doctor's"));
            match pair.split_once('=') {
                Some(("stuckAfterMs", value)) => {
                    limits.stuck_after = Some(Duration::from_millis(value.parse().map_err(|_| wrong())?));
                }
                Some(("nowMs", value)) => limits.caller_now_ms = Some(value.parse().map_err(|_| wrong())?),
                _ => return Err(wrong()),
            }
        }
        Ok(limits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_travel_as_a_query() {
        let limits = Limits { stuck_after: Some(Duration::from_secs(2)), caller_now_ms: Some(-5) };
        assert_eq!(limits.to_string(), "stuckAfterMs=2000&nowMs=-5");
        assert_eq!("stuckAfterMs=2000&nowMs=-5".parse(), Ok(limits));
        assert_eq!("".parse(), Ok(Limits::default()));
        for wrong in ["stuckAfterMs=-1", "nowMs", "other=1"] {
            assert_eq!(wrong.parse::<Limits>().unwrap_err().kind, ErrorKind::Invalid);
        }
    }
}
