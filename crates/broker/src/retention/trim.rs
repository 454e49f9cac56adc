//! Moving the starts of queues, and the node's age limit, which does that a segment at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Offset, Position, QueueId, Result};
use ogive_node::clock;
use ogive_store::Cutoff;

use crate::engine::{Engine, Pending, Step};
use crate::state::leases::MAX_INVISIBLE;

/// It keeps one frame of new starts small.
const QUEUES_A_FRAME: usize = 10_000;
/// How long leases can keep a message beyond its age: as long as one of them can run. A consumer that is far behind
/// always has a lease, and would otherwise keep its whole backlog for ever.
pub(super) const LEASE_GRACE: Duration = MAX_INVISIBLE;

/// Where queues are to start.
#[derive(Default)]
pub(super) struct Starts {
    /// A message whose lease runs stays all the same, with those after it.
    pub wanted: Vec<(QueueId, Offset)>,
    /// These hold whatever is leased. They come of a size, a full disk, or an age that is over by [`LEASE_GRACE`].
    pub forced: Vec<(QueueId, Offset)>,
}

/// Whether a write has moved all the starts that it was given.
#[derive(PartialEq, Eq)]
pub(super) enum Trimmed {
    Wholly,
    HeldBackByLease,
}

impl Starts {
    /// Queues the writes that move them.
    pub fn log(self, engine: &Arc<Engine>) -> Vec<Pending<Trimmed>> {
        let mut writes = Vec::new();
        for starts in in_frames(self.forced) {
            writes.push(engine.write(starts.len() * 32, move |step| {
                move_starts(step, starts);
                Ok(Trimmed::Wholly)
            }));
        }
        for mut starts in in_frames(self.wanted) {
            writes.push(engine.write(starts.len() * 32, move |step| {
                let trimmed = spare_leased(step, &mut starts);
                move_starts(step, starts);
                Ok(trimmed)
            }));
        }
        writes
    }
}

/// Of two starts for one queue, the later one counts.
fn in_frames(mut starts: Vec<(QueueId, Offset)>) -> Vec<BTreeMap<QueueId, Offset>> {
    starts.sort_unstable();
    starts.chunks(QUEUES_A_FRAME).map(|frame| frame.iter().copied().collect()).collect()
}

fn spare_leased(step: &Step<'_>, starts: &mut BTreeMap<QueueId, Offset>) -> Trimmed {
    let mut trimmed = Trimmed::Wholly;
    for (_, queue, leases) in step.state.leases.all_queues() {
        if let Some(start) = starts.get_mut(&queue)
            && let Some(leased) = leases.first_leased(*start, step.now_ms)
        {
            *start = leased;
            trimmed = Trimmed::HeldBackByLease;
        }
    }
    trimmed
}

fn move_starts(step: &mut Step<'_>, starts: BTreeMap<QueueId, Offset>) {
    for (queue, start) in starts {
        if start > step.batch.bounds(queue).start {
            step.batch.trim(queue, start);
        }
    }
}

/// What is older than `age`, whatever has been done to the clock. Nothing is, until the sequencer has looked at the
/// clock.
pub(super) fn cutoff(engine: &Engine, age: Duration) -> Cutoff {
    let jumps = engine.state().clock_jumps.clone();
    let Some(now_ms) = jumps.steady_ms(engine.now_ms(), engine.uptime()) else { return Cutoff::at(i64::MIN) };
    let mut cutoff = Cutoff::at(clock::before(now_ms, age));
    for jump in jumps.newest_first() {
        if cutoff.time_ms >= jump.to_ms {
            cutoff.positions.start = jump.position;
            break;
        }
        // All since the jump is young, and what lies before it goes by the clock as it was.
        cutoff =
            Cutoff { positions: Position::ZERO..jump.position, time_ms: cutoff.time_ms.saturating_sub(jump.by_ms) };
    }
    cutoff
}

/// Whether messages may go before their time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Eviction {
    No,
    /// What is too old goes whatever is leased, and if nothing is, the oldest segment goes whatever its topics say.
    Yes,
}

/// Applies `fileReservedTime`. Blocks.
pub(super) fn trim_old_segments(engine: &Arc<Engine>, eviction: Eviction) -> Result<()> {
    let trim_points = engine.store().trim_points();
    let age = engine.settings().retention;
    if trim_points.is_open_segment_old(&cutoff(engine, age)) {
        engine.close_segment();
    }

    let old = older_than(engine, age)?;
    let starts = match eviction {
        Eviction::No if old.is_empty() => return Ok(()),
        Eviction::No => Starts { wanted: old, forced: older_than(engine, age.saturating_add(LEASE_GRACE))? },
        Eviction::Yes if old.is_empty() => {
            let Some(oldest) = trim_points.cutoff_after_oldest_segment() else { return Ok(()) };
            tracing::warn!("the disk is filling: cleanFileForciblyEnable deletes messages early");
            Starts { wanted: Vec::new(), forced: trim_points.by_age(&oldest)? }
        }
        Eviction::Yes => Starts { wanted: Vec::new(), forced: old },
    };
    // They are not awaited: the sequencer may itself be waiting for this task to seal a segment.
    drop(starts.log(engine));
    Ok(())
}

/// Where the queues of topics without rules of their own start, without the segments that are older than `age`.
fn older_than(engine: &Engine, age: Duration) -> Result<Vec<(QueueId, Offset)>> {
    let mut starts = engine.store().trim_points().by_age(&cutoff(engine, age))?;
    let state = engine.state();
    starts.retain(|(queue, _)| state.topics.by_id(queue.topic).is_none_or(|topic| topic.rules.retention.is_none()));
    Ok(starts)
}
