//! Each of the doctor's findings, provoked, and a healthy broker that gets none.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use ogive_broker::{ReplicationMode, Shard, ShardOptions};
use ogive_cluster::{Advertised, Configuration};
use ogive_front_http::HttpFront;
use ogive_node::{Clock, Flush, Node, OsThreads, Settings};
use ogive_protocol::code::request;
use ogive_remoting::{Network, OsNetwork};
use ogive_service::{AccessControl, AccessSettings, Parts, Replication, Service};
use ogive_store::{Disk, File, Options, OsDisk, Space, Wait};
use rustix::fs::{major, minor};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::Value;
use tokio::net::TcpSocket;

use crate::harness::{Home, Http, Server, Shell, assert_contains, eventually, heartbeat, offset, pull, send};

/// What the machine that runs the tests may well have.
const OF_THE_HOST: [&str; 5] = ["filling-disk", "slow-syncs", "few-open-files", "io-scheduler", "clock-jump"];

async fn findings(http: &Http, query: &str) -> Vec<Value> {
    http.ok(&format!("GET /api/doctor?{query}")).await["findings"].as_array().unwrap().clone()
}

async fn cause(http: &Http, query: &str, kind: &str) -> Option<String> {
    let found = findings(http, query).await.into_iter().find(|finding| finding["kind"] == kind)?;
    assert!(found["remedy"].as_str().is_some_and(|remedy| remedy.ends_with('.')), "{found}");
    Some(found["cause"].as_str()?.into())
}

/// What `ogive doctor` finds beside the host's own faults.
fn kinds(shell: &Shell, flags: &str) -> Vec<String> {
    let found: Vec<Value> =
        serde_json::from_slice(&shell.output(&format!("doctor --json {flags}"), b"").stdout).unwrap();
    let kinds = found.iter().map(|finding| finding["kind"].as_str().unwrap());
    kinds.filter(|kind| !OF_THE_HOST.contains(kind)).map(String::from).collect()
}

#[tokio::test]
async fn faults_of_a_group_come_and_go() {
    let shell = Shell::new();
    let http = shell.server.http();
    let first = shell.server.broker().await;
    http.ok("PUT /api/topics/orders?queues=1").await;
    first.ok(send("orders", 0, "", "hello")).await;
    first.ok(heartbeat("one", "orders", "*")).await;
    assert_eq!(kinds(&shell, "--stuck-after 0s"), [""; 0]);

    first.ok(pull("orders", 0, 0, 0).field("subVersion", 1)).await;
    assert_eq!(kinds(&shell, "--stuck-after 1h"), [""; 0]);
    let stuck = shell.output("doctor --stuck-after 0s", b"");
    assert_eq!(stuck.status.code(), Some(1));
    assert_contains(str::from_utf8(&stuck.stdout).unwrap(), "Group readers has been at offset 0 of queue 0 of orders");
    first.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 1)).await;

    for (id, tags, kind, part) in [
        (
            "{two}",
            "paid",
            "mixed-subscriptions",
            "{two} subscribes to orders (paid), but one, which came first, to orders (*)",
        ),
        ("one", "*", "duplicate-client-id", "share the client id one"),
        ("two", "*", "idle-members", "has 2 members, but the queues of orders are enough for only 1"),
    ] {
        let second = shell.server.broker().await;
        second.ok(heartbeat(id, "orders", tags)).await;
        assert_eq!(kinds(&shell, "--stuck-after 0s"), [kind]);
        assert_contains(&cause(&http, "", kind).await.unwrap(), part);
        drop(second);
        eventually("it has left", async || cause(&http, "", kind).await.is_none()).await;
    }

    let mut poppers = Vec::new();
    for (topic, tags, expected) in
        [("orders", "a", &[][..]), ("other", "b", &[]), ("orders", "b", &["mixed-subscriptions"])]
    {
        let pushing = heartbeat("popper", topic, tags);
        let body = str::from_utf8(&pushing.body).unwrap().replace("PASSIVELY", "POP").replace("readers", "poppers");
        poppers.push(shell.server.broker().await);
        poppers.last().unwrap().ok(pushing.body(body.into_bytes())).await;
        assert_eq!(kinds(&shell, ""), expected);
    }
}

#[tokio::test]
async fn members_are_not_idle_while_another_broker_has_queues_for_them() {
    let homes = [(); 2].map(|()| Home::new());
    let shell = Shell::at(Server::start(&mut homes[0].name_server()));
    let name_server = shell.server.name_server_address().to_string();
    let [a, b] = [("a", &homes[0]), ("b", &homes[1])].map(|(name, home)| {
        Server::start(home.broker().args(["-n", &name_server, "--set", &format!("brokerName={name},httpPort=0")]))
    });
    a.http().ok("PUT /api/topics/orders?queues=1").await;
    let members = [a.broker().await, a.broker().await];
    members[0].ok(heartbeat("one", "orders", "*")).await;
    members[1].ok(heartbeat("two", "orders", "*")).await;
    eventually("one is idle", async || cause(&a.http(), "", "idle-members").await.is_some()).await;
    b.http().ok("PUT /api/topics/orders?queues=1").await;
    eventually("nothing is wrong", async || kinds(&shell, "").is_empty()).await;
    assert_eq!(a.http().column("GET /api/cluster", "registered", "broker").await, ["a", "b"]);
    drop(shell);
    eventually("the name server is missed", async || cause(&a.http(), "", "no-name-server").await.is_some()).await;
}

#[tokio::test]
async fn address_that_cannot_be_reached_is_named_from_both_sides() {
    // Bound, so that it is nobody else's, and not listening.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let shell = Shell::at(Server::with(&["--advertise", &address]));
    assert_eq!(kinds(&shell, ""), ["unreachable-address"]);
    assert_contains(&cause(&shell.server.http(), "", "unreachable-address").await.unwrap(), &address);
}

#[tokio::test]
async fn few_open_files_are_found() {
    let home = Home::new();
    let server = Server::start(&mut home.limited("-n 256"));
    assert_contains(&cause(&server.http(), "", "few-open-files").await.unwrap(), "may open 256 files");
}

#[tokio::test]
async fn slave_that_is_missing_or_frozen_is_found() {
    let homes = [(); 2].map(|()| Home::new());
    let keys = "httpPort=0,brokerRole=SYNC_MASTER,slaveTimeout=2000";
    let master = Server::start(homes[0].broker().args(["--set", keys]));
    let http = master.http();
    assert!(cause(&http, "", "silent-replica").await.is_some());
    let keys = format!("brokerRole=SLAVE,brokerId=1,haMasterAddress={}", master.printed_address("for slaves"));
    let slave = Server::start(homes[1].broker().args(["--set", &keys]));
    eventually("the slave confirms", async || http.ask("POST /api/topics/orders/messages", "").await.0 == 200).await;
    assert_eq!((cause(&http, "", "silent-replica").await, cause(&http, "", "lagging-replica").await), (None, None));

    slave.signal(Signal::STOP);
    eventually("it has stopped", async || http.ask("POST /api/topics/orders/messages", "").await.0 == 500).await;
    for (signal, is_silent) in [(Signal::STOP, true), (Signal::CONT, false)] {
        slave.signal(signal);
        eventually("the doctor sees it", async || {
            tokio::time::sleep(Duration::from_millis(200)).await;
            cause(&http, "", "silent-replica").await.is_some() == is_silent
        })
        .await;
    }
}

/// Clocks that move only when told, and a real disk that can be made to seem full, slow or broken.
#[derive(Default)]
struct Dials {
    uptime_ms: AtomicU64,
    jumped_ms: AtomicI64,
    used_percent: AtomicU64,
    sync_ms: AtomicU64,
    is_broken: AtomicBool,
}

struct Dialled<T>(T, Arc<Dials>);

impl Clock for Dials {
    fn wall_ms(&self) -> i64 {
        1_800_000_000_000 + self.uptime_ms.load(SeqCst) as i64 + self.jumped_ms.load(SeqCst)
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.uptime_ms.load(SeqCst))
    }
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $kind),*) -> io::Result<$result> {
            self.0.$name($($argument),*)
        }
    )*};
}

impl Disk for Dialled<OsDisk> {
    pass_on! {
        create_folder(path: &Path) -> ();
        lock(path: &Path) -> Box<dyn Send + Sync>;
        list(folder: &Path) -> Vec<String>;
        rename(from: &Path, to: &Path) -> ();
        remove(path: &Path) -> ();
        sync_folder(folder: &Path) -> ();
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Dialled(self.0.open(path)?, self.1.clone())))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Dialled(self.0.create(path)?, self.1.clone())))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let used_percent = self.1.used_percent.load(SeqCst);
        Ok(Space { used_bytes: used_percent << 30, free_bytes: (100 - used_percent) << 30 })
    }
}

impl File for Dialled<Arc<dyn File>> {
    pass_on! {
        read(buffer: &mut [u8], offset: u64, wait: Wait) -> ();
        write(bytes: &[u8], offset: u64) -> ();
        size() -> u64;
        truncate(size: u64) -> ();
        allocate(size: u64) -> ();
    }

    fn sync(&self) -> io::Result<()> {
        self.1.uptime_ms.fetch_add(self.1.sync_ms.load(SeqCst), SeqCst);
        if self.1.is_broken.load(SeqCst) { Err(io::Error::other("the disk is on fire")) } else { Ok(()) }
    }
}

/// The doctor reads no configuration.
struct NoFile;

impl Configuration for NoFile {
    fn shown(&self) -> String {
        unreachable!()
    }

    fn change(&self, _: &[u8]) -> ogive_model::Result<()> {
        unreachable!()
    }
}

/// A broker in this process, on a machine that the test owns.
struct Patient {
    dials: Arc<Dials>,
    shard: Arc<Shard>,
    http: Http,
    home: Home,
}

impl Patient {
    /// It believes that it listens on `listen`, and advertises its own HTTP port, which the doctor can connect to.
    fn new(listen: [u8; 4]) -> Self {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let home = Home::new();
        let dials = Arc::new(Dials::default());
        let options = Options { segment_bytes: 1 << 20, ..Options::new(home.path("data")) };
        let log_folder = options.log_folder.clone();
        let threads = Arc::new(OsThreads::new(tokio::runtime::Handle::current()));
        let node = Node::new(Settings { flush: Flush::Sync, ..Settings::default() }, dials.clone(), threads);
        let options = ShardOptions { name: "broker-a".into(), mode: ReplicationMode::Master, store: options };
        let shard = Shard::open(node.clone(), Arc::new(Dialled(OsDisk, dials.clone())), options).unwrap();

        let listener = OsNetwork.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let at = listener.local_address();
        let service = Service::new(Parts {
            access: AccessControl::new(node.clone(), shard.clone(), AccessSettings::default()),
            node,
            shard: shard.clone(),
            replication: Replication::Alone,
            address: Advertised { host: Some(at.ip().to_string()), ip: Some(at.ip()), port: at.port() },
            bound: (listen, at.port()).into(),
            registrar: None,
            name_server: None,
            cluster: None,
            dialer: Default::default(),
            configuration: Arc::new(NoFile),
            unhandled: Default::default(),
            log_folder,
            sysfs: home.path("sys"),
        });
        tokio::spawn(service.watch());
        HttpFront::new(service, ogive_remoting::Server::new(Duration::from_secs(60)), Vec::new()).serve(listener);
        Self { dials, shard, http: Http::at(at), home }
    }

    /// With three messages in order, of which the group `billing` has the first.
    async fn at_work() -> (Self, String) {
        let patient = Self::new([127, 0, 0, 1]);
        patient.http.ok("PUT /api/groups/billing?ordered=true&maxRetries=0").await;
        for _ in 0..3 {
            patient.http.ok("POST /api/topics/orders/messages?messageGroup=one").await;
        }
        let receipt = patient.receive().await.remove(0).as_str().unwrap().into();
        patient.has("", &[]).await;
        (patient, receipt)
    }

    async fn receive(&self) -> Vec<Value> {
        self.http
            .column("POST /api/topics/orders/groups/billing/receive?invisibleMs=600000", "messages", "receipt")
            .await
    }

    fn wait(&self, time: Duration) {
        self.dials.uptime_ms.fetch_add(time.as_millis() as u64, SeqCst);
    }

    /// Checks that these are all of the findings, and gives their causes.
    async fn has(&self, query: &str, kinds: &[&str]) -> String {
        let mut found = findings(&self.http, query).await;
        found.retain(|finding| {
            finding["kind"] != "few-open-files" || getrlimit(Resource::Nofile).current >= Some(10_000)
        });
        assert_eq!(found.iter().map(|finding| &finding["kind"]).collect::<Vec<_>>(), kinds, "{found:?}");
        found.iter().map(|finding| finding["cause"].as_str().unwrap()).collect()
    }
}

impl Drop for Patient {
    fn drop(&mut self) {
        let shard = self.shard.clone();
        // The test's own runtime cannot be blocked on from within.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        _ = std::thread::spawn(move || runtime.block_on(shard.close())).join();
    }
}

#[tokio::test]
async fn message_holds_up_its_lane_and_dies_and_the_rest_grow_old() {
    let (patient, receipt) = Patient::at_work().await;
    patient.wait(Duration::from_secs(59));
    patient.has("", &[]).await;
    patient.wait(Duration::from_secs(1));
    assert_contains(&patient.has("", &["stuck-queue"]).await, "of orders for 60 s, and its lag there is 3");

    patient.http.ok(&format!("POST /api/topics/orders/groups/billing/extend?invisibleMs=0&receipt={receipt}")).await;
    patient.receive().await;
    assert_contains(&patient.has("", &["growing-dead-letters"]).await, "grew by 1");
    patient.wait(Duration::from_hours(57));
    patient.has("stuckAfterMs=999999999", &[]).await;
    patient.wait(Duration::from_hours(1));
    let cause = patient.has("stuckAfterMs=999999999", &["expiring-backlog"]).await;
    assert_contains(&cause, "a lag of 2 in orders. The oldest message is 2 d old, and they are kept for 3 d");
}

#[tokio::test]
async fn disk_fills_slows_down_and_fails() {
    let (patient, _) = Patient::at_work().await;
    for (percent, kinds) in [(81, &["filling-disk"][..]), (91, &["full-disk"]), (79, &[])] {
        patient.dials.used_percent.store(percent, SeqCst);
        patient.has("", kinds).await;
    }
    let send = async || patient.http.ask("POST /api/topics/orders/messages", "").await.0;
    patient.dials.sync_ms.store(1000, SeqCst);
    for _ in 0..6 {
        eventually("sends are accepted", async || send().await == 200).await;
    }
    patient.has("", &["slow-syncs"]).await;
    patient.dials.is_broken.store(true, SeqCst);
    assert_eq!((send().await, patient.http.ask("GET /readyz", "").await.0), (500, 503));
    assert_contains(&patient.has("", &["failed-disk", "slow-syncs"]).await, "on fire");
}

#[tokio::test]
async fn scheduler_and_clock_of_the_host_are_examined() {
    let (patient, _) = Patient::at_work().await;
    let device = std::fs::metadata(patient.home.path("data")).unwrap().dev();
    let queue = patient.home.path(&format!("sys/dev/block/{}:{}/queue", major(device as _), minor(device as _)));
    std::fs::create_dir_all(&queue).unwrap();
    for (text, kinds) in [("none mq-deadline [bfq]\n", &["io-scheduler"][..]), ("[none] mq-deadline bfq\n", &[])] {
        std::fs::write(queue.join("scheduler"), text).unwrap();
        patient.has("", kinds).await;
    }
    let now_ms = patient.dials.wall_ms();
    patient.has(&format!("nowMs={}", now_ms - 1000), &[]).await;
    assert_contains(&patient.has(&format!("nowMs={}", now_ms - 30_000), &["clock-skew"]).await, "30 s apart");
    patient.dials.jumped_ms.store(-600_000, SeqCst);
    assert_contains(&patient.has("", &["clock-jump"]).await, "jumped by 10 min");
}

#[tokio::test]
async fn loopback_address_of_a_public_broker_is_found() {
    Patient::new([0, 0, 0, 0]).has("", &["loopback-address"]).await;
}
