//! POP, and telling a push consumer which queues are its own.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_model::{ErrorKind, Offset, Result, ensure};
use ogive_protocol::body::{Ack, Acks, Assignment, AssignmentRequest, Assignments, MessageModel, ModeRequest, Queue};
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;
use ogive_service::operations::{
    Acknowledge, Allocation, AssignQueues, Assignment as Assigned, ChangeInvisibleTime, ClaimLiteTopics, Pop,
    PopMessages, Popped, ReceiptHandle, Receipts, SendToDeadLetters, SetPopping,
};

use super::members::dialect;
use crate::request::Request;

/// Apache's number for the queue that revives a message. Clients only hand it back, and know this one as "in order".
const ORDERED: i32 = 999;
/// Stands for all queues of a shard.
const ALL_QUEUES: i32 = -1;
/// The most messages that one request acknowledges.
const MAX_ACKS: usize = 65_536;

/// Ogive's own bodies list lite topics one to a line.
fn lite_topics(request: &Request<'_>) -> Vec<String> {
    String::from_utf8_lossy(request.body).lines().map(String::from).collect()
}

/// The field `renew` is Ogive's own.
pub(super) fn pop(request: &mut Request<'_>) -> Result<()> {
    let dialect = dialect(request.get("expType").unwrap_or_default())?;
    let invisible_ms = request.required("invisibleTime")?;
    let pop = Pop {
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        queue: request.optional_queue()?,
        selector: request.client.service().node().selector(dialect, request.get("exp").unwrap_or_default())?,
        max_messages: request.required("maxMsgNums")?,
        invisible: Duration::from_millis(invisible_ms),
        renew: request.flag("renew")?,
        hold: Duration::from_millis(request.unsigned("pollTime")?.unwrap_or(0)),
        ordered: request.flag("order")?,
        from_start: request.optional("initMode")? == Some(0),
        lite_topics: lite_topics(request),
    };
    let revive_queue = if pop.ordered { ORDERED } else { 0 };
    let client = request.client.clone();
    request.call(PopMessages(pop), move |popped| {
        let reply = if popped.offsets.is_empty() {
            Command::new(reply::POP_TIMEOUT).field("popTime", client.service().now_ms())
        } else {
            describe(popped)
        };
        reply.field("invisibleTime", invisible_ms).field("reviveQid", revive_queue).field("restNum", 0)
    })
}

fn describe(popped: Popped) -> Command {
    let mut by_queue = BTreeMap::<u32, Vec<Offset>>::new();
    for ReceiptHandle { queue, offset, .. } in popped.handles() {
        by_queue.entry(queue).or_default().push(offset);
    }
    let mut firsts = Vec::new();
    let mut all = Vec::new();
    for (queue, mut offsets) in by_queue {
        offsets.sort_unstable();
        let offsets: Vec<_> = offsets.iter().map(Offset::to_string).collect();
        // The zero says that the queue is the topic's own, and not one of a retry topic.
        firsts.extend(offsets.first().map(|first| format!("0 {queue} {first}")));
        all.push(format!("0 {queue} {}", offsets.join(",")));
    }
    Command::success()
        .field("popTime", popped.stamp_ms)
        .field("startOffsetInfo", firsts.join(";"))
        .field("msgOffsetInfo", all.join(";"))
        .body(popped.messages)
}

/// A part of a client's handle, which is `first popTime invisibleTime reviveQid …`.
fn handle_part<'a>(request: &Request<'a>, index: usize) -> Result<Option<&'a str>> {
    Ok(request.header.fields.text("extraInfo")?.split(' ').nth(index))
}

fn receipt(request: &Request<'_>) -> Result<ReceiptHandle> {
    let Some(stamp_ms) = handle_part(request, 1)?.and_then(|stamp| stamp.parse().ok()) else {
        return Err(ErrorKind::StaleReceipt.because("extraInfo is no receipt handle"));
    };
    Ok(ReceiptHandle { queue: request.required("queueId")?, offset: request.required("offset")?, stamp_ms })
}

/// The first refusal is the answer.
fn acknowledged(results: Vec<Result<()>>) -> Result<Command> {
    results.into_iter().collect::<Result<()>>()?;
    Ok(Command::success())
}

pub(super) fn acknowledge(request: &mut Request<'_>) -> Result<()> {
    let receipts = vec![receipt(request)?];
    let receipts = Receipts { group: request.text("consumerGroup")?, topic: request.text("topic")?, receipts };
    request.try_call(Acknowledge(vec![receipts]), acknowledged)
}

/// Up to `limit` of the receipts that an entry's bits stand for.
fn receipts_of(ack: &Ack, limit: usize) -> Result<Vec<ReceiptHandle>> {
    let bytes =
        STANDARD.decode(&ack.bits).map_err(|error| ErrorKind::Malformed.because(format!("a bit set: {error}")))?;
    let bits = bytes.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
    let receipts = bits.zip(0..).filter(|(is_set, _)| *is_set).map(|(_, nth)| ReceiptHandle {
        queue: ack.queue,
        offset: Offset(ack.first).saturating_add(nth),
        stamp_ms: ack.stamp_ms,
    });
    Ok(receipts.take(limit).collect())
}

pub(super) fn acknowledge_many(request: &mut Request<'_>) -> Result<()> {
    let mut all = Vec::new();
    let mut count = 0;
    for ack in request.json::<Acks>()?.acks {
        let receipts = receipts_of(&ack, MAX_ACKS + 1 - count)?;
        count += receipts.len().max(1);
        ensure!(count <= MAX_ACKS, Invalid, "over {MAX_ACKS} acknowledgements");
        all.push(Receipts { group: ack.group, topic: ack.topic, receipts });
    }
    request.try_call(Acknowledge(all), acknowledged)
}

pub(super) fn change_invisible_time(request: &mut Request<'_>) -> Result<()> {
    let invisible_ms: u64 = request.required("invisibleTime")?;
    let change = ChangeInvisibleTime {
        receipt: receipt(request)?,
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        invisible: Duration::from_millis(invisible_ms),
        counts_as_failure: !request.flag("suspend")?,
    };
    let revive_queue = handle_part(request, 3)?.unwrap_or("0").to_owned();
    request.call(change, move |receipt| {
        Command::success()
            .field("popTime", receipt.stamp_ms)
            .field("invisibleTime", invisible_ms)
            .field("reviveQid", revive_queue)
    })
}

pub(super) fn send_to_dead_letters(request: &mut Request<'_>) -> Result<()> {
    let receipt = receipt(request)?;
    request.command(SendToDeadLetters { group: request.text("consumerGroup")?, topic: request.text("topic")?, receipt })
}

pub(super) fn claim_lite_topics(request: &mut Request<'_>) -> Result<()> {
    request.command(ClaimLiteTopics {
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        lite_topics: lite_topics(request),
    })
}

pub(super) fn set_mode(request: &mut Request<'_>) -> Result<()> {
    let ModeRequest { topic, consumer_group, mode } = request.json()?;
    ensure!(mode == "POP" || mode == "PULL", Invalid, "the mode is POP or PULL, not {mode:.100?}");
    request.command(SetPopping { group: consumer_group, topic, pops: mode == "POP" })
}

pub(super) fn assignment(request: &mut Request<'_>) -> Result<()> {
    let AssignmentRequest { topic, consumer_group, client_id, message_model, strategy_name } = request.json()?;
    let assign = AssignQueues {
        group: consumer_group,
        topic: topic.clone(),
        client_id,
        is_broadcasting: message_model == MessageModel::Broadcasting,
        allocation: if strategy_name == "AVG_BY_CIRCLE" { Allocation::Circle } else { Allocation::Average },
    };
    request.call(assign, move |assigned| {
        let assignment = |mode: &str, broker_name, queue_id| Assignment {
            message_queue: Queue { broker_name, queue_id, topic: topic.clone() },
            mode: mode.into(),
        };
        let message_queue_assignments = match assigned {
            Assigned::Pop(shards) => shards.into_iter().map(|shard| assignment("POP", shard, ALL_QUEUES)).collect(),
            Assigned::Pull(queues) => {
                queues.into_iter().map(|(shard, queue)| assignment("PULL", shard, queue as i32)).collect()
            }
        };
        Command::success().json(&Assignments { message_queue_assignments })
    })
}
