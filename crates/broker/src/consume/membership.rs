//! What a shard does when members of groups come and go.

use std::sync::Arc;

use ogive_model::{Result, name};
use ogive_node::members::{Arrival, Departure, DepartureCause, Joined, MemberObserver, check_client_id};
use ogive_node::{Connection, ConnectionId, Heartbeat};

use crate::consume::assignment::{self, Assignment, AssignmentRequest};
use crate::consume::cohort::review::{Review, Reviews};
use crate::consume::offsets::Offsets;
use crate::consume::pop::Pops;
use crate::definitions::groups::{ensure_group, ensure_retry_topic, use_group};
use crate::engine::{Engine, Pending};
use crate::state::State;

/// A shard's side of the groups' members.
pub struct Membership {
    engine: Arc<Engine>,
    reviews: Arc<Reviews>,
    offsets: Arc<Offsets>,
    pops: Arc<Pops>,
}

impl Membership {
    pub(crate) fn new(engine: Arc<Engine>, reviews: Arc<Reviews>, offsets: Arc<Offsets>, pops: Arc<Pops>) -> Self {
        Self { engine, reviews, offsets, pops }
    }

    /// Puts a client into the groups that it names. The result says when any new groups, retry topics and cohorts
    /// exist. A group that may not be used is passed over: its pulls say why.
    ///
    /// A client leaves through the shard's [`ogive_node::Members`].
    pub fn heartbeat(&self, connection: &Arc<Connection>, mut heartbeat: Heartbeat) -> Result<Option<Pending<()>>> {
        check_client_id(&heartbeat.client_id)?;
        heartbeat.consumers.retain(|(group, _)| use_group(&self.engine, group).is_ok());
        let arrivals = self.engine.members().join(connection, heartbeat)?;

        let mut lack_retry_topic = Vec::new();
        let mut reviews = Vec::new();
        let state = self.engine.state();
        for arrival in arrivals {
            if state.topics.get(&name::retry_topic(&arrival.group)).is_none() {
                lack_retry_topic.push(arrival.group.clone());
            }
            match arrival.joined {
                Joined::AsBefore if !lacks_cohort(&state, &arrival) => {}
                Joined::AsBefore | Joined::Newly => reviews.push(Review::of(arrival.group)),
                Joined::Differently { before } => reviews.push(Review { group: arrival.group, resigned: before }),
            }
        }
        drop(state);

        let created = self.create_retry_topics(lack_retry_topic);
        // Writes are committed in their order, so the later one stands for both.
        Ok(self.reviews.request(reviews).or(created))
    }

    /// Which of a route's queues a member reads, for a consumer that leaves that to the shard.
    pub fn assign(&self, connection: &Connection, request: &AssignmentRequest<'_>) -> Result<Assignment> {
        if request.is_broadcasting {
            return Ok(Assignment::Pull(assignment::readable_queues(request)));
        }
        if self.pops.is_popping(request.group, request.topic) {
            return Ok(Assignment::Pop(assignment::readable_shards(request)));
        }
        let members = self.engine.members().member_ids(connection, request.group)?;
        Ok(Assignment::Pull(assignment::share(request, &members)))
    }

    fn create_retry_topics(&self, groups: Vec<String>) -> Option<Pending<()>> {
        if groups.is_empty() {
            return None;
        }
        Some(self.engine.write(groups.len() << 10, move |step| {
            for group in groups {
                let group = ensure_group(step, &group)?;
                ensure_retry_topic(step, &group.settings)?;
            }
            Ok(())
        }))
    }
}

/// Whether a member is of a cohort that the state does not have, with all the topics that the member reads.
fn lacks_cohort(state: &State, arrival: &Arrival) -> bool {
    let Some(key) = arrival.cohort else { return false };
    let Some(cohort) = state.cohorts.get(&arrival.group).and_then(|cohorts| cohorts.find(key)) else { return true };
    arrival.consumer.subscriptions.iter().any(|(topic, own)| !cohort.reads(topic) && own.selector().is_ok())
}

impl MemberObserver for Membership {
    fn disconnected(&self, connection: ConnectionId) {
        self.pops.dismiss_guest(connection);
    }

    fn departed(&self, departures: &[Departure], cause: DepartureCause) {
        let mut reviews = Vec::new();
        for Departure { group, connection, consumer } in departures {
            self.offsets.member_left(group);
            if cause == DepartureCause::Silent {
                // The next pop that meets its leases finds it gone.
                self.reviews.watch(group);
                continue;
            }
            self.pops.release_leases(group, *connection);
            let resigned = if cause == DepartureCause::Unregistered { Some(consumer.clone()) } else { None };
            reviews.push(Review { group: group.clone(), resigned });
        }
        drop(self.reviews.request(reviews));
    }
}
