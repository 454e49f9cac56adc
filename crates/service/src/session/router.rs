//! In a shard that elects its leader: which of a connection's operations this node carries out.

use std::sync::Arc;

use ogive_cluster::{ForwardedRequests, Raft, RequestDeadlines, Unfit, WritePermit};
use ogive_model::{ErrorKind, Result};
use tokio::time::Instant;

use super::Frame;
use super::forward::Forwarding;
use crate::{Origin, Runs};

/// Where an operation goes.
pub(super) enum Route {
    /// It is carried out here, whatever comes of it.
    Here,
    /// It is carried out here, and forwarded until this deadline if that turns out to take the leader.
    HereFirst(Instant),
    /// It goes to the leader, if it gets there by this deadline.
    Leader(Instant),
}

enum Sender {
    Client(RequestDeadlines),
    Follower(ForwardedRequests),
}

/// Routes the operations of one connection.
pub(super) struct Router {
    raft: Arc<Raft>,
    sender: Sender,
    /// That of the operations of the current read.
    deadline: Option<Instant>,
    /// What has been read since the last deadline was set.
    bytes: usize,
    /// Keeps the leader from handing over until the writes of the current read are queued.
    permit: Option<WritePermit>,
}

impl Router {
    pub fn new(raft: Arc<Raft>, origin: Origin) -> Self {
        let sender = match origin {
            Origin::Client => Sender::Client(raft.forwarder().request_deadlines()),
            Origin::Follower => Sender::Follower(raft.forwarder().forwarded_requests()),
        };
        Self { raft, sender, deadline: None, bytes: 0, permit: None }
    }

    pub fn route(&mut self, runs: Runs, frame: Frame<'_>, forwarding: &Forwarding) -> Result<Route> {
        let is_from_client = matches!(self.sender, Sender::Client(_));
        if is_from_client && runs != Runs::AnyNode && self.raft.is_removed() {
            return Err(ErrorKind::Unavailable.because(Unfit::Removed));
        }

        let is_for_leader = match runs {
            Runs::Leader | Runs::Catalog | Runs::CatalogOrMaster => true,
            Runs::LeaderIfAny => !is_from_client || self.raft.has_leader(),
            Runs::AnyNode | Runs::AnyReplica | Runs::HereOrLeader => false,
        };
        let is_admitted = if is_for_leader { self.admit(forwarding) } else { self.permit.is_some() };

        match &mut self.sender {
            Sender::Client(deadlines) => {
                let deadline =
                    *self.deadline.get_or_insert_with(|| deadlines.deadline(std::mem::take(&mut self.bytes)));
                self.bytes += frame.received_bytes();
                Ok(if is_for_leader && !is_admitted {
                    Route::Leader(deadline)
                } else if is_for_leader || runs == Runs::HereOrLeader {
                    Route::HereFirst(deadline)
                } else {
                    Route::Here
                })
            }
            Sender::Follower(requests) => {
                // An operation without a frame of its own is part of a forwarded request that has passed this check.
                if is_for_leader && let Some(header) = frame.received_header() {
                    requests.check(header, is_admitted || self.raft.admits())?;
                }
                Ok(Route::Here)
            }
        }
    }

    /// Whether this node carries out the writes of the current read.
    #[inline]
    pub fn admit(&mut self, forwarding: &Forwarding) -> bool {
        // An operation that was forwarded earlier comes first, so this one follows it even if the node leads by now.
        if self.permit.is_none() && !forwarding.has_unanswered() {
            self.permit = self.raft.admit();
        }
        self.permit.is_some()
    }

    pub fn end_of_read(&mut self) {
        self.deadline = None;
        self.permit = None;
    }

    pub fn caught_up(&mut self) {
        if let Sender::Client(deadlines) = &mut self.sender {
            deadlines.caught_up();
        }
    }

    /// A node that has become the leader lets what it has forwarded end, or a busy client's would never stop going round.
    pub fn takes_requests(&self, forwarding: &Forwarding) -> bool {
        !(forwarding.has_unanswered() && self.raft.admits())
    }
}
