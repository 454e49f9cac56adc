//! Priority topics. Priority p lives in queue p, and a pull is held while it is another queue's turn, so consumers
//! that pull every queue by themselves get priorities too.

use std::time::Duration;

use ogive_model::{Offset, QueueId};

use super::access::Access;
use crate::consume::commits::Commits;
use crate::engine::Engine;
use crate::state::groups::{PullProgress, Puller};
use crate::state::topic_rules::Priority;

/// Under weighted priority a pull waits no longer than this for other queues, whose consumer may be gone.
const MAX_WEIGHTED_WAIT: Duration = Duration::from_secs(1);
/// Stands for where a puller has asked from before its first pull.
const NOT_ASKED: Offset = Offset::MAX;

/// Whether a pull may read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Now,
    /// It waits until other queues have been read.
    AfterOthers,
    /// It waits for other queues, but for no longer than this since it arrived.
    AfterOthersOr(Duration),
}

/// One pull's part in taking turns.
#[derive(Default)]
pub(super) struct TurnTaker {
    /// The offset that this pull has last told of. Each counts once, or two held pulls would wake each other without
    /// end.
    noted: Option<Offset>,
}

impl TurnTaker {
    /// Notes that the pull asks from `offset`, and says whether it may read.
    pub fn ask(
        &mut self,
        engine: &Engine,
        commits: &Commits,
        access: &Access,
        priority: Priority,
        offset: Offset,
        waited: Duration,
    ) -> Turn {
        let Access { group, topic, queue, role, .. } = access;
        let state = engine.state();
        let mut pulls = group.pulls();
        let puller = access.puller();
        let first_time = PullProgress { asked: NOT_ASKED, sent: offset, is_idle: true, served: 0.0 };
        let own = pulls.entry(puller).or_insert(first_time);
        let was_idle = own.is_idle;
        own.is_idle = offset >= engine.store().bounds(*queue).end;
        if self.note_asked(own, offset) {
            engine.waiters().wake(&[topic.wake_key(queue.queue)]);
        }
        let own = *own;

        let progress_in = |other: QueueId| pulls.get(&Puller { queue: other, ..puller });
        let has_waiting = |other: &QueueId| {
            let asked = progress_in(*other).map(|progress| progress.asked);
            let reached = asked.or_else(|| commits.offset_for(&state, group.name(), *role, *other));
            let bounds = engine.store().bounds(*other);
            reached.unwrap_or(Offset::ZERO).max(bounds.start) < bounds.end
        };
        if priority == Priority::Strict {
            let mut higher = topic.readable_queues().filter(|other| other.queue > queue.queue);
            return if higher.any(|other| has_waiting(&other)) { Turn::AfterOthers } else { Turn::Now };
        }

        let waiting = topic.readable_queues().filter(|other| other != queue).filter(has_waiting);
        let busy = waiting.filter_map(progress_in).filter(|progress| !progress.is_idle);
        let Some(least) = busy.map(|progress| progress.served).min_by(f64::total_cmp) else { return Turn::Now };
        if was_idle {
            // Time without messages earns no credit and owes none.
            pulls.insert(puller, PullProgress { served: least, ..own });
        } else if own.served > least && waited < MAX_WEIGHTED_WAIT {
            return Turn::AfterOthersOr(MAX_WEIGHTED_WAIT);
        }
        Turn::Now
    }

    /// Returns whether the puller has moved.
    fn note_asked(&mut self, progress: &mut PullProgress, offset: Offset) -> bool {
        let is_news = self.noted != Some(offset) || progress.asked == NOT_ASKED;
        self.noted = Some(offset);
        if !is_news || progress.asked == offset {
            return false;
        }
        progress.asked = offset;
        true
    }
}

/// Notes that `count` messages were sent, up to the offset `next`.
pub(super) fn note_sent(access: &Access, next: Offset, count: u32) {
    let mut pulls = access.group.pulls();
    let progress = pulls.entry(access.puller()).or_default();
    progress.sent = next;
    progress.served += f64::from(count) / f64::from(access.queue.queue + 1);
}
