//! A joined cluster as a whole: how it is, which nodes it has, and backing it up.

use std::sync::Arc;

use ogive_model::cluster::ClusterStatus;
use ogive_model::{ErrorKind, Result};

pub use crate::backup::BackupPiece;
use crate::cluster::Cluster;
use crate::{Call, Operation};

fn joined(call: &Call) -> Result<&Arc<Cluster>> {
    call.service().cluster().ok_or_else(|| ErrorKind::Disabled.because("this broker was not started with --join"))
}

/// Gives the nodes and the shards, as this node sees them.
#[derive(Debug, Clone, Copy)]
pub struct GetClusterStatus;

impl Operation for GetClusterStatus {
    type Reply = ClusterStatus;

    async fn run(self, call: &Call) -> Result<ClusterStatus> {
        joined(call)?.steady_status().await
    }
}

/// Has a node give up all that it holds, or ends that. It does not wait for the moves.
#[derive(Debug, Clone)]
pub struct DrainNode {
    /// The node's name.
    pub node: String,
    /// False ends the drain.
    pub is_draining: bool,
}

impl Operation for DrainNode {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        joined(call)?.drain(self.node, self.is_draining).await
    }

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }
}

/// Takes a node out of the cluster, unless it holds a needed copy.
#[derive(Debug, Clone)]
pub struct RemoveNode {
    /// The node's name.
    pub node: String,
}

impl Operation for RemoveNode {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        joined(call)?.remove(self.node).await
    }

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }
}

/// Gives the next piece of a backup, with any passwords that the log holds. A shard makes one at a time, so
/// beginning another ends the last.
#[derive(Debug, Clone, Copy)]
pub struct ReadBackup {
    /// The backup. Without one, a new one is begun.
    pub backup: Option<u64>,
    /// That is to be of the cluster's catalog, and not of the shard.
    pub of_catalog: bool,
}

impl Operation for ReadBackup {
    type Reply = BackupPiece;

    async fn run(self, call: &Call) -> Result<BackupPiece> {
        let cluster = joined(call)?;
        let slot = &call.service().backup;
        let id = match self.backup {
            Some(id) => id,
            None if self.of_catalog => slot.begin(cluster.catalog_shard().clone()),
            None => slot.begin(call.shard().clone()),
        };
        slot.read(id).await
    }
}
