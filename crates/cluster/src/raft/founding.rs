//! The frame that names a shard's founders: the first of its log, or the one from which it goes on in a cluster.

use std::collections::BTreeMap;
use std::io;

use ogive_model::Term;
use ogive_store::{Error, Store, Writer};

use super::hard_state::{HARD_STATE_FILE, HardState};
use super::removal::REMOVED_FILE;
use super::restore_plan::PLAN_FILE;
use super::types::{
    MemberInfo, Membership, NodeId, candidates_vote, decode_membership, encode, encode_membership, node_id,
};
use crate::identity::NamedNode;

/// The same for every founder, in whatever order it lists the peers.
pub(super) fn founders(peers: &[NamedNode]) -> BTreeMap<NodeId, MemberInfo> {
    let by_name: BTreeMap<_, _> = peers.iter().map(|peer| (&peer.name, &peer.address)).collect();
    let mut founders = BTreeMap::new();
    for (broker_id, (name, address)) in (1..).zip(by_name) {
        founders.insert(node_id(name), MemberInfo { name: name.clone(), address: address.clone(), broker_id });
    }
    founders
}

/// The membership of these `peers`, who all vote.
pub(super) fn first_membership(peers: &[NamedNode]) -> io::Result<Membership> {
    let founders = founders(peers);
    let voters = founders.keys().copied().collect();
    Membership::new(vec![voters], founders).map_err(io::Error::other)
}

/// Begins a shard's log with no node running, unless it has begun. Its nodes then need only a majority to elect a
/// leader.
pub fn found_offline(peers: &[NamedNode], store: &Store, writer: &mut Writer) -> io::Result<()> {
    if store.tip().frames > 0 {
        return Ok(());
    }
    let members = encode_membership(&first_membership(peers)?);
    store.side_files().save(HARD_STATE_FILE, encode(&HardState::default())).map_err(io::Error::other)?;
    writer.write_control_frame(Term::ZERO, Some(&members)).map_err(io::Error::other)
}

/// Makes `own` the only voter of a log that nothing replicates yet, whoever has held it before. `write` must append a
/// control frame of this term with these members. It blocks, and can be repeated.
pub fn begin_alone(
    own: &NamedNode,
    store: &Store,
    write: impl FnOnce(Term, Vec<u8>) -> Result<(), Error>,
) -> io::Result<()> {
    let term = Term(store.tip().term.0 + 1);
    let mut hard_state = HardState::default();
    hard_state.set_vote(&candidates_vote(term, own.id()));
    let members = encode_membership(&first_membership(std::slice::from_ref(own))?);
    let begin = || {
        let files = store.side_files();
        files.remove(REMOVED_FILE)?;
        files.remove(PLAN_FILE)?;
        files.save(HARD_STATE_FILE, encode(&hard_state))?;
        write(term, members)?;
        store.flush().map(drop)
    };
    begin().map_err(io::Error::other)
}

/// The members that a log names last. One that was written without automatic failover has none.
pub fn logged_members(store: &Store) -> io::Result<Vec<NamedNode>> {
    let Some(members) = store.history().members_before(store.tip().frames) else { return Ok(Vec::new()) };
    let membership = decode_membership(&members.encoded)?;
    Ok(membership.nodes().map(|(_, own)| NamedNode { name: own.name.clone(), address: own.address.clone() }).collect())
}
