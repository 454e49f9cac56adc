//! Reading all that is stored again and again, slowly, so that damage is found and mended before a reader meets it.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Position, Result};
use ogive_store::Damage;
use parking_lot::Mutex;

use crate::engine::Engine;

/// It is a hundredth of what a modest disk reads, and takes about a thousandth of a core.
const MIN_BYTES_A_SECOND: u64 = 4 << 20;
/// A store that would take longer at that pace is read faster.
const MAX_PASS: Duration = Duration::from_hours(7 * 24);
/// Between two passes it rests this many times as long as the last one took, within the two bounds.
const REST_FACTOR: u32 = 10;
const MIN_REST: Duration = Duration::from_secs(5);
const MAX_REST: Duration = Duration::from_hours(24);
const ROUND: Duration = Duration::from_secs(1);

/// How far a pass over the whole log has come.
#[derive(Default, Clone, Copy)]
struct Pass {
    /// The uptime at which it began.
    began: Duration,
    position: Position,
    /// The uptime before which nothing more is read.
    next_at: Duration,
}

pub(crate) struct Scrubber {
    engine: Arc<Engine>,
    pass: Mutex<Pass>,
    /// What is known to be damaged, by this check or by a reader.
    damage: Mutex<Vec<Damage>>,
}

impl Scrubber {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, pass: Mutex::default(), damage: Mutex::default() }
    }

    pub fn damage(&self) -> Vec<Damage> {
        self.damage.lock().clone()
    }

    /// Checks a second's worth, and returns how long to sleep. Blocks.
    pub fn run(&self) -> Result<Duration> {
        let checked = self.go_on();
        let damage = self.engine.store().scrubber().damage()?;
        let mut known = self.damage.lock();
        for new in damage.iter().filter(|found| !known.contains(found)) {
            tracing::error!(damage = %new, "the log has damage");
        }
        *known = damage;
        checked?;
        Ok(ROUND)
    }

    fn go_on(&self) -> Result<()> {
        let store = self.engine.store();
        let uptime = self.engine.uptime();
        let mut pass = *self.pass.lock();
        if uptime < pass.next_at.max(MIN_REST) {
            return Ok(());
        }
        if pass.position == Position::ZERO {
            pass.began = uptime;
        }

        let bytes_a_second = MIN_BYTES_A_SECOND.max(store.totals().bytes / MAX_PASS.as_secs());
        let progress = store.scrubber().scrub(pass.position, bytes_a_second)?;
        // An index or a checkpoint is read in one piece, and may take more than a second's worth.
        let mut rest = Duration::from_secs(progress.bytes / bytes_a_second).saturating_sub(ROUND);
        if progress.next.is_none() {
            rest += (REST_FACTOR * (uptime - pass.began)).clamp(MIN_REST, MAX_REST);
        }
        *self.pass.lock() = Pass { position: progress.next.unwrap_or(Position::ZERO), next_at: uptime + rest, ..pass };
        Ok(())
    }
}
