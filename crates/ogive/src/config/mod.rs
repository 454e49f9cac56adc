//! The configuration: Apache RocketMQ's keys, and what each role does without them.

mod access;
mod assignment;
mod http;
mod keys;
mod live;
mod names;
mod proxy;
mod reading;
mod replication;
mod tls;
mod value;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ogive_broker::{Flush, Settings};
use ogive_cluster::NameServerSettings;
use ogive_protocol::frame::MAX_FRAME_BYTES;

pub use self::access::Nodes;
pub use self::assignment::{Assignment, Source, read_text};
use self::keys::Keys;
pub use self::live::Live;
pub use self::proxy::ProxyFile;
pub use self::replication::Replication;
pub use self::replication::{PEERS, read_peers};
use self::value::{flag, hours, millis, name, number, optional_percent, path, seconds};
use crate::host;

/// Leaves room in a frame for a header, and for 32 KiB of properties.
const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - (64 << 10);
/// Where Apache starts to delete messages before their time.
const APACHE_EVICTION_PERCENT: u8 = 85;
/// The most that sends leave free of a disk, unless a ratio is set: room for the next segment of 1 GiB, a thinned copy,
/// and the retries and timers that come while consumers drain the broker.
const MAX_RESERVE_BYTES: u64 = 4 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Plain `ogive`: safe, local, and with every feature on.
    Both,
    /// With Apache's defaults.
    NameServer,
    /// With Apache's defaults, but for those that can lose a message or waste a disk.
    Broker,
}

impl Role {
    pub fn name_server_port_key(self) -> &'static str {
        if self == Self::Both { "namesrvListenPort" } else { "listenPort" }
    }
}

pub struct Config {
    pub role: Role,
    file: Option<PathBuf>,
    pub listen: IpAddr,
    pub idle_timeout: Duration,
    pub tls: tls::Security,
    pub protection: access::Protection,
    /// Every key with the value that counts, a `key=value` on each line.
    pub shown: String,

    pub port: u16,
    /// None for no gRPC.
    pub grpc_port: Option<u16>,
    pub advertise: Option<(String, Option<u16>)>,
    pub name_servers: Vec<String>,
    pub register_period: Duration,
    pub folder: PathBuf,
    log_folder: PathBuf,
    segment_bytes: u64,
    pub broker: Settings,
    pub replication: Replication,
    pub http: http::Http,

    pub name_server_port: u16,
    kv_path: PathBuf,
    order_topics: bool,
    scan_interval: Duration,
}

impl Config {
    pub fn new(role: Role, file: Option<PathBuf>, mut assignments: Vec<Assignment>) -> anyhow::Result<Self> {
        if let (Role::Broker, Some(addresses)) = (role, name_server_variable()) {
            assignments.insert(0, addresses);
        }
        let (mut config, mut keys) = (Self { file, ..Self::defaults(role) }, Keys::new(assignments));
        config.read_network(&mut keys);
        if role != Role::NameServer {
            config.read_broker(&mut keys);
            config.read_store(&mut keys);
            config.http.read(role, config.port, &mut keys);
            read_delivery(&mut config.broker, &mut keys);
            config.replication.read(role, config.port, &mut config.broker, &mut keys);
            refuse_unsupported(&mut keys);
        }
        if role != Role::Broker {
            config.read_name_server(&mut keys);
        }
        config.read_access(&mut keys);
        Ok(Self { shown: keys.finish()?, ..config })
    }

    /// This with `changes` on top.
    fn changed(&self, changes: &[Assignment]) -> anyhow::Result<Self> {
        let present = Assignment::parse_file(self.shown.as_bytes(), "the configuration")?.into_iter();
        let present = present.map(|set| Assignment { source: Source::Flag, ..set });
        let (fixed, present): (Vec<_>, _) = present.partition(|set| is_fixed(&set.key));
        let assignments = present.into_iter().filter(|set| !set.value.is_empty()).chain(changes.iter().cloned());
        let mut changed = Self::new(self.role, self.file.clone(), assignments.collect())?;
        let line = |text: &'_ str| match fixed.iter().find(|set| text.split('=').next() == Some(&set.key)) {
            Some(set) => format!("{}={}\n", set.key, set.value.replace('\\', "\\\\")),
            None => format!("{text}\n"),
        };
        changed.shown = changed.shown.lines().map(line).collect();
        Ok(changed)
    }

    fn defaults(role: Role) -> Self {
        let broker = Settings { name: host::name(), flush: Flush::Sync, ..Settings::default() };
        let apache = Self {
            role,
            file: None,
            listen: Ipv4Addr::UNSPECIFIED.into(),
            idle_timeout: Duration::from_secs(120),
            tls: tls::Security::default(),
            protection: access::Protection::default(),
            shown: String::new(),
            port: 10911,
            grpc_port: None,
            advertise: None,
            name_servers: Vec::new(),
            register_period: Duration::from_secs(30),
            folder: host::home().join("store"),
            log_folder: PathBuf::new(),
            segment_bytes: 1 << 30,
            broker,
            replication: Replication::default(),
            http: Default::default(),
            name_server_port: 9876,
            kv_path: host::home().join("namesrv/kvConfig.json"),
            order_topics: false,
            scan_interval: Duration::from_secs(5),
        };
        if role != Role::Both {
            return apache;
        }
        let broker = Settings {
            name: "broker-a".into(),
            sql_filters: true,
            recall: true,
            trace: true,
            max_delay: Duration::from_hours(366 * 24),
            ..apache.broker
        };
        Self {
            listen: Ipv4Addr::LOCALHOST.into(),
            folder: "./ogive-data".into(),
            segment_bytes: 128 << 20,
            broker,
            ..apache
        }
    }

    fn read_network(&mut self, keys: &mut Keys) {
        keys.read("bindAddress", &mut self.listen, value::ip());
        keys.read("serverChannelMaxIdleTimeSeconds", &mut self.idle_timeout, seconds(0));
        if self.idle_timeout.is_zero() {
            self.idle_timeout = Duration::from_secs(u32::MAX.into());
        }
        self.tls.read(keys);
    }

    fn read_name_server(&mut self, keys: &mut Keys) {
        if self.role == Role::Both {
            self.kv_path = self.folder.join("kvConfig.json");
        }
        keys.read(self.role.name_server_port_key(), &mut self.name_server_port, number(0..=u16::MAX));
        keys.read("kvConfigPath", &mut self.kv_path, path());
        keys.read("orderMessageEnable", &mut self.order_topics, flag());
        keys.read("scanNotActiveBrokerInterval", &mut self.scan_interval, millis(1));
        keys.refuse("enableControllerInNamesrv", &["false"], "controller");
    }

    fn read_broker(&mut self, keys: &mut Keys) {
        keys.read("brokerClusterName", &mut self.broker.cluster, name());
        keys.read("brokerName", &mut self.broker.name, name());
        keys.read("brokerPermission", &mut self.broker.permission, number(0..=7));
        keys.read("brokerIP1", &mut self.advertise, value::advertised());
        keys.read("listenPort", &mut self.port, number(0..=u16::MAX));
        // A second plain `ogive` on one host would find the usual port taken.
        self.grpc_port = (self.role == Role::Both).then_some(if self.port == 10911 { 8081 } else { 0 });
        keys.read("grpcServerPort", &mut self.grpc_port, value::optional_port());
        keys.read("registerNameServerPeriod", &mut self.register_period, millis(100));
        if self.role == Role::Both {
            keys.ignore(
                "namesrvAddr",
                "plain `ogive` is its own name server, and `ogive broker` registers with others",
            );
        } else {
            keys.read("namesrvAddr", &mut self.name_servers, value::addresses());
        }
    }

    fn read_store(&mut self, keys: &mut Keys) {
        let settings = &mut self.broker;
        keys.read("storePathRootDir", &mut self.folder, path());
        self.log_folder = ogive_store::Options::new(&self.folder).log_folder;
        keys.read("storePathCommitLog", &mut self.log_folder, path());
        keys.read("mappedFileSizeCommitLog", &mut self.segment_bytes, number(4096..=2 << 30));
        keys.read("flushDiskType", &mut settings.flush, value::flush());
        keys.read("flushIntervalCommitLog", &mut settings.flush_interval, millis(1));
        keys.read("syncFlushTimeout", &mut settings.flush_timeout, millis(1));
        keys.read_patience("fileReservedTime", &mut settings.retention, hours(), Duration::lt);
        let mut refuse_above_percent = None;
        keys.read("diskSpaceWarningLevelRatio", &mut refuse_above_percent, optional_percent());
        match refuse_above_percent {
            Some(percent) => settings.refuse_above_percent = percent,
            None => settings.max_reserve_bytes = Some(MAX_RESERVE_BYTES),
        }
        let sooner = |new: &Option<u8>, old: &Option<u8>| *new < old.or(Some(APACHE_EVICTION_PERCENT));
        keys.read_patience(
            "diskSpaceCleanForciblyRatio",
            &mut settings.evict_above_percent,
            optional_percent(),
            sooner,
        );
        keys.read("cleanFileForciblyEnable", &mut settings.evict, flag());
        keys.read("messageIndexEnable", &mut settings.index_keys, flag());
        // Apache's reckoning of what is still in the page cache.
        let mut percent = 40;
        keys.read("accessMessageInMemoryMaxRatio", &mut percent, number(0..=100));
        settings.young_bytes = host::memory_bytes().map_or(settings.young_bytes, |bytes| bytes / 100 * percent);
    }

    pub fn store(&self) -> ogive_store::Options {
        ogive_store::Options {
            folder: self.folder.clone(),
            log_folder: self.log_folder.clone(),
            segment_bytes: self.segment_bytes,
            replicated: false,
        }
    }

    pub fn name_server(&self) -> NameServerSettings {
        let Self { order_topics, scan_interval, .. } = *self;
        NameServerSettings { kv_path: self.kv_path.clone(), order_topics, scan_interval }
    }
}

fn name_server_variable() -> Option<Assignment> {
    let addresses = std::env::var("NAMESRV_ADDR").ok()?;
    Some(Assignment::new(Source::Flag, "NAMESRV_ADDR", "namesrvAddr", &addresses))
}

/// Where Apache's other files are looked for: in its `conf` folder, or else beside the configuration file.
pub fn apache_folder(config_file: Option<&Path>) -> PathBuf {
    let home = std::env::var_os("ROCKETMQ_HOME").filter(|home| !home.is_empty());
    let folder = home.map(|home| Path::new(&home).join("conf"));
    folder.or(config_file.and_then(Path::parent).map(Into::into)).unwrap_or_default()
}

/// Keys that name secrets and their files. They are read once, and a change to another key only carries them along.
fn is_fixed(key: &str) -> bool {
    ["tls.", "useTLS", "acl", "auth", "initAuth", "innerClientAuth", "migrateAuth"]
        .iter()
        .any(|start| key.starts_with(start))
}

fn read_delivery(settings: &mut Settings, keys: &mut Keys) {
    keys.read("autoCreateTopicEnable", &mut settings.auto_create_topics, flag());
    keys.read("defaultTopicQueueNums", &mut settings.default_queues, number(1..=65_536));
    keys.read("autoCreateSubscriptionGroup", &mut settings.auto_create_groups, flag());
    keys.read("replayYoungTopics", &mut settings.replay_young_topics, flag());
    keys.read("maxMessageSize", &mut settings.max_body_bytes, value::frame_share::<MAX_BODY_BYTES>());
    keys.read("maxTransferCountOnMessageInMemory", &mut settings.max_pull_messages, number(1..=1_000_000));
    keys.read(
        "maxTransferBytesOnMessageInMemory",
        &mut settings.max_pull_bytes,
        value::frame_share::<MAX_BODY_BYTES>(),
    );
    keys.read("channelExpiredTimeout", &mut settings.member_timeout, millis(1));
    keys.read("enablePropertyFilter", &mut settings.sql_filters, flag());
    keys.read("messageDelayLevel", &mut settings.delay_levels, value::delay_levels());
    keys.read("timerWheelEnable", &mut settings.timers, flag());
    keys.read("timerMaxDelaySec", &mut settings.max_delay, seconds(1));
    keys.read("recallMessageEnable", &mut settings.recall, flag());
    keys.read_patience("transactionTimeOut", &mut settings.transaction_timeout, millis(0), Duration::lt);
    keys.read_patience("transactionCheckInterval", &mut settings.transaction_check_interval, millis(1), Duration::lt);
    keys.read_patience("transactionCheckMax", &mut settings.transaction_check_max, number(0..=u32::MAX), u32::lt);
    keys.read("rejectTransactionMessage", &mut settings.refuse_transactions, flag());
    keys.read("traceTopicEnable", &mut settings.trace, flag());
    keys.read("msgTraceTopicName", &mut settings.trace_topic, name());
    keys.read("traceOn", &mut settings.trace_on, flag());
    keys.read("regionId", &mut settings.region, name());
}

/// Starting without what one of these promises would be worse than not starting.
fn refuse_unsupported(keys: &mut Keys) {
    keys.refuse("enableControllerMode", &["false"], "controller mode");
    keys.refuse("enableSlaveActingMaster", &["false"], "slaves that act as masters");
    keys.refuse("messageStorePlugIn", &[], "store plug-ins");
    // Without these it can start, since each send that needs them is refused.
    for key in ["enableLmq", "enableMultiDispatch"] {
        keys.ignore(key, "Ogive has no light queues, and refuses sends that ask for them");
    }
}
