//! All that a run has: its nodes, its network, its history and its ledger, and the loop that moves time on.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ogive_faulty_disk::FaultyDisk;
use ogive_model::cluster::ShardNumber;
use ogive_service::Service;
use tokio::task::LocalSet;
use tokio::time::sleep;
use tracing::info;

use super::history::{Event, History};
use super::node::{Duty, Node, shard_name};
use super::{Exposed, Joined, Plan, Replication};
use crate::check::{Check, check};
use crate::client::Ledger;
use crate::machine::{self, FOLDER, Network, Process, ip, paused_runtime};
use crate::time::{self, TICK, millis, now, seconds};

pub const STAYS_UP: Check = Check::new("cluster: a node ends only if it is told to, or for its disk");

/// Most take about a minute.
const LONGEST_RUN: Duration = seconds(400);

pub struct Shard {
    pub name: String,
    pub replication: Replication,
    pub machines: Range<usize>,
    port: u16,
    /// Where each replica keeps it.
    pub folder: PathBuf,
    /// The nodes that hold its log, as the operator last saw them.
    pub members: RefCell<BTreeSet<usize>>,
    /// The node that has taken the lead most recently.
    last_leader: Cell<Option<usize>>,
}

impl Shard {
    /// The one that a joined cluster makes as its `nth`.
    fn placed(nth: usize, joined: Joined) -> Self {
        let name = format!("shard-{}", nth + 1);
        Self {
            replication: Replication::Placed,
            machines: 0..joined.machines,
            port: ShardNumber(nth as u16).port(),
            folder: Path::new(FOLDER).join("shards").join(&name),
            name,
            members: RefCell::default(),
            last_leader: None.into(),
        }
    }

    /// Where clients reach it on a node.
    pub fn address(&self, node: usize) -> String {
        format!("{}:{}", ip(node), self.port)
    }

    /// Whether no node can take a write for it alone. A joined cluster may begin with a single copy.
    pub fn needs_others(&self) -> bool {
        self.replication.elects() && self.members.borrow().len() > 1
    }
}

pub struct World {
    pub plan: Plan,
    pub network: Network,
    pub shards: Vec<Shard>,
    name_servers: Vec<usize>,
    pub history: RefCell<History>,
    pub ledger: RefCell<Ledger>,
    /// The messages whose records may be damaged.
    pub exposed: RefCell<Vec<Exposed>>,
    /// How far all clocks have been set ahead, unless they are confused.
    pub(super) clock_offset_ms: Cell<i64>,
    /// No node's clock has ever been further ahead.
    pub(super) furthest_offset_ms: Cell<i64>,
    /// A node may have lost writes, and is not yet known to have caught up.
    pub(super) lacks_copies: Cell<bool>,
    /// The faults are over, and the cluster has recovered.
    pub(super) has_settled: Cell<bool>,
    /// A scenario expects a node to end by itself.
    pub may_fail: Cell<Option<usize>>,
    /// The nodes of a joined cluster that an operator has drained.
    pub(super) drained: RefCell<BTreeSet<usize>>,
    nodes: Vec<RefCell<Node>>,
    killed: RefCell<Vec<Process>>,
}

impl World {
    /// How long a recovered cluster may take to deliver all that it owes.
    pub const DELIVERY: Duration = seconds(60);
    /// How long a request that has had no answer may wait in a frozen node.
    pub const LONGEST_WAIT: Duration = seconds(15);

    fn new(plan: Plan) -> Self {
        let mut nodes = Vec::new();
        let mut shards = Vec::new();
        if let Some(joined) = plan.joined {
            let founder = Duty::Joined((0..joined.founders).collect());
            for number in 0..joined.machines {
                let duty = if number < joined.founders { founder.clone() } else { Duty::Spare };
                nodes.push(Node::new(number, None, duty));
            }
            // A shard that is given up before it is founded has used up its number.
            shards.extend((0..2 * joined.machines).map(|nth| Shard::placed(nth, joined)));
        }
        for (shard, replication) in plan.shards.iter().copied().enumerate().filter(|_| plan.joined.is_none()) {
            let machines = nodes.len()..nodes.len() + replication.machines();
            let members: BTreeSet<usize> = match replication {
                Replication::Failover { founders, .. } => machines.clone().take(founders).collect(),
                _ => machines.clone().collect(),
            };
            for number in machines.clone() {
                let duty = match replication {
                    _ if !members.contains(&number) => Duty::Spare,
                    Replication::Failover { .. } => Duty::Replica(members.clone()),
                    _ if number == machines.start => Duty::Master,
                    _ => Duty::Slave,
                };
                nodes.push(Node::new(number, Some(shard), duty));
            }
            shards.push(Shard {
                name: shard_name(shard),
                replication,
                machines,
                port: ShardNumber::default().port(),
                folder: FOLDER.into(),
                members: members.into(),
                last_leader: None.into(),
            });
        }

        let mut name_servers = Vec::from_iter(nodes.len()..nodes.len() + plan.name_servers);
        nodes.extend(name_servers.iter().map(|number| Node::new(*number, None, Duty::NameServer)));
        if name_servers.is_empty() {
            name_servers.push(0);
        }
        Self {
            plan,
            network: Network::default(),
            history: History { events: vec![Vec::new(); shards.len()], ..History::default() }.into(),
            shards,
            name_servers,
            ledger: RefCell::default(),
            exposed: RefCell::default(),
            clock_offset_ms: 0.into(),
            furthest_offset_ms: 0.into(),
            lacks_copies: true.into(),
            has_settled: false.into(),
            may_fail: None.into(),
            drained: RefCell::default(),
            nodes: nodes.into_iter().map(RefCell::new).collect(),
            killed: RefCell::default(),
        }
    }

    /// Moves time on until the script has ended. The script runs among the clients, and no node runs until it says so.
    pub fn simulate(plan: Plan, script: impl AsyncFnOnce(&'static Self) + 'static) {
        // The process ends with the run.
        let world: &'static Self = Box::leak(Box::new(Self::new(plan)));
        let clients = Box::leak(Box::new(paused_runtime()));
        let tasks = Box::leak(Box::new(LocalSet::new()));
        let script = tasks.spawn_local(async move { script(world).await });
        while !script.is_finished() {
            tasks.block_on(clients, async { sleep(TICK).await });
            for process in world.killed.take() {
                process.destroy();
            }
            for number in world.numbers() {
                world.step(number);
            }
            time::end_tick();
            assert!(now() < LONGEST_RUN, "the run does not end");
            world.network.deliver();
        }
        info!("the run has ended, and the hash of all bytes on its network is {:016x}", world.network.digest());
    }

    fn step(&self, number: usize) {
        let mut node = self.node(number);
        let own_shard = node.shard;
        let Some(process) = &mut node.process else { return };
        process.step();
        let exit = process.exit();
        let led = process.inspect(|service| self.shards_led_by(service, own_shard)).unwrap_or_default();

        node.leading_since.retain(|shard, _| led.contains(shard));
        for shard in led {
            if node.leading_since.contains_key(&shard) {
                continue;
            }
            node.leading_since.insert(shard, now());
            if self.shards[shard].last_leader.replace(Some(number)) != Some(number) {
                self.history.borrow_mut().note(shard, Event::NewLeader);
            }
        }

        let is_dead = node.hardware.disk.machine().calls_left == 0;
        if let Some(Err(failure)) = &exit {
            let lacks_space = node.had_full_disk && failure.contains("no storage");
            let is_excused = node.had_disk_errors || lacks_space || self.may_fail.get() == Some(number);
            check!(STAYS_UP, is_excused, "n{number} has ended: {failure}");
            info!("n{number} has ended: {failure}");
            node.failure = Some(failure.clone());
        }
        drop(node);
        if exit.is_some() || is_dead {
            self.kill(number);
        }
    }

    fn shards_led_by(&self, service: &Service, own_shard: Option<usize>) -> Vec<usize> {
        let Some(cluster) = service.cluster() else { return Vec::from_iter(own_shard.filter(|_| service.leads())) };
        // Only workloads ask who leads, and in a large cluster looking at every tick costs much.
        if self.plan.shards.is_empty() {
            return Vec::new();
        }
        let leading = cluster.local_shards().into_iter().filter(|replica| replica.leads());
        leading.map(|replica| self.shard_named(replica.shard_name())).collect()
    }

    pub fn shard_named(&self, name: &str) -> usize {
        self.shards.iter().position(|shard| shard.name == name).unwrap()
    }

    /// The shards of which a node has a log.
    pub fn shards_on(&self, number: usize) -> Vec<usize> {
        if self.plan.joined.is_none() {
            return Vec::from_iter(self.node(number).shard);
        }
        let segments = self.disk(number).paths(".log");
        let is_there = |shard: &usize| segments.iter().any(|path| path.starts_with(&self.shards[*shard].folder));
        (0..self.shards.len()).filter(is_there).collect()
    }

    /// Notes an event for each shard of which a node has a log.
    pub(super) fn note_on(&self, number: usize, event: Event) {
        for shard in self.shards_on(number) {
            self.history.borrow_mut().note(shard, event);
        }
    }

    /// Those that clients are told of.
    pub fn name_servers(&self) -> Vec<usize> {
        if self.plan.joined.is_some() { self.joined_nodes() } else { self.name_servers.clone() }
    }

    pub fn numbers(&self) -> Range<usize> {
        0..self.nodes.len()
    }

    pub fn node(&self, number: usize) -> RefMut<'_, Node> {
        self.nodes[number].borrow_mut()
    }

    pub fn disk(&self, number: usize) -> FaultyDisk {
        self.node(number).hardware.disk.clone()
    }

    pub fn history(&self) -> Ref<'_, History> {
        self.history.borrow()
    }

    pub fn ledger(&self) -> Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    /// Starts a node, unless it is running or has not been set up.
    pub fn start(&self, number: usize) {
        let mut node = self.node(number);
        if node.process.is_some() || node.duty == Duty::Spare {
            return;
        }
        info!("n{number} starts");
        let disk = node.hardware.disk.clone();
        node.had_disk_errors = disk.machine().failure_rate > 0.0 || disk.machine().calls_left < 1 << 30;
        node.had_full_disk = disk.machine().is_full;
        let config = node.config(&self.plan, &self.name_servers);
        node.process = Some(Process::start(number, config, &node.hardware, &self.network));
    }

    /// Ends a node's process at once, if it has one.
    pub fn kill(&self, number: usize) {
        let mut node = self.node(number);
        let Some(process) = node.process.take() else { return };
        info!("n{number} is down");
        node.hardware.disk = node.hardware.disk.take();
        node.leading_since.clear();
        drop(node);
        self.network.close_sockets(number);
        self.killed.borrow_mut().push(process);
        self.note_on(number, Event::Crash);
    }

    pub fn is_serving(&self, number: usize) -> bool {
        self.node(number).process.as_ref().is_some_and(Process::is_serving)
    }

    /// Looks at a node's service, if it is serving.
    pub fn inspect<T>(&self, number: usize, look: impl FnOnce(&Service) -> T) -> Option<T> {
        self.node(number).process.as_ref()?.inspect(look)
    }

    /// The shard's master or latest leader, if that still leads. A deposed one may believe that it does too.
    pub fn leader(&self, shard: usize) -> Option<usize> {
        self.shards[shard].last_leader.get().filter(|leader| self.node(*leader).leading_since.contains_key(&shard))
    }

    /// For a scenario in which a restore has split the shard, so that each part has a leader.
    pub fn regard_as_leader(&self, number: usize) {
        self.shards[self.node(number).shard.unwrap()].last_leader.set(Some(number));
    }

    /// Whether a node has been that leader without a break, and so has known every acknowledged write.
    pub fn has_led_since(&self, shard: usize, number: usize, since: Duration) -> bool {
        self.leader(shard) == Some(number) && self.node(number).leading_since[&shard] < since
    }

    /// What the nodes' wall clocks show, unless they are confused.
    pub fn wall_ms(&self) -> i64 {
        machine::wall_ms(now(), self.clock_offset_ms.get())
    }

    /// Whether more faults are to come, or the cluster has yet to recover from the last.
    pub fn is_troubled(&self) -> bool {
        !self.has_settled.get()
    }

    /// Waits until nothing is owed any more, and fails the check if that takes too long. `owed` names one such thing.
    pub async fn await_delivery(&self, check: &Check, mut owed: impl AsyncFnMut() -> Option<String>) {
        while self.is_troubled() {
            sleep(millis(200)).await;
        }
        let deadline = now() + Self::DELIVERY;
        while let Some(missing) = owed().await {
            check!(check if false, now() < deadline, "{missing}");
            sleep(millis(300)).await;
        }
    }
}
