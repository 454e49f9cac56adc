//! A shard's tasks wait for each other only with `await`, so they can all share one thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ogive_broker::{Key, ReceiptHandle, ReplicationMode, Reset, Sends, Shard, Target, Verdict};
use ogive_faulty_disk::FaultyDisk;
use ogive_model::message::property;
use ogive_model::{ErrorKind, Offset, Position, Term, TopicSettings};
use ogive_node::{Clock, Connection, Flush, Settings};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::machine::START_MS;
use crate::one_thread::{OneThread, Tasks};
use crate::pops::request;
use crate::rig::{Client, GROUP, Rig, TOPIC, found, held, kind, message, pull, to_queue};

/// It follows tokio's time, which is paused.
struct PausedClock(Instant);

impl Clock for PausedClock {
    fn wall_ms(&self) -> i64 {
        START_MS + self.uptime().as_millis() as i64
    }

    fn uptime(&self) -> Duration {
        self.0.elapsed()
    }
}

fn open(disk: &FaultyDisk, mode: ReplicationMode) -> Arc<Shard> {
    let settings = Settings { flush: Flush::Sync, retention: Duration::from_secs(60), ..Settings::default() };
    let clock = Arc::new(PausedClock(Instant::now()));
    OneThread::new(Handle::current(), Tasks::All).open(disk, settings, mode, clock).unwrap()
}

async fn send(shard: &Shard, body: &[u8], properties: &str) {
    let mut sends = Sends::default();
    shard.producer().add(&mut sends, &message(TOPIC, body, properties), to_queue(0), None).unwrap();
    assert!(shard.producer().send(sends).await.unwrap().receipts().all(|receipt| receipt.is_ok()));
}

#[tokio::test(start_paused = true)]
async fn on_one_thread_timers_fire_segments_are_sealed_and_deleted_and_the_shard_closes() {
    let disk = FaultyDisk::new(0);
    let shard = open(&disk, ReplicationMode::Master);
    let client = Client::of(shard.node());
    shard.topics().put(TopicSettings::new(TOPIC, 1)).await.unwrap();

    let began = Instant::now();
    send(&shard, b"timer", &property::with("", &[(property::DELAY_MS, "2500")])).await;
    let pulled = shard.pulls().pull(&client, held(0, 0), std::future::pending()).await.unwrap();
    assert_eq!((found(&pulled), began.elapsed()), (vec!["timer".into()], Duration::from_millis(2500)));

    // Each fills a segment, and they are queued at once, so the sequencer has to wait for the sealer.
    let large = vec![0; 300 << 10];
    futures_util::future::join_all((0..8).map(|_| send(&shard, &large, ""))).await;
    sleep(Duration::from_secs(70)).await;
    assert_eq!(shard.lookup().bounds(TOPIC, 0), Offset(9)..Offset(9));
    assert_eq!(shard.stats().get().unwrap().totals.segments, 1);

    shard.offsets().commit(&client, GROUP, TOPIC, 0, Offset(9)).unwrap();
    shard.close().await.unwrap();
    assert_eq!(open(&disk, ReplicationMode::Master).offsets().committed(GROUP, TOPIC, 0), Some(Offset(9)));
}

#[tokio::test(start_paused = true)]
async fn a_follower_refuses_writes_and_tells_when_it_takes_the_lead() {
    let shard = open(&FaultyDisk::new(0), ReplicationMode::Slave);
    assert_eq!(kind(shard.topics().put(TopicSettings::new(TOPIC, 1)).await), ErrorKind::NotLeader);

    let leads = Arc::new(AtomicUsize::new(0));
    let counted = leads.clone();
    shard.observe_leadership(move || _ = counted.fetch_add(1, SeqCst));
    for _ in 0..2 {
        shard.replica().lead(Some(Term::ZERO));
    }
    shard.topics().put(TopicSettings::new(TOPIC, 1)).await.unwrap();
    assert!(leads.load(SeqCst) == 1 && shard.topics().get(shard.name()).is_ok());
}

/// On several workers, one of them runs the sequencer for light writes.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn writes_from_many_tasks_are_each_stored_once() {
    let rig = Rig::new().await;
    let mut senders = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let shard = Arc::clone(&rig);
        senders.spawn(async move {
            for _ in 0..50 {
                send(&shard, b"light", "").await;
            }
        });
    }
    senders.join_all().await;
    assert_eq!(rig.bodies().await.len(), 400);
}

/// Fronts run these on any worker, so none may hold a lock across an `await`. Compiling it is the test.
#[expect(dead_code, reason = "it only has to compile")]
fn every_request_can_move_between_threads(shard: &Shard, client: &Connection, handle: ReceiptHandle) {
    fn is_send(_: impl Future + Send) {}
    let position = Position::ZERO;
    is_send(shard.close());
    is_send(shard.confirm_leadership());
    is_send(shard.timers().recall(client, TOPIC, ""));
    is_send(shard.timers().next_due_ms(client));
    is_send(shard.transactions().decide(client, position, "", &[], Verdict::Commit));
    is_send(shard.transactions().resume_checks(client, position));
    is_send(shard.offsets().persist(client));
    is_send(shard.offsets().start(client, GROUP, TOPIC, 0));
    is_send(
        shard
            .offsets()
            .reset(client, Reset { group: GROUP, topic: TOPIC, queue: None, target: Target::End, force: true }),
    );
    is_send(shard.pulls().pull(client, pull(0, 0), std::future::pending()));
    is_send(shard.pops().pop(client, request(), std::future::pending()));
    is_send(shard.pops().dead_letter(client, GROUP, TOPIC, handle));
    is_send(shard.retries().retry(client, GROUP, position, 0, None));
    is_send(shard.dead_letters().read(client, GROUP, 0, 1));
    is_send(shard.dead_letters().purge(client, GROUP, None));
    is_send(shard.retention().purge(client, TOPIC, None));
    is_send(shard.retention().delete_expired(client));
    is_send(shard.lookup().topic_at(client, position));
    is_send(shard.lookup().find(client, TOPIC, Key::Key(String::new()), 0..=0, 1));
    is_send(shard.lookup().stored_ms(client, TOPIC, 0, Offset::ZERO));
    is_send(shard.pending().timers(client, None, 1, |_| true));
    is_send(shard.pending().transactions(client, None, 1, |_| true));
    is_send(shard.pending().transaction(client, TOPIC, ""));
}
