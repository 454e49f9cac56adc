//! A consumer asks for a queue's next messages, and may wait for them.

mod access;
mod held;
mod priority;
mod request;

use std::sync::Arc;

use ogive_model::{Offset, Result};
use ogive_node::Connection;
use tokio::time::Instant;

use self::access::Access;
use self::held::HeldPull;
pub use self::request::{Filter, Outcome, Pull, Pulled};
use crate::consume::commits::Commits;
use crate::consume::offsets::pulled_queues::{Changed, PulledQueues};
use crate::consume::offsets::stale::may_be_of_lost_end;
use crate::engine::Engine;

/// Serves the consumers that read a shard's queues by offset.
pub struct Pulls {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
    pulled: Arc<PulledQueues>,
}

impl Pulls {
    pub(crate) fn new(engine: Arc<Engine>, commits: Arc<Commits>, pulled: Arc<PulledQueues>) -> Self {
        Self { engine, commits, pulled }
    }

    /// Returns messages as soon as one matches, or nothing once the hold is over or `cancel` completes.
    pub async fn pull(
        &self,
        connection: &Connection,
        pull: Pull<'_>,
        cancel: impl Future<Output = ()>,
    ) -> Result<Pulled> {
        // The block ends what the hold does not need, which would otherwise take room for as long as that lasts.
        let mut held = {
            let arrived = Instant::now();
            let access = Access::after_heartbeat(&self.engine, &self.commits, connection, &pull).await?;
            if let Some(next) = self.arrive(connection, &pull, &access) {
                return Ok(Pulled::new(Outcome::Moved, next, self.engine.store().bounds(access.queue)));
            }
            HeldPull::new(self, connection, &pull, access, arrived)
        };
        held.run(std::pin::pin!(cancel)).await
    }

    /// Notes a pull's commit, unless its offsets are stale. Then it returns where the pull must start instead.
    fn arrive(&self, connection: &Connection, pull: &Pull<'_>, access: &Access) -> Option<Offset> {
        let pulled_queue = access.pulled_queue();
        let changed = self.pulled.note_pull(connection, pulled_queue, pull.offset, pull.commit);
        if let Some(safe) = self.safe_offset(changed, pull, access)
            && safe < pull.offset
        {
            self.pulled.distrust(connection, pulled_queue);
            return Some(safe);
        }

        let is_within_queue = || pull.offset <= self.engine.store().bounds(access.queue).end;
        if access.borrows_filter {
            self.pulled.distrust(connection, pulled_queue);
        } else if let Some(commit) = pull.commit
            && matches!(changed, Changed::Nothing | Changed::Connection)
            && commit <= pull.offset
            && is_within_queue()
        {
            self.commits.note(&self.engine.state(), pull.group, access.role, access.queue, commit);
        }
        // Cohorts that each chose their own start would leave out what lies between.
        if access.role.separate_cohort().is_some() && is_within_queue() {
            self.commits.note_start(&self.engine.state(), pull.group, access.queue, pull.offset);
        }
        None
    }

    /// The offset beyond which a pull cannot be believed after what has `changed`, if there is one.
    fn safe_offset(&self, changed: Changed, pull: &Pull<'_>, access: &Access) -> Option<Offset> {
        let committed = || access.committed(&self.engine, &self.commits);
        match changed {
            Changed::Nothing => None,
            Changed::Connection if !self.is_doubtful(pull, access) => None,
            Changed::Connection | Changed::Cohort => committed(),
            Changed::Topic => Some(committed().unwrap_or_else(|| self.start_anew(pull, access))),
        }
    }

    /// Whether the offset of a connection's first pull may be from before something that it cannot know of.
    fn is_doubtful(&self, pull: &Pull<'_>, access: &Access) -> bool {
        let state = self.engine.state();
        if access.role.is_going_back(&state, pull.group, access.queue) {
            return true;
        }
        // Other consumers may seek, so their offsets say less.
        access.is_push
            && (access.role.rewinds > 0 || may_be_of_lost_end(&self.engine, &state, access.at(), pull.offset))
    }

    /// The start of a queue whose topic was made again under its reader.
    fn start_anew(&self, pull: &Pull<'_>, access: &Access) -> Offset {
        let start = self.engine.store().bounds(access.queue).start;
        // The member will ask where to start, and must not be taken for a newcomer.
        if access.is_member && !access.is_broadcasting {
            self.commits.note_for_group(&self.engine.state(), pull.group, access.queue, start);
        }
        start
    }
}
