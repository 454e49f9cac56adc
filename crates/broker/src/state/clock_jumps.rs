//! Somebody sets the wall clock. Ages, leases and windows must not notice, so the sequencer logs each jump at its place
//! in the log, and a time that was stored before it is read with the jump added. The *log's clock* is the wall
//! clock of the leader as of the last jump. Every replica goes by it, whatever its own shows.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Position;
use ogive_node::clock;
use ogive_store::LogTime;
use serde::{Deserialize, Serialize};

use super::change::Change;

/// A smaller step is taken as it comes: store time stands still until the clock has caught up.
pub(crate) const TOLERANCE_MS: i64 = 60_000;
const MAX_JUMPS: usize = 256;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ClockJump {
    /// The start of the first frame with the new time.
    pub position: Position,
    pub to_ms: i64,
    pub by_ms: i64,
    /// The shard may only have been stopped, or idle, for so long.
    pub is_doubtful: bool,
}

/// The latest jumps. A clone is cheap.
#[derive(Default, Clone)]
pub(crate) struct ClockJumps {
    /// The oldest comes first.
    logged: Arc<Vec<ClockJump>>,
    /// What the log's clock showed at uptime zero. A leader notes that with each frame, and the other replicas ask it.
    /// This is volatile.
    origin_ms: Option<i64>,
}

impl ClockJumps {
    pub fn newest_first(&self) -> impl Iterator<Item = &ClockJump> {
        self.logged.iter().rev()
    }

    /// What the log's clock shows at `uptime`. It is unknown until this node has decided a frame or asked its leader.
    pub fn expected_ms(&self, uptime: Duration) -> Option<i64> {
        Some(clock::after(self.origin_ms?, uptime))
    }

    /// The time by the clock that the log knows of, which is `now_ms` unless a jump is yet to be logged.
    pub fn steady_ms(&self, now_ms: i64, uptime: Duration) -> Option<i64> {
        let expected_ms = self.expected_ms(uptime)?;
        let has_jumped = now_ms.abs_diff(expected_ms) > TOLERANCE_MS.unsigned_abs();
        Some(if has_jumped { expected_ms } else { now_ms })
    }

    /// Whether the log's times are known to be by the clock that says `now_ms`.
    pub fn is_steady(&self, now_ms: i64, uptime: Duration) -> bool {
        self.steady_ms(now_ms, uptime) == Some(now_ms)
    }

    /// What the clock of today would have said in place of `time_ms`, when the record at `position` was stored.
    pub fn correct(&self, time_ms: i64, position: Position) -> i64 {
        let later = self.logged.iter().filter(|jump| jump.position > position && !jump.is_doubtful);
        later.fold(time_ms, |time_ms, jump| time_ms.saturating_add(jump.by_ms))
    }

    /// Volatile: notes both clocks as a frame sees them.
    pub fn note_clock(&mut self, now_ms: i64, uptime: Duration) {
        self.origin_ms = Some(clock::before(now_ms, uptime));
    }

    /// What the log's clock shows at `uptime`, for another copy of this state.
    pub fn log_time(&self, uptime: Duration) -> Option<LogTime> {
        Some(LogTime { now_ms: self.expected_ms(uptime)?, last_jump: self.last_position() })
    }

    /// Volatile: goes by a time from another copy, unless only one of the two knows of a jump.
    pub fn note_log_time(&mut self, time: LogTime, uptime: Duration) {
        if time.last_jump == self.last_position() {
            self.note_clock(time.now_ms, uptime);
        }
    }

    fn last_position(&self) -> Option<Position> {
        self.logged.last().map(|jump| jump.position)
    }

    pub(super) fn add(&mut self, jump: ClockJump) {
        if !jump.is_doubtful {
            self.origin_ms = self.origin_ms.map(|origin_ms| origin_ms.saturating_add(jump.by_ms));
        }
        let logged = Arc::make_mut(&mut self.logged);
        logged.drain(..logged.len().saturating_sub(MAX_JUMPS - 1));
        logged.push(jump);
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.logged.iter().map(|jump| Change::ClockJump(*jump))
    }
}
