//! A synchronous master, which is node 0, and two slaves that also lose their folders.

use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{Advertised, Identity, Master, MasterSettings, Registrar, Slave};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::{Cluster, FAULTS, RECOVERY, Running, next_fault, pause};
use crate::network::address;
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

fn registrar() -> Registrar {
    let (cluster, name, replication, stands_by) = Default::default();
    let identity =
        Identity { cluster, name, address: Advertised { host: None, ip: None, port: 0 }, replication, stands_by };
    Registrar::new(identity, Box::new(Vec::new), Duration::MAX, Default::default())
}

impl Slaves {
    fn start(&mut self, number: usize) {
        let mode = if number == 0 { Mode::Master } else { Mode::Slave };
        let Some(Running { node, broker, .. }) = self.cluster.start(number, mode) else { return };
        if mode == Mode::Master {
            let settings = MasterSettings { slaves: self.needed, timeout: Duration::from_secs(3) };
            self.master = Some(Master::start(node, self.cluster.network.listen(0), settings));
        } else {
            self.lives.lock().push((number, broker));
            Slave { id: number as i64, master: Some(address(0)), registrar: registrar() }.start(&node);
        }
    }

    /// Lets a moment pass, in which nodes that are down may start, and the master may get a write.
    async fn step(&mut self, writing: bool) {
        pause().await;
        self.cluster.reap();
        NODES.into_iter().filter(|_| fastrand::u8(..24) == 0).for_each(|number| self.start(number));
        let Some(Running { process, broker, .. }) = &self.cluster.machines[0].running else { return };
        let Some(answer) = writing.then(|| broker.write(fastrand::u64(..))).flatten() else { return };
        let (master, ledger) = (self.master.clone().unwrap(), self.cluster.ledger.clone());
        let (lives, needed) = (self.lives.clone(), self.needed);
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
    let (deadline, enough) = (Instant::now() + RECOVERY, slaves.cluster.acknowledged() + 20);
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
