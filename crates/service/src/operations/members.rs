//! Who is in which group, and an operator's questions to a member.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use ogive_model::access::Resource;
use ogive_model::message::OffsetId;
use ogive_model::{Error, ErrorKind, Result, ensure};
use ogive_node::channel::{ConsumeRequest, OwnOffset, StatusRequest};
use ogive_node::{Dialect, Heartbeat, Member};

use super::read_message_at;
use crate::{Call, Operation, Service, Viewer};

/// How long a member has to tell its status, or to consume one message.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long members have to tell their offsets. Apache's tools wait 5 s for the whole.
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(3);

/// Puts a client into the groups that it names, or keeps it there.
#[derive(Debug, Clone)]
pub struct SendHeartbeat(pub Heartbeat);

impl SendHeartbeat {
    pub(crate) fn groups(&self) -> Vec<&str> {
        self.0.consumers.iter().map(|(group, _)| group.as_str()).collect()
    }

    pub(crate) fn topics(&self) -> Vec<&str> {
        self.0.consumers.iter().flat_map(|(_, consumer)| consumer.subscriptions.keys()).map(String::as_str).collect()
    }
}

impl Operation for SendHeartbeat {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        if let Some(new_groups) = call.shard().membership().heartbeat(call.connection(), self.0)? {
            // The client has joined even if nothing can be written, and its next heartbeat tries again.
            _ = new_groups.await;
        }
        Ok(())
    }

    fn is_heartbeat(&self) -> bool {
        true
    }
}

/// Takes a client out of a producer group, a consumer group, or both.
#[derive(Debug, Clone)]
pub struct LeaveGroups {
    /// The producer group.
    pub producer_group: Option<String>,
    /// The consumer group.
    pub group: Option<String>,
    /// The client's id, if it may have joined that group by other ways too.
    pub client_id: Option<String>,
}

impl Operation for LeaveGroups {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let members = call.shard().members();
        if let Some(producer_group) = &self.producer_group {
            members.leave_producer_group(call.connection(), producer_group);
        }
        match (&self.group, &self.client_id) {
            (Some(group), Some(id)) => members.leave_group_everywhere(call.connection(), group, id),
            (Some(group), None) => members.leave_group(call.connection(), group),
            (None, _) => {}
        }
        Ok(())
    }
}

/// Refuses a filter that cannot be used here.
#[derive(Debug, Clone)]
pub struct CheckFilter {
    /// Its language.
    pub dialect: Dialect,
    /// Its text.
    pub expression: String,
}

impl Operation for CheckFilter {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.node().selector(self.dialect, &self.expression)?;
        Ok(())
    }
}

/// Gives the ids among which a group's queues are divided: for a member of a cohort, those of its cohort.
#[derive(Debug, Clone)]
pub struct ListMemberIds {
    /// The consumer group.
    pub group: String,
}

impl Operation for ListMemberIds {
    type Reply = Vec<String>;

    async fn run(self, call: &Call) -> Result<Vec<String>> {
        let ids = call.shard().members().member_ids(call.connection(), &self.group)?;
        ensure!(!ids.is_empty(), Failed, "group {} has no members", self.group);
        Ok(ids)
    }
}

/// Gives a group's members, the refused ones too, longest-standing first.
#[derive(Debug, Clone)]
pub struct ListMembers {
    /// The consumer group.
    pub group: String,
}

impl Operation for ListMembers {
    type Reply = Vec<Member>;

    async fn run(self, call: &Call) -> Result<Vec<Member>> {
        Ok(visible_members(call.service(), &self.group, &call.viewer()))
    }
}

/// A group's members, with only those subscriptions whose topics the viewer may know.
pub(crate) fn visible_members(service: &Service, group: &str, viewer: &Viewer) -> Vec<Member> {
    let mut members = service.members().consumers(group);
    if viewer.sees_all() {
        return members;
    }
    for consumer in members.iter_mut().filter_map(|member| member.consumer.as_mut()) {
        std::sync::Arc::make_mut(consumer).subscriptions.retain(|topic, _| viewer.knows(Resource::Topic(topic)));
    }
    members
}

/// Gives the connected producers.
#[derive(Debug, Clone)]
pub struct ListProducers {
    /// Only those of this producer group.
    pub producer_group: Option<String>,
}

/// A connected producer.
pub struct Producer {
    /// Its producer group.
    pub producer_group: String,
    /// Who it is.
    pub member: Member,
    /// When its last heartbeat came.
    pub heard_ms: i64,
}

impl Operation for ListProducers {
    type Reply = Vec<Producer>;

    async fn run(self, call: &Call) -> Result<Vec<Producer>> {
        let members = call.shard().members();
        let found = match self.producer_group {
            Some(group) => members.producers(&group).into_iter().map(|member| (group.clone(), member)).collect(),
            None => members.all_producers(),
        };
        let clock = call.node().clock();
        let producers = found.into_iter().map(|(producer_group, member)| {
            let silence = clock.uptime().saturating_sub(member.heard_at);
            Producer { producer_group, member, heard_ms: ogive_node::clock::before(clock.wall_ms(), silence) }
        });
        Ok(producers.collect())
    }
}

fn online_member(call: &Call, group: &str, client_id: &str) -> Result<std::sync::Arc<ogive_node::Connection>> {
    call.shard().members().member_named(group, client_id).ok_or_else(|| not_online(group, Some(client_id)))
}

fn not_online(group: &str, client_id: Option<&str>) -> Error {
    ErrorKind::Failed.because(match client_id {
        Some(id) => format!("consumer {id} of group {group} is not online"),
        None => format!("no consumer of group {group} is online"),
    })
}

/// Asks a member how it is running. The answer is in the client's own format.
#[derive(Debug, Clone)]
pub struct AskMemberStatus {
    /// The consumer group.
    pub group: String,
    /// The member's id.
    pub client_id: String,
    /// Whether to include the stacks of its threads.
    pub with_stacks: bool,
}

impl Operation for AskMemberStatus {
    type Reply = Bytes;

    async fn run(self, call: &Call) -> Result<Bytes> {
        let member = online_member(call, &self.group, &self.client_id)?;
        let request = StatusRequest { group: &self.group, client_id: &self.client_id, with_stacks: self.with_stacks };
        member.channel().running_status(request, MEMBER_TIMEOUT).await
    }
}

/// Has a member consume one stored message at once. The answer is in the client's own format.
#[derive(Debug, Clone)]
pub struct ConsumeNow {
    /// The consumer group.
    pub group: String,
    /// The member's id.
    pub client_id: String,
    /// The message.
    pub id: OffsetId,
}

impl Operation for ConsumeNow {
    type Reply = Bytes;

    async fn run(self, call: &Call) -> Result<Bytes> {
        let message = read_message_at(call, self.id.position).await?;
        let member = online_member(call, &self.group, &self.client_id)?;
        let request = ConsumeRequest {
            group: &self.group,
            client_id: &self.client_id,
            shard: call.shard().name(),
            id: self.id,
            message: &message,
        };
        member.channel().consume_now(request, MEMBER_TIMEOUT).await
    }
}

/// Asks members for the offsets that they hold in their memory. It fails unless one answers.
#[derive(Debug, Clone)]
pub struct AskMemberOffsets {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// Only the member with this id.
    pub client_id: Option<String>,
}

/// What the members of a group say of their offsets.
pub struct MemberOffsets {
    /// Each member that has answered, by its id.
    pub answered: Vec<(String, Vec<OwnOffset>)>,
    /// Why each of the others has not.
    pub failures: Vec<Error>,
}

impl Operation for AskMemberOffsets {
    type Reply = MemberOffsets;

    async fn run(self, call: &Call) -> Result<MemberOffsets> {
        let Self { group, topic, client_id } = &self;
        let mut members = call.shard().members().consumers(group);
        members.retain(|member| client_id.as_ref().is_none_or(|id| *id == member.client_id));
        let questions =
            members.iter().map(|member| member.connection.channel().own_offsets(group, topic, OFFSETS_TIMEOUT));
        let answers = join_all(questions).await;

        let viewer = call.viewer();
        let mut result = MemberOffsets { answered: Vec::new(), failures: Vec::new() };
        for (member, answer) in members.iter().zip(answers) {
            match answer {
                Ok(mut offsets) => {
                    offsets.retain(|offset| viewer.knows(Resource::Topic(&offset.topic)));
                    result.answered.push((member.client_id.clone(), offsets));
                }
                Err(error) => result.failures.push(error),
            }
        }
        if result.answered.is_empty() {
            return Err(result.failures.pop().unwrap_or_else(|| not_online(group, client_id.as_deref())));
        }
        Ok(result)
    }
}
