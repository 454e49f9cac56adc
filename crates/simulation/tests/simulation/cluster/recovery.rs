//! Waiting until the cluster is whole: every shard has a leader that takes writes, and replicas that have caught up.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_model::Position;
use ogive_protocol::body::Table;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_service::Service;
use ogive_service::health::NotReady;
use ogive_store::FaultKind;
use tokio::time::sleep;
use tracing::info;

use super::World;
use super::node::node_named;
use super::world::STAYS_UP;
use crate::check::{Check, check, count};
use crate::client::{Client, Draft, Topic};
use crate::time::{millis, now, seconds};

pub const RECOVERS: Check = Check::new("cluster: after the faults it elects, takes writes and catches up");

/// How long after the last fault all must be well again. Calls that were under way may take half of it to time out.
const RECOVERY: Duration = seconds(40);
const POLL: Duration = millis(200);

fn has_stopped_store(service: &Service) -> bool {
    let has_stopped = |replica: &Service| match replica.raft() {
        // A joined node is ready whatever its disk does.
        Some(raft) if replica.cluster().is_some() => {
            raft.write_fault().is_some_and(|fault| fault.kind == FaultKind::Failed)
        }
        _ => replica.readiness() == Err(NotReady::DiskFailed),
    };
    let others = service.cluster().map(|cluster| cluster.local_shards()).unwrap_or_default();
    has_stopped(service) || others.iter().any(|replica| has_stopped(replica))
}

impl World {
    /// The operator's own topic.
    pub fn probes(&self, shard: usize) -> Topic {
        Topic { name: "probes", shard, queues: 1 }
    }

    /// Starts every node, and waits until the cluster works.
    pub async fn found(&'static self) {
        self.start_all();
        for shard in 0..self.shards.len() {
            let client = Client::new(self, self.probes(shard));
            let created = tokio::time::timeout(RECOVERY, client.create_topic(self.probes(shard), "")).await;
            check!(RECOVERS if false, created.is_ok(), "shard {shard} is not founded");
        }
        self.await_whole().await;
    }

    /// Starts the nodes that are down, and restarts those whose store has stopped after an error.
    pub fn start_all(&self) {
        for number in self.numbers() {
            if self.inspect(number, has_stopped_store) == Some(true) {
                check!(STAYS_UP, self.node(number).had_disk_errors, "the store of n{number} has stopped");
                self.kill(number);
            }
            self.start(number);
        }
    }

    /// Ends the faults, and waits until they have left no trace.
    pub async fn recover(&'static self) {
        if self.history().calm.is_on() {
            return;
        }
        self.heal();
        self.await_whole().await;
        count(RECOVERS.name);
    }

    async fn await_whole(&'static self) {
        let deadline = now() + RECOVERY;
        for shard in 0..self.shards.len() {
            loop {
                self.start_all();
                let Err(lack) = self.judge(shard).await else { break };
                check!(RECOVERS if false, now() < deadline, "shard {shard} does not recover: {lack}");
                sleep(POLL).await;
            }
        }
        // Within a second, each node has flushed what it holds and has looked at its clock and its disk.
        sleep(millis(1200)).await;

        info!("the cluster is whole");
        self.lacks_copies.set(false);
        let mut history = self.history.borrow_mut();
        history.confused_clocks.end();
        history.calm.begin();
    }

    async fn judge(&'static self, shard: usize) -> Result<(), String> {
        let leader = self.leader(shard).ok_or("it has no leader")?;
        let members = self.members_under(leader).await.ok_or("its leader does not list the members")?;
        for member in &members {
            match self.inspect(*member, Service::readiness) {
                None => return Err(format!("n{member} is not serving")),
                Some(Err(reason)) => return Err(format!("n{member} is not ready: {reason}")),
                Some(Ok(())) if self.node(*member).process.as_ref().unwrap().is_terminating => {
                    return Err(format!("n{member} does not stop"));
                }
                Some(Ok(())) => {}
            }
        }

        let client = Client::new(self, self.probes(shard));
        if client.master_in_route().await != Some(leader) {
            return Err(format!("the route does not name n{leader} as the master"));
        }
        let probe = client.send_at(leader, &Draft::new(self.probes(shard))).await;
        let position = probe.ok_or(format!("n{leader} takes no send"))?.position;
        sleep(POLL).await;
        self.have_caught_up(&members, position).await?;

        if self.leader(shard) != Some(leader) || self.members_under(leader).await.as_ref() != Some(&members) {
            return Err("its members are changing".into());
        }
        self.shards[shard].members.replace(members);
        Ok(())
    }

    async fn members_under(&'static self, leader: usize) -> Option<BTreeSet<usize>> {
        let shard = &self.shards[self.node(leader).shard.unwrap()];
        if !shard.replication.elects() {
            return Some(shard.machines.clone().collect());
        }
        let members = self.list_members(leader).await?.members;
        Some(members.iter().map(|member| node_named(&member.name)).collect())
    }

    /// Fails unless these nodes vote, and have committed the record at `position`.
    pub async fn have_caught_up(&'static self, nodes: &BTreeSet<usize>, position: Position) -> Result<(), String> {
        for number in nodes {
            if !self.votes(*number) {
                return Err(format!("n{number} does not vote"));
            }
            let committed = self.committed(*number).await;
            if committed <= Some(position) {
                return Err(format!("n{number} has committed up to {committed:?}, and not {position}"));
            }
        }
        Ok(())
    }

    pub fn votes(&self, number: usize) -> bool {
        self.inspect(number, Service::is_catching_up) == Some(false)
    }

    async fn committed(&'static self, number: usize) -> Option<Position> {
        let reply = Client::of_operator(self, number).call_at(number, &Command::new(request::BROKER_STATUS)).await?;
        if !reply.is_ok() {
            return None;
        }
        let status: Table = json::from_slice(&reply.command.body).unwrap();
        Some(Position(status.table["commitLogMaxOffset"].parse().unwrap()))
    }
}
