//! The properties that delay a message, and when they make it due.

use ogive_model::message::property;
use ogive_model::{ErrorKind, Result, ensure};
use ogive_node::{Settings, clock};

/// Firing removes these. If the message were sent on they would delay it again, and outrank a time that is set anew.
const RELATIVE_DELAYS: [(&str, &str); 3] =
    [(property::DELAY_LEVEL, ""), (property::DELAY_SECONDS, ""), (property::DELAY_MS, "")];
/// A message that has been due for less than this still waits its turn behind those with the same time that were sent
/// first.
const JUST_DUE_MS: i64 = 1000;

/// The properties without the delays that count from the time of a send.
pub(super) fn without_relative_delays(properties: &str) -> String {
    property::with(properties, &RELATIVE_DELAYS)
}

/// The properties that delay a message. The first that is set counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Delay<'a> {
    level: Option<&'a str>,
    seconds: Option<&'a str>,
    millis: Option<&'a str>,
    deliver_ms: Option<&'a str>,
}

impl<'a> Delay<'a> {
    pub fn of(properties: &'a str) -> Self {
        let mut delay = Self::default();
        for (name, value) in property::iter(properties) {
            delay.note(name, value);
        }
        delay
    }

    #[inline]
    pub fn note(&mut self, name: &str, value: &'a str) {
        match name {
            property::DELAY_LEVEL if value.parse().is_ok_and(|level: i64| level <= 0) => {}
            property::DELAY_LEVEL => self.level = Some(value),
            property::DELAY_SECONDS => self.seconds = Some(value),
            property::DELAY_MS => self.millis = Some(value),
            property::DELIVER_MS => self.deliver_ms = Some(value),
            _ => {}
        }
    }

    #[inline]
    pub fn is_none(&self) -> bool {
        self.level.is_none() && self.seconds.is_none() && self.millis.is_none() && self.deliver_ms.is_none()
    }

    pub fn has_level(&self) -> bool {
        self.level.is_some()
    }

    pub fn level_only(self) -> Self {
        Self { level: self.level, ..Self::default() }
    }

    /// When the message is due, unless that is at once. The clock is read only for a message that is delayed.
    #[inline]
    pub fn due_ms(&self, settings: &Settings, now_ms: impl FnOnce() -> i64) -> Result<Option<i64>> {
        if self.is_none() { Ok(None) } else { self.due_after(settings, now_ms()) }
    }

    fn due_after(&self, settings: &Settings, now_ms: i64) -> Result<Option<i64>> {
        let due_ms = match *self {
            Self { level: Some(level), .. } => {
                let delay = settings.level_delay(number(property::DELAY_LEVEL, level)?.unsigned_abs());
                return Ok(Some(clock::after(now_ms, delay)));
            }
            Self { seconds: Some(seconds), .. } => {
                now_ms.saturating_add(number(property::DELAY_SECONDS, seconds)?.saturating_mul(1000))
            }
            Self { millis: Some(millis), .. } => now_ms.saturating_add(number(property::DELAY_MS, millis)?),
            Self { deliver_ms: Some(deliver_ms), .. } => number(property::DELIVER_MS, deliver_ms)?,
            _ => return Ok(None),
        };
        ensure!(settings.timers, BadMessage, "timers need timerWheelEnable=true");
        ensure!(
            due_ms <= clock::after(now_ms, settings.max_delay),
            BadMessage,
            "a delay of {} s exceeds timerMaxDelaySec ({})",
            due_ms.saturating_sub(now_ms) / 1000,
            settings.max_delay.as_secs()
        );
        Ok((due_ms > now_ms.saturating_sub(JUST_DUE_MS)).then_some(due_ms))
    }
}

fn number(name: &str, value: &str) -> Result<i64> {
    value.parse().map_err(|_| ErrorKind::BadMessage.because(format!("{name} is {value:?}, not a whole number")))
}
