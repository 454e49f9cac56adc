//! The configuration: Apache RocketMQ's keys, and what each role does without them.
//!
//! The order in which keys are read is the order in which they are shown.

mod access;
mod http;
mod join;
mod name_server;
mod replication;
mod role;
mod shard;
mod tls;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ogive_node::{Flush, Settings};
use ogive_remoting::TlsMode;

use self::access::AccessConfig;
pub(crate) use self::access::TrustedNodes;
use self::http::HttpConfig;
use self::join::JoinConfig;
use self::name_server::NameServerConfig;
use self::replication::ReplicationConfig;
pub use self::replication::{PEERS_FORM, parse_peers};
pub use self::role::Role;
use self::shard::ShardConfig;
use self::tls::TlsConfig;
use crate::files::{Assignment, Origin};
use crate::keys::{self, Keys, address, value};
use crate::machine::Host;

/// What Ogive lacks of Apache's controller mode, and what it has in its place.
const NO_CONTROLLER: &str = "controller mode. Its nodes elect their leaders themselves: import the master's store, and \
                             start that folder with --join";

const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How the keys start that name secrets and their files. They are read once, and a change to another key only carries
/// them along.
const FIXED_KEYS: [&str; 7] = ["tls.", "useTLS", "acl", "auth", "initAuth", "innerClientAuth", "migrateAuth"];

/// What a node is to run, and how. Each part has its role's defaults, even one that the role does not run.
pub struct Config {
    pub(crate) role: Role,
    pub(crate) host: Arc<dyn Host>,
    /// A change while the node runs is added to it.
    pub(crate) file: Option<PathBuf>,
    shown: String,

    pub(crate) listen: IpAddr,
    pub(crate) idle_timeout: Duration,
    pub(crate) tls: TlsConfig,
    pub(crate) access: AccessConfig,
    pub(crate) join: JoinConfig,
    pub(crate) shard: ShardConfig,
    pub(crate) http: HttpConfig,
    pub(crate) replication: ReplicationConfig,
    pub(crate) name_server: NameServerConfig,
}

impl Config {
    /// Judges `assignments`, of which the last to a key counts, and logs a notice for each that does not count as it is
    /// written. The error names every one that is wrong. `file` is the one that they came from, if any.
    pub fn new(role: Role, host: Arc<dyn Host>, file: Option<PathBuf>, assignments: Vec<Assignment>) -> Result<Self> {
        let mut keys = Keys::new(assignments, host.home());
        if role == Role::Broker {
            keys.add_weakest(Assignment::of_name_server_variable(&*host));
        }

        let mut config = Self::defaults(role, host, file);
        config.read_network(&mut keys);
        if role != Role::NameServer {
            config.read_shard(&mut keys);
        }
        if role != Role::Broker || config.joins() {
            let role = if config.joins() { Role::Both } else { role };
            config.name_server.read(role, &config.shard.store.folder, &mut keys);
        }
        config.read_access(&mut keys);
        config.shown = keys.finish()?;
        Ok(config)
    }

    /// The same, from the text of a configuration file that is kept nowhere.
    pub fn parse(role: Role, host: Arc<dyn Host>, lines: &str) -> Result<Self> {
        Self::new(role, host, None, Assignment::parse_file(lines.as_bytes(), "the configuration")?)
    }

    /// Every key with the value that counts, a `key=value` on each line.
    pub fn shown(&self) -> &str {
        &self.shown
    }

    /// The node's settings at its start.
    pub fn settings(&self) -> &Settings {
        &self.shard.settings
    }

    /// `brokerName`.
    pub fn shard_name(&self) -> &str {
        &self.shard.name
    }

    /// The data folder.
    pub fn folder(&self) -> &Path {
        &self.shard.store.folder
    }

    /// Whether the node joins a cluster.
    pub fn joins(&self) -> bool {
        self.join.is_wanted()
    }

    /// Under automatic failover, this node's name among its peers.
    pub fn peer_name(&self) -> Option<&str> {
        Some(&self.replication.failover.as_ref()?.own.name)
    }

    /// Whether its ports take nothing but TLS.
    pub fn enforces_tls(&self) -> bool {
        self.tls.server.mode() == TlsMode::Enforcing
    }

    /// This with `changes` on top.
    pub(crate) fn changed(&self, changes: &[Assignment]) -> Result<Self> {
        let present = Assignment::parse_file(self.shown.as_bytes(), "the configuration")?;
        let (fixed, changeable): (Vec<_>, Vec<_>) = present.into_iter().partition(|set| is_fixed(&set.key));
        let mut assignments = Vec::new();
        for assignment in changeable.into_iter().filter(|set| !set.value.is_empty()) {
            assignments.push(assignment.with_origin(Origin::Flag));
        }
        assignments.extend_from_slice(changes);
        let changed = Self::new(self.role, self.host.clone(), self.file.clone(), assignments)?;

        let mut shown = String::new();
        for line in changed.shown.split_inclusive('\n') {
            match fixed.iter().find(|set| keys::is_line_of(line, &set.key)) {
                Some(set) => shown.push_str(&keys::line(&set.key, &set.value)),
                None => shown.push_str(line),
            }
        }
        Ok(Self { shown, ..changed })
    }

    fn defaults(role: Role, host: Arc<dyn Host>, file: Option<PathBuf>) -> Self {
        let listen = if role == Role::Both { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        Self {
            role,
            file,
            shown: String::new(),
            listen: listen.into(),
            idle_timeout: IDLE_TIMEOUT,
            tls: TlsConfig::default(),
            access: AccessConfig::defaults(&*host),
            join: JoinConfig::defaults(&*host),
            shard: ShardConfig::defaults(role, &*host),
            http: HttpConfig::default(),
            replication: ReplicationConfig::default(),
            name_server: NameServerConfig::defaults(&*host),
            host,
        }
    }

    fn read_network(&mut self, keys: &mut Keys) {
        keys.read("bindAddress", &mut self.listen, address::ip());
        keys.read("serverChannelMaxIdleTimeSeconds", &mut self.idle_timeout, value::seconds(0));
        if self.idle_timeout.is_zero() {
            self.idle_timeout = Duration::from_secs(u32::MAX.into());
        }
        self.tls.read(keys);
    }

    fn read_shard(&mut self, keys: &mut Keys) {
        self.join.read(self.listen, &*self.host, keys);
        self.shard.is_joined = self.joins();
        if self.joins() {
            self.shard.turn_on_features();
        }
        self.shard.read_identity(self.role, keys);
        self.shard.read_store(&*self.host, keys);
        self.http.read(self.role, &self.shard, keys);
        self.shard.read_delivery(keys);
        if self.joins() {
            keys.add_weakest(Assignment::of_secret_variable(&*self.host));
        }
        let role = if self.joins() { Role::Broker } else { self.role };
        self.replication.read(role, &mut self.shard, &*self.host, keys);
        refuse_unsupported(keys);
    }

    fn read_access(&mut self, keys: &mut Keys) {
        self.access.read_connections(keys);
        let own_credentials = self.access.read_users(keys);
        if self.role != Role::NameServer {
            let folder = apache_folder(&*self.host, self.file.as_deref());
            self.access.read_for_shard(&folder, &self.shard.settings.cluster, keys);
        }
        if let Some(credentials) = own_credentials {
            if self.replication.secret.is_empty() {
                self.replication.secret.clone_from(&credentials.password.0);
            }
            self.tls.to_name_servers = self.tls.to_name_servers.clone().signing(credentials);
        }
        self.access.finish(if self.joins() { Role::Broker } else { self.role }, &self.replication, keys);
        if self.joins() {
            self.check_joined(keys);
        }
    }

    fn check_joined(&mut self, keys: &mut Keys) {
        let needs_secret = !self.join.is_on_loopback || self.access.settings.authenticates;
        if needs_secret && self.replication.secret.is_empty() {
            let why = "the nodes of a cluster need a secret, or anyone could join it: give each the same OGIVE_CLUSTER_SECRET \
                       (clusterSecret)";
            keys.contradiction("clusterJoin", why);
        }
        if self.shard.settings.flush != Flush::Sync {
            self.shard.settings.flush = Flush::Sync;
            keys.overrule(
                "flushDiskType",
                "SYNC_FLUSH",
                "a cluster acknowledges a message once a majority has flushed it",
            );
        }
        if self.shard.advertise.as_ref().and_then(|given| given.port).is_some_and(|port| port != self.shard.port) {
            keys.contradiction(
                "brokerIP1",
                "in a cluster each shard has a port of its own, so --advertise takes only a host",
            );
        }
    }
}

/// Where Apache's other files are looked for: in its `conf` folder, or else beside the configuration file. Without
/// either it is the empty path, which is the working folder.
pub fn apache_folder(host: &dyn Host, config_file: Option<&Path>) -> PathBuf {
    if let Some(home) = host.variable("ROCKETMQ_HOME")
        && !home.is_empty()
    {
        return Path::new(&home).join("conf");
    }
    config_file.and_then(Path::parent).map_or_else(PathBuf::new, Into::into)
}

fn is_fixed(key: &str) -> bool {
    FIXED_KEYS.iter().any(|start| key.starts_with(start))
}

/// Starting without what one of these promises would be worse than not starting.
fn refuse_unsupported(keys: &mut Keys) {
    keys.refuse("enableControllerMode", Some("false"), NO_CONTROLLER);
    keys.refuse("enableSlaveActingMaster", Some("false"), "slaves that act as masters");
    keys.refuse("messageStorePlugIn", None, "store plug-ins");
    // Without these it can start, since each send that needs them is refused.
    for key in ["enableLmq", "enableMultiDispatch"] {
        keys.ignore(key, "Ogive has no light queues, and refuses sends that ask for them");
    }
}
