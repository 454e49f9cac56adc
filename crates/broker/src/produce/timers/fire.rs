//! Firing the timers that are due.
//!
//! Firing copies the message into its queue and marks the timer in one frame, so it happens exactly once.

use std::sync::Arc;

use ogive_model::{Error, Result, ensure};
use ogive_store::{DueTimers, Error as StoreError, Timer, Wait};

use super::damaged;
use super::loaded::{BYTES_A_FRAME, LoadedTimers};
use crate::engine::Engine;

/// One frame fires no more timers than this.
const TIMERS_A_FRAME: usize = 2048;

/// The due timers that one frame deals with.
#[derive(Default)]
struct DueFrame {
    loaded: LoadedTimers,
    damaged: Vec<Timer>,
    /// The last that was looked at.
    last: Option<Timer>,
}

/// Fires one frame of the timers that are due, and returns when to look again. Blocks on the disk.
pub(super) async fn fire_due(engine: &Arc<Engine>, now_ms: i64) -> Result<i64> {
    let generation = engine.generation();
    let DueTimers { timers, horizon, next_due_ms } = engine.store().due_timers(now_ms, TIMERS_A_FRAME)?;
    let DueFrame { loaded, damaged, last } = load(engine, timers)?;
    // One that is due but not yet committed rings the scheduler when it is.
    let Some(last) = last else { return Ok(next_due_ms.max(now_ms + 1)) };

    engine.check_room_for_copies(loaded.size())?;
    let fired = engine.write(loaded.size(), move |step| {
        // Timers that were passed over may be pending again, and the mark would cover them.
        ensure!(step.generation == generation, Busy, "the log was cut back while timers were being fired");
        damaged::set_aside(step, &damaged)?;
        for due in loaded.timers() {
            if step.batch.is_pending(due.timer) {
                loaded.fire(step, due);
            }
        }
        step.batch.mark_fired(last, horizon);
        loaded.count_as_fired(step);
        Ok(())
    });
    fired.await?;
    Ok(now_ms)
}

fn load(engine: &Engine, timers: Vec<Timer>) -> Result<DueFrame> {
    let mut frame = DueFrame::default();
    for timer in timers {
        if let Some(damage) = load_one(engine, timer, &mut frame.loaded)? {
            if frame.damaged.len() >= damaged::room(engine) {
                ensure!(frame.last.is_some(), Failed, "timers wait behind one that cannot be read: {damage}");
                break;
            }
            if frame.damaged.is_empty() {
                tracing::error!(cause = %damage, "a timer is due, and waits until a replica or a repair has mended it");
            }
            frame.damaged.push(timer);
        }
        frame.last = Some(timer);
        if frame.loaded.size() >= BYTES_A_FRAME {
            break;
        }
    }
    Ok(frame)
}

/// Returns what is wrong with the timer's own record, if anything is.
fn load_one(engine: &Engine, timer: Timer, loaded: &mut LoadedTimers) -> Result<Option<Error>> {
    match engine.store().read_one(timer.entry(), Wait::Yes, |record| loaded.push(engine, &record)) {
        Ok(decoded) => Ok(decoded.err()),
        // It was recalled or cancelled a moment ago, and its segment has been thinned.
        Err(StoreError::Expired) => Ok(None),
        Err(error) if is_damage(&error) => Ok(Some(error.into())),
        Err(error) => Err(error.into()),
    }
}

/// Whether a read failed for the sake of that one record: its checksum is wrong, or its sector is bad.
fn is_damage(error: &StoreError) -> bool {
    const EIO: i32 = 5;
    match error {
        StoreError::Damaged { .. } => true,
        StoreError::Io { cause, .. } => cause.raw_os_error() == Some(EIO),
        _ => false,
    }
}
