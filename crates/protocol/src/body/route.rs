//! What name servers are told, and tell.

use std::collections::{BTreeMap, BTreeSet};

use super::{QueueMapping, TopicTable, bodies};

bodies! {
    /// Where a topic's queues are.
    pub struct Route {
        pub broker_datas: Vec<BrokerData>,
        /// Always empty, but old clients read it.
        pub filter_server_table: BTreeMap<String, Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub order_topic_conf: Option<String>,
        pub queue_datas: Vec<QueueData>,
        /// Only of a static topic.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub topic_queue_mapping_by_broker: BTreeMap<String, QueueMapping>,
    }

    /// A broker group. Id 0 is its master.
    pub struct BrokerData {
        pub broker_addrs: BTreeMap<i64, String>,
        pub broker_name: String,
        pub cluster: String,
    }

    /// A topic's queues on one broker group.
    pub struct QueueData {
        pub broker_name: String,
        pub perm: u32,
        pub read_queue_nums: u32,
        pub topic_sys_flag: i32,
        pub write_queue_nums: u32,
    }

    pub struct ClusterInfo {
        pub broker_addr_table: BTreeMap<String, BrokerData>,
        pub cluster_addr_table: BTreeMap<String, BTreeSet<String>>,
    }

    pub struct Registration {
        pub filter_server_list: Vec<String>,
        pub topic_config_serialize_wrapper: TopicTable,
    }

    pub struct TopicNames {
        pub topic_list: Vec<String>,
    }

    pub struct BrokerMembers {
        pub broker_member_group: BrokerData,
    }
}

impl QueueData {
    /// Whether it stands for a topic that the broker group has deleted.
    pub fn is_withdrawn(&self) -> bool {
        self.perm == 0 && self.read_queue_nums == 0 && self.write_queue_nums == 0
    }
}

/// Ogive's own fields in a registration of a master's whole table, which may come in several parts.
pub mod table_part {
    pub const IS_FIRST: &str = "isFirstPart";
    pub const IS_LAST: &str = "isLastPart";
    /// In a name server's reply: it drops withdrawn topics, and those that the whole table lacks. In a broker's reply to
    /// a deletion: it takes the topic out of the routes by itself.
    pub const DROPS_TOPICS: &str = "dropsTopics";
}
