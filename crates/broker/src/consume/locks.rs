//! The right to consume a queue in order. It belongs to a client id, and is logged only when its holder changes.
//!
//! Each cohort has its own lock on a queue. A lock whose cohort is unknown, or has ended, shuts out all others.

use std::sync::Arc;

use ogive_model::{QueueId, ensure};
use ogive_node::CohortKey;
use ogive_node::members::check_client_id;

use crate::definitions::groups::ensure_group;
use crate::engine::{Engine, Pending, Step};
use crate::state::cohorts::CohortId;
use crate::state::locks::Lock;
use crate::state::{Change, State};

/// It keeps one request's records well within a frame.
const MAX_QUEUES_A_REQUEST: usize = 20_000;

/// The locks on a shard's queues.
pub struct Locks {
    engine: Arc<Engine>,
}

impl Locks {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// Takes or renews the locks of queues, each named by its topic and number, and says for each whether it is held.
    pub fn lock(&self, group: String, client_id: String, queues: Vec<(String, u32)>) -> Pending<Vec<bool>> {
        let key = self.engine.members().read().group(&group).and_then(|roster| roster.named(&client_id)?.cohort);
        self.engine.write(request_bytes(&group, &client_id, &queues), move |step| {
            let most = MAX_QUEUES_A_REQUEST;
            ensure!(queues.len() <= most, Invalid, "one request locks at most {most} queues");
            check_client_id(&client_id)?;
            ensure_group(step, &group)?;
            let claimant =
                Claimant { group: &group, client_id: &client_id, cohort: logged_cohort(step.state, &group, key) };
            let mut are_held = Vec::with_capacity(queues.len());
            for queue in &queues {
                are_held.push(known_queue(step.state, queue).is_some_and(|queue| claimant.claim(step, queue)));
            }
            Ok(are_held)
        })
    }

    /// Releases those of the locks that this client holds.
    pub fn unlock(&self, group: String, client_id: String, queues: Vec<(String, u32)>) -> Pending<()> {
        self.engine.write(request_bytes(&group, &client_id, &queues), move |step| {
            for queue in queues.iter().take(MAX_QUEUES_A_REQUEST) {
                if let Some(queue) = known_queue(step.state, queue)
                    && let Some(lock) = step.state.locks.held_by(&group, queue, &client_id)
                {
                    step.change(Change::lock(&group, queue, lock.cohort, None));
                }
            }
            Ok(())
        })
    }

    /// Logs the end of locks that were not renewed, so that a restart does not bring them back.
    pub(crate) fn release_expired(&self) {
        if self.engine.state().locks.releases_of_expired(self.engine.uptime()).next().is_none() {
            return;
        }
        drop(self.engine.write(0, |step| {
            let releases: Vec<_> =
                step.state.locks.releases_of_expired(step.uptime).take(MAX_QUEUES_A_REQUEST).collect();
            for release in releases {
                step.change(release);
            }
            Ok(())
        }));
    }
}

/// A client that asks for locks.
struct Claimant<'a> {
    group: &'a str,
    client_id: &'a str,
    cohort: Option<CohortId>,
}

impl Claimant<'_> {
    /// Returns whether it holds the lock afterwards.
    fn claim(&self, step: &mut Step<'_>, queue: QueueId) -> bool {
        let Self { group, client_id, cohort } = *self;
        let locks = &step.state.locks;
        let is_still_good = |own: &Lock| own.is_running(step.uptime) && (cohort.is_none() || own.cohort == cohort);
        if !locks.held_by(group, queue, client_id).is_some_and(is_still_good) {
            let is_apart = |lock: &Lock| self.is_of_other_cohort(step.state, lock);
            let is_in_the_way =
                |lock: &Lock| lock.holder != client_id && lock.is_running(step.uptime) && !is_apart(lock);
            if locks.on(group, queue).any(is_in_the_way) {
                return false;
            }
            // These are its own under another cohort, and those that have run out, which a restart would bring back.
            let ended = locks.on(group, queue).filter(|lock| lock.holder == client_id || !is_apart(lock));
            let ended: Vec<_> = ended.map(|lock| lock.cohort).filter(|other| *other != cohort).collect();
            for other in ended {
                step.change(Change::lock(group, queue, other, None));
            }
            step.change(Change::lock(group, queue, cohort, Some(client_id.into())));
        }
        step.state.locks.renew(group, queue, client_id, step.uptime);
        true
    }

    /// Whether a lock holds within another live cohort, and so is no concern of this client.
    fn is_of_other_cohort(&self, state: &State, lock: &Lock) -> bool {
        let (Some(own), Some(other)) = (self.cohort, lock.cohort) else { return false };
        own != other && state.cohorts.cohort(self.group, other).is_some()
    }
}

/// A lock can name only a cohort that the log holds.
fn logged_cohort(state: &State, group: &str, key: Option<CohortKey>) -> Option<CohortId> {
    let cohorts = state.cohorts.get(group).filter(|cohorts| cohorts.is_logged())?;
    Some(cohorts.find(key?)?.id)
}

fn known_queue(state: &State, (topic, queue): &(String, u32)) -> Option<QueueId> {
    state.topics.get(topic)?.existing_queue(*queue).ok()
}

/// What a request holds while it waits, and about what it logs if every queue changes hands.
fn request_bytes(group: &str, client_id: &str, queues: &[(String, u32)]) -> usize {
    let held: usize = queues.iter().map(|(topic, _)| size_of::<(String, u32)>() + topic.len()).sum();
    held + queues.len().min(MAX_QUEUES_A_REQUEST) * (group.len() + client_id.len()).min(256)
}
