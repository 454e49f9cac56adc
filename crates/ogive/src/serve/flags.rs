//! The command lines that start a server: Ogive's flags, and those of Apache RocketMQ's `mqbroker` and `mqnamesrv`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use ogive_server::{Assignment, Config, Origin, ProxyFile, Role, apache_folder};

use super::host::OsHost;
use super::logs::LogFlags;
use super::process;
use super::start_lines::say;

/// Apache's flags of two letters, which would be read as two flags of one.
const TWO_LETTERS: [(&str, &str); 3] = [("-pc", "--proxy-config"), ("-pm", "--proxy-mode"), ("-bc", "--config")];

/// Spells those out, if the command line starts a broker.
pub fn with_long_names(arguments: Vec<OsString>) -> Vec<OsString> {
    let first = arguments.get(1).and_then(|first| first.to_str());
    if !first.is_some_and(|first| first == "broker" || first.starts_with('-')) {
        return arguments;
    }
    arguments.into_iter().map(|argument| long_name(&argument).unwrap_or(argument)).collect()
}

fn long_name(argument: &OsString) -> Option<OsString> {
    let argument = argument.to_str()?;
    let (flag, value) = argument.split_at(argument.find('=').unwrap_or(argument.len()));
    let (_, long) = TWO_LETTERS.iter().find(|(short, _)| *short == flag)?;
    Some(format!("{long}{value}").into())
}

#[derive(Args)]
pub struct NameServerCommand {
    /// Scripts pass it to mqnamesrv, which has no use for it either
    #[arg(short = 'n', long, alias = "namesrvAddr", hide = true)]
    namesrv: Option<String>,
    #[command(flatten)]
    flags: Flags,
    /// Keys that the file does not set
    #[arg(value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

#[derive(Args)]
pub struct BrokerCommand {
    /// The name servers, separated by `;` [default: $NAMESRV_ADDR]
    #[arg(short = 'n', long, alias = "namesrvAddr", value_name = "ADDRESSES", env = "OGIVE_NAMESRV")]
    namesrv: Option<String>,
    /// Fail over automatically among these nodes, as n0-HOST:PORT;n1-HOST:PORT;… (dLegerPeers)
    #[arg(long, value_name = "NODES", env = "OGIVE_PEERS")]
    peers: Option<String>,
    #[command(flatten)]
    flags: BrokerFlags,
    /// Keys that the file does not set
    #[arg(value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

#[derive(Args)]
pub struct BrokerFlags {
    /// Be a node of one cluster with these, as HOST,HOST,… (clusterJoin). They share $OGIVE_CLUSTER_SECRET
    #[arg(long, value_name = "HOSTS", env = "OGIVE_JOIN")]
    join: Option<String>,
    /// This node's name: in a cluster (nodeName) [default: n1, n2, …], or among --peers (dLegerSelfId)
    #[arg(long, value_name = "NAME", env = "OGIVE_NODE")]
    node: Option<String>,
    /// What may fail together with this node, such as its rack; a shard's copies are in different zones (nodeZone)
    #[arg(long, value_name = "NAME", env = "OGIVE_ZONE")]
    zone: Option<String>,
    /// The data folder (storePathRootDir) [default: ./ogive-data, or ~/store for `ogive broker`]
    #[arg(long, value_name = "FOLDER", env = "OGIVE_DATA")]
    data: Option<String>,
    /// The address that clients are told to connect to (brokerIP1)
    #[arg(long, value_name = "HOST[:PORT]", env = "OGIVE_ADVERTISE")]
    advertise: Option<String>,
    /// Acknowledge a message once it is on the disk, or once the system has it (flushDiskType)
    #[arg(long, value_name = "sync|async", env = "OGIVE_FLUSH")]
    flush: Option<String>,
    #[command(flatten)]
    proxy: ProxyFlags,
    #[command(flatten)]
    common: Flags,
}

#[derive(Args, Default)]
struct ProxyFlags {
    /// Serve gRPC, on port 8081 unless grpcServerPort names another
    #[arg(long)]
    enable_proxy: bool,
    /// Apache RocketMQ's rmq-proxy.json, also as -pc. It implies --enable-proxy
    #[arg(long, alias = "proxyConfigPath", value_name = "FILE")]
    proxy_config: Option<PathBuf>,
    #[arg(long, alias = "proxyMode", hide = true)]
    proxy_mode: Option<String>,
}

#[derive(Args)]
struct Flags {
    /// A properties file with Apache RocketMQ's keys
    #[arg(short = 'c', long, aliases = ["configFile", "brokerConfigPath"], value_name = "FILE", env = "OGIVE_CONFIG")]
    config: Option<OsString>,
    /// Set a key as that file would; repeat it, or separate pairs with commas. It adds to $OGIVE_SET
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print every key with the value that counts, and exit
    #[arg(short = 'p', long, short_alias = 'm', aliases = ["printConfigItem", "printImportantConfig"])]
    print_config: bool,
    /// The address to listen on; 0.0.0.0 or :: is every interface (bindAddress)
    #[arg(long, value_name = "IP", env = "OGIVE_LISTEN")]
    listen: Option<String>,
    #[command(flatten)]
    logs: LogFlags,
}

/// What the flags say that stand for one key each.
#[derive(Default)]
struct Shorthands(Vec<Assignment>);

impl Shorthands {
    /// An empty variable is no setting.
    fn add(&mut self, flag: &str, key: &str, value: Option<&str>) {
        if let Some(value) = value
            && !value.is_empty()
        {
            self.0.push(Assignment::new(Origin::Flag, flag, key, value));
        }
    }
}

impl NameServerCommand {
    pub fn serve(self) -> Result<()> {
        self.flags.serve(Role::NameServer, &self.settings, &ProxyFlags::default(), Shorthands::default())
    }
}

impl BrokerCommand {
    pub fn serve(self) -> Result<()> {
        let mut shorthands = Shorthands::default();
        shorthands.add("-n", "namesrvAddr", self.namesrv.as_deref());
        if self.peers.as_ref().is_some_and(|peers| !peers.is_empty()) {
            shorthands.add("--peers", "enableDLegerCommitLog", Some("true"));
        }
        shorthands.add("--peers", "dLegerPeers", self.peers.as_deref());
        // Several groups that join one cluster may each have an n0, so a name among peers is none in the cluster.
        let has_peers = self.peers.as_ref().is_some_and(|peers| !peers.is_empty());
        let key = if has_peers || !self.flags.joins() { "dLegerSelfId" } else { "nodeName" };
        shorthands.add("--node", key, self.flags.node.as_deref());
        self.flags.serve_as(Role::Broker, &self.settings, shorthands)
    }
}

impl BrokerFlags {
    /// Runs plain `ogive`.
    pub fn serve(self) -> Result<()> {
        let mut shorthands = Shorthands::default();
        shorthands.add("--node", "nodeName", self.node.as_deref());
        self.serve_as(Role::Both, &[], shorthands)
    }

    fn joins(&self) -> bool {
        self.join.as_ref().is_some_and(|hosts| !hosts.is_empty())
    }

    fn serve_as(self, role: Role, settings: &[String], mut shorthands: Shorthands) -> Result<()> {
        shorthands.add("--join", "clusterJoin", self.join.as_deref());
        shorthands.add("--zone", "nodeZone", self.zone.as_deref());
        shorthands.add("--data", "storePathRootDir", self.data.as_deref());
        shorthands.add("--advertise", "brokerIP1", self.advertise.as_deref());
        shorthands.add("--flush", "flushDiskType", self.flush.as_deref());
        self.common.serve(role, settings, &self.proxy, shorthands)
    }
}

impl ProxyFlags {
    /// The broker's file, and what it and the proxy's say together.
    fn read_files(&self, file: Option<PathBuf>) -> Result<(Option<PathBuf>, Vec<Assignment>)> {
        if !self.enable_proxy && self.proxy_config.is_none() && self.proxy_mode.is_none() {
            let assignments = read_file(file.as_deref())?;
            return Ok((file, assignments));
        }
        ensure!(
            self.proxy_mode.as_ref().is_none_or(|mode| mode.eq_ignore_ascii_case("local")),
            "-pm takes only local: each broker serves gRPC itself with --enable-proxy, and reaches the others"
        );

        let folder = apache_folder(&OsHost, file.as_deref());
        let mut proxy = match self.proxy_config.clone().or_else(|| usual_file(&folder, "rmq-proxy.json")) {
            Some(proxy_file) => ProxyFile::read(&proxy_file)?,
            None => ProxyFile::default(),
        };
        let named_by_proxy = proxy.take_broker_file();
        let file = file.or(named_by_proxy).or_else(|| usual_file(&folder, "broker.conf"));
        tracing::info!(
            "the proxy's port for gRPC is served, but none for Remoting: those clients use the name servers"
        );
        let assignments = proxy.join(read_file(file.as_deref())?, &folder, &OsHost)?;
        Ok((file, assignments))
    }
}

fn read_file(file: Option<&Path>) -> Result<Vec<Assignment>> {
    match file {
        Some(file) => Assignment::read_file(file),
        None => Ok(Vec::new()),
    }
}

/// A file that no flag names counts if it is in Apache's folder, but not for lying in the working folder.
fn usual_file(folder: &Path, name: &str) -> Option<PathBuf> {
    let file = folder.join(name);
    if !folder.as_os_str().is_empty() && file.exists() { Some(file) } else { None }
}

impl Flags {
    /// Bare `settings` count least, since Apache goes by the files alone. Then come the files, `--set` and the other flags.
    fn serve(self, role: Role, settings: &[String], proxy: &ProxyFlags, mut shorthands: Shorthands) -> Result<()> {
        self.logs.start();
        let mut assignments = Assignment::parse_arguments(settings)?;

        let named_file = self.config.filter(|file| !file.is_empty()).map(PathBuf::from);
        let (file, written) = proxy.read_files(named_file)?;
        assignments.extend(written);

        if let Ok(pairs) = std::env::var("OGIVE_SET") {
            assignments.extend(Assignment::parse_pairs(&pairs)?);
        }
        for pairs in &self.set {
            assignments.extend(Assignment::parse_pairs(pairs)?);
        }

        shorthands.add("--listen", "bindAddress", self.listen.as_deref());
        assignments.extend(shorthands.0);

        let config = Config::new(role, Arc::new(OsHost), file, assignments)?;
        if self.print_config {
            say(config.shown().trim_end());
            return Ok(());
        }
        process::run(config)
    }
}
