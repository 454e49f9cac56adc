//! Whether clients should be sent to this node.

use ogive_broker::{FaultKind, WriteFault};
use ogive_cluster::Unfit;

use crate::Service;

/// Why clients should not be sent to a node. Anyone may ask, so no text names a folder. The doctor's findings do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    /// It is stopping, or it has been removed from its shard.
    #[error("{0}")]
    Leaving(Unfit),
    /// A write or a sync has failed.
    #[error("the store has stopped writing, after an error of its disk")]
    DiskFailed,
    /// A write or a sync does not return.
    #[error("the disk has stalled: it does not finish writes")]
    DiskStalled,
    /// Its disk is full, and clients are better served by the leader.
    #[error("the disk is full, and another node leads")]
    DiskFull,
    /// It neither leads nor hears from a leader.
    #[error("this broker group has no leader")]
    NoLeader,
    /// Its shard is being restored from another node's log.
    #[error("this node has yet to get the log of its restored group")]
    Restoring,
    /// It has name servers, and is in the routes of none.
    #[error("no name server has accepted this broker")]
    Unregistered,
    /// It was started with `--join`, and can serve no shard.
    #[error("this node has yet to join its cluster, or no shard has a leader")]
    NoCluster,
}

impl Service {
    /// Whether clients should be sent here.
    pub fn is_ready(&self) -> bool {
        self.readiness().is_ok()
    }

    /// The same, with the reason if they should not.
    pub fn readiness(&self) -> Result<(), NotReady> {
        if let Some(cluster) = self.cluster() {
            // It passes on what it cannot do itself, so neither its own disk nor the catalog's leader matters to clients.
            if cluster.is_stopping() {
                return Err(NotReady::Leaving(Unfit::Stopping));
            }
            return if cluster.can_serve() { Ok(()) } else { Err(NotReady::NoCluster) };
        }
        let unfit = self.raft().and_then(|raft| raft.unfit());
        if let Some(leaving @ (Unfit::Removed | Unfit::Stopping)) = unfit {
            return Err(NotReady::Leaving(leaving));
        }

        match self.write_fault().map(|fault| fault.kind) {
            Some(FaultKind::Failed) => return Err(NotReady::DiskFailed),
            Some(FaultKind::Stalled) => return Err(NotReady::DiskStalled),
            // A full disk is no reason by itself, because only consumers that can still connect empty it.
            Some(FaultKind::Full | FaultKind::LowSpace) | None => {}
        }

        if unfit == Some(Unfit::CannotWrite) {
            Err(NotReady::DiskFull)
        } else if self.lacks_leader() {
            Err(NotReady::NoLeader)
        } else if self.raft().is_some_and(|raft| raft.is_restoring()) {
            Err(NotReady::Restoring)
        } else if self.is_unregistered() {
            Err(NotReady::Unregistered)
        } else {
            Ok(())
        }
    }

    /// Whether its shard elects its leader, and this node neither leads nor hears from one.
    pub(crate) fn lacks_leader(&self) -> bool {
        self.raft().is_some_and(|raft| !raft.has_leader())
    }

    /// Whether it has name servers, and none of them has accepted it.
    pub(crate) fn is_unregistered(&self) -> bool {
        self.parts.registrar.as_ref().is_some_and(|registrar| registrar.is_unregistered())
    }

    /// Why the shard cannot write, if it cannot.
    pub(crate) fn write_fault(&self) -> Option<WriteFault> {
        match self.raft() {
            Some(raft) => raft.write_fault(),
            None => self.shard().write_fault(self.node().settings().flush_timeout),
        }
    }
}
