//! The messages between the nodes of a shard, after a sound greeting, to a node in memory in each of its roles.
//!
//! An input is messages without their lengths, with [`BETWEEN`] between them. They are written here as tuples, with
//! each variant's number in front.

mod rig;
mod wire;

use std::time::Duration;

use ogive_broker::ReplicationMode;
use ogive_cluster::{
    Advertised, Forwarder, Identity, Master, MasterSettings, Raft, RaftParts, RaftSettings, Registrar, Slave,
    Timekeeper,
};
use ogive_model::{Position, Term};
use ogive_remoting::Dialer;
use ogive_store::Tip;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use self::rig::{LEADERS_LOG, MASTERS_LOG, OtherLog, Rig, nodes, run};
use self::wire::{OK, Wire, encode};

const BETWEEN: &[u8] = b"<|>";
const MAX_MESSAGES: usize = 20;

fn messages(mut input: &[u8]) -> Vec<&[u8]> {
    let mut all = Vec::new();
    while all.len() < MAX_MESSAGES
        && let Some(at) = input.windows(BETWEEN.len()).position(|bytes| bytes == BETWEEN)
    {
        all.push(&input[..at]);
        input = &input[at + BETWEEN.len()..];
    }
    all.push(input);
    all
}

/// The request of slave 1 for what comes after `tip`.
fn follow(tip: Tip) -> Vec<u8> {
    encode((3_u8, 1_i64, tip))
}

async fn start_master(rig: &Rig) -> Wire {
    let (listener, wire) = rig.listen().await;
    Master::start(rig.replicator.clone(), listener, MasterSettings { slaves: 1, timeout: Duration::ZERO });
    wire
}

pub fn slave_requests() -> Vec<Vec<u8>> {
    let queue = (0_u32, 0_u32);
    let offsets = vec![("group", vec![(queue, 1_u64)])];
    let report = encode((2_u8, encode((MASTERS_LOG.store.tip().log_id, offsets))));
    let following = [follow(Tip::default()), follow(MASTERS_LOG.tip_after(1)), report];
    let others = [vec![0], vec![5, 0], vec![6]];
    vec![following.join(BETWEEN), others.join(BETWEEN)]
}

pub fn master(input: &[u8]) -> bool {
    run(ReplicationMode::Master, &MASTERS_LOG, async |rig| {
        let is_accepted = start_master(&rig).await.ask(messages(input)).await;
        let store = rig.shard.store();
        let held = store.history().read_frames(Position::ZERO..store.written()).unwrap();
        assert!(held.starts_with(&MASTERS_LOG.frames.concat()));
        is_accepted
    })
}

pub fn master_answers() -> Vec<Vec<u8>> {
    let OtherLog { store, frames } = &*MASTERS_LOG;
    // A slave first asks for the time.
    let time = encode((OK, Some((1_700_000_000_000_i64, None::<u64>))));
    let by_frames = [time.clone(), encode((OK, 0_u8, &frames[0])), encode((OK, 0_u8, frames[1..].concat()))];

    let manifest = store.transfer().manifest().unwrap();
    let mut by_files = vec![time, encode((OK, 1_u8)), encode((OK, &manifest))];
    for file in &manifest.files {
        by_files.push(encode((OK, store.transfer().read_chunk(*file, 0).unwrap())));
    }
    vec![by_frames.join(BETWEEN), by_files.join(BETWEEN)]
}

pub fn slave(input: &[u8]) -> bool {
    run(ReplicationMode::Slave, &MASTERS_LOG, async |rig| {
        rig.expect_calls(messages(input).into_iter().map(Vec::from).collect());
        let identity = Identity {
            cluster: String::new(),
            shard: String::new(),
            address: Advertised { host: None, ip: None, port: 0 },
            replication_address: String::new(),
            is_standby: false,
        };
        let dialer = Dialer::new(rig.machine.network.clone());
        let registrar = Registrar::new(identity, Box::new(Vec::new), Duration::MAX, dialer, &*rig.machine.clock);
        Slave { id: 1, master: Some("master:1".into()), registrar }.start(&rig.replicator);
        sleep(Duration::from_secs(1)).await;
        rig.shard.store().tip() == MASTERS_LOG.store.tip()
    })
}

fn node_id(name: &str) -> u64 {
    xxh3_64(name.as_bytes())
}

/// Wraps a call of consensus to `n1`, which is the node under test.
fn to_follower(call: Vec<u8>) -> Vec<u8> {
    [encode((4_u8, 0_u32, node_id("n1"))), call].concat()
}

/// How consensus names the leader's frame with this index.
fn entry_id(index: usize) -> (Term, usize) {
    (LEADERS_LOG.tip_after(index).term, index)
}

/// `n0`, which leads in term 1, sends that frame, and has committed the one before it.
fn append(index: usize) -> Vec<u8> {
    let vote = (1_u64, Some(node_id("n0")), true);
    let previous = Some(entry_id(index - 1));
    let head = encode((1_u8, vote, previous, 1_u8, entry_id(index), Some(&LEADERS_LOG.frames[index])));
    let members = match LEADERS_LOG.store.history().members_before(index as u64 + 1) {
        Some(members) if members.index == index as u64 => [vec![1], members.encoded].concat(),
        _ => vec![0],
    };
    to_follower([head, members, encode(previous)].concat())
}

fn heartbeat(term: u64, leader: &str, last_index: usize) -> Vec<u8> {
    let last = Some(entry_id(last_index));
    to_follower(encode((1_u8, (term, Some(node_id(leader)), true), last, 0_u8, last)))
}

pub fn leader_requests() -> Vec<Vec<u8>> {
    let ask_for_vote = |kind: u8| {
        let vote = (2_u64, Some(node_id("n2")), false);
        to_follower(encode((kind, vote, Some(entry_id(3)), true)))
    };
    let hand_over = to_follower(encode((4_u8, (1_u64, Some(node_id("n0")), true), node_id("n1"), Some(entry_id(1)))));
    let samples = [
        vec![append(1), append(2), append(3), heartbeat(1, "n0", 3)],
        vec![
            to_follower(vec![0]),
            append(1),
            heartbeat(1, "n0", 1),
            ask_for_vote(3),
            ask_for_vote(2),
            heartbeat(2, "n2", 1),
            heartbeat(2, "n2", 0),
        ],
        vec![append(1), hand_over],
    ];
    samples.map(|sample| sample.join(BETWEEN)).into()
}

pub fn follower(input: &[u8]) -> bool {
    run(ReplicationMode::Elected, &LEADERS_LOG, async |rig| {
        rig.expect_calls(Vec::new());
        let (listener, wire) = rig.listen().await;
        let settings =
            RaftSettings { own: nodes().remove(1), peers: nodes(), election_timeout: Duration::from_millis(400) };
        let forwarder = Forwarder::new(rig.settings, Timekeeper::new().unwrap());
        let parts = RaftParts { replicator: rig.replicator, settings, forwarder, link: None, listener: Some(listener) };
        Raft::start(parts, &*rig.machine.clock, drop, drop).await.unwrap();
        wire.ask(messages(input)).await
    })
}

#[cfg(not(feature = "libfuzzer"))]
#[test]
fn a_master_takes_no_huge_request_and_no_patch_from_a_stranger() {
    use tokio::io::AsyncWriteExt;

    assert!(run(ReplicationMode::Master, &MASTERS_LOG, async |rig| {
        let mut wire = start_master(&rig).await;
        wire.greet().await;
        let patch = encode((7_u8, 0_u64, &MASTERS_LOG.frames[0]));
        assert!(wire.call(&patch).await.unwrap().ends_with(b"only a slave that follows this log may mend it"));
        wire.call(&follow(Tip::default())).await;
        assert!(wire.call(&patch).await.unwrap().ends_with(b"no damage is known at 0"));

        wire.0.write_u32_le(69 << 20).await.unwrap();
        wire.receive().await.is_none()
    }));
}

#[cfg(not(feature = "libfuzzer"))]
#[test]
fn a_commit_of_an_earlier_term_beyond_the_log_is_refused() {
    let mut request = append(1);
    assert!(follower(&request));
    // It ends with the index of the leader's commit.
    *request.last_mut().unwrap() = 105;
    assert!(!follower(&request));
}
