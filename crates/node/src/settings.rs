//! What an operator can set. Each comment names Apache's key. The defaults are Apache's, and the binary has its own on
//! top.

use std::time::Duration;

use ogive_model::Permission;

/// The share of the disk that Apache's default for `diskSpaceCleanForciblyRatio` leaves free.
const MOST_EVICTED_PERCENT: u8 = 15;

/// When a write is acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    /// Once it is on the disk.
    Sync,
    /// Once the operating system has it. It survives the death of the process, but not that of the machine.
    Async,
}

/// A node's settings, which hold for each of its shards.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    /// `brokerClusterName`.
    pub cluster: String,
    /// `brokerPermission`: masks each topic's permission in routes, and its read bit gates pulls.
    pub permission: Permission,
    /// `slaveReadEnable`: a consumer that is far behind is sent to a slave.
    pub slave_read: bool,
    /// `flushDiskType`.
    pub flush: Flush,
    /// `flushIntervalCommitLog`: how often asynchronous flush syncs.
    pub flush_interval: Duration,
    /// `syncFlushTimeout`: after this a send is answered as stored but not flushed.
    pub flush_timeout: Duration,
    /// `fileReservedTime`: how long messages are kept.
    pub retention: Duration,
    /// `diskSpaceWarningLevelRatio`: sends are refused while more of the disk than this is in use.
    pub refuse_above_percent: u8,
    /// Unless that ratio was set: sends are accepted while this much is free, however large the disk.
    pub max_reserve_bytes: Option<u64>,
    /// `diskSpaceCleanForciblyRatio`. Without it, see [`Settings::eviction_bytes`].
    pub evict_above_percent: Option<u8>,
    /// `cleanFileForciblyEnable`: delete the oldest messages before their time while the disk is that full. Off,
    /// unlike in Apache, because it loses acknowledged messages.
    pub evict: bool,
    /// `autoCreateTopicEnable`.
    pub auto_create_topics: bool,
    /// `defaultTopicQueueNums`: the most queues that a topic created on first use gets.
    pub default_queues: u32,
    /// `autoCreateSubscriptionGroup`.
    pub auto_create_groups: bool,
    /// `replayYoungTopics`, which Apache lacks: a new group starts at the beginning of a young topic.
    pub replay_young_topics: bool,
    /// `accessMessageInMemoryMaxRatio`, in bytes. A queue is young while its very first message lies within this much
    /// of the log's end, and a consumer is far behind while its next one does not.
    pub young_bytes: u64,
    /// `maxMessageSize`: the largest body, or batch of bodies.
    pub max_body_bytes: usize,
    /// `enableTopicMessageTypeCheck`: a topic with a `message.type` refuses messages of other types.
    pub check_message_types: bool,
    /// `maxTransferCountOnMessageInMemory`: the most messages in a pull's reply.
    pub max_pull_messages: u32,
    /// `maxTransferBytesOnMessageInMemory`: the most bytes in a pull's reply, unless one message is larger.
    pub max_pull_bytes: usize,
    /// `messageIndexEnable`: whether messages can be found by their keys. By unique id they always can.
    pub index_keys: bool,
    /// `enablePropertyFilter`: whether SQL92 filters are accepted.
    pub sql_filters: bool,
    /// `messageDelayLevel`.
    pub delay_levels: Vec<Duration>,
    /// `timerWheelEnable`.
    pub timers: bool,
    /// `timerMaxDelaySec`.
    pub max_delay: Duration,
    /// `recallMessageEnable`.
    pub recall: bool,
    /// `transactionTimeOut`: how long before a producer is first asked about a half message.
    pub transaction_timeout: Duration,
    /// `transactionCheckInterval`.
    pub transaction_check_interval: Duration,
    /// `transactionCheckMax`.
    pub transaction_check_max: u32,
    /// `rejectTransactionMessage`.
    pub refuse_transactions: bool,
    /// `traceTopicEnable`.
    pub trace: bool,
    /// `msgTraceTopicName`.
    pub trace_topic: String,
    /// `traceOn`: false tells clients not to trace this broker's messages.
    pub trace_on: bool,
    /// `regionId`.
    pub region: String,
    /// `channelExpiredTimeout`: a member that is silent for this long leaves its groups.
    pub member_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let minutes = (1..=10).chain([20, 30, 60, 120]).map(|minutes| minutes * 60);
        Self {
            cluster: "DefaultCluster".into(),
            permission: Permission::READ_WRITE,
            slave_read: false,
            flush: Flush::Async,
            flush_interval: Duration::from_millis(500),
            flush_timeout: Duration::from_secs(5),
            retention: Duration::from_hours(72),
            refuse_above_percent: 90,
            max_reserve_bytes: None,
            evict_above_percent: None,
            evict: false,
            auto_create_topics: true,
            default_queues: 8,
            auto_create_groups: true,
            replay_young_topics: true,
            young_bytes: 4 << 30,
            max_body_bytes: 4 << 20,
            check_message_types: true,
            max_pull_messages: 32,
            max_pull_bytes: 256 << 10,
            index_keys: true,
            sql_filters: false,
            delay_levels: [1, 5, 10, 30].into_iter().chain(minutes).map(Duration::from_secs).collect(),
            timers: true,
            max_delay: Duration::from_hours(72),
            recall: false,
            transaction_timeout: Duration::from_secs(6),
            transaction_check_interval: Duration::from_secs(30),
            transaction_check_max: 15,
            refuse_transactions: false,
            trace: false,
            trace_topic: "RMQ_SYS_TRACE_TOPIC".into(),
            trace_on: true,
            region: "DefaultRegion".into(),
            member_timeout: Duration::from_secs(120),
        }
    }
}

impl Settings {
    /// The delay of a level, counted from 1. Beyond the last level it is the last, and without levels there is none.
    pub fn level_delay(&self, level: u64) -> Duration {
        let index = level.saturating_sub(1) as usize;
        let delay = self.delay_levels.get(index).or(self.delay_levels.last());
        delay.copied().unwrap_or(Duration::ZERO)
    }

    /// Sends are refused while less than this is free on a disk of `disk_bytes`.
    pub fn reserve_bytes(&self, disk_bytes: u64) -> u64 {
        let by_ratio = percent_of(disk_bytes, 100 - self.refuse_above_percent.min(100));
        self.max_reserve_bytes.map_or(by_ratio, |most| by_ratio.min(most))
    }

    /// Space is short while less than this is free: by default one and a half reserves.
    pub fn eviction_bytes(&self, disk_bytes: u64) -> u64 {
        match self.evict_above_percent {
            Some(percent) => percent_of(disk_bytes, 100 - percent.min(100)),
            None => percent_of(disk_bytes, MOST_EVICTED_PERCENT).min(self.reserve_bytes(disk_bytes) / 2 * 3),
        }
    }

    /// An operator should be warned while less than this is free: the reserve, and as much again up to a tenth of the
    /// disk.
    pub fn warning_bytes(&self, disk_bytes: u64) -> u64 {
        let margin = percent_of(disk_bytes, 10).min(self.max_reserve_bytes.unwrap_or(u64::MAX));
        self.reserve_bytes(disk_bytes) + margin
    }
}

fn percent_of(bytes: u64, percent: u8) -> u64 {
    bytes / 100 * u64::from(percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reserve, the point of eviction and that of the warning on a disk of `total` GiB.
    fn gibibytes(settings: &Settings, total: u64) -> [u64; 3] {
        let disk = total << 30;
        let limits = [settings.reserve_bytes(disk), settings.eviction_bytes(disk), settings.warning_bytes(disk)];
        limits.map(|bytes| (bytes as f64 / f64::from(1 << 30)).round() as u64)
    }

    #[test]
    fn the_reserve_of_a_large_disk_has_a_ceiling_unless_a_ratio_is_set() {
        let unset = Settings { max_reserve_bytes: Some(4 << 30), ..Settings::default() };
        assert_eq!(gibibytes(&unset, 20), [2, 3, 4]);
        assert_eq!(gibibytes(&unset, 1000), [4, 6, 8]);
        assert_eq!(gibibytes(&Settings { refuse_above_percent: 98, ..Settings::default() }, 1000), [20, 30, 120]);
        assert_eq!(gibibytes(&Settings { evict_above_percent: Some(50), ..unset }, 1000), [4, 500, 8]);
    }
}
