//! Commits that say nothing of what was consumed. They are never stored, and their consumer is sent back.

use ogive_model::{Offset, Result, ensure};
use ogive_node::Connection;
use ogive_store::Wait;

use super::Offsets;
use super::pulled_queues::PulledQueue;
use crate::consume::commits::role::{ConsumerRole, GroupQueue};
use crate::engine::reads::entry_of;
use crate::engine::{Engine, ReplicationMode};
use crate::state::State;
use crate::state::groups::Puller;

impl Offsets {
    /// Refuses an offset that a consumer cannot have reached in this queue.
    pub(super) fn check_commit(
        &self,
        state: &State,
        connection: &Connection,
        at: GroupQueue<'_>,
        role: ConsumerRole,
        offset: Offset,
    ) -> Result<()> {
        let GroupQueue { group, topic, queue } = at;
        let committed = self.commits.offset_for(state, group, role, queue);
        let bounds = self.engine.store().bounds(queue);
        // A slow consumer may be behind the queue's start, but nobody goes back there.
        let goes_back_too_far = offset < bounds.start && Some(offset) < committed;
        ensure!(
            offset <= bounds.end && !goes_back_too_far,
            Invalid,
            "offset {offset} is outside {} to {}, which queue {} of {} holds",
            bounds.start,
            bounds.end,
            queue.queue,
            topic.name()
        );

        let is_stale = match self.pulled.is_stale(connection, PulledQueue::new(at, role), offset) {
            Some(is_stale) => is_stale,
            None => role.is_going_back(state, group, queue) || may_be_of_lost_end(&self.engine, state, at, offset),
        };
        // A commit is ignored anyway while a reset waits for the consumer.
        let is_harmless = || Some(offset) <= committed || role.reset_target(state, group, queue).is_some();
        ensure!(
            !is_stale || is_harmless(),
            Invalid,
            "offset {offset} of {} may not hold: the topic, the subscription or the group's place has changed, or the \
             broker has restarted, since this connection last pulled the queue",
            topic.name()
        );
        Ok(())
    }
}

/// Whether an offset may have been reached in messages that a power cut, or a slave's promotion, has taken from the
/// queue's end. New messages have taken those offsets. That is so if the group had members before this shard was
/// opened, which may yet come back, and the offset lies behind a message that was stored since and that it was never
/// sent.
pub(crate) fn may_be_of_lost_end(engine: &Engine, state: &State, at: GroupQueue<'_>, offset: Offset) -> bool {
    let members_may_return = engine.uptime() < state.claims_since().saturating_add(engine.settings().member_timeout);
    if engine.mode() != ReplicationMode::Master || !members_may_return {
        return false;
    }
    let oldest = state.cohorts.get(at.group).and_then(|cohorts| cohorts.readers(at.topic.name()).next());
    let had_members = oldest.is_some_and(|oldest| oldest.id.0 < engine.opened_at());
    if !had_members || sent_to_any(state, at) >= Some(offset) {
        return false;
    }
    let Some(last) = offset.checked_sub(1) else { return false };
    match entry_of(engine.store(), at.queue, last, Wait::No) {
        Ok(entry) => entry.is_some_and(|entry| entry.position >= engine.opened_at()),
        // Sending a consumer back can only repeat messages, so that is the answer when the index is not at hand.
        Err(_) => true,
    }
}

/// How far any of a group's consumers has been sent a queue since the shard was opened.
fn sent_to_any(state: &State, GroupQueue { group, topic, queue }: GroupQueue<'_>) -> Option<Offset> {
    let cohorts = state.cohorts.get(group)?.readers(topic.name()).map(|cohort| Some(cohort.id));
    let pulls = state.groups.get(group)?.pulls();
    cohorts.chain([None]).filter_map(|cohort| Some(pulls.get(&Puller { cohort, queue })?.sent)).max()
}
