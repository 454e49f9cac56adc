//! The shard's replicas: showing them, and adding and removing them where they elect their leader.

use futures_util::future::BoxFuture;
use ogive_cluster::{Member, Members, NamedNode, Raft, SlaveStatus};
use ogive_model::{Error, ErrorKind, Position, Result, ensure};
use ogive_protocol::frame::Command;

use crate::{Call, Operation, Replication};

/// Gives a master's view of its slaves, or a slave's of itself.
#[derive(Debug, Clone, Copy)]
pub struct GetSlaves;

/// Replication between a master and its slaves, as one of them sees it.
pub struct Slaves {
    /// Whether this node is the master.
    pub is_master: bool,
    /// Up to where this node's log is committed.
    pub committed: Position,
    /// A master's connected slaves.
    pub slaves: Vec<SlaveStatus>,
    /// Where a slave's master takes slaves, if that is known.
    pub master: Option<String>,
}

impl Operation for GetSlaves {
    type Reply = Slaves;

    async fn run(self, call: &Call) -> Result<Slaves> {
        let parts = &call.service().parts;
        let mut status = Slaves {
            is_master: call.shard().leads(),
            committed: call.shard().committed(),
            slaves: Vec::new(),
            master: None,
        };
        match &parts.replication {
            Replication::Alone => {}
            Replication::Master(master) => status.slaves = master.slaves(),
            Replication::Slave { master } => {
                status.master = master.clone().or_else(|| parts.registrar.as_ref()?.master_replication_address());
            }
            Replication::Raft(_) => {
                return Err(ErrorKind::Disabled.because(
                    "this group has automatic failover, and no master and slaves: see `ogive cluster nodes`",
                ));
            }
        }
        Ok(status)
    }
}

fn raft(call: &Call) -> Result<&Raft> {
    match call.service().raft() {
        Some(raft) => Ok(raft),
        None => Err(ErrorKind::Disabled.because("this broker is not in a group with automatic failover")),
    }
}

fn leading_raft(call: &Call) -> Result<&Raft> {
    let raft = raft(call)?;
    ensure!(
        call.service().cluster().is_none(),
        Disabled,
        "a joined cluster places its replicas by itself: see `ogive cluster drain`"
    );
    if call.shard().leads() { Ok(raft) } else { Err(Error::not_leader()) }
}

/// Gives the replicas and their leader, as this node knows them.
#[derive(Debug, Clone, Copy)]
pub struct ListReplicas;

impl Operation for ListReplicas {
    type Reply = Members;

    async fn run(self, call: &Call) -> Result<Members> {
        let Members { mut leader, mut members } = raft(call)?.members();
        for member in &mut members {
            let (name, address) = call.service().node_of(member.clone());
            if leader.as_ref() == Some(&member.name) {
                leader = Some(name.clone());
            }
            *member = Member { name, address, ..*member };
        }
        Ok(Members { leader, members })
    }
}

/// Has a running node copy the log, and then vote.
#[derive(Debug, Clone)]
pub struct AddReplica {
    /// The node's name.
    pub name: String,
    /// Where the other replicas reach it.
    pub address: String,
}

impl Operation for AddReplica {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let Some(peer) = NamedNode::new(&self.name, &self.address) else {
            return Err(ErrorKind::Invalid.because("a node has a name of letters and digits, and a HOST:PORT"));
        };
        Ok(leading_raft(call)?.add(peer).await?)
    }
}

/// Takes a node out of the shard, running or not.
#[derive(Debug, Clone)]
pub struct RemoveReplica {
    /// The node's name.
    pub name: String,
}

impl Operation for RemoveReplica {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        Ok(leading_raft(call)?.remove(&self.name).await?)
    }
}

/// Lets the leader work on a request of another protocol that a follower has checked and forwarded whole.
pub struct RunForwarded(pub BoxFuture<'static, Result<Command>>);

impl Operation for RunForwarded {
    type Reply = Command;

    async fn run(self, call: &Call) -> Result<Command> {
        ensure!(call.is_from_follower(), Unsupported, "only a follower forwards requests");
        if !call.shard().leads() {
            return Err(Error::not_leader());
        }
        tokio::select! {
            biased;
            reply = self.0 => reply,
            // A pop must lease nothing to a client that has left its follower.
            () = call.closing() => Err(ErrorKind::Failed.because("the connection has closed, so it may or may not be done")),
        }
    }
}
