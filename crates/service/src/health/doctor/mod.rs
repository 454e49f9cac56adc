//! The doctor: what is wrong, why, and what to do about it. Each module examines one subject.

mod clients;
mod cluster;
mod disk;
mod groups;
mod limits;
mod machine;
mod replicas;
mod report;

use ogive_cluster::{Raft, WaitsFor};
use ogive_model::Result;
pub use ogive_model::finding::Finding;
use ogive_protocol::body::Findings;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

pub use self::limits::Limits;
use self::report::Report;
use crate::Call;

/// What a diagnosis covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The node that is asked. `ogive doctor` asks every node, and compares the shards by itself.
    Node,
    /// That node, its leader, and the shards that are missing from its cluster.
    NodeAndSurroundings,
}

/// What this node finds, errors first.
pub(crate) async fn examine(call: &Call, limits: Limits, scope: Scope) -> Result<Vec<Finding>> {
    let service = call.service();
    let mut report = Report::new(call.viewer());
    machine::examine_clock(service, limits, &mut report);
    cluster::examine_address(service, &mut report).await;
    replicas::examine(service, &mut report);
    report = service
        .inspect(move |service| {
            disk::examine(service, &mut report)?;
            machine::examine_open_files(&mut report);
            machine::examine_scheduler(service, &mut report);
            Ok(report)
        })
        .await?;
    cluster::examine_registration(service, &mut report).await;
    clients::examine(service, &mut report).await;

    // Groups are examined only where their offsets are decided.
    if service.leads() {
        report = groups::examine(call, limits, report).await?;
    }

    if scope == Scope::NodeAndSurroundings {
        cluster::examine_other_shards(service, &mut report).await;
        if let Some(raft) = service.raft()
            && raft.has_leader()
            && !raft.admits()
        {
            add_findings_of_leader(raft, limits, &mut report).await?;
        }
    }
    Ok(report.finish(&format!("{} at {}", service.shard_name(), service.advertised())))
}

/// The leader tells a follower everything, and the report then leaves out what its viewer may not see.
async fn add_findings_of_leader(raft: &Raft, limits: Limits, report: &mut Report) -> Result<()> {
    // The caller's clock has been compared with this node's, and would be out of date when it got to the leader.
    let limits = Limits { caller_now_ms: None, ..limits };
    let question = Command::new(request::DIAGNOSE).field("limits", limits.to_string());
    let relay = raft.forwarder().relay(std::future::pending());
    match relay.forward(question, WaitsFor::Commit, None).await {
        Ok(answer) if answer.header.code == reply::SUCCESS => {
            for finding in json::from_slice::<Findings>(&answer.body)?.findings {
                report.keep(finding);
            }
        }
        _ => report.add(&replicas::NO_LEADER, &[]),
    }
    Ok(())
}
