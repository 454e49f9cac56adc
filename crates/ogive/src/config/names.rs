//! The keys that only one of Apache RocketMQ and Ogive reads.

/// Keys that tune what Ogive does not have: thread pools, mapped files, and "system busy". `*` stands for any text.
pub const TUNING: &[&str] = &[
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

pub fn is_tuning(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    TUNING.iter().any(|pattern| {
        let pattern = pattern.to_ascii_lowercase();
        let mut parts = pattern.split('*');
        let rest = parts.next().and_then(|first| key.strip_prefix(first));
        let rest = parts.fold(rest, |rest, part| Some(rest?.rsplit_once(part)?.1));
        rest == Some("")
    })
}

/// Whether Apache passes over this key of Ogive's in a `broker.conf`.
pub fn is_own(key: &str) -> bool {
    const OWN: &[&str] = &[
        "aclFile",
        "clusterSecret",
        "electionTimeout",
        "grpcServerPort",
        "httpAllowedHosts",
        "httpPort",
        "memoryLimit",
        "namesrvListenPort",
        "replayYoungTopics",
        "standbyRoute",
        "useTLS",
    ];
    OWN.contains(&key) || key.starts_with("tls.") || key.starts_with("trusted")
}
