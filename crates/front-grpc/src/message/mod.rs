//! A message as gRPC describes it, to and from the form in which it is stored.

mod incoming;
mod outgoing;

use ogive_model::message::{MessageType, property};

pub(crate) use self::incoming::{MAX_ORDERING_KEY_BYTES, check_ordering_key, plain_body, stored_properties};
pub(crate) use self::outgoing::deliver;
use crate::proto::{self, SystemProperties};

const BORN_HOST: &str = "__BORNHOST";
const TRACE_CONTEXT: &str = "TRACE_CONTEXT";

/// Whether a property means something to a broker or a Remoting client, and so is no user's.
fn is_system(name: &str) -> bool {
    use property::*;
    matches!(name, UNIQUE_ID | TAG | KEYS | MESSAGE_GROUP | LITE_TOPIC | PRIORITY | BORN_HOST | TRACE_CONTEXT)
        || matches!(name, DELAY_LEVEL | DELAY_SECONDS | DELAY_MS | DELIVER_MS | REAL_TOPIC | REAL_QUEUE)
        || matches!(name, TRANSACTIONAL | PRODUCER_GROUP | CHECKS | CHECK_IMMUNITY_SECONDS)
        || matches!(name, RETRY_TOPIC | ORIGIN_ID | CLUSTER | REGION | TRACE_ON | POP_HANDLE)
        || matches!(name, MIN_OFFSET | MAX_OFFSET | CONSUME_START_TIME | FIRST_POP_TIME | RETRY_EXPIRES_AT_MS)
        || matches!(name, "WAIT" | "RECONSUME_TIME" | "MAX_RECONSUME_TIMES" | "BORN_TIMESTAMP")
        || matches!(name, "TIMER_OUT_MS" | "TIMER_ENQUEUE_MS" | "TIMER_DEQUEUE_MS")
}

/// The type that a message's own fields give it.
pub(crate) fn type_of(system: &SystemProperties) -> MessageType {
    match system {
        _ if system.message_type() == proto::MessageType::Transaction => MessageType::Transaction,
        SystemProperties { due_at: Some(_), .. } => MessageType::Delay,
        SystemProperties { message_group: Some(_), .. } => MessageType::Fifo,
        SystemProperties { lite_topic: Some(_), .. } => MessageType::Lite,
        SystemProperties { priority: Some(_), .. } => MessageType::Priority,
        _ => MessageType::Normal,
    }
}
