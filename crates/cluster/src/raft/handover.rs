//! A leader that can still write giving the lead to another node: before it stops, or when its disk is nearly full.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::Term;
use ogive_store::WriteFault;
use tokio::time::{Instant, sleep, timeout};

use super::leadership::ROUTE_OVERLAP;
use super::status::ask_status;
use super::types::{Metrics, NodeId, count_up_to, current_term, entries_held};
use super::{Raft, SHORT_TICK, TICK};
use crate::forward::Informant;

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

/// A voter that could take over. The greatest is the best placed, so the order of the fields matters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Successor {
    /// Its disk is not known to be too full for sends.
    has_room: bool,
    /// A node of a release without statuses has not.
    has_told_status: bool,
    entries: u64,
    id: NodeId,
}

impl Raft {
    /// Begins to stop: hands over if it leads, leaves the routes, and stands for no election. It still votes, and
    /// forwards. Returns whether another node leads.
    pub async fn retire(&self) -> bool {
        // Its place in the routes stays as it is while it looks for a successor.
        *self.stepped_down_at.lock() = if self.admission.leads() { Some(Instant::now()) } else { None };
        self.is_stopping.store(true, Relaxed);
        self.core.runtime_config().elect(false);

        if self.admission.leads()
            && let Some(successor) = self.choose_successor(|_| true).await
            && self.hand_over(successor.id).await
        {
            sleep(ROUTE_OVERLAP).await;
        }
        self.is_led_by_another()
    }

    /// Completes when there is no other node to forward to.
    pub async fn without_leader(&self) {
        while self.is_led_by_another() {
            sleep(TICK).await;
        }
    }

    fn is_led_by_another(&self) -> bool {
        !self.admission.leads() && !self.is_removed() && self.has_heard_leader_within(self.write_timeout)
    }

    /// Has a leader whose disk is too full for sends hand over to a node whose disk is not. It never returns.
    pub(super) async fn step_down_when_short_of_space(&self) -> io::Result<()> {
        loop {
            self.rest.pause(TICK).await;
            if let Some(fault) = self.shortage_that_another_is_spared()
                && let Some(successor) = self.choose_successor(|_| true).await
                && successor.has_room
            {
                tracing::warn!(reason = fault.reason, "this node hands the lead over");
                if !self.hand_over(successor.id).await {
                    sleep(HANDOVER_TIMEOUT).await;
                }
            }
        }
    }

    /// The fault of a leader that can write all but sends, while another member has no fault.
    fn shortage_that_another_is_spared(&self) -> Option<WriteFault> {
        let fault = self.write_fault()?;
        let another_has_room = self.statuses.lock().values().any(|status| status.fault.is_none());
        if self.admission.leads() && !fault.stops_all_writes() && another_has_room { Some(fault) } else { None }
    }

    /// Hands over to the best placed of these voters, unless none can write. Returns whether another node leads.
    pub(super) async fn hand_over_to_one_of(&self, voters: &BTreeSet<NodeId>) -> bool {
        match self.choose_successor(|id| voters.contains(id)).await {
            Some(successor) if successor.has_room && successor.has_told_status => self.hand_over(successor.id).await,
            _ => false,
        }
    }

    async fn choose_successor(&self, is_wanted: impl Fn(&NodeId) -> bool) -> Option<Successor> {
        self.wake().await;
        let metrics = self.metrics();
        let mut voters = self.heard_voters(&metrics);
        voters.retain(is_wanted);
        let candidates = join_all(voters.into_iter().map(|id| self.examine_successor(&metrics, id))).await;
        candidates.into_iter().flatten().max()
    }

    /// It gives nothing if that voter cannot take over.
    async fn examine_successor(&self, metrics: &Metrics, id: NodeId) -> Option<Successor> {
        let member = metrics.membership_config.get_node(&id)?;
        let entries = entries_held(metrics, id);
        let Some(status) = ask_status(id, &mut self.replicator.client(&member.address)).await else {
            return Some(Successor { has_room: true, has_told_status: false, entries, id });
        };
        if status.is_stopping || !status.can_take_entries() {
            return None;
        }
        Some(Successor { has_room: status.fault.is_none(), has_told_status: true, entries, id })
    }

    /// Makes `successor` the leader, while new writes wait in their relays. Returns whether another node leads.
    async fn hand_over(&self, successor: NodeId) -> bool {
        let _alone = self.handing_over.lock().await;
        if !self.admission.leads() {
            return self.has_leader();
        }
        let _no_admission = self.admission.begin_handover();
        self.forwarder.set_leader(Informant::Replica, None);

        let term = current_term(&self.metrics());
        let transferred = timeout(HANDOVER_TIMEOUT, self.transfer_leadership(successor, term)).await;
        if !matches!(transferred, Ok(Ok(()))) {
            tracing::warn!(%term, "no other node took over as leader in time");
            return false;
        }
        *self.stepped_down_at.lock() = Some(Instant::now());
        true
    }

    /// Finishes the writes that were admitted, has `successor` call an election, and waits for a later term's leader.
    async fn transfer_leadership(&self, successor: NodeId, term: Term) -> io::Result<()> {
        while self.admission.has_permits() || self.replicator.replica().has_queued_writes() {
            sleep(SHORT_TICK).await;
        }
        let _paused = self.pause_writes().await;

        let entries = self.log.entry_count();
        let has_all = |metrics: &Metrics| {
            entries_held(metrics, successor) >= entries && count_up_to(metrics.last_applied) >= entries
        };
        self.core.wait(None).metrics(has_all, "the last writes are committed").await.map_err(io::Error::other)?;
        self.core.trigger().transfer_leader(successor).await.map_err(io::Error::other)?;

        let mut contacts = self.leader_contact.subscribe();
        let replaced = contacts.wait_for(|contact| contact.is_some_and(|contact| contact.term > term));
        replaced.await.map_err(io::Error::other)?;
        self.stop_leading();
        Ok(())
    }
}
