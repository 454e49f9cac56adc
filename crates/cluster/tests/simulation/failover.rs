//! A shard with automatic failover, whose members also change, hand over and lose their folders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{NamedNode, Raft, RaftSettings};
use ogive_remoting::Server;
use tokio::time::Instant;
use tracing::{Instrument, info, info_span};

use crate::clients::ReluctantLeader;
use crate::cluster::{Cluster, FAULTS, RECOVERY, REPLICATION_PORT, Running, address, next_fault, pause};
use crate::replica::Mode;

const MIN_VOTERS: usize = 3;
const ELECTION_TIMEOUT: Duration = Duration::from_millis(400);

pub fn peer(number: usize) -> NamedNode {
    NamedNode { name: number.to_string(), address: address(number) }
}

pub struct Shard {
    pub cluster: Cluster,
    /// The peers in each node's configuration. A node without one has not been set up.
    pub configured: BTreeMap<usize, BTreeSet<usize>>,
    pub rafts: BTreeMap<usize, Arc<Raft>>,
    /// Nodes that began with an empty folder and have not been seen to catch up. An operator waits for them.
    empty: BTreeSet<usize>,
}

impl Shard {
    /// Nothing runs yet. The first of the machines will found the shard.
    pub fn new(founders: usize, machines: usize) -> Self {
        let founders: BTreeSet<usize> = (0..founders).collect();
        let configured = founders.iter().map(|number| (*number, founders.clone())).collect();
        Self { cluster: Cluster::new(machines), configured, rafts: BTreeMap::new(), empty: founders }
    }

    pub async fn start(&mut self, number: usize) {
        let Some(peers) = self.configured.get(&number) else { return };
        let Some(Running { process, replicator, .. }) = self.cluster.start(number, Mode::Failover) else { return };
        let peers = peers.iter().copied().map(peer).collect();
        let settings = RaftSettings { own: peer(number), peers, election_timeout: ELECTION_TIMEOUT };
        let listener = process.listen(REPLICATION_PORT);
        let server = Server::new(RECOVERY);
        let serve_forwarded = move |stream| server.adopt(stream, |_| ReluctantLeader::default()).unwrap();
        let started = Raft::start(replicator, settings, &self.cluster.clock, listener, drop, serve_forwarded);
        match started.instrument(info_span!("node", n = number)).await {
            Ok(raft) => {
                self.rafts.insert(number, raft.clone());
                tokio::spawn(async move {
                    process.killed.cancelled().await;
                    raft.stop().await;
                });
            }
            Err(error) => self.cluster.crash_after(number, &error.to_string()),
        }
    }

    /// Lets a moment pass, in which nodes that are down may start, and all that think they lead may get a write.
    async fn step(&mut self, writing: bool) {
        pause().await;
        self.cluster.reap();
        for number in 0..self.cluster.machines.len() {
            if fastrand::u8(..24) == 0 {
                self.start(number).await;
            }
        }
        for Running { process, broker, .. } in self.cluster.running() {
            let number = process.number;
            if !self.rafts[&number].is_catching_up() && broker.store.checkpointed().frames > 0 {
                self.empty.remove(&number);
            }
            let writes = if writing { fastrand::u8(1..3) } else { 0 };
            for _ in 0..writes {
                let Some(answer) = broker.write(fastrand::u64(..)) else { continue };
                let ledger = self.cluster.ledger.clone();
                process.spawn(async move {
                    if let Ok(write) = answer.await {
                        ledger.lock().acknowledge(number, write);
                    }
                });
            }
        }
    }

    /// The leader of the latest term.
    pub fn leader(&self) -> Option<(Running, Arc<Raft>)> {
        let leaders = self.cluster.running().filter(|running| running.broker.leads());
        let leader = leaders.max_by_key(|running| running.broker.store.tip().term)?;
        Some((leader.clone(), self.rafts[&leader.process.number].clone()))
    }

    /// Does what an operator might.
    fn operate(&mut self) {
        let Some((leader, raft)) = self.leader() else { return };
        let voters = raft.members().members.into_iter().filter(|member| member.voter);
        let voters: BTreeSet<usize> = voters.map(|member| member.name.parse().unwrap()).collect();
        let number = fastrand::usize(..self.cluster.machines.len());
        let may_be_empty = self.empty.iter().all(|empty| *empty == number);
        if !voters.contains(&number) && may_be_empty {
            info!("node {number} is added");
            self.configured.entry(number).or_insert_with(|| {
                self.empty.insert(number);
                &voters | &[number].into()
            });
            leader.process.spawn(async move { info!("adding: {:?}", raft.add(peer(number)).await) });
        } else if voters.len() > MIN_VOTERS && fastrand::bool() {
            info!("node {number} is removed");
            leader.process.spawn(async move { info!("removing: {:?}", raft.remove(&peer(number).name).await) });
        } else if may_be_empty && fastrand::u8(..4) > 0 {
            self.cluster.wipe(number);
            self.empty.insert(number);
            self.configured.insert(number, voters);
        } else {
            info!("node {} hands over", leader.process.number);
            leader.process.clone().spawn(async move {
                raft.retire().await;
                leader.replicator.stop();
            });
        }
    }
}

pub async fn run() {
    let (founders, machines) = fastrand::choice([(3, 3), (3, 3), (3, 5), (5, 5)]).unwrap();
    let mut shard = Shard::new(founders, machines);
    for _ in 0..FAULTS {
        let due = next_fault();
        while Instant::now() < due {
            shard.step(true).await;
        }
        if fastrand::u8(..3) == 0 { shard.operate() } else { shard.cluster.strike() }
    }

    shard.cluster.heal();
    let deadline = Instant::now() + RECOVERY;
    let enough = shard.cluster.acknowledged() + 20;
    loop {
        assert!(Instant::now() < deadline, "the shard does not recover: {}", shard.cluster.describe());
        let writing = shard.cluster.acknowledged() < enough;
        shard.step(writing).await;
        if !writing && let Some((_, raft)) = shard.leader() {
            let members: Vec<usize> =
                raft.members().members.iter().map(|member| member.name.parse().unwrap()).collect();
            let votes = |number| shard.rafts.get(number).is_some_and(|raft| !raft.is_catching_up());
            if members.iter().all(votes) && shard.cluster.have_converged(&members) {
                return;
            }
        }
    }
}

pub async fn rest_alone() {
    let mut shard = Shard::new(1, 1);
    shard.cluster.heal();
    shard.start(0).await;
    tokio::time::sleep(RECOVERY).await;
    assert!(shard.leader().is_some(), "{}", shard.cluster.describe());
}
