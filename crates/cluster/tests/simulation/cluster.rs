//! Machines that start and crash, and the faults that all modes of replication must bear.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ogive_cluster::{ReplicationSettings, Replicator};
use ogive_faulty_disk::FaultyDisk;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::info;

use crate::ledger::Ledger;
use crate::network::{SimulatedNetwork, host_name};
use crate::process::{Process, SimulatedClock};
use crate::replica::{Broker, Mode};

pub const FAULTS: usize = 24;
/// How long after the last fault all must be well again. Calls that were under way may take half of it to time out.
pub const RECOVERY: Duration = Duration::from_secs(30);
/// A copy must end before the frames after it expire, which here takes two seconds.
const COPY_BYTES_A_SECOND: u64 = 200_000;
pub const REPLICATION_PORT: u16 = 40_911;

#[derive(Clone)]
pub struct Running {
    pub process: Arc<Process>,
    pub broker: Arc<Broker>,
    pub replicator: Arc<Replicator>,
}

pub struct Machine {
    pub disk: FaultyDisk,
    /// The disk has been full since the node started.
    was_full: bool,
    pub running: Option<Running>,
}

pub struct Cluster {
    pub network: Arc<SimulatedNetwork>,
    pub clock: SimulatedClock,
    pub ledger: Arc<Mutex<Ledger>>,
    pub machines: Vec<Machine>,
}

/// Where a node takes the other nodes' connections.
pub fn address(number: usize) -> String {
    format!("{}:{REPLICATION_PORT}", host_name(number))
}

/// Faults come in bursts, and with pauses in which a leader is elected and files are deleted.
pub fn next_fault() -> Instant {
    let limit_ms = fastrand::choice([30, 600, 2000, 4000]).unwrap();
    Instant::now() + Duration::from_millis(fastrand::u64(..limit_ms))
}

pub async fn pause() {
    sleep(Duration::from_millis(fastrand::u64(1..60))).await;
}

impl Cluster {
    pub fn new(size: usize) -> Self {
        let machine = |_| Machine { disk: FaultyDisk::new(fastrand::u64(..)), was_full: false, running: None };
        Self {
            network: Arc::default(),
            clock: SimulatedClock::default(),
            ledger: Arc::default(),
            machines: (0..size).map(machine).collect(),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Running> {
        self.machines.iter().flat_map(|machine| &machine.running)
    }

    /// Opens a node's store, unless it is running or its disk does not let it.
    pub fn start(&mut self, number: usize, mode: Mode) -> Option<Running> {
        let machine = &mut self.machines[number];
        if machine.running.is_some() {
            return None;
        }
        machine.was_full = machine.disk.machine().is_full;
        let broker = match Broker::open(number, mode, machine.disk.clone(), self.ledger.clone()) {
            Ok(broker) => broker,
            Err(error) => {
                self.crash_after(number, &error.to_string());
                return None;
            }
        };
        info!("node {number} starts at {:?}", broker.store.tip());

        let process = Process::new(&self.network, number, broker.stall.clone());
        let settings = ReplicationSettings {
            shard: "cluster/east".into(),
            secret: "secret".into(),
            tls: Default::default(),
            dialer: process.dialer(),
            trusted_networks: Default::default(),
            white_list: None,
            copy_bytes_a_second: COPY_BYTES_A_SECOND,
        };
        let replicator = Replicator::new(broker.clone(), settings, process.clone());
        process.spawn(broker.clone().keep_flushing());
        process.spawn(broker.clone().keep_up());
        Some(machine.running.insert(Running { process, broker, replicator }).clone())
    }

    /// Kills the process, and more often than not cuts the power.
    pub fn crash(&mut self, number: usize) {
        let machine = &mut self.machines[number];
        if let Some(Running { process, replicator, .. }) = machine.running.take() {
            process.killed.cancel();
            replicator.stop();
        }
        self.network.reset(number);
        machine.disk = machine.disk.take();
        let survival = fastrand::choice([None, Some(0.0), Some(0.5), Some(0.9)]).unwrap();
        if let Some(chance) = survival {
            machine.disk.cut_power(chance);
        }
        info!("node {number} crashes, with {survival:?} of what was not synced");
    }

    /// A node may fail only if its disk is dead, or was full when it had to load its store.
    pub fn crash_after(&mut self, number: usize, failure: &str) {
        let Machine { disk, was_full, running } = &self.machines[number];
        let is_loading = running.as_ref().is_none_or(|running| running.broker.store.health().is_err());
        let has_cause = disk.machine().calls_left == 0 || (*was_full && is_loading && failure.contains("no storage"));
        assert!(has_cause, "node {number} has stopped: {failure}");
        info!("node {number} has stopped: {failure}");
        self.crash(number);
    }

    /// Ends the nodes that cannot go on.
    pub fn reap(&mut self) {
        for Running { process, broker, replicator } in self.running().cloned().collect::<Vec<_>>() {
            let number = process.number;
            if let Err(error) = broker.store.health() {
                self.crash_after(number, &error.to_string());
            } else if let Some(Some(failure)) = replicator.stopped().now_or_never() {
                self.crash_after(number, &failure.to_string());
            } else if replicator.has_stopped() || self.machines[number].disk.machine().calls_left == 0 {
                info!("node {number} was told to stop, or its disk is dead");
                self.crash(number);
            }
        }
    }

    pub fn wipe(&mut self, number: usize) {
        self.crash(number);
        info!("node {number} is wiped");
        self.machines[number].disk = FaultyDisk::new(fastrand::u64(..));
    }

    pub fn isolate(&self, number: usize) {
        info!("node {number} is cut off");
        for other in (0..self.machines.len()).filter(|other| *other != number) {
            self.network.cut(number, other);
            self.network.cut(other, number);
        }
    }

    /// Any node, but a leader above all.
    pub fn victim(&self) -> usize {
        let leader = self.running().find(|running| running.broker.leads() && fastrand::u8(..3) == 0);
        leader.map_or(fastrand::usize(..self.machines.len()), |leader| leader.process.number)
    }

    pub fn strike(&mut self) {
        let number = self.victim();
        let size = self.machines.len();
        let other = (number + fastrand::usize(1..size)) % size;
        match fastrand::u8(..17) {
            0 | 1 => self.isolate(number),
            2 | 3 => {
                info!("nothing passes from node {number} to node {other}");
                self.network.cut(number, other);
            }
            4 => {
                info!("node {number} sends slowly");
                self.network.delay(number, fastrand::u64(10..400));
            }
            5 => {
                info!("node {number} loses its connections");
                self.network.reset(number);
            }
            6 | 7 => self.crash(number),
            8 | 9 => {
                info!("node {number} will die in the middle of its work");
                self.machines[number].disk.machine().calls_left = fastrand::usize(1..80);
            }
            10 => {
                info!("the disk of node {number} is full");
                self.machines[number].was_full = true;
                self.machines[number].disk.machine().is_full = true;
            }
            11 if fastrand::bool() => {
                for number in 0..size {
                    self.crash(number);
                }
            }
            12 => {
                info!("the disk of node {number} stalls");
                let length = Duration::from_millis(fastrand::u64(500..8000));
                if let Some(running) = &self.machines[number].running {
                    running.broker.stall.begin(length);
                }
            }
            _ => self.heal(),
        }
    }

    pub fn heal(&mut self) {
        self.reap();
        info!("the network and the disks are well");
        self.network.heal();
        for Machine { disk, .. } in &self.machines {
            let mut disk = disk.machine();
            disk.is_full = false;
            disk.calls_left = usize::MAX;
        }
    }

    /// If these nodes have committed all that any of them has written, checks them and returns true.
    pub fn have_converged(&self, numbers: &[usize]) -> bool {
        let nodes = || self.running().filter(|running| numbers.contains(&running.process.number));
        let end = nodes().map(|running| running.broker.store.written()).max();
        let converged =
            nodes().filter(|running| Some(running.broker.store.committed()) == end).count() == numbers.len();
        if converged {
            for running in nodes() {
                running.broker.check_all();
            }
            let tips: Vec<_> = nodes().map(|running| running.broker.store.tip()).collect();
            info!("{} writes were acknowledged, and the logs end at {tips:?}", self.acknowledged());
        }
        converged
    }

    pub fn acknowledged(&self) -> usize {
        self.ledger.lock().acknowledged.len()
    }

    pub fn describe(&self) -> String {
        let state =
            |Running { process, broker, .. }: &Running| (process.number, broker.leads(), broker.store.positions());
        format!("{:?}", self.running().map(state).collect::<Vec<_>>())
    }
}
