//! What a shard's replicas tell each other beside consensus. From it each concludes who could take over, which format
//! all can read, and whether it has been removed or left out of a restore.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::Term;
use ogive_store::{LogTime, NEWEST_FORMAT, WriteFault};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Raft;
use super::restore_plan::{RestoreState, is_restored_between};
use super::types::{EntryId, LogEnd, NodeId, Proposal, count_up_to, node_id};
use crate::forward::ClockTime;
use crate::identity::is_member_of_node;
use crate::replication::{NodeClient, Request, warn_rarely};

/// Every release that can join a cluster reads it, so a joined node that is away need not say so.
const FIRST_JOINED_FORMAT: u16 = 2;
const PERIOD: Duration = Duration::from_millis(500);
/// An answer takes no disk. One that is later than this also makes a poor reading of its node's clock.
const STATUS_TIMEOUT: Duration = Duration::from_millis(750);

/// One node's state. The encoding goes by position, and what follows the known fields is not read: add at the end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Status {
    pub id: NodeId,
    /// Zero until the node has a frame from a leader.
    pub log_id: u32,
    /// The latest that it has been in, or has proposed for a restore.
    pub term: Term,
    pub log_end: LogEnd,
    pub members: Option<CommittedMembers>,
    newest_format: u16,
    pub fault: Option<WriteFault>,
    pub is_stopping: bool,
    is_catching_up: bool,
    /// Set until it has carried out a restore of its shard.
    pub restore: Option<RestoreState>,
    clock: ClockTime,
    /// Set if it leads.
    log_time: Option<LogTime>,
}

/// The last members that a node knows to be committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct CommittedMembers {
    /// The entry that names them.
    pub at: EntryId,
    pub ids: BTreeSet<NodeId>,
}

impl Status {
    /// Whether the node could count towards a majority.
    pub fn can_take_entries(&self) -> bool {
        !self.is_catching_up && !self.fault.as_ref().is_some_and(WriteFault::stops_all_writes)
    }
}

/// Nothing from a node that is away, is another than `id`, or is of a release which has no such answer.
pub(super) async fn ask_status(id: NodeId, client: &mut NodeClient) -> Option<Status> {
    let status: Status = client.call(&Request::Status, STATUS_TIMEOUT).await.ok()?;
    if status.id == id { Some(status) } else { None }
}

impl Raft {
    /// Why another node cannot write, if it has said so lately.
    pub fn write_fault_of(&self, name: &str) -> Option<WriteFault> {
        self.statuses.lock().get(&node_id(name))?.fault.clone()
    }

    pub(super) fn status(&self) -> io::Result<Status> {
        let restore = self.restore_state();
        let tip = self.store().tip();
        let proposed_term = restore.map_or(Term::ZERO, |restore| restore.proposed_term);
        Ok(Status {
            id: self.own_id(),
            log_id: tip.log_id,
            term: self.log.term().max(proposed_term),
            log_end: tip.into(),
            members: self.committed_members()?,
            newest_format: NEWEST_FORMAT,
            fault: self.write_fault(),
            is_stopping: self.is_stopping(),
            is_catching_up: self.is_catching_up(),
            restore,
            clock: self.forwarder.timekeeper().now(),
            log_time: self.replicator.replica().log_time(),
        })
    }

    fn committed_members(&self) -> io::Result<Option<CommittedMembers>> {
        let committed = self.log.membership_after(count_up_to(self.metrics().last_applied))?;
        let Some(at) = *committed.log_id() else { return Ok(None) };
        Ok(Some(CommittedMembers { at: at.into(), ids: committed.nodes().map(|(id, _)| *id).collect() }))
    }

    /// Asks every other member, again and again. It returns only with an error.
    pub(super) async fn exchange_statuses(self: &Arc<Self>) -> io::Result<()> {
        let mut clients = BTreeMap::new();
        let mut leader = self.forwarder.watch_leader();
        loop {
            self.update_clients(&mut clients);
            self.statuses.lock().retain(|id, _| clients.contains_key(id));
            self.restored_apart.lock().retain(|id| clients.contains_key(id));
            join_all(clients.iter_mut().map(|(id, client)| self.renew_status(*id, client))).await;

            self.update_removal()?;
            self.raise_format_if_all_read_it();
            // A new leader's clock is read at once.
            tokio::select! {
                _ = leader.changed() => {}
                () = self.rest.pause(PERIOD) => {}
            }
        }
    }

    /// Leaves `clients` with one for each other member that is to be asked.
    fn update_clients(&self, clients: &mut BTreeMap<NodeId, NodeClient>) {
        let membership = self.membership();
        // The members that a restored log names may be running still, apart from this node.
        if self.is_restoring() {
            clients.clear();
            return;
        }
        // Every node of a joined cluster has a copy of the catalog, and those without a vote need not know of each other.
        let voters: BTreeSet<NodeId> = membership.voter_ids().collect();
        let is_asked = |id: &NodeId| self.link.is_none() || self.admission.leads() || voters.contains(id);
        clients.retain(|id, client| {
            is_asked(id) && membership.get_node(id).is_some_and(|member| member.address == client.address())
        });
        for (&id, member) in membership.nodes() {
            if id != self.own_id() && is_asked(&id) {
                clients.entry(id).or_insert_with(|| self.replicator.client(&member.address));
            }
        }
    }

    async fn renew_status(&self, id: NodeId, client: &mut NodeClient) {
        let asked_at = Instant::now();
        let Some(status) = ask_status(id, client).await else {
            self.statuses.lock().remove(&id);
            return;
        };
        if is_restored_between(self.log.term(), status.term) {
            warn_rarely!(
                self.replicator,
                "a node has been restored into another group, and no longer counts in this one",
                address = client.address(),
            );
            self.statuses.lock().remove(&id);
            self.restored_apart.lock().insert(id);
            return;
        }

        self.restored_apart.lock().remove(&id);
        // A process that stalls can get an answer after its timeout.
        if asked_at.elapsed() < STATUS_TIMEOUT {
            self.forwarder.timekeeper().note_clock(client.address(), status.clock);
            if let Some(time) = status.log_time {
                self.replicator.replica().note_log_time(time);
            }
        }
        self.statuses.lock().insert(id, status);
    }

    /// The leader raises the log's format once all other members have said that they read it.
    fn raise_format_if_all_read_it(self: &Arc<Self>) {
        let membership = self.membership();
        let statuses = self.statuses.lock();
        let others = membership.nodes().filter(|(id, _)| **id != self.own_id());
        let formats = others.map(|(id, member)| match statuses.get(id) {
            Some(status) => status.newest_format,
            None if is_member_of_node(&member.address) => FIRST_JOINED_FORMAT,
            None => 0,
        });
        let format = formats.fold(NEWEST_FORMAT, u16::min);
        drop(statuses);
        if format <= self.store().format() || !self.admission.is_open() {
            return;
        }

        let Ok(raising) = self.raising_format.clone().try_lock_owned() else { return };
        let raft = self.clone();
        // On its own, since the disk may stall.
        self.replicator.spawn(async move {
            if raft.replicator.raise_format(format).await {
                // This blank frame tells the followers. If it is refused, the next frame does.
                _ = raft.core.write(Proposal).await;
            }
            drop(raising);
        });
    }
}
