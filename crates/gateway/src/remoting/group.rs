//! A broker group that elects its leader: passing requests on to it, and adding and removing nodes.

use ogive_broker::{Cause, NOT_LEADING, Result};
use ogive_cluster::{Peer, Raft};
use ogive_protocol::code::request::*;
use ogive_protocol::frame::{Command, Header};

use super::{Answer, Context};

/// The field in which a follower names the client whose request it passes on.
pub(super) const FORWARDED_FOR: &str = "forwardedFor";

/// Whether there is a leader to pass this connection's writes on to.
pub(super) fn follows(context: &Context) -> bool {
    !context.is_forwarded && context.gateway.raft.get().is_some() && !context.broker.leads()
}

/// Writes go to the leader, and so do reads from which a consumer takes its place in a queue.
pub(super) fn is_for_leader(context: &Context, header: &Header) -> bool {
    follows(context)
        && matches!(
            header.code,
            SEND | SEND_V2
                | SEND_BATCH
                | SEND_BACK
                | END_TRANSACTION
                | RECALL
                | CANCEL_TIMER
                | GROUP_OFFSET
                | COMMIT_OFFSET
                | MAX_OFFSET
                | OFFSET_BY_TIME
                | RESET_OFFSETS
                | LOCK
                | UNLOCK
                | PUT_TOPIC
                | PUT_TOPICS
                | DELETE_TOPIC
                | PUT_GROUP
                | PUT_GROUPS
                | DELETE_GROUP
                | CREATE_USER..=DELETE_USER
                | CREATE_ACL..=DELETE_ACL
                | PURGE_TOPIC
                | REDRIVE
                | STOP_REDRIVE
                | PURGE_DEAD_LETTERS
                | ADD_NODE
                | REMOVE_NODE
                | POP
                | ACKNOWLEDGE
                | ACKNOWLEDGE_MANY
                | CHANGE_INVISIBLE_TIME
                | BURY
                | SET_MODE
        )
}

fn raft(context: &Context) -> Result<&Raft> {
    let alone = || Cause::Disabled.because("this broker is not in a group with automatic failover");
    context.gateway.raft.get().map(|raft| &**raft).ok_or_else(alone)
}

pub(super) async fn forward(context: &Context, request: &Command) -> Answer {
    let request = request.clone().field(FORWARDED_FOR, context.peer.address().to_string());
    let answer = raft(context)?.forward(&request, |answer| answer.header.remark == NOT_LEADING).await;
    answer.map_err(|cause| Cause::Unavailable.because(cause))
}

pub(super) async fn nodes(context: &Context, _: &Command) -> Answer {
    Ok(Command::success().json(&raft(context)?.members()))
}

fn leader(context: &Context) -> Result<&Raft> {
    let raft = raft(context)?;
    if context.broker.leads() { Ok(raft) } else { Err(Cause::Unavailable.because(NOT_LEADING)) }
}

pub(super) async fn add_node(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let peer = Peer::new(fields.text("name")?, fields.text("address")?);
    let peer =
        peer.ok_or_else(|| Cause::Invalid.because("a node has a name of letters and digits, and a HOST:PORT"))?;
    leader(context)?.add(peer).await.map_err(|cause| Cause::Failed.because(cause))?;
    Ok(Command::success())
}

pub(super) async fn remove_node(context: &Context, request: &Command) -> Answer {
    leader(context)?.remove(request.header.fields.text("name")?).await.map_err(|cause| Cause::Failed.because(cause))?;
    Ok(Command::success())
}
