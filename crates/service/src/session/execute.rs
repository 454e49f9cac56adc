//! Carrying out an operation that has been checked and routed.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use ogive_cluster::ForwardError;
use ogive_model::{ErrorKind, Result};
use ogive_protocol::frame::Command;
use tokio::time::Instant;

use super::forward::Forwarding;
use super::{Answer, to_master};
use crate::access::Remaining;
use crate::{Call, Operation, Runs, Waits};

/// What is to become of an operation. The rare cases are boxed, since every held pull carries one of these.
pub(super) enum Plan {
    Here,
    /// Here, and if that takes the leader after all, this request goes there until the deadline.
    HereFirst(Box<(Arc<Forwarding>, Command, Instant)>),
    /// It is on its way to the leader.
    Leader(BoxFuture<'static, Result<Command, ForwardError>>),
    /// This request goes to the slave's master.
    Master(Box<Command>),
}

pub(super) async fn execute<O: Operation>(
    call: Call,
    operation: O,
    plan: Plan,
    remaining: Option<Box<Remaining>>,
) -> Result<Answer<O::Reply>> {
    let mut fallback = None;
    let answered_elsewhere = match plan {
        Plan::Here => None,
        Plan::HereFirst(to_leader) => {
            fallback = Some(to_leader);
            None
        }
        Plan::Leader(reply) => match reply.await {
            Err(_) if O::RUNS == Runs::LeaderIfAny => None,
            reply => Some(from_leader::<O>(reply)?),
        },
        Plan::Master(request) => {
            Some(Answer::Forwarded(Box::pin(to_master::pass_on(call.service(), &call.caller, *request)).await?))
        }
    };

    let access = call.service().access();
    let answer = if let Some(answer) = answered_elsewhere {
        answer
    } else {
        if let Some(remaining) = remaining.as_ref().filter(|remaining| remaining.needs_message()) {
            Box::pin(remaining.before(access, &call.caller, call.connection())).await?;
        }
        let mut result = operation.run(&call).await;
        if matches!(O::WAITS, Waits::Confirmation | Waits::Routes) && result.is_ok() {
            result = Box::pin(wait(&call, O::WAITS)).await.and(result);
        }
        match (result, fallback) {
            (Err(error), Some(to_leader)) if error.kind == ErrorKind::NotLeader => {
                let (forwarding, request, deadline) = *to_leader;
                from_leader::<O>(Box::pin(forwarding.forward(&call.context, request, O::WAITS, deadline)).await)?
            }
            (result, _) => Answer::Done(result?),
        }
    };

    if let Some(remaining) = remaining {
        remaining.after(access, &call.caller)?;
    }
    Ok(answer)
}

/// The waits that follow an operation's own rule.
async fn wait(call: &Call, waits: Waits) -> Result<()> {
    match waits {
        Waits::Confirmation => call.shard().confirm_leadership().await?,
        Waits::Routes => {
            if let Some(registrar) = &call.service().parts.registrar {
                registrar.await_announcements().await;
            }
        }
        Waits::Nothing | Waits::Messages | Waits::Commit | Waits::Slaves => {}
    }
    Ok(())
}

fn from_leader<O: Operation>(reply: Result<Command, ForwardError>) -> Result<Answer<O::Reply>> {
    let error = match reply {
        Ok(reply) => return Ok(Answer::Forwarded(reply)),
        Err(error) => error,
    };
    let has_leader_changed = matches!(error, ForwardError::Expired | ForwardError::Unconfirmed(_));
    match O::without_messages() {
        Some(nothing) if has_leader_changed => Ok(Answer::Done(nothing)),
        _ => Err(error.into()),
    }
}
