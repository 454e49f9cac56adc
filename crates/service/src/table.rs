//! For each operation: where it runs, what its reply waits for, and who may call it.
//!
//! A need such as `topic(topic): SUB | GET` asks for one of those actions on the topic that the operation's field `topic`
//! names. All needs of a row must hold. [`Check`] says what each kind of need means. A row without needs is open to every
//! client that has proven who it is: it concerns only that client's connection, or tells no more than a route does.

use ogive_model::Result;
use ogive_model::access::Actions;

use crate::access::{Check, Need};
use crate::operations::*;
use crate::{Policy, Runs, Waits};

macro_rules! table {
    ($($operation:ident$(<$lifetime:lifetime>)?: $runs:ident, $waits:ident, [$($kind:ident($($field:tt)*) $(: $($action:ident)|+)?),*];)*) => {$(
        impl Policy for $operation$(<$lifetime>)? {
            const NAME: &'static str = stringify!($operation);
            const RUNS: Runs = Runs::$runs;
            const WAITS: Waits = Waits::$waits;
            const NEEDS: &'static [Need] = &[$(Need::new(stringify!($kind), &[$($(Actions::$action),+)?])),*];

            #[inline]
            fn check(&self, _check: &mut Check<'_>) -> Result<()> {
                $(need!(self, _check, $kind($($field)*) $($($action)+)?)?;)*
                Ok(())
            }
        }
    )*};
}

macro_rules! need {
    ($own:ident, $check:ident, $kind:ident()) => { $check.$kind() };
    ($own:ident, $check:ident, $kind:ident() $($action:ident)+) => { $check.$kind($(Actions::$action)|+) };
    ($own:ident, $check:ident, $kind:ident($($field:tt)+)) => { $check.$kind(&$own.$($field)+) };
    ($own:ident, $check:ident, $kind:ident($($field:tt)+) $($action:ident)+) => {
        $check.$kind(&$own.$($field)+, $(Actions::$action)|+)
    };
}

table! {
    // Producing
    SendMessage<'_>:     Leader,          Slaves,       [destination(message.topic): PUB];
    DeliverReply:        HereOrLeader,    Nothing,      [destination(topic): PUB];
    EndTransaction:      Leader,          Commit,       [message_at(position): PUB | UPDATE];
    Recall:              Leader,          Commit,       [topic(topic): PUB];

    // Pulling
    PullMessages:        AnyReplica,      Messages,     [group(group): SUB, topic(topic): SUB];
    PeekMessages:        AnyReplica,      Messages,     [topic(0.topic): SUB | GET];
    GetGroupOffset:      Leader,          Confirmation, [group(group): SUB | GET, topic(topic): SUB | GET];
    CommitOffset:        Leader,          Commit,       [group(group): SUB | UPDATE, topic(topic): SUB | UPDATE];
    RetryMessage:        Leader,          Commit,       [group(group): SUB, message_at(position): SUB];
    LockQueues:          Leader,          Commit,       [group(0.group): SUB, topic(0.topics()): SUB];
    UnlockQueues:        Leader,          Commit,       [group(0.group): SUB, topic(0.topics()): SUB];

    // Popping
    PopMessages:         Leader,          Messages,     [group(0.group): SUB, topic(0.topic): SUB];
    Acknowledge:         Leader,          Commit,       [group(groups()): SUB, topic(topics()): SUB];
    ChangeInvisibleTime: Leader,          Commit,       [group(group): SUB, topic(topic): SUB];
    SendToDeadLetters:   Leader,          Commit,       [group(group): SUB, topic(topic): SUB];
    ClaimLiteTopics:     AnyReplica,      Nothing,      [group(group): SUB, topic(topic): SUB];
    SetPopping:          Leader,          Commit,       [group(group): UPDATE];
    AssignQueues:        AnyReplica,      Nothing,      [group(group): SUB, topic(topic): SUB];

    // Members
    SendHeartbeat:       AnyReplica,      Nothing,      [group(groups()): SUB, topic(topics()): SUB];
    LeaveGroups:         AnyReplica,      Nothing,      [];
    CheckFilter:         AnyReplica,      Nothing,      [];
    ListMemberIds:       AnyReplica,      Nothing,      [group(group): SUB | GET];
    ListMembers:         AnyReplica,      Nothing,      [group(group): GET];
    ListProducers:       AnyReplica,      Nothing,      [cluster(): GET];
    AskMemberStatus:     AnyReplica,      Nothing,      [group(group): GET, topics_of_members(group)];
    AskMemberOffsets:    AnyReplica,      Nothing,      [group(group): GET, topic(topic): GET];
    ConsumeNow:          AnyReplica,      Nothing,      [group(group): UPDATE, message_at(id.position): SUB | GET];

    // Finding offsets and messages
    GetQueueStart:       AnyReplica,      Nothing,      [topic(topic): PUB | SUB | GET];
    GetQueueEnd:         Leader,          Nothing,      [topic(topic): PUB | SUB | GET];
    FindOffsetByTime:    Leader,          Nothing,      [topic(topic): PUB | SUB | GET];
    GetEarliestTime:     AnyReplica,      Nothing,      [topic(topic): PUB | SUB | GET];
    ReadMessageAt:       AnyReplica,      Nothing,      [message_at(position): SUB | GET];
    FindMessagesByKey:   AnyReplica,      Nothing,      [topic(topic): SUB | GET];

    // Progress. A reader needs the bounds of a topic's queues to know where to end.
    GetTopicBounds:      AnyReplica,      Nothing,      [topic(topic): SUB | GET];
    ListTopicReaders:    AnyReplica,      Nothing,      [topic(topic): GET];
    GetGroupProgress:    AnyReplica,      Nothing,      [group(group): GET];
    GetAllProgress:      AnyReplica,      Nothing,      [cluster(): GET];
    GetTimeSpans:        AnyReplica,      Nothing,      [group(group): GET, topic(topic): GET];
    ResetOffsets:        Leader,          Commit,       [group(group): UPDATE, topic(topic): UPDATE];

    // Topics
    GetRoute:            AnyNode,         Nothing,      [];
    GetTopic:            AnyReplica,      Nothing,      [topic(topic): PUB | SUB | GET];
    ListTopics:          AnyReplica,      Nothing,      [all_topics(): LIST];
    ListSystemTopics:    AnyReplica,      Nothing,      [];
    PutTopics:           Catalog,         Cluster,      [topic(names()): CREATE];
    EditTopic:           Catalog,         Cluster,      [topic(topic): CREATE];
    PutStaticTopic:      Leader,          Routes,       [topic(settings.name): CREATE];
    DeleteTopic:         CatalogOrMaster, Routes,       [topic(topic): DELETE];
    PurgeTopic:          Leader,          Commit,       [topic(topic): DELETE];

    // Groups
    UseGroup:            HereOrLeader,    Commit,       [group(group): SUB | GET];
    FindGroup:           AnyReplica,      Nothing,      [group(group): GET | LIST];
    ListGroups:          AnyReplica,      Nothing,      [all_groups(): LIST];
    PutGroups:           Catalog,         Cluster,      [group(names()): CREATE];
    EditGroup:           Catalog,         Cluster,      [group(group): CREATE];
    PauseGroup:          Catalog,         Cluster,      [group(group): UPDATE];
    DeleteGroup:         Catalog,         Routes,       [group(group): DELETE, existing_dead_letters(group): DELETE];
    DeleteGroupSettings: Catalog,         Cluster,      [group(group): DELETE];

    // Timers and open transactions. They hold ids, keys and tags, so a user who is denied the messages is denied these.
    ListTimers:          LeaderIfAny,     Nothing,      [topic_or_all(topic): GET, topic_or_all(topic): SUB | GET];
    CancelTimer:         Leader,          Commit,       [topic(topic): PUB | UPDATE];
    ListTransactions:    LeaderIfAny,     Nothing,      [topic_or_all(topic): GET, topic_or_all(topic): SUB | GET];
    FindTransaction:     AnyReplica,      Nothing,      [topic(topic): GET, topic(topic): SUB | GET];
    DecideTransaction:   Leader,          Commit,       [topic(topic): PUB | UPDATE];
    ResumeChecks:        Leader,          Commit,       [message_at(position): UPDATE];

    // Dead letters
    CountDeadLetters:    LeaderIfAny,     Nothing,      [cluster(): GET];
    ReadDeadLetters:     AnyReplica,      Nothing,      [dead_letters(group): SUB | GET];
    StartRedrive:        Leader,          Commit,       [group(group): UPDATE];
    StopRedrive:         Leader,          Commit,       [group(group): UPDATE];
    PurgeDeadLetters:    Leader,          Commit,       [dead_letters(group): DELETE];

    // Users
    CreateUser:          CatalogOrMaster, Cluster,      [users(): UPDATE, super_user_for(0)];
    ChangeUser:          CatalogOrMaster, Cluster,      [users(): UPDATE, super_user_for(0)];
    DeleteUser:          CatalogOrMaster, Cluster,      [users(): UPDATE, super_user_for(subject())];
    AddGrants:           CatalogOrMaster, Cluster,      [users(): UPDATE];
    RevokeGrants:        CatalogOrMaster, Cluster,      [users(): UPDATE];
    ListUsers:           AnyReplica,      Nothing,      [users(): GET];
    DigestPasswords:     AnyReplica,      Nothing,      [always_super_user()];

    // The node and its shard
    GetStatus:           AnyReplica,      Nothing,      [cluster(): GET];
    GetCounter:          AnyReplica,      Nothing,      [cluster(): GET, known(names())];
    GetHoldings:         AnyReplica,      Nothing,      [cluster(): GET];
    SetDrained:          Leader,          Routes,       [cluster(): UPDATE];
    DeleteExpired:       AnyReplica,      Nothing,      [cluster(): UPDATE];
    GetConfiguration:    AnyReplica,      Nothing,      [cluster(): GET];
    ChangeConfiguration: AnyReplica,      Nothing,      [cluster(): UPDATE];

    // The console, the metrics and the doctor
    GetOverview:         LeaderIfAny,     Nothing,      [cluster(): GET];
    DescribeCluster:     LeaderIfAny,     Nothing,      [cluster(): GET];
    SummarizeTopics:     LeaderIfAny,     Nothing,      [all_topics(): LIST];
    DescribeTopic:       LeaderIfAny,     Nothing,      [topic(topic): GET];
    SummarizeGroups:     LeaderIfAny,     Nothing,      [all_groups(): LIST];
    DescribeGroup:       LeaderIfAny,     Nothing,      [group(group): GET];
    BrowseMessages:      LeaderIfAny,     Nothing,      [topic(topic): SUB | GET];
    GetHistory:          LeaderIfAny,     Nothing,      [topic(topic): SUB | GET];
    GetMetrics:          AnyNode,         Nothing,      [cluster(): GET];
    Diagnose:            AnyNode,         Nothing,      [cluster(): GET];

    // Replicas
    GetSlaves:           AnyReplica,      Nothing,      [cluster(): GET];
    ListReplicas:        AnyReplica,      Nothing,      [cluster(): GET];
    AddReplica:          Leader,          Commit,       [super_user()];
    RemoveReplica:       Leader,          Commit,       [super_user()];
    RunForwarded:        Leader,          Nothing,      [];

    // A joined cluster
    GetClusterStatus:    AnyNode,         Nothing,      [cluster(): GET];
    DrainNode:           Catalog,         Cluster,      [super_user()];
    RemoveNode:          Catalog,         Cluster,      [super_user()];
    ReadBackup:          Leader,          Nothing,      [always_super_user()];

    // A name server in this process, which carries these out itself
    ReadRoutes:          AnyNode,         Nothing,      [];
    DeleteRoute<'_>:     AnyNode,         Nothing,      [topic(topic): DELETE];
    InspectNameServer:   AnyNode,         Nothing,      [cluster(): GET];
    ChangeNameServer:    AnyNode,         Nothing,      [cluster(): UPDATE];
    SpeakAsNode:         AnyNode,         Nothing,      [super_user()];
}
