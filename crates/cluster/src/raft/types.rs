//! The types that openraft is given.
//!
//! The sequencer writes its frames straight to the log, and proposes an empty ticket for each. So an entry's payload is
//! a frame only on its way to a follower.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use openraft::entry::RaftPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf};
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub(crate) Types: D = Ticket, R = (), Node = Seat, LeaderId = LeaderId<u64, u64>, Payload = Payload
);

pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, Seat>;

pub(crate) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(CommittedLeaderId::new(term), index)
}

pub(crate) fn term_of(id: &LogId) -> u64 {
    **id.committed_leader_id()
}

/// A node's id follows from its name, so that a node knows it before it has joined.
pub(crate) fn node_id(name: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes())
}

/// A member of the group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub name: String,
    pub address: String,
    /// Its broker id while it follows.
    pub number: i64,
}

/// Stands for the frame that the sequencer wrote at the index that it is given, or else for a blank one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ticket;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Payload {
    pub frame: Option<Bytes>,
    pub membership: Option<Membership>,
}

impl RaftPayload for Payload {
    type D = Ticket;
    type NodeId = u64;
    type Node = Seat;

    fn blank() -> Self {
        Self::default()
    }

    fn with_normal(self, _: Ticket) -> Self {
        self
    }

    fn with_membership(self, membership: Membership) -> Self {
        Self { membership: Some(membership), ..self }
    }

    fn get_membership(&self) -> Option<Membership> {
        self.membership.clone()
    }
}

/// A membership as the log holds it, in a form that does not change with openraft's.
type Stored = (Vec<BTreeSet<u64>>, BTreeMap<u64, Seat>);

pub(crate) fn encode_membership(membership: &Membership) -> Vec<u8> {
    let seats = membership.nodes().map(|(id, seat)| (*id, seat.clone())).collect();
    postcard::to_stdvec::<Stored>(&(membership.get_joint_config().clone(), seats)).unwrap_or_default()
}

pub(crate) fn decode_membership(bytes: &[u8]) -> std::io::Result<Membership> {
    let (voters, seats): Stored = postcard::from_bytes(bytes).map_err(std::io::Error::other)?;
    Membership::new(voters, seats).map_err(std::io::Error::other)
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ticket")
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes, membership {:?}", self.frame.as_ref().map_or(0, Bytes::len), self.membership)
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
