//! A shard in memory with its replicator, and the log of the other node.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ogive_broker::{ReplicationMode, Salvage, Shard, ShardOptions};
use ogive_cluster::{NamedNode, ReplicationSettings, Replicator, found_offline};
use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Position, Term};
use ogive_node::{Node, Settings};
use ogive_remoting::{Dialer, Listener, Tls, TrustedNetworks};
use ogive_server::Machine;
use ogive_store::{Edit, Label, Options, State, Store, Tip, Writer, split_frames, tip_after};
use tokio::time::{sleep, timeout};

use super::wire::{SHARD, Wire, answer_calls};
use crate::machine::{self, address};
use crate::panics;

/// Where every other node is.
const OTHER_PORT: u16 = 1;
const OWN_PORT: u16 = 2;

pub static MASTERS_LOG: LazyLock<OtherLog> = LazyLock::new(|| OtherLog::new(ReplicationMode::Master));
pub static LEADERS_LOG: LazyLock<OtherLog> = LazyLock::new(|| OtherLog::new(ReplicationMode::Elected));

pub fn nodes() -> Vec<NamedNode> {
    ["n0", "n1", "n2"].map(|name| NamedNode::new(name, &format!("{name}:{OTHER_PORT}")).unwrap()).into()
}

fn options(mode: ReplicationMode) -> Options {
    Options { segment_bytes: 3000, replicated: mode == ReplicationMode::Elected, ..Options::new("/data") }
}

fn new_log(disk: &FaultyDisk, mode: ReplicationMode) -> (Arc<Store>, Writer) {
    let (store, mut writer) = Store::open(Arc::new(disk.clone()), &options(mode), &mut Salvage::default()).unwrap();
    if mode == ReplicationMode::Elected {
        found_offline(&nodes(), &store, &mut writer).unwrap();
    }
    (store, writer)
}

/// The other node's log, which is sealed.
pub struct OtherLog {
    pub store: Arc<Store>,
    pub frames: Vec<Vec<u8>>,
}

impl OtherLog {
    fn new(mode: ReplicationMode) -> Self {
        let (store, mut writer) = new_log(&FaultyDisk::new(0), mode);
        let members = store.history().members_before(1).map(|members| members.encoded);
        let term = if mode == ReplicationMode::Elected { Term(1) } else { Term::ZERO };
        writer.write_control_frame(term, None).unwrap();
        writer.batch(1).enqueue(Label::default(), b"message", |_, _| {});
        writer.write_control_frame(term, members.as_deref()).unwrap();
        writer.close_segment(|| Salvage::default().snapshot()).unwrap();
        store.commit(Position::MAX);
        store.maintain().unwrap();

        let all = store.history().read_frames(Position::ZERO..Position::MAX).unwrap();
        Self { store, frames: split_frames(all).map(Vec::from).collect() }
    }

    /// Its tip after the frame with this index.
    pub fn tip_after(&self, index: usize) -> Tip {
        tip_after(&self.frames[index]).unwrap()
    }
}

pub struct Rig {
    pub machine: Machine,
    pub shard: Arc<Shard>,
    pub settings: ReplicationSettings,
    pub replicator: Arc<Replicator>,
}

impl Rig {
    fn open(disk: &FaultyDisk, mode: ReplicationMode) -> Self {
        let machine = machine::machine(disk);
        let node = Node::with_seed(Settings::default(), machine.clock.clone(), machine.threads.clone(), machine.seed);
        let options = ShardOptions { name: "shard".into(), mode, store: options(mode) };
        let shard = Shard::open(node, machine.disk.clone(), options).expect("the shard opens");
        let settings = ReplicationSettings {
            shard: SHARD.into(),
            secret: String::new(),
            tls: Tls::default(),
            dialer: Dialer::new(machine.network.clone()),
            trusted_networks: TrustedNetworks::default(),
            white_list: None,
            copy_bytes_a_second: u64::MAX,
            directory: Default::default(),
        };
        let replicator = Replicator::new(shard.replica(), settings.clone(), machine.threads.clone());
        Self { machine, shard, settings, replicator }
    }

    /// Its port for other nodes, and one connection to that.
    pub async fn listen(&self) -> (Listener, Wire) {
        let listener = self.machine.network.listen(address(OWN_PORT)).unwrap();
        (listener, Wire(self.machine.network.connect(address(OWN_PORT)).await.unwrap()))
    }

    /// Has the other nodes give these answers, and then none.
    pub fn expect_calls(&self, answers: Vec<Vec<u8>>) {
        tokio::spawn(answer_calls(self.machine.network.listen(address(OTHER_PORT)).unwrap(), answers));
    }
}

/// Has `talk` start a node's replication and talk to it. Whatever is said, the node holds a beginning of the `other` log,
/// and starts again.
pub fn run(mode: ReplicationMode, other: &OtherLog, talk: impl AsyncFnOnce(Rig) -> bool) -> bool {
    let disk = FaultyDisk::new(0);
    drop(new_log(&disk, mode));
    if mode == ReplicationMode::Master {
        machine::runtime().block_on(async {
            let frames = other.frames.iter().cloned().map(Into::into).collect();
            Rig::open(&disk, ReplicationMode::Slave).shard.replica().edit(Edit::Append(frames)).unwrap();
        });
    }

    let is_accepted = machine::runtime().block_on(async {
        let rig = Rig::open(&disk, mode);
        let _kept_open = rig.shard.clone();
        let is_accepted = timeout(Duration::from_secs(100), talk(rig)).await.expect("it goes on");
        // That is long enough to call an election.
        sleep(Duration::from_secs(2)).await;
        is_accepted
    });

    let tip = machine::runtime().block_on(async { Rig::open(&disk.take(), mode).shard.store().tip() });
    panics::assert_none();
    let tips: Vec<_> = (0..other.frames.len()).map(|index| other.tip_after(index)).collect();
    // libFuzzer's corpus keeps sound frames from earlier runs, whose logs had other ids.
    let is_earlier = cfg!(feature = "libfuzzer") && tips.iter().all(|known| known.log_id != tip.log_id);
    let is_beginning = tip.frames == 0 || tips.contains(&tip);
    assert!(mode == ReplicationMode::Master || is_beginning || is_earlier, "{tip:?}");
    is_accepted
}
