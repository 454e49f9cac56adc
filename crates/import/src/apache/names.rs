//! The topics and groups that Apache's broker keeps for itself.

use ogive_model::name;

pub const DELAY_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const VERDICT_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
pub const LEASE_TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
/// Its offset says which half messages have been checked.
pub const HALF_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// Its offsets say which leases have been settled.
pub const LEASE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";

const TOPICS: [&str; 7] = [
    name::TEMPLATE_TOPIC,
    DELAY_TOPIC,
    HALF_TOPIC,
    VERDICT_TOPIC,
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
    "CHECKPOINT_TOPIC",
];
const GROUPS: [&str; 4] = [name::TOOLS_GROUP, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP", "CID_ONS-HTTP-PROXY"];

pub fn is_apaches_topic(topic: &str) -> bool {
    TOPICS.contains(&topic) || topic.starts_with("rmq_sys_")
}

pub fn is_apaches_group(group: &str) -> bool {
    GROUPS.contains(&group) || group.starts_with("CID_RMQ_SYS_") || group.starts_with("CID_ONSAPI_")
}
