//! The command lines that start a server: Ogive's flags, and those of Apache RocketMQ's `mqbroker` and `mqnamesrv`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{Assignment, Config, ProxyFile, Role, Source, apache_folder};
use crate::serve;

/// Apache's flags of two letters, which would be read as two flags of one.
const TWO_LETTERS: [(&str, &str); 3] = [("-pc", "--proxy-config"), ("-pm", "--proxy-mode"), ("-bc", "--config")];

/// Spells those out, if the command line starts a broker.
pub fn with_long_names(arguments: Vec<OsString>) -> Vec<OsString> {
    let first = arguments.get(1).and_then(|first| first.to_str());
    if !first.is_some_and(|first| first == "broker" || first.starts_with('-')) {
        return arguments;
    }
    let long_name = |argument: &OsString| {
        let argument = argument.to_str()?;
        let (flag, value) = argument.split_at(argument.find('=').unwrap_or(argument.len()));
        let (_, long) = TWO_LETTERS.iter().find(|(short, _)| *short == flag)?;
        Some(format!("{long}{value}").into())
    };
    arguments.into_iter().map(|argument| long_name(&argument).unwrap_or(argument)).collect()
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
    /// Which of them this is (dLegerSelfId) [default: the only one with an address of this machine]
    #[arg(long, value_name = "NAME", env = "OGIVE_NODE")]
    node: Option<String>,
    #[command(flatten)]
    flags: BrokerFlags,
    /// Keys that the file does not set
    #[arg(value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

#[derive(Args)]
pub struct BrokerFlags {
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
    /// The least severe messages to log
    #[arg(long, value_name = "LEVEL", env = "OGIVE_LOG", default_value = "info", value_parser = level)]
    log: Level,
    /// Log lines of text, or of JSON
    #[arg(long, value_name = "text|json", env = "OGIVE_LOG_FORMAT", default_value = "text", hide_possible_values = true,
        value_parser = ["text", "json", ""])]
    log_format: String,
}

/// A flag's name, the key that it stands for, and its value.
type Shorthand = (&'static str, &'static str, Option<String>);

/// Here as everywhere, an empty variable is no setting.
fn level(text: &str) -> Result<Level, impl std::error::Error + use<>> {
    if text.is_empty() { Ok(Level::INFO) } else { text.parse() }
}

impl NameServerCommand {
    pub fn serve(self) -> Result<()> {
        self.flags.serve(Role::NameServer, &self.settings, &ProxyFlags::default(), Vec::new())
    }
}

impl BrokerCommand {
    pub fn serve(self) -> Result<()> {
        let failover = self.peers.as_ref().filter(|peers| !peers.is_empty()).map(|_| "true".into());
        let shorthands = vec![
            ("-n", "namesrvAddr", self.namesrv),
            ("--peers", "enableDLegerCommitLog", failover),
            ("--peers", "dLegerPeers", self.peers),
            ("--node", "dLegerSelfId", self.node),
        ];
        self.flags.serve_as(Role::Broker, &self.settings, shorthands)
    }
}

impl BrokerFlags {
    /// As plain `ogive`.
    pub fn serve(self) -> Result<()> {
        self.serve_as(Role::Both, &[], Vec::new())
    }

    fn serve_as(self, role: Role, settings: &[String], mut shorthands: Vec<Shorthand>) -> Result<()> {
        shorthands.extend([
            ("--data", "storePathRootDir", self.data),
            ("--advertise", "brokerIP1", self.advertise),
            ("--flush", "flushDiskType", self.flush),
        ]);
        self.common.serve(role, settings, &self.proxy, shorthands)
    }
}

impl ProxyFlags {
    /// The broker's file, and what it and the proxy's say together.
    fn read_files(&self, file: Option<PathBuf>) -> Result<(Option<PathBuf>, Vec<Assignment>)> {
        let read = |file: &Option<PathBuf>| file.as_deref().map_or(Ok(Vec::new()), Assignment::read_file);
        if !self.enable_proxy && self.proxy_config.is_none() && self.proxy_mode.is_none() {
            return read(&file).map(|assignments| (file, assignments));
        }
        ensure!(
            self.proxy_mode.as_ref().is_none_or(|mode| mode.eq_ignore_ascii_case("local")),
            "-pm takes only local: each broker serves gRPC itself with --enable-proxy, and reaches the others"
        );
        let folder = apache_folder(file.as_deref());
        let usual = |name| Some(folder.join(name)).filter(|path| !folder.as_os_str().is_empty() && path.exists());
        let proxy_file = self.proxy_config.clone().or_else(|| usual("rmq-proxy.json"));
        let mut proxy = proxy_file.as_deref().map(ProxyFile::read).transpose()?.unwrap_or_default();
        let file = file.or(proxy.take_broker_file()).or_else(|| usual("broker.conf"));
        tracing::info!(
            "the proxy's port for gRPC is served, but none for Remoting: those clients use the name servers"
        );
        let assignments = proxy.join(read(&file)?, &folder)?;
        Ok((file, assignments))
    }
}

impl Flags {
    /// Bare `settings` count least, since Apache goes by the files alone. Then come the files, `--set` and the other flags.
    fn serve(self, role: Role, settings: &[String], proxy: &ProxyFlags, shorthands: Vec<Shorthand>) -> Result<()> {
        self.start_logs();
        let mut assignments = Assignment::parse_arguments(settings)?;
        let (file, written) = proxy.read_files(self.config.filter(|file| !file.is_empty()).map(PathBuf::from))?;
        assignments.extend(written);
        for pairs in std::env::var("OGIVE_SET").iter().chain(&self.set) {
            assignments.extend(Assignment::parse_pairs(pairs)?);
        }
        let shorthands = shorthands.into_iter().chain([("--listen", "bindAddress", self.listen)]);
        assignments.extend(shorthands.filter_map(|(flag, key, value)| {
            Some(Assignment::new(Source::Flag, flag, key, &value.filter(|value| !value.is_empty())?))
        }));
        let config = Config::new(role, file, assignments)?;
        if self.print_config {
            serve::say(config.shown.trim_end());
            return Ok(());
        }
        serve::run(config)
    }

    fn start_logs(&self) {
        let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let (logs, is_json) = (logs.log_internal_errors(false), self.log_format == "json");
        let logs = if is_json { logs.json().flatten_event(true).boxed() } else { logs.boxed() };
        // What matters of openraft's flood is said in Ogive's own words.
        let sources = Targets::new()
            .with_target("ogive", self.log)
            .with_default(Some(self.log).filter(|level| *level > Level::INFO));
        tracing_subscriber::registry().with(logs).with(sources).init();
    }
}
