//! Pulls, a group's offsets, retries and queue locks.

use std::time::Duration;

use ogive_model::{ErrorKind, Offset, Result};
use ogive_protocol::body::{LockRequest, LocksGranted};
use ogive_protocol::code::{pull_flag, reply};
use ogive_protocol::frame::Command;
use ogive_service::operations::{
    CommitOffset, Filter, GetGroupOffset, LockQueues, Outcome, PeekMessages, PullMessages, Pulled, QueueLocks,
    RetryMessage, UnlockQueues,
};

use super::members::dialect;
use crate::request::Request;

pub(super) fn pull(request: &mut Request<'_>) -> Result<()> {
    let flags: i32 = request.required("sysFlag")?;
    let filter = if flags & pull_flag::SUBSCRIPTION == 0 {
        Filter::Subscribed(request.optional("subVersion")?.unwrap_or(0))
    } else {
        let dialect = dialect(request.get("expressionType").unwrap_or_default())?;
        let expression = request.get("subscription").unwrap_or_default();
        Filter::Given(request.client.service().node().selector(dialect, expression)?)
    };
    let commit = request.unsigned("commitOffset")?.map(Offset);
    let hold = Duration::from_millis(request.unsigned("suspendTimeoutMillis")?.unwrap_or(0));
    let pull = PullMessages {
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        queue: request.required("queueId")?,
        offset: u64::try_from(request.required::<i64>("queueOffset")?).ok().map(Offset),
        max_messages: request.required("maxMsgNums")?,
        max_bytes: match request.unsigned("maxMsgBytes")? {
            None | Some(0) => usize::MAX,
            Some(bytes) => bytes as usize,
        },
        commit: if flags & pull_flag::COMMIT == 0 { None } else { commit },
        hold: if flags & pull_flag::HOLD == 0 { Duration::ZERO } else { hold },
        filter,
    };
    if PeekMessages::is(&pull) {
        return request.call(PeekMessages::new(pull), describe);
    }
    request.call(pull, describe)
}

fn describe(Pulled { outcome, next, bounds, next_node }: Pulled) -> Command {
    let reply = match outcome {
        Outcome::Found(messages) => Command::success().body(messages),
        Outcome::Empty => Command::new(reply::PULL_NOT_FOUND),
        Outcome::Skipped => Command::new(reply::PULL_AGAIN),
        Outcome::Moved => Command::new(reply::PULL_OFFSET_MOVED),
    };
    reply
        .field("nextBeginOffset", next)
        .field("minOffset", bounds.start)
        .field("maxOffset", bounds.end)
        .field("suggestWhichBrokerId", next_node)
}

pub(super) fn group_offset(request: &mut Request<'_>) -> Result<()> {
    let asked = GetGroupOffset {
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        queue: request.required("queueId")?,
        may_choose_start: request.optional("setZeroIfNotFound")? != Some(false),
    };
    request.call(asked.clone(), move |offset| match offset {
        Some(offset) => Command::success().field("offset", offset),
        None => {
            let GetGroupOffset { group, topic, queue, .. } = asked;
            Command::new(reply::NOT_FOUND).remark(format!("group {group} has no offset in queue {queue} of {topic}"))
        }
    })
}

pub(super) fn commit_offset(request: &mut Request<'_>) -> Result<()> {
    // The Go client commits -1 for a queue that it has yet to read. That is its custom, and no fault to tell an operator of.
    let offset = u64::try_from(request.required::<i64>("commitOffset")?);
    let offset = offset.map_err(|_| ErrorKind::Invalid.because("an offset cannot be negative"))?;
    request.command(CommitOffset {
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        queue: request.required("queueId")?,
        offset: Offset(offset),
        is_awaited: request.header.reply_to().is_some(),
    })
}

pub(super) fn retry(request: &mut Request<'_>) -> Result<()> {
    request.command(RetryMessage {
        group: request.text("group")?,
        position: request.required("offset")?,
        level: request.required("delayLevel")?,
        max_retries: request.optional("maxReconsumeTimes")?,
    })
}

fn locks(asked: &LockRequest) -> QueueLocks {
    QueueLocks {
        group: asked.consumer_group.clone(),
        client_id: asked.client_id.clone(),
        queues: asked.mq_set.iter().map(|queue| (queue.topic.clone(), queue.queue_id as u32)).collect(),
    }
}

pub(super) fn lock(request: &mut Request<'_>) -> Result<()> {
    let asked: LockRequest = request.json()?;
    request.call(LockQueues(locks(&asked)), |are_held| {
        let held = asked.mq_set.into_iter().zip(are_held).filter(|(_, is_held)| *is_held);
        Command::success().json(&LocksGranted { queues: held.map(|(queue, _)| queue).collect() })
    })
}

pub(super) fn unlock(request: &mut Request<'_>) -> Result<()> {
    request.command(UnlockQueues(locks(&request.json()?)))
}
