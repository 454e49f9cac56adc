//! An operator's orders to the stopped nodes of a shard with automatic failover: to found it, and to make it anew.

use anyhow::{Result, ensure};
use ogive_broker::Seed;
use ogive_cli::failure::{Failure, note};
use ogive_cli::row;
use ogive_cluster::NamedNode;
use ogive_server::{PEERS_FORM, parse_peers};
use ogive_store::Options;

use super::place::Place;

/// The value of a `--peers` flag.
pub fn peers(text: &str) -> Result<Vec<NamedNode>> {
    match parse_peers(text) {
        Some(peers) if !peers.is_empty() => Ok(peers),
        _ => Err(Failure::usage(format!("--peers is {text:?}, but must be {PEERS_FORM}")).into()),
    }
}

fn open(place: &Place) -> Result<Seed> {
    Ok(Seed::open(&Options { replicated: true, ..place.options() })?)
}

/// `ogive store found`.
pub fn found(place: &Place, peers: &[NamedNode]) -> Result<()> {
    let folder = place.folder.display().to_string();
    let mut shard = open(place)?;
    let (store, writer) = shard.log();
    // A founder that has had no leader yet has the first frame, and this order changes nothing for it.
    ensure!(store.tip().frames <= 1, Failure::usage(format!("{folder} holds the log of a group that exists")));
    ogive_cluster::found_offline(peers, store, writer)?;
    store.close()?;

    let sentence = format!("{folder} begins a new group: do the same on a majority of its nodes, and start them");
    place.output().done(sentence, row! { folder: &folder })
}

/// The `--peers` of `ogive restore`.
pub fn restore(place: &Place, peers: &[NamedNode]) -> Result<()> {
    let shard = open(place)?;
    let store = shard.store();
    ogive_cluster::restore_offline(peers, store)?;
    let holds = if store.tip().frames == 0 { "is empty" } else { "has its log" };
    store.close()?;

    note(format_args!(
        "{} {holds}. Do the same on every one of the {} nodes, and start them: the latest log among them counts",
        place.folder.display(),
        peers.len()
    ));
    Ok(())
}
