//! Changing keys while running. As in Apache, a change is also written to the configuration file, so that it lasts.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Result, ensure};
use ogive_cluster::{Configuration, NameServer};
use ogive_model::ErrorKind;
use ogive_node::Node;
use parking_lot::Mutex;

use crate::config::Config;
use crate::files::{Assignment, Origin};
use crate::keys::is_line_of;

/// Keys that count anew for each request. None of them names a path, an address or code.
const CHANGEABLE: &[&str] = &[
    "accessMessageInMemoryMaxRatio",
    "autoCreateSubscriptionGroup",
    "autoCreateTopicEnable",
    "brokerPermission",
    "channelExpiredTimeout",
    "cleanFileForciblyEnable",
    "defaultTopicQueueNums",
    "diskSpaceCleanForciblyRatio",
    "diskSpaceWarningLevelRatio",
    "enablePropertyFilter",
    "enableTopicMessageTypeCheck",
    "fileReservedTime",
    "flushDiskType",
    "flushIntervalCommitLog",
    "maxMessageSize",
    "maxTransferBytesOnMessageInMemory",
    "maxTransferCountOnMessageInMemory",
    "messageDelayLevel",
    "messageIndexEnable",
    "orderMessageEnable",
    "recallMessageEnable",
    "rejectTransactionMessage",
    "replayYoungTopics",
    "slaveReadEnable",
    "syncFlushTimeout",
    "timerMaxDelaySec",
    "timerWheelEnable",
    "traceOn",
    "traceTopicEnable",
    "transactionCheckInterval",
    "transactionCheckMax",
    "transactionTimeOut",
];
/// Half of what can be read at the next start.
const MAX_FILE_BYTES: usize = 512 << 10;

/// The configuration as it is at this moment, and the parts that follow it.
pub struct LiveConfig {
    config: Mutex<Arc<Config>>,
    node: Arc<Node>,
    /// It is held weakly, because it holds this.
    name_server: OnceLock<Weak<NameServer>>,
}

impl LiveConfig {
    pub fn new(config: Arc<Config>, node: Arc<Node>) -> Arc<Self> {
        Arc::new(Self { config: Mutex::new(config), node, name_server: OnceLock::new() })
    }

    /// Has changes reach the node's name server too.
    pub fn attach(&self, name_server: &Arc<NameServer>) {
        assert!(self.name_server.set(Arc::downgrade(name_server)).is_ok(), "a node has one name server");
    }

    fn apply(&self, lines: &[u8]) -> Result<()> {
        let mut config = self.config.lock();
        let changes = parse_changes(&config, lines)?;
        let changed = config.changed(&changes)?;
        save(&changed, &changes);

        self.node.reconfigure(changed.settings().clone());
        if let Some(name_server) = self.name_server.get().and_then(Weak::upgrade) {
            name_server.set_order_topics(changed.name_server.order_topics);
        }
        *config = Arc::new(changed);
        Ok(())
    }
}

impl Configuration for LiveConfig {
    fn shown(&self) -> String {
        self.config.lock().shown().into()
    }

    fn change(&self, lines: &[u8]) -> ogive_model::Result<()> {
        self.apply(lines).map_err(|error| ErrorKind::Forbidden.because(format!("{error:#}")))
    }
}

fn parse_changes(config: &Config, lines: &[u8]) -> Result<Vec<Assignment>> {
    let mut changes = Vec::new();
    for change in Assignment::parse_file(lines, "the request")? {
        let key = &change.key;
        let is_known = config.shown().lines().any(|line| is_line_of(line, key));
        ensure!(is_known, "{key:?} is no setting of this server");
        let is_changeable = CHANGEABLE.iter().any(|name| name.eq_ignore_ascii_case(key));
        ensure!(is_changeable, "{key} can change only with a restart");
        ensure!(
            !config.joins() || !key.eq_ignore_ascii_case("brokerPermission"),
            "{key} would hold for every shard of this cluster: change the topics' permission instead"
        );
        let is_one_line = !change.has_no_value() && !change.value.contains(char::is_control);
        ensure!(is_one_line, "{key} needs a value of one line");
        changes.push(change.with_origin(Origin::Request));
    }
    Ok(changes)
}

/// Writes the changes as they count, so that the next start has no doubt about them.
fn save(changed: &Config, changes: &[Assignment]) {
    let is_changed = |line: &&str| changes.iter().any(|change| is_line_of(line, &change.key));
    let lines: String = changed.shown().split_inclusive('\n').filter(is_changed).collect();
    let keys = lines.trim();
    let Some(file) = &changed.file else {
        tracing::warn!(?keys, "set only until a restart, for want of a file");
        return;
    };
    match append(file, &lines) {
        Ok(()) => tracing::info!(?keys, "set, here and in the configuration file"),
        Err(error) => tracing::warn!(?keys, %error, "set only until a restart"),
    }
}

/// Adds to the file in place, which keeps its comments and works when it is mounted on its own. The last line counts.
fn append(path: &Path, lines: &str) -> Result<()> {
    let bytes = std::fs::read(path)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES && !bytes.contains(&0), "{} is too long, or in UTF-16", path.display());
    let line_end = if bytes.ends_with(b"\n") { "" } else { "\n" };
    let mut file = std::fs::OpenOptions::new().append(true).open(path)?;
    write!(file, "{line_end}{lines}")?;
    file.sync_data()?;
    Ok(())
}
