//! Which handler takes which request. A handler decodes its request into one operation, and encodes the reply.

mod cluster;
mod dead_letters;
mod definitions;
mod doctor;
mod groups;
mod lookup;
mod members;
mod node;
mod page;
mod pending;
mod pop;
mod progress;
mod pull;
mod replicas;
mod send;
mod status;
mod topics;
mod users;

use ogive_model::{ErrorKind, Result};
use ogive_protocol::code::request::*;
use ogive_protocol::frame::Command;
use ogive_service::Origin;

pub(crate) use self::send::AwaitedSends;
use crate::request::Request;

#[inline]
pub(crate) fn handle(request: &mut Request<'_>, sends: &mut AwaitedSends) -> Result<()> {
    let handler = match request.header.code {
        SEND | SEND_V2 | SEND_BATCH => return sends.add(request),
        SEND_REPLY | SEND_REPLY_V2 => send::reply_to_requester,
        END_TRANSACTION => pending::end_transaction,
        RECALL => pending::recall,

        PULL | LITE_PULL => pull::pull,
        GROUP_OFFSET => pull::group_offset,
        COMMIT_OFFSET => pull::commit_offset,
        SEND_BACK => pull::retry,
        LOCK => pull::lock,
        UNLOCK => pull::unlock,

        POP => pop::pop,
        ACKNOWLEDGE => pop::acknowledge,
        ACKNOWLEDGE_MANY => pop::acknowledge_many,
        CHANGE_INVISIBLE_TIME => pop::change_invisible_time,
        BURY => pop::send_to_dead_letters,
        CLAIM_LITE_TOPICS => pop::claim_lite_topics,
        SET_MODE => pop::set_mode,
        ASSIGNMENT => pop::assignment,

        HEARTBEAT => members::heartbeat,
        LEAVE => members::leave,
        CHECK_FILTER => members::check_filter,
        MEMBERS => members::ids,
        CONSUMER_CONNECTIONS => members::consumer_connections,
        PRODUCER_CONNECTIONS => members::producer_connections,
        ALL_PRODUCERS => members::all_producers,
        CONSUMER_STATUS => members::status,
        MEMBER_OFFSETS => members::offsets,
        CONSUME_NOW => members::consume_now,

        MIN_OFFSET => lookup::queue_start,
        MAX_OFFSET => lookup::queue_end,
        OFFSET_BY_TIME => lookup::offset_by_time,
        EARLIEST_TIME => lookup::earliest_time,
        FIND_BY_POSITION => lookup::by_position,
        FIND_BY_KEY => lookup::by_key,

        TOPIC_STATUS => progress::topic_status,
        TOPIC_GROUPS => progress::topic_groups,
        GROUP_PROGRESS => progress::group_progress,
        ALL_PROGRESS => progress::all_progress,
        TIME_SPANS => progress::time_spans,
        RESET_OFFSETS => progress::reset_offsets,

        TOPIC_CONFIG => topics::get,
        ALL_TOPICS => definitions::topics,
        BROKER_SYSTEM_TOPICS => topics::system_topics,
        PUT_TOPIC => topics::put,
        PUT_TOPICS => topics::put_many,
        PUT_STATIC_TOPIC => topics::put_static,
        DELETE_TOPIC => topics::delete,
        PURGE_TOPIC => topics::purge,

        GROUP_CONFIG => groups::get,
        ALL_GROUPS => definitions::groups,
        PUT_GROUP => groups::put,
        PUT_GROUPS => groups::put_many,
        DELETE_GROUP => groups::delete,

        LIST_TIMERS => pending::timers,
        CANCEL_TIMER => pending::cancel_timer,
        LIST_TRANSACTIONS => pending::transactions,
        RESUME_CHECKS => pending::resume_checks,

        DEAD_LETTER_QUEUES => dead_letters::count,
        LIST_DEAD_LETTERS => dead_letters::read,
        REDRIVE => dead_letters::start_redrive,
        STOP_REDRIVE => dead_letters::stop_redrive,
        PURGE_DEAD_LETTERS => dead_letters::purge,

        CREATE_USER => users::create,
        CHANGE_USER => users::change,
        DELETE_USER => users::delete,
        USER => users::get,
        ALL_USERS => users::list,
        PASSWORD_DIGESTS => users::password_digests,
        CREATE_ACL | CHANGE_ACL => users::put_acl,
        DELETE_ACL => users::delete_acl,
        ACL => users::get_acl,
        ALL_ACLS => users::list_acls,

        BROKER_STATUS => status::status,
        FIGURE => status::figure,
        DIAGNOSE => doctor::diagnose,
        HOLDINGS => node::holdings,
        SET_DRAINED => node::set_drained,
        CLEAN_EXPIRED_QUEUES | CLEAN_UNUSED_TOPICS | DELETE_EXPIRED => node::clean,
        BROKER_CONFIG => node::configuration,
        CHANGE_BROKER_CONFIG => node::change_configuration,

        REPLICATION_STATUS => replicas::slaves,
        LIST_NODES => replicas::list,
        ADD_NODE => replicas::add,
        REMOVE_NODE => replicas::remove,
        CLUSTER_STATUS => cluster::status,
        DRAIN_CLUSTER_NODE => cluster::drain,
        REMOVE_CLUSTER_NODE => cluster::remove,
        READ_BACKUP => cluster::read_backup,
        RELAY_HTTP if request.client.origin == Origin::Follower => replicas::forwarded_http,

        code => return Err(ErrorKind::Unsupported.because(format!("request code {code} is not supported"))),
    };
    handler(request)
}

/// The reply to a change, which says how many messages that concerns.
fn counted(count: u64) -> Command {
    Command::success().field("count", count)
}
