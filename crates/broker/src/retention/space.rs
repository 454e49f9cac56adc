//! Giving back the disk space that no message needs. Each node does this by itself.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Position, Result};
use ogive_store::DiskSpace;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::trim::{Eviction, trim_old_segments};
use crate::engine::Engine;
use crate::produce::dedup;

/// How long a thinned copy waits for the records that it relies on to be committed.
const COMMIT_PAUSE: Duration = Duration::from_millis(10);
const COMMIT_PAUSES: u32 = 100;

/// Applies the node's own age limit, and deletes the segments that nothing needs. Each step is taken even if an earlier
/// one has failed, since a full disk is the usual reason. Blocks.
pub(super) fn reclaim(engine: &Arc<Engine>) -> Result<()> {
    dedup::forget_expired_keys(engine);
    let space = engine.watch_space();
    let is_short =
        space.as_ref().is_ok_and(|disk| disk.free_bytes < engine.settings().eviction_bytes(disk.total_bytes()));
    let freed = delete_dead_segments(engine, if is_short { DiskSpace::Short } else { DiskSpace::Ample });

    if engine.leads() {
        let is_freeing = engine.store().reclaimer().is_freeing() || freed.as_ref().is_ok_and(|freed| *freed > 0);
        let evicts = is_short && engine.settings().evict && !is_freeing;
        trim_old_segments(engine, if evicts { Eviction::Yes } else { Eviction::No })?;
    }
    let bytes = freed?;
    if bytes > 0 {
        tracing::info!(bytes, "deleted messages that had expired, or whose topics were deleted");
    }
    space.map(drop)
}

/// Returns how many bytes that has freed.
fn delete_dead_segments(engine: &Engine, space: DiskSpace) -> Result<u64> {
    let _in_step = engine.forbid_reload();
    engine.store().timer_canceller().cancel_unsealed(|topic| engine.state().topics.by_id(topic).is_none());
    Ok(engine.store().reclaimer().delete_dead_segments(|positions| held_within(engine, positions), space)?)
}

/// The records that the state needs although no queue or pending timer does.
fn held_within(engine: &Engine, positions: Range<Position>) -> Vec<Position> {
    let state = engine.state();
    state.transactions.within(positions.clone()).chain(state.damaged_timers.within(positions)).collect()
}

/// Replaces segments that are mostly dead by files of their live records.
#[derive(Default)]
pub(super) struct Thinning {
    /// The segments that are to be thinned next, the oldest last.
    candidates: Mutex<Vec<Position>>,
}

impl Thinning {
    /// Thins the segments that were worth it a round ago too: most of those that a busy topic is leaving are dead by
    /// then. Stops after `time`, so that trimming has its turn, and says whether more is to do. Blocks on the disk.
    pub async fn run(&self, engine: &Engine, time: Duration) -> Result<bool> {
        let began = Instant::now();
        let mut result = cancel_timers_of_deleted_topics(engine, began + time / 2);
        while began.elapsed() < time
            && let Some(base) = self.next_candidate()
        {
            // After a failure the next one may still fit on the disk.
            result = result.and(thin_segment(engine, base).await);
        }
        let has_more = !self.candidates.lock().is_empty();
        if !has_more {
            let sparse = engine.store().reclaimer().sparse_segments();
            *self.candidates.lock() = sparse.into_iter().rev().collect();
        }
        result?;
        Ok(has_more)
    }

    fn next_candidate(&self) -> Option<Position> {
        self.candidates.lock().pop()
    }
}

/// Goes through the sealed segments until about `deadline`. The next call goes on from there.
fn cancel_timers_of_deleted_topics(engine: &Engine, deadline: Instant) -> Result<()> {
    let deletions = engine.state().topics.deletions();
    let is_deleted = |topic| {
        let _in_step = engine.forbid_reload();
        engine.state().topics.by_id(topic).is_none()
    };
    Ok(engine.store().timer_canceller().cancel_sealed(deletions, is_deleted, || Instant::now() < deadline)?)
}

async fn thin_segment(engine: &Engine, base: Position) -> Result<()> {
    let thinner = engine.store().thinner();
    let held = |positions| {
        let _in_step = engine.forbid_reload();
        held_within(engine, positions)
    };
    let Some(copy) = thinner.copy_live_records(base, held)? else { return Ok(()) };
    for _ in 0..COMMIT_PAUSES {
        if engine.store().committed() >= copy.as_of {
            break;
        }
        tokio::time::sleep(COMMIT_PAUSE).await;
    }
    let freed_bytes = thinner.replace_segment(copy)?;
    if freed_bytes > 0 {
        tracing::info!(position = %base, freed_bytes, "thinned the segment");
    }
    Ok(())
}
