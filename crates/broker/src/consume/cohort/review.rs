//! The leader keeps a group's cohorts in step with its members: it forms them, weighs them, and dissolves them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ogive_node::Consumer;
use parking_lot::Mutex;

use super::{dissolve, division, lifecycle, pop_filters};
use crate::consume::commits::Commits;
use crate::consume::commits::log::{log_unlogged_cohorts, repair_offsets};
use crate::engine::{Engine, Pending, Step};
use crate::state::cohorts::GroupCohorts;
use crate::state::groups::MAX_GROUPS;

/// A job reviews no more groups than this, and none once it has logged this much.
const GROUPS_A_JOB: usize = 256;
const BYTES_A_JOB: u64 = 1 << 20;

/// A group to look at.
pub(crate) struct Review {
    pub group: String,
    /// What a member subscribed to that has given that up of its own accord. Its claim ends at once.
    pub resigned: Option<Arc<Consumer>>,
}

impl Review {
    pub fn of(group: String) -> Self {
        Self { group, resigned: None }
    }
}

/// A period in which the leader has looked at every group once.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Period {
    claims_since: Duration,
    format: u16,
}

pub(crate) struct Reviews {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
    /// The groups that the leader looks at every second, until they are steady.
    watched: Mutex<BTreeSet<String>>,
    period: Mutex<Option<Period>>,
}

impl Reviews {
    pub fn new(engine: Arc<Engine>, commits: Arc<Commits>) -> Self {
        Self { engine, commits, watched: Mutex::default(), period: Mutex::default() }
    }

    /// Queues reviews, if this node leads. A group whose review fails, or does not fit, is reviewed again within a
    /// second.
    pub fn request(self: &Arc<Self>, reviews: Vec<Review>) -> Option<Pending<()>> {
        if reviews.is_empty() || !self.engine.leads() {
            return None;
        }
        self.watched.lock().extend(reviews.iter().map(|review| review.group.clone()));
        let this = self.clone();
        Some(self.engine.write(reviews.len() << 10, move |step| {
            let limit = step.batch.end() + BYTES_A_JOB;
            for Review { group, resigned } in reviews {
                if step.batch.end() >= limit {
                    break;
                }
                this.review(step, &group, resigned.as_deref());
            }
            Ok(())
        }))
    }

    /// Has a group reviewed in the leader's next round.
    pub fn watch(&self, group: &str) {
        let mut watched = self.watched.lock();
        // A node that does not lead reviews nothing, and notes no more groups than there can be.
        if watched.len() < MAX_GROUPS {
            watched.insert(group.into());
        }
    }

    /// The leader's round. When it has just taken the lead, or the log's format has risen, it looks at every group.
    pub fn review_watched(self: &Arc<Self>) {
        let claims_since = self.engine.state().claims_since();
        let period = Period { claims_since, format: self.engine.store().format() };
        let is_new_period = self.period.lock().replace(period) != Some(period);
        if is_new_period {
            repair_offsets(&self.engine);
            self.watch_all();
        }
        let groups: Vec<String> = self.watched.lock().iter().cloned().collect();
        for groups in groups.chunks(GROUPS_A_JOB) {
            drop(self.request(groups.iter().cloned().map(Review::of).collect()));
        }
    }

    fn watch_all(&self) {
        let state = self.engine.state();
        let rosters = self.engine.members().read();
        let online = rosters.groups().map(|(group, _)| group);
        self.watched.lock().extend(state.cohorts.groups().chain(state.leases.groups()).chain(online).cloned());
    }

    /// Brings one group's cohorts and pop filters up to date.
    pub fn review(&self, step: &mut Step<'_>, group: &str, resigned: Option<&Consumer>) {
        self.commits.log_group(step, group);
        // A member that comes or goes after this line has the group watched again.
        self.watched.lock().remove(group);
        let mut members = step.members.consumers(group);
        members.retain(|member| member.refusal.is_none());
        if step.has_format_2() {
            log_unlogged_cohorts(step, group);
        }

        let are_filters_steady = pop_filters::review(step, group, &members, resigned);
        let formed = lifecycle::form(step, group, &members);
        for id in lifecycle::lapsed(step, group, &members, resigned.and_then(Consumer::cohort_key)) {
            dissolve::dissolve(step, group, id, &formed);
        }
        division::divide(step, group, &members);
        lifecycle::merge(step, group);
        division::prune(step, group);

        if !are_filters_steady || !step.state.cohorts.get(group).is_none_or(is_steady) {
            self.watched.lock().insert(group.into());
        }
    }
}

/// Whether nothing more will happen to a group's cohorts while its members stay as they are.
fn is_steady(cohorts: &GroupCohorts) -> bool {
    match cohorts.all() {
        [only] => only.empty_since().is_none() && only.own_offsets().next().is_none(),
        _ => false,
    }
}
