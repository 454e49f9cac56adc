//! The messages between the nodes of a group, after a sound greeting, to a broker in memory in each of its roles.
//!
//! An input is messages without their lengths, with [`BETWEEN`] between them. They are written here as tuples, with
//! each variant's number in front.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hmac::{Hmac, Mac};
use ogive_broker::{Chore, Mode, Salvage};
use ogive_cluster::{
    Advertised, Credentials, Host, Identity, Listener, Master, MasterSettings, Node, Peer, Raft, Registrar, Replica,
    Slave, Stream, found_offline,
};
use ogive_faulty_disk::FaultyDisk;
use ogive_protocol::Source;
use ogive_remoting::{Dialer, Tls, TrustedNetworks};
use ogive_store::{Edit, Options, State, Store, Tip, Writer, split_frames, tip_after};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{sleep, timeout};

use crate::broker::{Rig, options};

const BETWEEN: &[u8] = b"<|>";
const OK: u8 = 0;

fn encode(value: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&value).unwrap()
}

fn messages(mut input: &[u8]) -> Vec<&[u8]> {
    let mut all = Vec::new();
    while let Some(at) = input.windows(BETWEEN.len()).position(|bytes| bytes == BETWEEN).filter(|_| all.len() < 20) {
        all.push(&input[..at]);
        input = &input[at + BETWEEN.len()..];
    }
    all.push(input);
    all
}

fn peers() -> Vec<Peer> {
    ["n0", "n1", "n2"].map(|name| Peer::new(name, &format!("{name}:1")).unwrap()).into()
}

fn options_of(mode: Mode) -> Options {
    Options { replicated: mode == Mode::Group, ..options() }
}

fn new_log(disk: &FaultyDisk, mode: Mode) -> (Arc<Store>, Writer) {
    let (store, mut writer) = Store::open(Arc::new(disk.clone()), &options_of(mode), &mut Salvage::default()).unwrap();
    if mode == Mode::Group {
        found_offline(&peers(), &store, &mut writer).unwrap();
    }
    (store, writer)
}

/// The other node's log, which is sealed, and its frames.
fn source(mode: Mode) -> (Arc<Store>, Vec<Vec<u8>>) {
    let (store, mut writer) = new_log(&FaultyDisk::new(0), mode);
    let members = store.members_before(1).map(|(_, members)| members);
    writer.mark(members.is_some().into(), None).unwrap();
    writer.batch(1).enqueue(Default::default(), b"message", |_, _| {});
    writer.mark(members.is_some().into(), members.as_deref()).unwrap();
    writer.close_segment(|| Salvage::default().snapshot()).unwrap();
    store.commit(u64::MAX);
    store.maintain().unwrap();
    let frames = split_frames(store.frames(0..u64::MAX).unwrap()).map(Vec::from).collect();
    (store, frames)
}

static MASTERS: LazyLock<(Arc<Store>, Vec<Vec<u8>>)> = LazyLock::new(|| source(Mode::Master));
static LEADERS: LazyLock<(Arc<Store>, Vec<Vec<u8>>)> = LazyLock::new(|| source(Mode::Group));

/// What the other node answers, on whichever connection it is called.
#[derive(Clone, Default)]
struct Answers(Arc<Mutex<VecDeque<Vec<u8>>>>);

impl Host for Answers {
    fn dial<'a>(&'a self, _: &Dialer, _: &str, _: Duration) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        let ((own, theirs), answers) = (duplex(1 << 20), self.0.clone());
        tokio::spawn(async move {
            let mut wire = Wire(own);
            wire.admit().await?;
            while wire.receive().await.is_some() {
                let answer = answers.lock().pop_front()?;
                wire.send(&answer).await?;
            }
            Some(())
        });
        Box::pin(async { Ok(Box::new(theirs) as _) })
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        std::thread::scope(|scope| drop(scope.spawn(work)));
    }
}

/// The only connection that a node takes.
struct Only(Option<DuplexStream>);

const CALLER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

impl Listener for Only {
    type Socket = DuplexStream;
    type Stream = DuplexStream;

    async fn accept(&mut self) -> io::Result<(DuplexStream, SocketAddr)> {
        Ok((self.0.take().ok_or(io::ErrorKind::NotConnected)?, CALLER))
    }

    async fn identify(_: &mut DuplexStream, _: &TrustedNetworks) -> io::Result<Source> {
        Ok(CALLER.into())
    }

    async fn secure(socket: DuplexStream, _: &Tls) -> io::Result<DuplexStream> {
        Ok(socket)
    }
}

/// The other node's end.
struct Wire(DuplexStream);

impl Wire {
    fn new() -> (Self, Only) {
        let (own, theirs) = duplex(1 << 20);
        (Self(own), Only(Some(theirs)))
    }

    async fn send(&mut self, message: &[u8]) -> Option<()> {
        self.0.write_all(&[&(message.len() as u32).to_le_bytes(), message].concat()).await.ok()
    }

    async fn receive(&mut self) -> Option<Vec<u8>> {
        let mut message = vec![0; self.0.read_u32_le().await.ok()? as usize];
        self.0.read_exact(&mut message).await.ok().map(|_| message)
    }

    async fn call(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        self.send(message).await?;
        self.receive().await
    }

    async fn greet(&mut self) {
        let nonce = self.call(&encode((1_u8, "group", 0_u8, [0_u8; 16]))).await.unwrap();
        assert_eq!(self.call(&encode(proof("caller", [&[0; 16], &nonce[1..]]))).await.unwrap()[0], OK);
    }

    async fn admit(&mut self) -> Option<()> {
        let greeting = self.receive().await?;
        self.call(&encode((OK, [0_u8; 16]))).await?;
        self.send(&encode((OK, proof("callee", [&greeting[greeting.len() - 16..], &[0; 16]])))).await
    }

    /// Whether each request has an answer that is no refusal.
    async fn ask(mut self, input: &[u8]) -> bool {
        self.greet().await;
        let mut accepted = true;
        for request in messages(input) {
            accepted &= self.call(request).await.is_some_and(|answer| answer[0] == OK);
        }
        accepted
    }
}

fn proof(side: &str, nonces: [&[u8]; 2]) -> Vec<u8> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"").unwrap();
    mac.chain_update(side).chain_update(nonces.concat()).finalize().into_bytes().to_vec()
}

thread_local! {
    /// tokio would keep a task's panic to itself.
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Has `talk` start a node and talk to it. Whatever is said, the node holds a beginning of `frames`, and starts again.
fn run(mode: Mode, frames: &[Vec<u8>], host: Answers, talk: impl AsyncFnOnce(Arc<Node>, &Store) -> bool) -> bool {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| (HAS_PANICKED.set(true), usual(panic)).1));
    });
    let disk = FaultyDisk::new(0);
    drop(new_log(&disk, mode));
    if mode == Mode::Master {
        let slave = Rig::open_as(Mode::Slave, &disk, &options()).unwrap();
        slave.broker.edit(Edit::Append(frames.iter().cloned().map(Into::into).collect())).unwrap();
    }
    let Rig { broker, runtime, .. } = Rig::open_as(mode, &disk, &options_of(mode)).unwrap();
    let accepted = runtime.block_on(async {
        let (group, secret, tls, dialer) = ("group".into(), String::new(), Tls::default(), Dialer::default());
        let node = Node::on(
            Arc::new(host),
            broker.clone(),
            Credentials { group, secret, tls, dialer, networks: Default::default() },
            u64::MAX,
        );
        let flushed = broker.clone();
        tokio::spawn(async move {
            while flushed.run(Chore::Flusher).is_ok() {
                sleep(Duration::from_millis(100)).await;
            }
        });
        let accepted = timeout(Duration::from_secs(100), talk(node, broker.store())).await.expect("it goes on");
        // Long enough to call an election.
        sleep(Duration::from_secs(2)).await;
        accepted
    });
    assert!(!HAS_PANICKED.take(), "a task has panicked");
    let again = Rig::open_as(mode, &disk.take(), &options_of(mode)).expect("it starts again");
    let tip = again.broker.store().tip();
    // libFuzzer's corpus keeps sound frames from earlier runs, whose logs had other ids.
    let is_earlier = cfg!(feature = "libfuzzer") && frames.iter().all(|frame| tip_after(frame).log_id != tip.log_id);
    let is_beginning = tip.frames == 0 || frames.iter().any(|frame| tip_after(frame) == tip);
    assert!(mode == Mode::Master || is_beginning || is_earlier, "{tip:?}");
    accepted
}

pub fn slave_requests() -> Vec<Vec<u8>> {
    let (store, frames) = &*MASTERS;
    let follow = |tip: Tip| encode((3_u8, 1_i64, tip));
    let report =
        encode((2_u8, encode((store.tip().log_id, [("group", [((0_u32, 0_u32), 1_u64)].as_slice())].as_slice()))));
    let samples = [[follow(Tip::default()), follow(tip_after(&frames[1])), report], [vec![0], vec![5, 0], vec![6]]];
    samples.map(|sample| sample.join(BETWEEN)).into()
}

pub fn master(input: &[u8]) -> bool {
    let ((wire, port), frames) = (Wire::new(), &MASTERS.1);
    run(Mode::Master, frames, Answers::default(), async |node, store| {
        Master::start(node, port, MasterSettings { slaves: 1, timeout: Duration::ZERO });
        let accepted = wire.ask(input).await;
        assert!(store.frames(0..store.written()).unwrap().starts_with(&frames.concat()));
        accepted
    })
}

pub fn master_answers() -> Vec<Vec<u8>> {
    let (store, frames) = &*MASTERS;
    let manifest = store.manifest().unwrap();
    let mut copy = vec![encode((OK, 1_u8)), encode((OK, &manifest))];
    copy.extend(manifest.parts.iter().map(|part| encode((OK, store.read_part(*part, 0).unwrap()))));
    [vec![encode((OK, 0_u8, &frames[0])), encode((OK, 0_u8, frames[1..].concat()))], copy]
        .map(|all| all.join(BETWEEN))
        .into()
}

pub fn slave(input: &[u8]) -> bool {
    let (answers, (source, frames)) = (messages(input).into_iter().map(Vec::from).collect(), &*MASTERS);
    run(Mode::Slave, frames, Answers(Arc::new(Mutex::new(answers))), async |node, store| {
        let (cluster, name, replication, stands_by) = Default::default();
        let address = Advertised { host: None, ip: None, port: 0 };
        let identity = Identity { cluster, name, address, replication, stands_by };
        let registrar = Registrar::new(identity, Box::new(Vec::new), Duration::MAX, Default::default());
        Slave { id: 1, master: Some("master:1".into()), registrar }.start(&node);
        sleep(Duration::from_secs(1)).await;
        store.tip() == source.tip()
    })
}

pub fn leader_requests() -> Vec<Vec<u8>> {
    let (store, frames) = &*LEADERS;
    let [leader, own, other] = ["n0", "n1", "n2"].map(|name| xxhash_rust::xxh3::xxh3_64(name.as_bytes()));
    let call = |call: Vec<u8>| [encode((4_u8, 0_u32, own)), call].concat();
    let id = |index: usize| (tip_after(&frames[index]).term, index);
    let append = |index: usize| {
        let members = store.members_before(index as u64 + 1).filter(|(at, _)| *at == index as u64);
        let head =
            encode((1_u8, (1_u64, Some(leader), true), Some(id(index - 1)), 1_u8, id(index), Some(&frames[index])));
        let members = members.map_or(vec![0], |(_, members)| [vec![1], members].concat());
        call([head, members, encode(Some(id(index - 1)))].concat())
    };
    let beat = |term: u64, from: u64, last| {
        call(encode((1_u8, (term, Some(from), true), Some(id(last)), 0_u8, Some(id(last)))))
    };
    let vote = |kind: u8| call(encode((kind, (2_u64, Some(other), false), Some(id(3)), true)));
    let transfer = call(encode((4_u8, (1_u64, Some(leader), true), own, Some(id(1)))));
    let samples = [
        vec![append(1), append(2), append(3), beat(1, leader, 3)],
        vec![call(vec![0]), append(1), beat(1, leader, 1), vote(3), vote(2), beat(2, other, 1), beat(2, other, 0)],
        vec![append(1), transfer],
    ];
    samples.map(|sample| sample.join(BETWEEN)).into()
}

pub fn follower(input: &[u8]) -> bool {
    let (wire, port) = Wire::new();
    run(Mode::Group, &LEADERS.1, Answers::default(), async |node, _| {
        let (own, election_timeout) = (peers().remove(1), Duration::from_millis(400));
        Raft::start(node, own, peers(), election_timeout, port, drop, Arc::new(drop)).await.unwrap();
        wire.ask(input).await
    })
}

#[cfg(not(feature = "libfuzzer"))]
#[test]
fn a_master_takes_no_huge_request_and_no_mending_from_a_stranger() {
    let ((mut wire, port), frames) = (Wire::new(), &MASTERS.1);
    assert!(run(Mode::Master, frames, Answers::default(), async |node, _| {
        Master::start(node, port, MasterSettings { slaves: 1, timeout: Duration::ZERO });
        wire.greet().await;
        let mend = encode((7_u8, 0_u64, &frames[0]));
        assert!(wire.call(&mend).await.unwrap().ends_with(b"only a slave that follows this log may mend it"));
        wire.call(&encode((3_u8, 1_i64, Tip::default()))).await;
        assert!(wire.call(&mend).await.unwrap().ends_with(b"no damage is known at 0"));
        wire.0.write_u32_le(69 << 20).await.unwrap();
        wire.receive().await.is_none()
    }));
}

#[cfg(not(feature = "libfuzzer"))]
#[test]
fn a_commit_of_an_earlier_term_beyond_the_log_is_refused() {
    let sound = leader_requests().remove(0);
    let first = messages(&sound)[0];
    // It ends with the index of the leader's commit.
    assert!(follower(first));
    assert!(!follower(&[&first[..first.len() - 1], &[105]].concat()));
}
