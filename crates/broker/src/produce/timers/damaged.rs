//! Timers that came due while their record could not be read.
//!
//! One mark says up to which timer all have fired, so such a timer would hold up all later ones. It is set aside
//! instead, as part of the state. That keeps its segment, and it fires once a replica has mended the record or a node
//! with a sound copy leads.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Position, Result, ensure};
use ogive_store::{Timer, Wait};
use parking_lot::Mutex;

use super::loaded::{BYTES_A_FRAME, LoadedTimers};
use crate::engine::{Engine, Step};
use crate::state::damaged_timers::DamagedTimer;
use crate::state::{Change, FORMAT_2};

/// So many take about 40 MB, and are more than a segment can hold. Beyond it a damaged timer holds up the later ones.
const MAX_DAMAGED: usize = 1_000_000;
/// So many are read at a time. If none of them has been mended, the next ones wait for [`PAUSE`].
const TRIED_A_ROUND: usize = 256;
const PAUSE: Duration = Duration::from_millis(500);

/// How many more can be set aside. While the log is in an older format it has replicas, whose mend is waited for.
pub(super) fn room(engine: &Engine) -> usize {
    if engine.store().format() < FORMAT_2 {
        return 0;
    }
    MAX_DAMAGED.saturating_sub(engine.state().damaged_timers.len())
}

/// Keeps those of `timers` that are pending, although the mark in this frame will cover them.
pub(super) fn set_aside(step: &mut Step<'_>, timers: &[Timer]) -> Result<()> {
    ensure!(timers.is_empty() || step.has_format_2(), Busy, "a damaged timer waits for its mend");
    for &timer @ Timer { due_ms, position, size } in timers {
        if step.batch.is_pending(timer) {
            step.change(Change::DamagedTimer { position, timer: Some(DamagedTimer { due_ms, size }) });
        }
    }
    Ok(())
}

#[derive(Default)]
struct NextRound {
    /// This is an uptime.
    not_before: Duration,
    first_position: Position,
}

/// Reads the timers that were set aside again and again, in turns.
#[derive(Default)]
pub(super) struct DamagedTimerRetries(Mutex<NextRound>);

impl DamagedTimerRetries {
    /// Fires some that can be read again, and says whether there were any. Blocks on the disk.
    pub async fn fire_mended(&self, engine: &Arc<Engine>) -> Result<bool> {
        let mut loaded = LoadedTimers::default();
        for timer in self.begin_round(engine) {
            // One that still fails stays as it is. The read has marked its segment for another mend.
            _ = engine.store().read_one(timer.entry(), Wait::Yes, |record| loaded.push(engine, &record));
            if loaded.size() >= BYTES_A_FRAME {
                break;
            }
        }
        if loaded.timers().is_empty() {
            return Ok(false);
        }

        engine.check_room_for_copies(loaded.size())?;
        let fired = engine.write(loaded.size(), move |step| {
            for mended in loaded.timers() {
                let position = mended.timer.position;
                if step.state.damaged_timers.contains(position) {
                    step.change(Change::DamagedTimer { position, timer: None });
                    loaded.fire(step, mended);
                }
            }
            loaded.count_as_fired(step);
            tracing::info!(count = loaded.timers().len(), "timers that were damaged can be read again, and have fired");
            Ok(())
        });
        fired.await?;
        // More may have been mended with these.
        self.0.lock().not_before = Duration::ZERO;
        Ok(true)
    }

    /// The next ones to try, in the order in which they fire.
    fn begin_round(&self, engine: &Engine) -> Vec<Timer> {
        let uptime = engine.uptime();
        let state = engine.state();
        let mut round = self.0.lock();
        if uptime < round.not_before {
            return Vec::new();
        }
        let in_turn = state.damaged_timers.starting_at(round.first_position).take(TRIED_A_ROUND);
        let mut timers: Vec<_> =
            in_turn.map(|(position, DamagedTimer { due_ms, size })| Timer { due_ms, position, size }).collect();
        if let Some(last) = timers.last() {
            *round = NextRound { not_before: uptime + PAUSE, first_position: last.position + 1 };
        }
        timers.sort_unstable();
        timers
    }
}
