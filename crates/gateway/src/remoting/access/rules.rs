//! What each request takes. One that is not listed here is refused as unsupported to all who need grants.
//!
//! A rule reads the request as its handler does. A name that is missing is judged as the empty one.

use ogive_broker::{Actions, Broker, Caller, Cause, Resource, Result, Viewer};
use ogive_protocol::body::{
    Acks, AssignmentRequest, GroupConfig, GroupConfigs, Heartbeat, LockRequest, ModeRequest, TopicConfigs, page,
};
use ogive_protocol::code::request::*;
use ogive_protocol::frame::Header;
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::pull_flag;
use ogive_protocol::{json, name};

use super::Guard;
use crate::remoting::users;

const PUB: Actions = Actions::PUB;
const SUB: Actions = Actions::SUB;
const CREATE: Actions = Actions::CREATE;
const UPDATE: Actions = Actions::UPDATE;
const DELETE: Actions = Actions::DELETE;
const GET: Actions = Actions::GET;
const LIST: Actions = Actions::LIST;

impl Guard {
    /// For whom the lists are made that answer the request which it has just admitted. A follower has no caller here,
    /// and filters what it passes back to its own.
    pub(in crate::remoting) fn viewer(&self, broker: &Broker, header: &Header) -> Viewer {
        let needs_no_grant = broker.protection().unauthorized.iter().any(|code| code.parse() == Ok(header.code));
        self.caller.clone().filter(|_| !needs_no_grant).map_or_else(Viewer::default, Viewer::from)
    }
}

/// Refuses a figure of a topic or a group that the caller may not know. Its key is `TOPIC` or `TOPIC@GROUP`.
fn figure(caller: &Caller, name: &str, key: &str) -> Result<()> {
    let viewer = Viewer::from(caller.clone());
    let (topic, group) = key.split_once('@').map_or((key, None), |(topic, group)| (topic, Some(group)));
    if key.is_empty() || name.starts_with("BROKER_") {
        return Ok(());
    }
    if !viewer.knows(Resource::Topic(topic)) || group.is_some_and(|group| !viewer.knows(Resource::Group(group))) {
        return Err(
            Cause::Forbidden.because(format!("user {:?} lacks the permission Get on {key:.300?}", caller.name()))
        );
    }
    Ok(())
}

/// A member describes itself, with every topic that it reads, so its answer cannot be filtered.
fn member_status(broker: &Broker, caller: &Caller, group: &str) -> Result<()> {
    let viewer = Viewer::from(caller.clone());
    let members = broker.consumers(group);
    let mut topics = members.iter().flat_map(|member| &member.consumer).flat_map(|own| own.subscriptions.keys());
    if topics.any(|topic| !viewer.knows(Resource::Topic(topic))) {
        let cause = format!("user {:?} lacks the permission Get on a topic that group {group} reads", caller.name());
        return Err(Cause::Forbidden.because(cause));
    }
    Ok(())
}

/// What a request takes on the topic of the message that it names by position, and that position.
pub(super) fn at_position(header: &Header) -> Result<Option<(Actions, u64)>> {
    let fields = &header.fields;
    Ok(Some(match header.code {
        SEND_BACK => (SUB, fields.required("offset")?),
        END_TRANSACTION => (PUB | UPDATE, fields.required("commitLogOffset")?),
        RESUME_CHECKS => (UPDATE, fields.required::<OffsetId>("msgId")?.position),
        FIND_BY_POSITION => (SUB | GET, fields.required("offset")?),
        CONSUME_NOW => (SUB | GET, fields.required::<OffsetId>("msgId")?.position),
        _ => return Ok(None),
    }))
}

/// Refuses what the caller may not ask of a broker or of its name server, but for [`at_position`].
pub(super) fn judge(broker: &Broker, caller: &Caller, header: &Header, body: &[u8]) -> Result<()> {
    let named = |field| header.fields.get(field).unwrap_or_default();
    let on_topic = |actions, name: &str| caller.may(actions, Resource::Topic(name));
    let on_group = |actions, name: &str| caller.may(actions, Resource::Group(name));
    let topic = |actions| on_topic(actions, named("topic"));
    let group = |actions| on_group(actions, named("consumerGroup"));
    let both = |actions| group(actions).and_then(|()| topic(actions));
    let cluster = |actions| caller.may(actions, Resource::Cluster);
    // Users are not left to everyone who has a password, even where nothing else takes a grant.
    let accounts =
        |actions| if caller.needs_grants() { cluster(actions) } else { caller.must_be_super("managing users") };
    match header.code {
        CREATE_USER | CHANGE_USER | DELETE_USER => {
            accounts(UPDATE)?;
            let user = users::described(&header.fields, body)?;
            let is_super =
                users::is_super(&user)? == Some(true) || broker.user(&user.username).is_some_and(|old| old.is_super);
            if is_super { caller.must_be_super("a change to a super user") } else { Ok(()) }
        }
        CREATE_ACL | CHANGE_ACL | DELETE_ACL => accounts(UPDATE),
        USER | ALL_USERS | ACL | ALL_ACLS => accounts(GET),
        PASSWORD_DIGESTS => caller.must_be_super("comparing passwords"),
        _ if !caller.needs_grants() => Ok(()),

        SEND | SEND_V2 | SEND_BATCH | SEND_REPLY | SEND_REPLY_V2 => {
            // A consumer whose retry was refused sends the message to its retry topic itself.
            let send = |topic: &str| on_topic(if topic.starts_with(name::RETRY_PREFIX) { SUB } else { PUB }, topic);
            let mut topics =
                header.fields.iter().filter(|(name, _)| matches!(*name, "b" | "topic")).map(|(_, topic)| topic);
            send(topics.next().unwrap_or_default())?;
            topics.try_for_each(send)
        }
        RECALL => topic(PUB),
        SEND_BACK => on_group(SUB, named("group")),
        END_TRANSACTION | RESUME_CHECKS | FIND_BY_POSITION => Ok(()),

        // Tools read in this group, which is no more than a look-up while it commits nothing.
        PULL if named("consumerGroup") == name::TOOLS_GROUP
            && named("sysFlag").parse().is_ok_and(|flags: i32| flags & pull_flag::COMMIT == 0) =>
        {
            topic(SUB | GET)
        }
        PULL | LITE_PULL | POP | ACKNOWLEDGE | CHANGE_INVISIBLE_TIME | BURY | CLAIM_LITE_TOPICS => both(SUB),
        GROUP_OFFSET => both(SUB | GET),
        COMMIT_OFFSET => both(SUB | UPDATE),
        ACKNOWLEDGE_MANY => (json::from_slice::<Acks>(body)?.acks.iter())
            .try_for_each(|ack| on_group(SUB, &ack.group).and_then(|()| on_topic(SUB, &ack.topic))),
        LOCK | UNLOCK => {
            let request: LockRequest = json::from_slice(body)?;
            on_group(SUB, &request.consumer_group)?;
            request.mq_set.iter().try_for_each(|queue| on_topic(SUB, &queue.topic))
        }
        ASSIGNMENT => {
            let request: AssignmentRequest = json::from_slice(body)?;
            on_group(SUB, &request.consumer_group).and_then(|()| on_topic(SUB, &request.topic))
        }
        SET_MODE => on_group(UPDATE, &json::from_slice::<ModeRequest>(body)?.consumer_group),
        HEARTBEAT => json::from_slice::<Heartbeat>(body)?.consumer_data_set.iter().try_for_each(|consumer| {
            on_group(SUB, &consumer.group_name)?;
            consumer.subscription_data_set.iter().try_for_each(|subscription| on_topic(SUB, &subscription.topic))
        }),
        MEMBERS => group(SUB | GET),
        // These concern only the connection itself, or tell no more than a route does.
        LEAVE | CHECK_FILTER | BROKER_SYSTEM_TOPICS => Ok(()),

        FIND_BY_KEY => topic(SUB | GET),
        MIN_OFFSET | MAX_OFFSET | OFFSET_BY_TIME | EARLIEST_TIME | TOPIC_CONFIG => topic(PUB | SUB | GET),
        // A reader needs the queues' bounds to know where to end.
        TOPIC_STATUS => topic(SUB | GET),
        TOPIC_GROUPS => topic(GET),
        CONSUMER_CONNECTIONS | GROUP_PROGRESS => group(GET),
        CONSUMER_STATUS => group(GET).and_then(|()| member_status(broker, caller, named("consumerGroup"))),
        TIME_SPANS | MEMBER_OFFSETS => on_group(GET, named("group")).and_then(|()| topic(GET)),
        GROUP_CONFIG => on_group(SUB | GET, named("group")),
        CONSUME_NOW => group(UPDATE),
        RESET_OFFSETS => on_group(UPDATE, named("group")).and_then(|()| topic(UPDATE)),
        CANCEL_TIMER => topic(PUB | UPDATE),
        LIST_TIMERS | LIST_TRANSACTIONS if named("topic").is_empty() => cluster(GET),
        LIST_TIMERS | LIST_TRANSACTIONS => topic(GET).and_then(|()| topic(SUB | GET)),
        PURGE_TOPIC => topic(DELETE),
        DEAD_LETTER_QUEUES => cluster(GET),
        LIST_DEAD_LETTERS => on_topic(SUB | GET, &name::dead_letter_topic(named("group"))),
        REDRIVE | STOP_REDRIVE => on_group(UPDATE, named("group")),
        PURGE_DEAD_LETTERS => on_topic(DELETE, &name::dead_letter_topic(named("group"))),

        PUT_TOPIC | PUT_STATIC_TOPIC => topic(CREATE),
        PUT_TOPICS => (json::from_slice::<TopicConfigs>(body)?.topic_config_list.iter())
            .try_for_each(|config| on_topic(CREATE, &config.topic_name)),
        DELETE_TOPIC | DELETE_ROUTE => topic(DELETE),
        ALL_TOPICS => on_topic(LIST, "*"),
        PUT_GROUP => on_group(CREATE, &json::from_slice::<GroupConfig>(body)?.group_name),
        PUT_GROUPS => (json::from_slice::<GroupConfigs>(body)?.group_config_list.iter())
            .try_for_each(|config| on_group(CREATE, &config.group_name)),
        DELETE_GROUP => on_group(DELETE, named("groupName")),
        ALL_GROUPS => match header.fields.get(page::ONLY) {
            Some(only) => on_group(GET | LIST, only),
            None => on_group(LIST, "*"),
        },

        FIGURE => cluster(GET).and_then(|()| figure(caller, named("statsName"), named("statsKey"))),
        SET_DRAINED => cluster(UPDATE),
        BROKER_CONFIG | BROKER_STATUS | HOLDINGS | ALL_PROGRESS | PRODUCER_CONNECTIONS | ALL_PRODUCERS => cluster(GET),
        DIAGNOSE | REPLICATION_STATUS | LIST_NODES | NAME_SERVER_CONFIG => cluster(GET),
        CHANGE_BROKER_CONFIG | CLEAN_EXPIRED_QUEUES | CLEAN_UNUSED_TOPICS | DELETE_EXPIRED => cluster(UPDATE),
        CHANGE_NAME_SERVER_CONFIG | PUT_KV | DELETE_KV | WIPE_WRITE_PERM | ADD_WRITE_PERM => cluster(UPDATE),
        code if only_reads_routes(code) => Ok(()),
        code @ (ADD_NODE | REMOVE_NODE | UNHANDLED_REQUESTS | REGISTER_BROKER | UNREGISTER_BROKER
        | BROKER_HEARTBEAT | DATA_VERSION | BROKER_MEMBERS) => {
            caller.must_be_super(format_args!("request code {code}"))
        }
        code => Err(Cause::Unsupported.because(format!("request code {code} is not supported"))),
    }
}

/// Whether a name server's request tells no more than where things are.
pub(super) fn only_reads_routes(code: i32) -> bool {
    matches!(code, ROUTE | CLUSTER_INFO | TOPIC_NAMES | CLUSTER_TOPIC_NAMES | SYSTEM_TOPICS | GET_KV | LIST_KV)
}
