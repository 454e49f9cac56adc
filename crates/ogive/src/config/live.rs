//! Changing keys while running. As in Apache, a change is also written to the configuration file, so that it lasts.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail, ensure};
use ogive_broker::Broker;
use ogive_cluster::{Configuration, NameServer};
use parking_lot::Mutex;

use super::{Assignment, Config, Source};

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

pub struct Live {
    config: Mutex<Arc<Config>>,
    pub broker: OnceLock<Arc<Broker>>,
    pub name_server: OnceLock<Arc<NameServer>>,
}

impl Live {
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        Arc::new(Self { config: Mutex::new(config), broker: OnceLock::new(), name_server: OnceLock::new() })
    }

    fn apply(&self, lines: &[u8]) -> Result<()> {
        let mut config = self.config.lock();
        let changes = Assignment::parse_file(lines, "the request")?;
        let changes: Vec<_> = changes.into_iter().map(|set| Assignment { source: Source::Request, ..set }).collect();
        for change @ Assignment { key, value, .. } in &changes {
            ensure!(config.shown.lines().any(|line| sets(line, key)), "{key:?} is no setting of this server");
            ensure!(
                CHANGEABLE.iter().any(|name| name.eq_ignore_ascii_case(key)),
                "{key} can change only with a restart"
            );
            ensure!(!change.has_no_value() && !value.contains(char::is_control), "{key} needs a value of one line");
        }
        let changed = config.changed(&changes)?;
        // As they count, so that the next start has no doubt about them.
        let lines = changed.shown.split_inclusive('\n');
        let lines: String = lines.filter(|line| changes.iter().any(|change| sets(line, &change.key))).collect();
        match config.file.as_deref().map(|file| append(file, &lines)) {
            Some(Ok(())) => tracing::info!("set, here and in the configuration file: {}", lines.trim().escape_debug()),
            Some(Err(error)) => tracing::warn!("set only until a restart ({error:#}): {}", lines.trim().escape_debug()),
            None => tracing::warn!("set only until a restart, for want of a file: {}", lines.trim().escape_debug()),
        }
        self.broker.get().inspect(|broker| broker.reconfigure(changed.broker.clone()));
        self.name_server.get().inspect(|server| server.set_order_topics(changed.order_topics));
        *config = Arc::new(changed);
        Ok(())
    }
}

fn sets(line: &str, key: &str) -> bool {
    line.split('=').next().is_some_and(|name| name.eq_ignore_ascii_case(key))
}

/// Adds to the file in place, which keeps its comments and works when it is mounted on its own. The last line counts.
fn append(file: &Path, lines: &str) -> Result<()> {
    let text = std::fs::read(file)?;
    if text.len() > MAX_FILE_BYTES || text.contains(&0) {
        bail!("{} is too long, or in UTF-16", file.display());
    }
    let mut file = std::fs::OpenOptions::new().append(true).open(file)?;
    write!(file, "{}{lines}", if text.ends_with(b"\n") { "" } else { "\n" })?;
    Ok(file.sync_data()?)
}

impl Configuration for Live {
    fn shown(&self) -> String {
        self.config.lock().shown.clone()
    }

    fn change(&self, lines: &[u8]) -> Result<(), String> {
        self.apply(lines).map_err(|error| format!("{error:#}"))
    }
}
