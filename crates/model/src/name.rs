//! Names that mean something to clients, and which names are allowed.

use crate::{Result, ensure};

/// The topic whose route producers borrow for a topic that does not exist yet.
pub const TEMPLATE_TOPIC: &str = "TBW102";
/// Where transactions that ran out of checks are listed.
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// The group in whose name tools pull. Every broker knows it, and nothing is committed for it.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
/// Starts the name of a group's retry topic.
pub const RETRY_PREFIX: &str = "%RETRY%";
/// Starts the name of a group's dead-letter topic.
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// Java reads a message's one-byte topic length as a signed number.
const MAX_TOPIC_BYTES: usize = 127;

/// The topic through which a group's failed messages return.
pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

/// The topic in which a group's failed messages end.
pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// The group whose retries or dead letters a topic holds.
pub fn group_of(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX).or(topic.strip_prefix(DEAD_LETTER_PREFIX))
}

/// The topic that takes the replies to a cluster's requests.
pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

/// Whether it is a group that RocketMQ's own tools use without creating it.
pub fn is_of_tools(group: &str) -> bool {
    [TOOLS_GROUP, "SELF_TEST_C_GROUP"].contains(&group) || group.starts_with("CID_RMQ_SYS_")
}

/// Refuses a name that no topic may have.
pub fn check_topic(name: &str) -> Result<()> {
    check("topic", name, MAX_TOPIC_BYTES)
}

/// Refuses a name that no group may have.
pub fn check_group(name: &str) -> Result<()> {
    check("group", name, MAX_TOPIC_BYTES - RETRY_PREFIX.len())
}

fn check(kind: &str, name: &str, max_bytes: usize) -> Result<()> {
    let length = name.len();
    ensure!((1..=max_bytes).contains(&length), Invalid, "a {kind} name has 1 to {max_bytes} characters, not {length}");
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'%' | b'|' | b'_' | b'-');
    ensure!(
        name.bytes().all(is_allowed),
        Invalid,
        "the {kind} name {name:?} may hold only letters, digits, %, |, _ and -"
    );
    Ok(())
}
