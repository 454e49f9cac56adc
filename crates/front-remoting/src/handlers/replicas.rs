//! The shard's replicas, and what they ask of their leader for themselves.

use bytes::Bytes;
use ogive_model::Result;
use ogive_protocol::body::{OwnCopy, ReplicationStatus, SlaveStatus};
use ogive_protocol::frame::Command;
use ogive_service::operations::{AddReplica, GetSlaves, ListReplicas, RemoveReplica, RunForwarded, Slaves};

use crate::request::Request;

pub(super) fn slaves(request: &mut Request<'_>) -> Result<()> {
    request.call(GetSlaves, |Slaves { is_master, committed, slaves, master }| {
        let described = slaves.iter().map(|slave| SlaveStatus {
            addr: format!("brokerId={}", slave.id),
            slave_ack_offset: slave.position.0,
            diff: committed.beyond(slave.position),
            in_sync: slave.is_in_sync,
        });
        Command::success().json(&ReplicationStatus {
            master: is_master,
            master_commit_log_max_offset: committed.0,
            in_sync_slave_nums: slaves.iter().filter(|slave| slave.is_in_sync).count(),
            ha_connection_info: described.collect(),
            ha_client_runtime_info: OwnCopy { master_addr: master.unwrap_or_default(), max_offset: committed.0 },
        })
    })
}

pub(super) fn list(request: &mut Request<'_>) -> Result<()> {
    request.call(ListReplicas, |replicas| Command::success().json(&replicas))
}

pub(super) fn add(request: &mut Request<'_>) -> Result<()> {
    request.command(AddReplica { name: request.text("name")?, address: request.text("address")? })
}

pub(super) fn remove(request: &mut Request<'_>) -> Result<()> {
    request.command(RemoveReplica { name: request.text("name")? })
}

pub(super) fn forwarded_http(request: &mut Request<'_>) -> Result<()> {
    let forwarded = Command { header: request.header.clone(), body: Bytes::copy_from_slice(request.body) };
    let Some(answer) = request.client.forwarded_http.clone() else { unreachable!("only a follower gets here") };
    request.call(RunForwarded(Box::pin(async move { answer(forwarded).await })), |reply| reply)
}
