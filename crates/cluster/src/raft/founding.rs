//! The first frame of a shard's log, which names its founders.

use std::collections::BTreeMap;
use std::io;

use ogive_model::Term;
use ogive_store::{Store, Writer};

use super::hard_state::{HARD_STATE_FILE, HardState};
use super::settings::NamedNode;
use super::types::{MemberInfo, Membership, NodeId, encode, encode_membership, node_id};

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
