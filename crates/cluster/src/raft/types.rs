//! The types that openraft is given, and the conversions between its terms, which are plain numbers, and the model's.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use bytes::Bytes;
use ogive_model::Term;
use ogive_store::Tip;
use openraft::RaftMetrics;
use openraft::entry::RaftPayload;
use openraft::type_config::alias::{EntryOf, InstantOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub(super) Types: D = Proposal, R = (), Node = MemberInfo, LeaderId = LeaderId<u64, NodeId>, Payload = Payload
);

pub(super) type NodeId = u64;
pub(super) type Entry = EntryOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;
pub(super) type Instant = InstantOf<Types>;
pub(super) type Metrics = RaftMetrics<Types>;
pub(super) type Membership = openraft::Membership<NodeId, MemberInfo>;
/// A membership with the id of the entry that holds it.
pub(super) type StoredMembership = StoredMembershipOf<Types>;

/// A node's id follows from its name, so that a node knows it before it has joined.
pub(super) fn node_id(name: &str) -> NodeId {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes())
}

pub(super) fn log_id(term: Term, index: u64) -> LogId {
    LogId::new(CommittedLeaderId::new(term.0), index)
}

pub(super) fn term_of(id: &LogId) -> Term {
    Term(**id.committed_leader_id())
}

pub(super) fn term_of_vote(vote: &Vote) -> Term {
    Term(vote.leader_id.term)
}

pub(super) fn current_term(metrics: &Metrics) -> Term {
    Term(metrics.current_term)
}

/// The vote of a node that a majority has elected.
pub(super) fn leaders_vote(term: Term, leader: NodeId) -> Vote {
    Vote::new_committed(term.0, leader)
}

pub(super) fn candidates_vote(term: Term, candidate: NodeId) -> Vote {
    Vote::new(term.0, candidate)
}

/// How many entries a log has whose last is this one.
pub(super) fn count_up_to(last: Option<LogId>) -> u64 {
    last.map_or(0, |last| last.index + 1)
}

/// On the leader: how many entries it knows a node to have.
pub(super) fn entries_held(metrics: &Metrics, id: NodeId) -> u64 {
    count_up_to(metrics.replication.as_ref().and_then(|all| *all.get(&id)?))
}

/// On the leader: when it sent the last request that a node has answered.
pub(super) fn last_heard(metrics: &Metrics, id: NodeId) -> Option<Instant> {
    let heard = (*metrics.heartbeat.as_ref()?.get(&id)?)?;
    Some(heard.into_inner())
}

/// An entry's id in a form that does not change with openraft's. Of two entries, the greater is the later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct EntryId {
    term: Term,
    index: u64,
}

impl From<LogId> for EntryId {
    fn from(id: LogId) -> Self {
        Self { term: term_of(&id), index: id.index }
    }
}

/// How far a log goes. Of two logs, the one with the greater end is the more up to date.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LogEnd {
    /// That of its last frame.
    pub term: Term,
    frames: u64,
}

impl From<Tip> for LogEnd {
    fn from(tip: Tip) -> Self {
        Self { term: tip.term, frames: tip.frames }
    }
}

/// What the log says of one member.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct MemberInfo {
    pub name: String,
    pub address: String,
    /// What it registers as while it follows.
    pub broker_id: i64,
}

/// Stands for the frame that the sequencer wrote at the index that it is given, or else for a blank one.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Proposal;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Payload {
    /// Set only on the entry's way to a follower.
    pub frame: Option<Bytes>,
    pub membership: Option<Membership>,
}

impl RaftPayload for Payload {
    type D = Proposal;
    type NodeId = NodeId;
    type Node = MemberInfo;

    fn blank() -> Self {
        Self::default()
    }

    fn with_normal(self, _: Proposal) -> Self {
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
#[derive(Serialize, Deserialize)]
struct LoggedMembership {
    /// Two sets while the voters change.
    voters: Vec<BTreeSet<NodeId>>,
    members: BTreeMap<NodeId, MemberInfo>,
}

/// For what is stored in a file or in the log.
#[expect(clippy::expect_used, reason = "texts, numbers and lists of them have an encoding")]
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the value can be encoded")
}

pub(super) fn encode_membership(membership: &Membership) -> Vec<u8> {
    let members = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
    encode(&LoggedMembership { voters: membership.get_joint_config().clone(), members })
}

pub(super) fn decode_membership(bytes: &[u8]) -> io::Result<Membership> {
    let LoggedMembership { voters, members } = postcard::from_bytes(bytes).map_err(io::Error::other)?;
    Membership::new(voters, members).map_err(io::Error::other)
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("proposal")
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
