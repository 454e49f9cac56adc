//! The keys that only one of Apache RocketMQ and Ogive reads.

/// Keys that tune what Ogive does not have: thread pools, mapped files, and "system busy". `*` stands for any text.
const TUNING: &[&str] = &[
    "*ThreadPoolNums",
    "*ThreadPoolQueueCapacity",
    "*ThreadPoolQueueSize",
    "server*Threads",
    "client*Threads",
    "*SemaphoreValue",
    "*Socket*",
    "useEpollNativeSelector",
    "useReentrantLockWhenPutMessage",
    "waitTimeMillsIn*",
    "osPageCacheBusyTimeOutMills",
    "brokerFastFailureEnable",
    "transientStorePool*",
    "warmMapedFileEnable",
    "transferMsgByHeap",
    "*LeastPages",
    "*ThoroughInterval",
    "flushIntervalConsumeQueue",
    "maxTransfer*OnMessageInDisk",
    "mappedFileSizeConsumeQueue",
    "mapedFileSize*",
    "maxHashSlotNum",
    "maxIndexNum",
    "storeType",
    "*edFileInterval*",
    "storePathConsumeQueue",
    "storePathIndex",
    "storeCheckpoint",
    "abortFile",
    "deleteWhen",
    "diskMaxUsedSpaceRatio",
    "timerPrecisionMs",
    "checkTransactionMessageEnable",
    "rocketmqHome",
    "configStorePath",
];

/// Ogive's own keys, beside those that start with `tls.` or `trusted`. Some are those of Apache's proxy.
const OWN: &[&str] = &[
    "aclFile",
    "clusterSecret",
    "electionTimeout",
    "enableTopicMessageTypeCheck",
    "grpcServerPort",
    "httpAllowedHosts",
    "httpPort",
    "memoryLimit",
    "namesrvListenPort",
    "replayYoungTopics",
    "standbyRoute",
    "useTLS",
];

/// The tuning keys that are named in full.
pub fn exact_tuning_keys() -> impl Iterator<Item = &'static str> {
    TUNING.iter().copied().filter(|name| !name.contains('*'))
}

pub fn is_tuning(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    TUNING.iter().any(|pattern| matches_pattern(&key, &pattern.to_ascii_lowercase()))
}

fn matches_pattern(key: &str, pattern: &str) -> bool {
    let Some((start, after_start)) = pattern.split_once('*') else { return key == pattern };
    let Some(mut rest) = key.strip_prefix(start) else { return false };
    for part in after_start.split('*') {
        let Some((_, after_part)) = rest.rsplit_once(part) else { return false };
        rest = after_part;
    }
    rest.is_empty()
}

/// Whether Apache passes over this key of Ogive's in a `broker.conf`.
pub fn is_own(key: &str) -> bool {
    OWN.contains(&key) || key.starts_with("tls.") || key.starts_with("trusted")
}
