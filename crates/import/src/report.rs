//! What an import tells its caller.

/// How many of the messages are carried.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// So far, by this run and those before it.
    pub done: u64,
    /// At the end.
    pub total: u64,
}

/// What the folder holds, as it was read back.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// Retry and dead-letter topics included.
    pub topics: usize,
    /// Consumer groups.
    pub groups: usize,
    /// In queues.
    pub messages: u64,
    /// Of those messages.
    pub dead_letters: u64,
    /// One for each group and queue.
    pub offsets: usize,
    /// Delayed messages, timers and retries that are not due yet.
    pub timers: usize,
    /// Half messages with no verdict.
    pub transactions: usize,
    /// The size of the log.
    pub bytes: u64,
    /// The store time of the oldest message.
    pub oldest_ms: Option<i64>,
    /// What was not carried.
    pub omissions: Vec<String>,
}
