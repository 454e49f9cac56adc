//! Who leads, and telling the replica, the name servers and the relays.
//!
//! openraft waits for the disk before it takes note of anything. So a node that cannot write learns of a new leader
//! from that leader's requests, and steps down by falling silent, neither of which openraft has a part in.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ogive_model::Term;
use ogive_store::WriteFault;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use tokio::time::Instant;

use super::types::{MemberInfo, Metrics, NodeId, current_term, last_heard, term_of};
use super::{Raft, SHORT_TICK, TICK};
use crate::forward::Informant;
use crate::identity::{MASTER_ID, RouteRole};

/// A node that has been silent for longer counts as gone. A shard's replicas hear from each other several times a
/// second.
pub const MAX_SILENCE: Duration = Duration::from_secs(5);
/// A leader that has stepped down stays the master in routes for this long, unless its successor has taken that place.
/// A client that asked for its route in between would have no master until it asks again, 30 s later.
pub(super) const ROUTE_OVERLAP: Duration = Duration::from_secs(1);

/// A leader's last call to this node.
#[derive(Clone, Copy)]
pub(super) struct LeaderContact {
    pub term: Term,
    leader: NodeId,
    at: Instant,
}

/// Why a node should not be sent clients.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    /// It serves nothing.
    #[error(
        "this node is no member of its broker group: it has been removed, left out of a restore, or is yet to be added"
    )]
    Removed,
    /// It forwards for the clients that it has.
    #[error("this node is stopping")]
    Stopping,
    /// It forwards, and serves the messages that it has.
    #[error("another node leads, and this one cannot write")]
    CannotWrite,
}

/// What the log has last said, so that only changes are logged.
#[derive(Default)]
struct Logged {
    /// The leader's term and broker id.
    leader: Option<(Term, i64)>,
    cannot_write: bool,
}

impl Raft {
    /// Why this node cannot write, if it cannot.
    pub fn write_fault(&self) -> Option<WriteFault> {
        self.replicator.write_fault(self.write_timeout)
    }

    /// Why it has left the routes, if it has. A node that cannot write stays while no other leads, to be read from.
    pub fn unfit(&self) -> Option<Unfit> {
        if self.is_removed() {
            Some(Unfit::Removed)
        } else if self.is_stopping() {
            Some(Unfit::Stopping)
        } else if !self.admission.leads() && self.has_heard_leader_within(MAX_SILENCE) && self.cannot_write() {
            Some(Unfit::CannotWrite)
        } else {
            None
        }
    }

    /// Whether it leads a majority, or a leader has reached it lately. openraft names a dead one until another wins.
    pub fn has_leader(&self) -> bool {
        self.admission.leads() || self.has_heard_leader_within(MAX_SILENCE)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Whether it can write nothing at all.
    pub(super) fn cannot_write(&self) -> bool {
        self.write_fault().is_some_and(|fault| fault.stops_all_writes())
    }

    pub(super) fn has_heard_leader_within(&self, time: Duration) -> bool {
        self.leader_contact.borrow().is_some_and(|contact| self.rest.silence(contact.at.elapsed()) < time)
    }

    /// The address of the other member that has last called as the leader.
    pub(super) fn leaders_address(&self) -> Option<String> {
        let leader = self.leader_contact.borrow().as_ref()?.leader;
        Some(self.membership().get_node(&leader)?.address.clone())
    }

    /// What operators call a member.
    pub(super) fn name_of(&self, member: &MemberInfo) -> String {
        self.replicator.settings().name_of(&member.address, &member.name)
    }

    /// The node that leads, as far as this one knows.
    pub(super) fn leader<'a>(&self, metrics: &'a Metrics) -> Option<&'a MemberInfo> {
        if self.admission.leads() {
            return metrics.membership_config.get_node(&metrics.id);
        }
        let contact = (*self.leader_contact.borrow())?;
        if contact.term < current_term(metrics) || self.rest.silence(contact.at.elapsed()) >= MAX_SILENCE {
            return None;
        }
        metrics.membership_config.get_node(&contact.leader)
    }

    /// A node has called as the leader of `term`.
    pub(super) fn note_leader(&self, term: Term, leader: NodeId) {
        if term < self.log.hard_state().term() {
            return;
        }
        self.leader_contact.send_if_modified(|contact| {
            let known_term = contact.map(|contact| contact.term);
            if known_term <= Some(term) {
                *contact = Some(LeaderContact { term, leader, at: Instant::now() });
            }
            // Only a new term wakes those who watch.
            known_term < Some(term)
        });
    }

    /// Tells the replica, the name servers and the relays who leads. It returns only with an error.
    pub(super) async fn track_leadership(&self, announce: impl Fn(Option<RouteRole>)) -> io::Result<()> {
        let mut changes = self.core.server_metrics();
        let mut contacts = self.leader_contact.subscribe();
        let mut logged = Logged::default();
        loop {
            let metrics = self.metrics();
            metrics.running_state.clone().map_err(io::Error::other)?;
            let term = current_term(&metrics);
            let is_deposed = self.leader_contact.borrow().is_some_and(|contact| contact.term > term);
            let is_elected = metrics.state == ServerState::Leader && !is_deposed;
            // Its first commit shows that all before it is committed too.
            let has_committed = metrics.last_applied.is_some_and(|last| term_of(&last) == term);

            let is_silent = self.fall_silent_if_need_be(&metrics, is_elected, &mut logged);
            let leads = is_elected && has_committed && self.hears_from_majority(&metrics) && !is_silent;
            if leads {
                self.begin_leading(term);
            } else {
                self.stop_leading();
            }

            if !self.keeps_role_in_routes() {
                announce(self.route_role(&metrics, leads));
            }
            let leader = self.leader(&metrics);
            let leaders_term = match *self.leader_contact.borrow() {
                Some(contact) if !leads => contact.term,
                _ => term,
            };
            if let Some(leader) = leader {
                self.log_leader(leader, leaders_term, leads, &mut logged);
            }
            if let Some(link) = &self.link {
                link.report(|report| {
                    report.settled = report.settled.filter(|_| leads && report.term == term);
                    report.term = term;
                    report.leads = leads;
                    report.follows_outsider = leader.is_some_and(|leader| link.is_outsider(&leader.address));
                });
            }
            // During a handover, requests wait in their relays for the successor.
            let target = if leads && !self.admission.is_open() { None } else { leader };
            self.forwarder.set_leader(Informant::Replica, target.map(|member| (leaders_term, member.address.clone())));

            tokio::select! {
                _ = changes.changed() => {}
                _ = contacts.changed() => {}
                () = self.rest.pause(if is_elected && !has_committed { SHORT_TICK } else { TICK }) => {}
            }
        }
    }

    /// No write is admitted before the replica takes it.
    fn begin_leading(&self, term: Term) {
        self.replicator.replica().lead(Some(term));
        self.admission.begin_leading();
    }

    /// No write is admitted after the replica has ceased to take it.
    pub(super) fn stop_leading(&self) {
        self.admission.stop_leading();
        self.replicator.replica().lead(None);
    }

    fn hears_from_majority(&self, metrics: &Metrics) -> bool {
        // A lone voter is its own majority, and hears from nobody.
        metrics.membership_config.voter_ids().eq([metrics.id])
            || metrics.last_quorum_acked.is_some_and(|heard| self.rest.silence(heard.elapsed()) < self.write_timeout)
    }

    /// Silences a leader that cannot write, if the others can do without it. Returns whether this node is silent.
    fn fall_silent_if_need_be(&self, metrics: &Metrics, is_elected: bool, logged: &mut Logged) -> bool {
        let fault = self.write_fault().filter(WriteFault::stops_all_writes);
        let was_silent = self.network.is_silent();
        let is_silent = is_elected && fault.is_some() && (was_silent || self.others_could_lead(metrics));
        self.network.set_silent(is_silent);
        if is_silent {
            *self.stepped_down_at.lock() = Some(Instant::now());
        }

        match &fault {
            Some(WriteFault { kind, reason }) if is_silent && !was_silent => {
                tracing::error!(?kind, "this node cannot write, and gives up the lead: {reason}");
            }
            Some(WriteFault { kind, reason }) if !logged.cannot_write => {
                tracing::error!(?kind, "this node cannot write: {reason}");
            }
            None if logged.cannot_write => tracing::info!("this node can write again"),
            _ => {}
        }
        logged.cannot_write = fault.is_some();
        is_silent
    }

    /// Whether a majority can write without this node. If not, as when all share a disk, it waits for its own.
    fn others_could_lead(&self, metrics: &Metrics) -> bool {
        let heard = self.heard_voters(metrics);
        let statuses = self.statuses.lock();
        let can_write = |id: &NodeId| match statuses.get(id) {
            Some(status) => status.can_take_entries(),
            None => heard.contains(id),
        };
        let voters: Vec<NodeId> = metrics.membership_config.voter_ids().collect();
        let able = voters.iter().filter(|id| **id != metrics.id && can_write(id));
        able.count() > voters.len() / 2
    }

    /// The other voters that have answered this leader lately.
    pub(super) fn heard_voters(&self, metrics: &Metrics) -> Vec<NodeId> {
        let is_heard = |id: &NodeId| {
            last_heard(metrics, *id).is_some_and(|at| self.rest.silence(at.elapsed()) < self.write_timeout)
        };
        metrics.membership_config.voter_ids().filter(|id| *id != metrics.id).filter(is_heard).collect()
    }

    /// Whether routes must go on showing it as they do, because its successor may not be in them yet.
    fn keeps_role_in_routes(&self) -> bool {
        let has_just_stepped_down = self.stepped_down_at.lock().is_some_and(|at| at.elapsed() < ROUTE_OVERLAP);
        self.admission.is_handing_over() || has_just_stepped_down
    }

    fn route_role(&self, metrics: &Metrics, leads: bool) -> Option<RouteRole> {
        if self.unfit().is_some() {
            return None;
        }
        let broker_id = if leads { MASTER_ID } else { metrics.membership_config.get_node(&metrics.id)?.broker_id };
        Some(RouteRole { broker_id, term: current_term(metrics) })
    }

    fn log_leader(&self, leader: &MemberInfo, term: Term, leads: bool, logged: &mut Logged) {
        if logged.leader == Some((term, leader.broker_id)) {
            return;
        }
        logged.leader = Some((term, leader.broker_id));
        if leads {
            tracing::info!(leader = self.name_of(leader), %term, "the group has a leader: that is this node");
        } else {
            tracing::info!(leader = self.name_of(leader), %term, "the group has a leader");
        }
    }
}
