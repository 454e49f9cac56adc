//! Writes what an Apache store holds to an Ogive folder. Each step finds out how far an earlier run has come.

mod messages;
mod offsets;
mod pending;
mod settings;
mod verify;

use std::net::SocketAddr;

use anyhow::Result;
use ogive_broker::Seed;
use ogive_cluster::NamedNode;
use ogive_model::ErrorKind;
use ogive_store::Options;

use crate::apache::ApacheStore;
use crate::report::Report;

pub struct Carrier {
    apache: ApacheStore,
    shard: Seed,
    /// It takes the place of each message's own.
    store_host: Option<SocketAddr>,
    report: Report,
}

impl Carrier {
    pub fn open(apache: ApacheStore, to: &Options, store_host: Option<SocketAddr>) -> Result<Self> {
        Ok(Self { apache, shard: Seed::open(to)?, store_host, report: Report::default() })
    }

    /// Begins the log as that of these nodes. It must come before all else.
    pub fn found(&mut self, peers: &[NamedNode]) -> Result<()> {
        let (store, writer) = self.shard.log();
        ogive_cluster::found_offline(peers, store, writer)?;
        Ok(())
    }
}

/// The value, unless `what` breaks one of Ogive's rules. That is noted, and any other failure ends the import.
fn unless_refused<T>(result: ogive_model::Result<T>, what: &str, omissions: &mut Vec<String>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Malformed) => {
            omissions.push(format!("{what}: {error}"));
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}
