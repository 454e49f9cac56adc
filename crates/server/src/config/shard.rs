//! The keys of a shard: its name and ports, its store, and the rules of sending and consuming.

use std::time::Duration;

use ogive_node::{Flush, Settings};
use ogive_protocol::frame::MAX_FRAME_BYTES;
use ogive_store::Options;

use super::role::Role;
use crate::keys::Keys;
use crate::keys::address::{self, HostAndPort};
use crate::keys::value::{self, bytes_in_frame, flag, hours, millis, name, number, optional_percent, seconds};
use crate::machine::Host;

const USUAL_PORT: u16 = 10911;
const USUAL_GRPC_PORT: u16 = 8081;
/// Leaves room in a frame for a header, and for 32 KiB of properties.
const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - (64 << 10);
/// Where Apache starts to delete messages before their time.
const APACHE_EVICTION_PERCENT: u8 = 85;
/// Apache's reckoning of how much of the memory holds the end of the log.
const APACHE_CACHED_PERCENT: u64 = 40;
/// The most that sends leave free of a disk, unless a ratio is set: room for the next segment of 1 GiB, a thinned copy,
/// and the retries and timers that come while consumers drain the broker.
const MAX_RESERVE_BYTES: u64 = 4 << 30;

pub struct ShardConfig {
    pub name: String,
    pub has_given_name: bool,
    /// The node joins a cluster, so `name` and `port` count only for a shard that it brings.
    pub is_joined: bool,
    /// Where Remoting clients connect.
    pub port: u16,
    /// Without one there is no gRPC.
    pub grpc_port: Option<u16>,
    /// What clients are told, if that is not where the node listens.
    pub advertise: Option<HostAndPort>,
    pub name_servers: Vec<String>,
    pub register_period: Duration,
    pub store: Options,
    pub settings: Settings,
}

impl ShardConfig {
    pub fn defaults(role: Role, host: &dyn Host) -> Self {
        let apache = Self {
            name: host.name(),
            has_given_name: false,
            is_joined: false,
            port: USUAL_PORT,
            grpc_port: None,
            advertise: None,
            name_servers: Vec::new(),
            register_period: Duration::from_secs(30),
            store: Options { segment_bytes: 1 << 30, ..Options::new(host.home().join("store")) },
            settings: Settings { flush: Flush::Sync, ..Settings::default() },
        };
        if role != Role::Both {
            return apache;
        }
        let mut plain = Self { name: "broker-a".into(), store: Options::new("./ogive-data"), ..apache };
        plain.turn_on_features();
        plain
    }

    /// Gives it the defaults in which plain `ogive` and every joined node go beyond Apache's.
    pub fn turn_on_features(&mut self) {
        let settings = &mut self.settings;
        (settings.sql_filters, settings.recall, settings.trace) = (true, true, true);
        settings.max_delay = Duration::from_hours(366 * 24);
    }

    /// The default of a further port, which only plain `ogive` opens unasked. Whoever moves the shard's port runs several
    /// nodes on one machine, and would find the `usual` one taken.
    pub fn further_port(&self, role: Role, usual: u16) -> Option<u16> {
        match role {
            _ if self.is_joined => Some(usual),
            Role::Both if self.port == USUAL_PORT => Some(usual),
            Role::Both => Some(0),
            Role::Broker | Role::NameServer => None,
        }
    }

    /// Reads which shard it is, and how clients find it.
    pub fn read_identity(&mut self, role: Role, keys: &mut Keys) {
        keys.read("brokerClusterName", &mut self.settings.cluster, name());
        self.has_given_name = keys.is_set("brokerName");
        keys.read("brokerName", &mut self.name, name());
        keys.read("brokerPermission", &mut self.settings.permission.0, number(0..=7));
        keys.read("brokerIP1", &mut self.advertise, address::advertised());
        keys.read("listenPort", &mut self.port, number(0..=u16::MAX));
        self.grpc_port = self.further_port(role, USUAL_GRPC_PORT);
        keys.read("grpcServerPort", &mut self.grpc_port, address::optional_port());
        keys.read("registerNameServerPeriod", &mut self.register_period, millis(100));
        if role == Role::Both && !self.is_joined {
            let why = "plain `ogive` is its own name server, and `ogive broker` registers with others";
            keys.ignore("namesrvAddr", why);
        } else {
            keys.read("namesrvAddr", &mut self.name_servers, address::addresses());
        }
    }

    pub fn read_store(&mut self, host: &dyn Host, keys: &mut Keys) {
        let store = &mut self.store;
        keys.read_path("storePathRootDir", &mut store.folder);
        store.log_folder = Options::new(&store.folder).log_folder;
        keys.read_path("storePathCommitLog", &mut store.log_folder);
        keys.read("mappedFileSizeCommitLog", &mut store.segment_bytes, number(4096..=2 << 30));

        let settings = &mut self.settings;
        keys.read("flushDiskType", &mut settings.flush, value::flush());
        keys.read("flushIntervalCommitLog", &mut settings.flush_interval, millis(1));
        keys.read("syncFlushTimeout", &mut settings.flush_timeout, millis(1));
        keys.read_lifetime("fileReservedTime", &mut settings.retention, hours(), Duration::lt);

        match keys.value("diskSpaceWarningLevelRatio", None, optional_percent()) {
            Some(percent) => settings.refuse_above_percent = percent,
            None => settings.max_reserve_bytes = Some(MAX_RESERVE_BYTES),
        }
        let is_sooner = |new: &Option<u8>, old: &Option<u8>| *new < old.or(Some(APACHE_EVICTION_PERCENT));
        let eviction = &mut settings.evict_above_percent;
        keys.read_lifetime("diskSpaceCleanForciblyRatio", eviction, optional_percent(), is_sooner);
        keys.read("cleanFileForciblyEnable", &mut settings.evict, flag());

        keys.read("messageIndexEnable", &mut settings.index_keys, flag());
        let cached_percent = keys.value("accessMessageInMemoryMaxRatio", APACHE_CACHED_PERCENT, number(0..=100));
        if let Some(memory_bytes) = host.memory_bytes() {
            settings.young_bytes = memory_bytes / 100 * cached_percent;
        }
    }

    pub fn read_delivery(&mut self, keys: &mut Keys) {
        let settings = &mut self.settings;
        keys.read("autoCreateTopicEnable", &mut settings.auto_create_topics, flag());
        keys.read("defaultTopicQueueNums", &mut settings.default_queues, number(1..=65_536));
        keys.read("autoCreateSubscriptionGroup", &mut settings.auto_create_groups, flag());
        keys.read("replayYoungTopics", &mut settings.replay_young_topics, flag());
        keys.read("maxMessageSize", &mut settings.max_body_bytes, bytes_in_frame::<MAX_BODY_BYTES>());
        keys.read("enableTopicMessageTypeCheck", &mut settings.check_message_types, flag());
        keys.read("maxTransferCountOnMessageInMemory", &mut settings.max_pull_messages, number(1..=1_000_000));
        keys.read(
            "maxTransferBytesOnMessageInMemory",
            &mut settings.max_pull_bytes,
            bytes_in_frame::<MAX_BODY_BYTES>(),
        );
        keys.read("channelExpiredTimeout", &mut settings.member_timeout, millis(1));
        keys.read("enablePropertyFilter", &mut settings.sql_filters, flag());

        keys.read("messageDelayLevel", &mut settings.delay_levels, value::delay_levels());
        keys.read("timerWheelEnable", &mut settings.timers, flag());
        keys.read("timerMaxDelaySec", &mut settings.max_delay, seconds(1));
        keys.read("recallMessageEnable", &mut settings.recall, flag());

        keys.read_lifetime("transactionTimeOut", &mut settings.transaction_timeout, millis(0), Duration::lt);
        keys.read_lifetime(
            "transactionCheckInterval",
            &mut settings.transaction_check_interval,
            millis(1),
            Duration::lt,
        );
        keys.read_lifetime("transactionCheckMax", &mut settings.transaction_check_max, number(0..=u32::MAX), u32::lt);
        keys.read("rejectTransactionMessage", &mut settings.refuse_transactions, flag());

        keys.read("traceTopicEnable", &mut settings.trace, flag());
        keys.read("msgTraceTopicName", &mut settings.trace_topic, name());
        keys.read("traceOn", &mut settings.trace_on, flag());
        keys.read("regionId", &mut settings.region, name());
    }
}
