//! A synchronous master, which is node 0, and two slaves that also lose their folders.

use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{Master, MasterSettings, Slave};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::clients::registrar;
use crate::cluster::{Cluster, FAULTS, RECOVERY, REPLICATION_PORT, Running, address, next_fault, pause};
use crate::replica::{Broker, Mode};

const NODES: [usize; 3] = [0, 1, 2];

struct Slaves {
    cluster: Cluster,
    needed: usize,
    master: Option<Arc<Master>>,
    /// Each slave's every life, with the number of its node.
    lives: Arc<Mutex<Vec<Life>>>,
}

type Life = (usize, Arc<Broker>);

impl Slaves {
    fn start(&mut self, number: usize) {
        let mode = if number == 0 { Mode::Master } else { Mode::Slave };
        let Some(Running { process, broker, replicator }) = self.cluster.start(number, mode) else { return };
        if mode == Mode::Master {
            let settings = MasterSettings { slaves: self.needed, timeout: Duration::from_secs(3) };
            self.master = Some(Master::start(replicator, process.listen(REPLICATION_PORT), settings));
        } else {
            self.lives.lock().push((number, broker));
            Slave { id: number as i64, master: Some(address(0)), registrar: registrar(&process) }.start(&replicator);
        }
    }

    /// Lets a moment pass, in which nodes that are down may start, and the master may get a write.
    async fn step(&mut self, writing: bool) {
        pause().await;
        self.cluster.reap();
        for number in NODES {
            if fastrand::u8(..24) == 0 {
                self.start(number);
            }
        }
        if !writing {
            return;
        }

        let Some(Running { process, broker, .. }) = &self.cluster.machines[0].running else { return };
        let Some(answer) = broker.write(fastrand::u64(..)) else { return };
        let master = self.master.clone().unwrap();
        let ledger = self.cluster.ledger.clone();
        let lives = self.lives.clone();
        let needed = self.needed;
        process.spawn(async move {
            if let Ok(write) = answer.await
                && master.confirm(write.position).await.is_ok()
            {
                let lives = lives.lock();
                let has_it = |slave: &&usize| {
                    lives.iter().any(|(number, broker)| number == *slave && broker.store.flushed() > write.position)
                };
                assert!(NODES.iter().filter(has_it).count() >= needed, "too few slaves flushed {}", write.position);
                ledger.lock().acknowledge(0, write);
            }
        });
    }
}

pub async fn run() {
    let mut slaves = Slaves {
        cluster: Cluster::new(NODES.len()),
        needed: fastrand::usize(1..=2),
        master: None,
        lives: Arc::default(),
    };
    for _ in 0..FAULTS {
        let due = next_fault();
        while Instant::now() < due {
            slaves.step(true).await;
        }
        if fastrand::u8(..8) == 0 {
            slaves.cluster.wipe(fastrand::usize(1..NODES.len()))
        } else {
            slaves.cluster.strike()
        }
    }

    slaves.cluster.heal();
    let deadline = Instant::now() + RECOVERY;
    let enough = slaves.cluster.acknowledged() + 20;
    while let writing = slaves.cluster.acknowledged() < enough
        && (writing || !slaves.cluster.have_converged(&NODES))
    {
        assert!(Instant::now() < deadline, "the slaves do not catch up: {}", slaves.cluster.describe());
        slaves.step(writing).await;
    }
    let copies =
        slaves.cluster.machines.iter().flat_map(|machine| [".copying", ".copied"].map(|end| machine.disk.paths(end)));
    assert_eq!(copies.flatten().next(), None);
}
