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

/// It is no `async fn`, which would keep each argument twice for as long as a pull is held.
#[expect(clippy::manual_async_fn, reason = "see above")]
pub(super) fn execute<O: Operation>(
    call: Call,
    operation: O,
    mut plan: Plan,
    remaining: Option<Box<Remaining>>,
) -> impl Future<Output = Result<Answer<O::Reply>>> {
    async move {
        if matches!(plan, Plan::Leader(_) | Plan::Master(_)) {
            let elsewhere = Box::pin(run_elsewhere::<O>(&call, &mut plan));
            if let Some(answer) = elsewhere.await? {
                return checked_again(&call, remaining.as_deref(), answer);
            }
        }

        if let Some(remaining) = remaining.as_ref().filter(|remaining| remaining.needs_message()) {
            Box::pin(remaining.before(call.service().access(), &call.caller, call.connection())).await?;
        }
        let result = operation.run(&call).await;
        let has_more_to_do = match &result {
            Ok(_) => matches!(O::WAITS, Waits::Confirmation | Waits::Cluster | Waits::Routes),
            Err(_) => matches!(plan, Plan::HereFirst(_)),
        };
        if !has_more_to_do {
            return checked_again(&call, remaining.as_deref(), Answer::Done(result?));
        }
        let finishing = Box::pin(finish::<O>(&call, plan, result));
        checked_again(&call, remaining.as_deref(), finishing.await?)
    }
}

/// Gives nothing if this node is to answer after all.
async fn run_elsewhere<O: Operation>(call: &Call, plan: &mut Plan) -> Result<Option<Answer<O::Reply>>> {
    match std::mem::replace(plan, Plan::Here) {
        Plan::Leader(reply) => match reply.await {
            Err(_) if O::RUNS == Runs::LeaderIfAny => Ok(None),
            reply => from_leader::<O>(reply).map(Some),
        },
        Plan::Master(request) => {
            let reply = to_master::pass_on(call.service(), &call.caller, *request).await?;
            Ok(Some(Answer::Forwarded(reply)))
        }
        Plan::Here | Plan::HereFirst(_) => unreachable!("the plan is to run elsewhere"),
    }
}

/// Waits after an operation's own rule, and turns to the leader if this node has been found not to lead.
async fn finish<O: Operation>(call: &Call, plan: Plan, mut result: Result<O::Reply>) -> Result<Answer<O::Reply>> {
    if let Ok(reply) = &result {
        let shards = O::shards_concerned(reply).map(<[String]>::to_vec);
        result = wait(call, O::WAITS, shards.as_deref()).await.and(result);
    }
    match (result, plan) {
        (Err(error), Plan::HereFirst(to_leader)) if error.kind == ErrorKind::NotLeader => {
            let (forwarding, request, deadline) = *to_leader;
            from_leader::<O>(forwarding.forward(&call.context, request, O::WAITS, deadline).await)
        }
        (result, _) => result.map(Answer::Done),
    }
}

/// Withholds the answer to a held operation whose caller has lost its access meanwhile.
fn checked_again<T>(call: &Call, remaining: Option<&Remaining>, answer: Answer<T>) -> Result<Answer<T>> {
    if let Some(remaining) = remaining {
        remaining.after(call.service().access(), &call.caller)?;
    }
    Ok(answer)
}

/// The waits that follow an operation's own rule.
async fn wait(call: &Call, waits: Waits, shards: Option<&[String]>) -> Result<()> {
    if matches!(waits, Waits::Cluster | Waits::Routes)
        && let Some(cluster) = call.service().cluster_of_catalog()
    {
        return cluster.confirm(shards).await;
    }
    match waits {
        Waits::Confirmation => call.shard().confirm_leadership().await?,
        Waits::Routes => {
            if let Some(registrar) = &call.service().parts.registrar {
                registrar.await_announcements().await;
            }
        }
        Waits::Nothing | Waits::Messages | Waits::Commit | Waits::Slaves | Waits::Cluster => {}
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
