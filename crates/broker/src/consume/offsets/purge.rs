//! An operator empties a topic's queues, and groups that had not come so far are moved on.

use std::sync::Arc;

use ogive_model::{Offset, QueueId, Result, TopicId};
use ogive_node::Connection;
use ogive_store::Store;

use crate::consume::commits::Commits;
use crate::engine::search::{Boundary, offset_by_time};
use crate::engine::{Engine, Step};
use crate::state::leases::REDRIVE_QUEUE;
use crate::state::{Change, State, Topic};

/// Removes the messages that a topic's queues hold, or those stored before a time, and returns how many. Pending timers
/// and transactions stay.
pub(crate) async fn purge(
    engine: &Arc<Engine>,
    commits: Arc<Commits>,
    connection: &Connection,
    topic: Arc<Topic>,
    before_ms: Option<i64>,
) -> Result<u64> {
    let id = topic.id;
    let starts = engine.on_disk(connection, move |engine| new_starts(engine.store(), id, before_ms)).await?;
    let purged = engine.write(starts.len() * 64, move |step| {
        step.state.topics.check_not_deleted(&topic)?;
        move_groups_on(step, &commits, topic.id, &starts);
        let mut removed = 0;
        for (queue, start) in starts {
            removed += start.beyond(step.batch.bounds(queue).start);
            step.batch.trim(queue, start);
            step.effects.wake(topic.wake_key(queue.queue));
        }
        // This drops the commits that the purge has overtaken.
        commits.log_group_offsets(step);
        Ok(removed)
    });
    purged.await
}

/// Blocks.
fn new_starts(store: &Store, topic: TopicId, before_ms: Option<i64>) -> Result<Vec<(QueueId, Offset)>> {
    let mut starts = Vec::new();
    for extent in store.trim_points().extents(|own| own == topic) {
        let start = match before_ms {
            Some(time_ms) => offset_by_time(store, extent.queue, time_ms, Boundary::Lower)?,
            None => extent.bounds.end,
        };
        starts.push((extent.queue, start));
    }
    Ok(starts)
}

fn move_groups_on(step: &mut Step<'_>, commits: &Commits, topic: TopicId, starts: &[(QueueId, Offset)]) {
    let groups: Vec<String> = step.state.offsets.readers_of(topic).cloned().collect();
    for group in groups {
        let must_move = |&(queue, start): &(QueueId, Offset)| is_behind(step.state, commits, &group, queue, start);
        let offsets: Vec<_> = starts.iter().copied().filter(must_move).collect();
        if !offsets.is_empty() {
            step.change(Change::Reset { group, offsets });
        }
    }
}

fn is_behind(state: &State, commits: &Commits, group: &str, queue: QueueId, start: Offset) -> bool {
    // A reset would have a group that pops forget what it has acknowledged beyond the new start.
    let has_popped_beyond = state.leases.queue(group, queue).is_some_and(|leases| leases.cursor() > start);
    !has_popped_beyond
        && queue.queue != REDRIVE_QUEUE
        && commits.group_offset(state, group, queue).is_some_and(|offset| offset < start)
}
