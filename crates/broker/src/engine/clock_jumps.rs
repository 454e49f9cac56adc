//! Noticing, before each frame, that somebody has set the wall clock. [`crate::state::clock_jumps`] keeps what is
//! noticed.

use std::time::Duration;

use ogive_model::Position;

use crate::state::clock_jumps::{ClockJump, ClockJumps, TOLERANCE_MS};

/// A shard that starts cannot tell a jump from a long sleep. Beyond this it takes care, and ages nothing meanwhile.
const LONGEST_SLEEP_MS: i64 = 24 * 3_600_000;

/// Whether the next frame's time will be earlier than `last_ms`, that of the last one.
pub(super) fn was_put_back(last_ms: i64, now_ms: i64) -> bool {
    now_ms < last_ms.saturating_sub(TOLERANCE_MS)
}

/// The jump, if any, between the frame whose time was `last_ms` and the one that begins at `position`.
pub(super) fn detect(
    jumps: &ClockJumps,
    position: Position,
    last_ms: i64,
    now_ms: i64,
    uptime: Duration,
) -> Option<ClockJump> {
    let expected_ms = jumps.expected_ms(uptime);
    // A leader that this node has not heard from may have written later times.
    let by_ms = now_ms.saturating_sub(expected_ms.map_or(last_ms, |expected_ms| expected_ms.max(last_ms)));
    let is_doubtful = expected_ms.is_none() && by_ms > 0;
    let limit_ms = if is_doubtful { LONGEST_SLEEP_MS } else { TOLERANCE_MS };
    let is_first_frame = last_ms <= 0;
    if is_first_frame || by_ms.saturating_abs() <= limit_ms {
        return None;
    }
    Some(ClockJump { position, to_ms: now_ms, by_ms, is_doubtful })
}

pub(super) fn report(jump: &ClockJump) {
    let by = humantime::format_duration(Duration::from_secs(jump.by_ms.unsigned_abs() / 1000));
    if jump.is_doubtful {
        tracing::info!(ago = %by, "the last write was long ago, which does not count towards any message's retention");
    } else if jump.by_ms < 0 {
        tracing::warn!(%by, "the clock was put back. Timers follow it; retention, expiry and leases do not");
    } else {
        tracing::warn!(%by, "the clock was put forward. Timers follow it; retention, expiry and leases do not");
    }
}
