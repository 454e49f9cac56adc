//! A shard in a temporary folder, and short ways to send to it and read from it.

use std::io;
use std::net::SocketAddr;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ogive_broker::{
    Destination, Filter, Outcome, Pending, Pull, Pulled, ReplicationMode, Sends, Shard, ShardOptions, Stored, Verdict,
};
use ogive_filter::Selector;
use ogive_model::message::{Message, Stamp, property};
use ogive_model::{ErrorKind, Offset, Position, Result, Term, TopicSettings};
use ogive_node::{
    ClientChannel, Clock, Connection, ConsumeMode, Consumer, Dialect, Flush, Heartbeat, Node, OsThreads, Protocol,
    Settings, StartFrom,
};
use ogive_store::Options;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

use crate::machine::{Faults, Mode, TestClock, TestDisk};

/// Has four queues from the start.
pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
pub const PRODUCERS: &str = "checkout";
pub const NOTHING: [&str; 0] = [];
pub const HOUR_MS: u64 = 3_600_000;
/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
const SEGMENT_BYTES: u64 = 64 << 10;

pub type Properties<'a> = &'a [(&'a str, &'a str)];

fn address() -> SocketAddr {
    ([127, 0, 0, 1], 10911).into()
}

/// A message as a consumer got it.
#[derive(Debug, Clone)]
pub struct Received {
    pub body: String,
    pub stamp: Stamp,
    pub reconsume_times: i32,
    pub offset_id: String,
    properties: String,
}

impl Received {
    fn of(message: &Message<'_>) -> Self {
        let Message { stamp, reconsume_times, properties, .. } = *message;
        let body = String::from_utf8_lossy(message.body).into();
        Self { body, stamp, reconsume_times, offset_id: message.offset_id(), properties: properties.into() }
    }

    pub fn all(mut bytes: &[u8]) -> Vec<Self> {
        std::iter::from_fn(|| (!bytes.is_empty()).then(|| Self::of(&Message::decode(&mut bytes).unwrap()))).collect()
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        property::get(&self.properties, name)
    }
}

pub fn bodies_of(bytes: &[u8]) -> Vec<String> {
    Received::all(bytes).into_iter().map(|message| message.body).collect()
}

pub fn found(pulled: &Pulled) -> Vec<String> {
    if let Outcome::Found(bytes) = &pulled.outcome { bodies_of(bytes) } else { Vec::new() }
}

/// What the shard has asked of a client.
#[derive(Default)]
pub struct Inbox {
    pub rebalances: Mutex<usize>,
    pub checks: Mutex<Vec<Received>>,
}

impl ClientChannel for Inbox {
    fn address(&self) -> SocketAddr {
        address()
    }

    fn members_changed(&self, _: &str) {
        *self.rebalances.lock() += 1;
    }

    fn check_transaction(&self, _: &str, half: &Message<'_>) -> bool {
        self.checks.lock().push(Received::of(half));
        true
    }
}

/// A connection with what it has been asked.
pub struct Client {
    connection: Arc<Connection>,
    pub inbox: Arc<Inbox>,
}

impl Client {
    pub fn of(node: &Node) -> Self {
        let inbox = Arc::new(Inbox::default());
        Self { connection: node.connect(Protocol::Remoting, inbox.clone()), inbox }
    }
}

impl Deref for Client {
    type Target = Arc<Connection>;

    fn deref(&self) -> &Arc<Connection> {
        &self.connection
    }
}

/// The kind of the error that a request must have ended in.
pub fn kind<T>(result: Result<T>) -> ErrorKind {
    result.map(drop).expect_err("it is refused").kind
}

pub fn message<'a>(topic: &'a str, body: &'a [u8], properties: &'a str) -> Message<'a> {
    Message {
        topic,
        stamp: Stamp::default(),
        flag: 0,
        system_flag: 0,
        born_ms: 0,
        born_host: address(),
        store_host: address(),
        reconsume_times: 0,
        half_position: Position::ZERO,
        body,
        properties,
    }
}

pub fn to_queue(queue: u32) -> Destination {
    Destination { queue: Some(queue), ..Destination::default() }
}

/// A pull of [`GROUP`] from [`TOPIC`] that takes everything and does not wait.
pub fn pull(queue: u32, offset: u64) -> Pull<'static> {
    Pull {
        group: GROUP,
        topic: TOPIC,
        queue,
        offset: Offset(offset),
        max_messages: 32,
        max_bytes: usize::MAX,
        commit: None,
        hold: Duration::ZERO,
        filter: Filter::Given(Selector::All),
    }
}

pub fn held(queue: u32, offset: u64) -> Pull<'static> {
    Pull { hold: PATIENCE, ..pull(queue, offset) }
}

/// Waits for the shard's own tasks to bring something about.
pub async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Checks that `waiting` does not end by itself, and that it does after `event`.
pub async fn ends_after<T, U>(waiting: impl Future<Output = T>, event: impl Future<Output = U>) -> T {
    let mut waiting = std::pin::pin!(waiting);
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut waiting).await.is_err(), "it did not wait");
    event.await;
    tokio::time::timeout(PATIENCE / 2, waiting).await.expect("it was not woken")
}

/// Two different texts with one hash.
pub fn collision(hash: impl Fn(&str) -> u32) -> (String, String) {
    let mut seen = std::collections::HashMap::new();
    let mut texts = (0..).map(|number: u32| format!("t{number}"));
    texts.find_map(|text| Some((seen.insert(hash(&text), text.clone())?, text))).unwrap()
}

/// A shard in `folder`, on a node of its own.
fn open(
    mode: ReplicationMode,
    settings: Settings,
    clock: &Arc<TestClock>,
    faults: &Arc<Faults>,
    folder: &Path,
) -> Arc<Shard> {
    let node = Node::new(settings, clock.clone(), Arc::new(OsThreads::new(Handle::current())));
    let store = Options { segment_bytes: SEGMENT_BYTES, ..Options::new(folder) };
    let options = ShardOptions { name: "broker-a".into(), mode, store };
    Shard::open(node, Arc::new(TestDisk(faults.clone())), options).unwrap()
}

/// Closes a shard and drops it. It blocks, so that a rig can do that when it is dropped.
fn close(shard: Arc<Shard>) -> Result<()> {
    let closing = std::thread::spawn(move || Builder::new_current_thread().build().unwrap().block_on(shard.close()));
    closing.join().unwrap()
}

pub struct Rig {
    shard: Option<Arc<Shard>>,
    pub clock: Arc<TestClock>,
    pub faults: Arc<Faults>,
    pub client: Client,
    pub folder: tempfile::TempDir,
}

impl Deref for Rig {
    type Target = Arc<Shard>;

    fn deref(&self) -> &Arc<Shard> {
        self.shard.as_ref().unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.faults.set_all(Mode::Works);
        if let Some(shard) = self.shard.take() {
            // A test may have stopped its store.
            _ = close(shard);
        }
    }
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(change: impl FnOnce(&mut Settings)) -> Self {
        Self::begin_as(ReplicationMode::Master, change).await
    }

    /// A master whose log stays in format 1, as it does while a slave is of the first release.
    pub async fn in_format_1() -> Self {
        let mut rig = Self::begin_as(ReplicationMode::Slave, |_| {}).await;
        rig.restart();
        rig.client = rig.connect();
        assert_eq!(rig.store().format(), 1);
        rig
    }

    async fn begin_as(mode: ReplicationMode, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings { flush: Flush::Sync, sql_filters: true, recall: true, ..Settings::default() };
        change(&mut settings);
        let clock = Arc::default();
        let faults = Arc::default();
        let folder = tempfile::tempdir().unwrap();
        let shard = open(mode, settings, &clock, &faults, folder.path());
        shard.replica().lead(Some(Term::ZERO));
        let rig = Self { client: Client::of(shard.node()), shard: Some(shard), clock, faults, folder };
        rig.set_topic(TOPIC, &[]).await.unwrap();
        rig
    }

    fn open(&mut self, settings: Settings) {
        self.shard = Some(open(ReplicationMode::Master, settings, &self.clock, &self.faults, self.folder.path()));
    }

    pub fn connect(&self) -> Client {
        Client::of(self.node())
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.wall_ms()
    }

    /// A queue's offsets as plain numbers.
    pub fn bounds(&self, topic: &str, queue: u32) -> Range<u64> {
        let bounds = self.lookup().bounds(topic, queue);
        bounds.start.0..bounds.end.0
    }

    pub fn restart(&mut self) {
        self.while_stopped(|_| {});
    }

    /// Restarts, and hands `work` the folder in between.
    pub fn while_stopped<T>(&mut self, work: impl FnOnce(&Path) -> T) -> T {
        let settings = Settings::clone(&self.node().settings());
        close(self.shard.take().unwrap()).unwrap();
        let result = work(self.folder.path());
        self.open(settings);
        result
    }

    /// Restarts without letting the shard write anything more.
    pub fn kill_and_restart(&mut self) {
        let settings = Settings::clone(&self.node().settings());
        self.faults.set_all(Mode::Fails(io::ErrorKind::Other));
        _ = close(self.shard.take().unwrap());
        self.faults.set_all(Mode::Works);
        self.open(settings);
    }

    /// Creates or updates a topic of four queues.
    pub fn set_topic(&self, name: &str, attributes: Properties<'_>) -> Pending<()> {
        let attributes = attributes.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.topics().put(TopicSettings { attributes, ..TopicSettings::new(name, 4) })
    }

    pub fn start_send(&self, message: &Message<'_>, destination: Destination) -> Pending<Sends> {
        let mut sends = Sends::default();
        self.producer().add(&mut sends, message, destination, None).unwrap();
        self.producer().send(sends)
    }

    pub async fn send_message(&self, message: &Message<'_>, destination: Destination) -> Result<Stored> {
        let mut sends = Sends::default();
        self.producer().add(&mut sends, message, destination, None)?;
        let sends = self.producer().send(sends).await?;
        sends.receipts().next().unwrap().map(|receipt| receipt.stored[0]).map_err(Clone::clone)
    }

    pub async fn try_send(&self, queue: u32, body: &str, properties: Properties<'_>) -> Result<Stored> {
        self.send_message(&message(TOPIC, body.as_bytes(), &property::with("", properties)), to_queue(queue)).await
    }

    /// Sends to the first queue of [`TOPIC`].
    pub async fn send(&self, body: &str, properties: Properties<'_>) -> Stored {
        self.try_send(0, body, properties).await.unwrap()
    }

    /// Sends messages whose bodies count from zero.
    pub async fn send_many(&self, queue: u32, count: usize, properties: Properties<'_>) {
        let mut sends = Sends::default();
        let properties = property::with("", properties);
        for body in (0..count).map(|number| number.to_string()) {
            self.producer()
                .add(&mut sends, &message(TOPIC, body.as_bytes(), &properties), to_queue(queue), None)
                .unwrap();
        }
        assert!(self.producer().send(sends).await.unwrap().receipts().all(|receipt| receipt.is_ok()));
    }

    pub async fn send_half(&self, body: &str, properties: Properties<'_>) -> Position {
        let half = [(property::TRANSACTIONAL, "true"), (property::PRODUCER_GROUP, PRODUCERS)];
        self.send(body, &[&half, properties].concat()).await.position
    }

    pub async fn verdict(&self, position: Position, verdict: Verdict) -> Result<()> {
        self.transactions().decide(&self.client, position, PRODUCERS, &[], verdict).await
    }

    pub async fn pull_as(&self, client: &Client, pull: Pull<'_>) -> Result<Pulled> {
        self.pulls().pull(client, pull, std::future::pending()).await
    }

    pub async fn pull(&self, pull: Pull<'_>) -> Pulled {
        self.pull_as(&self.client, pull).await.unwrap()
    }

    /// Pulls a queue to its end, from where `pull` starts.
    pub async fn drain(&self, mut pull: Pull<'_>) -> Vec<Received> {
        let mut received = Vec::new();
        while pull.offset < self.lookup().bounds(pull.topic, pull.queue).end {
            let pulled = self.pull(pull.clone()).await;
            assert!(pulled.next > pull.offset, "{pulled:?}");
            if let Outcome::Found(bytes) = &pulled.outcome {
                received.extend(Received::all(bytes));
            }
            pull.offset = pulled.next;
        }
        received
    }

    /// All of a topic's first queue, read by a group of its own.
    pub async fn read(&self, topic: &str) -> Vec<Received> {
        self.drain(Pull { group: "observer", topic, ..pull(0, 0) }).await
    }

    /// The bodies in the first queue of [`TOPIC`].
    pub async fn bodies(&self) -> Vec<String> {
        self.read(TOPIC).await.into_iter().map(|message| message.body).collect()
    }

    pub fn commit(&self, queue: u32, offset: u64) {
        self.offsets().commit(&self.client, GROUP, TOPIC, queue, Offset(offset)).unwrap();
    }

    pub fn committed(&self) -> [Option<u64>; 4] {
        [0, 1, 2, 3].map(|queue| self.offsets().committed(GROUP, TOPIC, queue).map(|offset| offset.0))
    }

    /// Whether a client of [`GROUP`] gets the lock of the first queue.
    pub async fn claim(&self, client_id: &str) -> bool {
        self.locks().lock(GROUP.into(), client_id.into(), vec![(TOPIC.into(), 0)]).await.unwrap()[0]
    }

    /// A clustering push consumer of [`TOPIC`].
    pub fn consumer(&self, tags: &str) -> Consumer {
        let subscriptions = [(TOPIC.into(), self.node().subscription(Dialect::Tags, tags, 1))].into();
        Consumer { mode: ConsumeMode::Push, broadcasting: false, start: StartFrom::Last, subscriptions }
    }

    /// A heartbeat in [`PRODUCERS`] and, for a consumer, in [`GROUP`].
    pub async fn beat(&self, client: &Client, client_id: &str, consumer: Option<Consumer>) {
        let consumers = Vec::from_iter(consumer.map(|consumer| (GROUP.into(), consumer)));
        let heartbeat = Heartbeat {
            client_id: client_id.into(),
            producers: vec![PRODUCERS.into()],
            consumers,
            ..Heartbeat::default()
        };
        if let Some(created) = self.membership().heartbeat(client, heartbeat).unwrap() {
            created.await.unwrap();
        }
    }

    pub async fn join(&self, client_id: &str, consumer: Option<Consumer>) -> Client {
        let client = self.connect();
        self.beat(&client, client_id, consumer).await;
        client
    }

    async fn send_aside(&self, topic: &str, body: &[u8], properties: Properties<'_>) -> Stored {
        let destination = Destination { create_queues: Some(1), ..to_queue(0) };
        self.send_message(&message(topic, body, &property::with("", properties)), destination).await.unwrap()
    }

    /// Lets time pass, then waits until the shard has fired every timer and made every check that is due.
    pub async fn pass(&self, millis: u64) {
        self.clock.advance(millis);
        // Timers fire in order, and checks are made between two rounds of them.
        for _ in 0..2 {
            let fired = self.bounds("sentinel", 0).end;
            self.send_aside("sentinel", b"", &[(property::DELAY_MS, "0")]).await;
            eventually("a timer fired", || self.bounds("sentinel", 0).end > fired).await;
        }
    }

    /// Fills a segment, so that all that came before is in closed ones.
    pub async fn roll(&self) {
        self.send_aside("filler", &[0; SEGMENT_BYTES as usize], &[]).await;
        self.send_aside("filler", b"", &[]).await;
    }
}
