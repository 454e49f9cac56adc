//! What operators' tools are told.

use std::collections::BTreeMap;

use ogive_model::finding::Finding;

use super::{GroupProgress, bodies};

bodies! {
    /// One figure over three spans.
    pub struct Figure {
        pub stats_minute: Span,
        pub stats_hour: Span,
        pub stats_day: Span,
    }

    pub struct Span {
        pub sum: u64,
        /// The sum for each second.
        pub tps: f64,
        /// The sum for each request.
        pub avgpt: f64,
    }

    /// Each entry maps one group to its progress in each topic.
    pub struct AllProgress {
        pub consume_stats_list: Vec<BTreeMap<String, Vec<GroupProgress>>>,
        pub broker_addr: String,
        pub total_diff: i64,
        pub total_inflight_diff: i64,
    }

    /// By producer group.
    pub struct Producers {
        pub data: BTreeMap<String, Vec<ProducerInfo>>,
    }

    pub struct ProducerInfo {
        pub client_id: String,
        #[serde(rename = "remoteIP")]
        pub remote_ip: String,
        pub language: String,
        pub version: i32,
        pub last_update_timestamp: i64,
    }

    /// The system's topics, and a broker that knows more of them.
    pub struct SystemTopics {
        pub topic_list: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub broker_addr: Option<String>,
    }

    pub struct ReplicationStatus {
        pub master: bool,
        pub master_commit_log_max_offset: u64,
        pub in_sync_slave_nums: usize,
        pub ha_connection_info: Vec<SlaveStatus>,
        pub ha_client_runtime_info: OwnCopy,
    }

    pub struct SlaveStatus {
        pub addr: String,
        pub slave_ack_offset: u64,
        pub diff: u64,
        pub in_sync: bool,
    }

    /// A slave's view of itself.
    pub struct OwnCopy {
        pub master_addr: String,
        pub max_offset: u64,
    }

    /// What a broker group still holds. Ogive's own.
    pub struct Holdings {
        /// For how long it has been drained, if it is.
        pub drained_for_ms: Option<u64>,
        /// Messages that consumer groups have yet to consume, counted once for each group.
        pub backlog: u64,
        /// Those of them that are popped, and not yet acknowledged.
        pub leases: u64,
        /// Delayed messages and retries that are not yet due.
        pub timers: u64,
        /// Transactions without a verdict.
        pub transactions: u64,
        pub dead_letters: u64,
        /// Messages of topics that no consumer group reads here.
        pub unread: u64,
        /// Messages that were sent to it within [`ogive_model::ROUTE_LIFETIME`].
        pub recent_sends: u64,
        /// The groups with the most backlog.
        pub groups: Vec<GroupBacklog>,
    }

    pub struct GroupBacklog {
        pub group: String,
        pub backlog: u64,
    }

    /// Ogive's own.
    pub struct Findings {
        pub findings: Vec<Finding>,
    }

    /// Ogive's own.
    pub struct UnhandledRequests {
        pub cases: Vec<UnhandledRequest>,
    }

    /// One kind of request that one client keeps sending, and that is malformed or else unsupported.
    pub struct UnhandledRequest {
        pub client: String,
        /// The client's language and version.
        pub program: String,
        pub request: String,
        pub is_malformed: bool,
        pub error: String,
        pub count: u64,
        /// Since the last one.
        pub age_ms: u64,
    }

    /// Ogive's own.
    pub struct PendingTimers {
        pub timers: Vec<PendingTimer>,
        /// The search ended before the list was full, and later timers may belong in it.
        pub is_cut_short: bool,
    }

    pub struct PendingTimer {
        pub topic: String,
        pub queue_id: u32,
        pub unique_id: String,
        pub offset_id: String,
        pub due_ms: i64,
        pub tag: String,
        pub keys: String,
    }

    /// Ogive's own.
    pub struct DeadLetterQueues {
        pub queues: Vec<DeadLetterQueue>,
    }

    pub struct DeadLetterQueue {
        pub group: String,
        pub count: u64,
        /// How many of them a redrive has yet to give back, and at what rate.
        pub redriving: u64,
        pub per_second: Option<u32>,
    }

    /// Ogive's own.
    pub struct UndecidedTransactions {
        pub transactions: Vec<Undecided>,
    }

    pub struct Undecided {
        pub topic: String,
        pub queue_id: u32,
        pub producer_group: String,
        pub unique_id: String,
        pub offset_id: String,
        pub position: u64,
        pub stored_ms: i64,
        pub checks: u32,
        /// It has run out of checks.
        pub given_up: bool,
    }
}

impl Holdings {
    /// Whether producers have left the drained group, and nothing in it waits for a consumer group.
    pub fn is_done(&self) -> bool {
        let is_known_to_producers = self.drained_for_ms >= Some(ogive_model::ROUTE_LIFETIME.as_millis() as u64);
        is_known_to_producers && [self.recent_sends, self.backlog, self.timers, self.transactions] == [0; 4]
    }
}

/// Ogive's own fields in the requests for long lists. Other brokers ignore them, and answer with the whole list.
pub mod page {
    /// The client can take the list in pages.
    pub const IS_PAGED: &str = "isPaged";
    /// In a reply, there is more. In a request, go on from that reply.
    pub const AFTER: &str = "after";
    /// In the request for all groups: only the group of this name is wanted.
    pub const ONLY: &str = "only";
}
