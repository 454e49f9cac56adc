//! An operator's plan to begin a shard anew from restored folders, and the terms that tell the new shard from the old.
//!
//! The old shard went on after the backup, and some of its nodes may be running still. The two have the same log up to
//! a point, and often the same names and addresses. What tells them apart is a wide gap between their terms.

use std::io;

use ogive_model::Term;
use ogive_node::Clock;
use ogive_store::Store;
use serde::{Deserialize, Serialize};

use super::founding::founders;
use super::hard_state::HARD_STATE_FILE;
use super::removal::REMOVED_FILE;
use super::types::encode;
use crate::identity::NamedNode;
use crate::replication::Replicator;

/// The side file that holds the plan until it is carried out.
pub(super) const PLAN_FILE: &str = "restored";
/// A restore lies between two terms that are this far apart. No node misses as many elections.
const RESTORE_TERM_GAP: u64 = 100_000;
/// Up to a second's worth of terms is added at random. Raft takes two entries with one term and index for the same, so
/// two shards that are restored from one backup at one time must not begin close by.
const MAX_RANDOM_TERMS: u64 = 1_000_000_000;
const NANOSECONDS_A_MILLISECOND: u64 = 1_000_000;

/// Whether the shard was restored between these two terms.
pub(super) fn is_restored_between(earlier: Term, later: Term) -> bool {
    later.0.saturating_sub(earlier.0) >= RESTORE_TERM_GAP
}

/// The plan to begin the shard anew on these nodes.
pub(super) struct RestorePlan {
    pub peers: Vec<NamedNode>,
    pub state: RestoreState,
}

/// What a node tells the others of its plan.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct RestoreState {
    /// The same for all who list the same nodes.
    pub fingerprint: u64,
    /// The restored shard begins in the latest term that one of its nodes proposes.
    pub proposed_term: Term,
    /// That term, once this node has heard every proposal.
    pub agreed_term: Option<Term>,
}

/// A plan as its file holds it.
#[derive(Serialize, Deserialize)]
struct SavedPlan {
    /// Each node's name and address.
    peers: Vec<(String, String)>,
    agreed_term: Option<Term>,
}

/// Has a stopped node's folder take part in beginning the shard anew on `peers`.
pub fn restore_offline(peers: &[NamedNode], store: &Store) -> io::Result<()> {
    forget_vote(store)?;
    store.side_files().remove(REMOVED_FILE).map_err(io::Error::other)?;
    store.side_files().save(PLAN_FILE, encode_plan(peers, None)).map_err(io::Error::other)
}

/// For a folder that may lack what its node once acknowledged. The node then votes only once it has caught up.
pub fn forget_vote(store: &Store) -> io::Result<()> {
    store.side_files().remove(HARD_STATE_FILE).map_err(io::Error::other)
}

fn encode_plan(peers: &[NamedNode], agreed_term: Option<Term>) -> Vec<u8> {
    let peers = peers.iter().map(|peer| (peer.name.clone(), peer.address.clone())).collect();
    encode(&SavedPlan { peers, agreed_term })
}

/// The time in nanoseconds, so that a later restore has later terms even if it starts from an earlier backup.
fn propose_term(logged: Term, clock: &dyn Clock) -> io::Result<Term> {
    let now_ms = u64::try_from(clock.wall_ms()).map_err(|_| io::Error::other("the clock shows a time before 1970"))?;
    let now_ns = now_ms.saturating_mul(NANOSECONDS_A_MILLISECOND);
    let earliest = now_ns.max(logged.0.saturating_add(RESTORE_TERM_GAP));
    let random = getrandom::u64().map_err(io::Error::other)? % MAX_RANDOM_TERMS;
    Ok(Term(earliest.saturating_add(random)))
}

fn fingerprint(peers: &[NamedNode]) -> u64 {
    let listed: String =
        founders(peers).values().map(|member| format!("{}-{};", member.name, member.address)).collect();
    xxhash_rust::xxh3::xxh3_64(listed.as_bytes())
}

impl RestorePlan {
    /// The plan that a node has yet to carry out.
    pub async fn load(replicator: &Replicator, clock: &dyn Clock) -> io::Result<Option<Self>> {
        let Some(bytes) = replicator.with_store(|store| store.side_files().load(PLAN_FILE)).await? else {
            return Ok(None);
        };
        let SavedPlan { peers, agreed_term } = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        let peers: Vec<NamedNode> = peers.into_iter().map(|(name, address)| NamedNode { name, address }).collect();
        let proposed_term = match agreed_term {
            Some(agreed) => agreed,
            None => propose_term(replicator.store().tip().term, clock)?,
        };
        let state = RestoreState { fingerprint: fingerprint(&peers), proposed_term, agreed_term };
        Ok(Some(Self { peers, state }))
    }

    pub async fn save(&self, replicator: &Replicator) -> io::Result<()> {
        replicator.save_side_file(PLAN_FILE, encode_plan(&self.peers, self.state.agreed_term)).await
    }

    pub async fn remove(self, replicator: &Replicator) -> io::Result<()> {
        replicator.persist(|replica| replica.store().side_files().remove(PLAN_FILE)).await
    }

    /// Fails unless `own` is one of the nodes.
    pub fn check_lists(&self, own: &NamedNode) -> io::Result<()> {
        if self.peers.contains(own) {
            return Ok(());
        }
        let listed: Vec<String> = self.peers.iter().map(NamedNode::to_string).collect();
        Err(io::Error::other(format!(
            "this node is {own}, but its folder was restored for {}: run `ogive restore --peers` with the nodes of \
             dLegerPeers",
            listed.join(";")
        )))
    }
}

impl RestoreState {
    /// Whether `term` is one of the restored shard's.
    pub fn includes(&self, term: Term) -> bool {
        self.agreed_term.is_some_and(|first| first <= term && !is_restored_between(first, term))
    }
}
