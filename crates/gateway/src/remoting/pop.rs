//! POP over Remoting, and telling a push consumer which queues are its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_broker::{Cause, Pop, Popped, Result, Ticket};
use ogive_protocol::body::{Acks, Assignment, AssignmentRequest, Assignments, ModeRequest};
use ogive_protocol::code::reply;
use ogive_protocol::frame::{Command, Fields};
use ogive_protocol::{json, name};

use super::consume::unsigned;
use super::{Answer, Context, link, membership};

/// Apache's number for the queue that revives a message. Clients only hand it back, and know this one as "in order".
const ORDERED: i32 = 999;
/// The most messages that one request acknowledges.
const MAX_ACKS: usize = 65_536;

fn millis(fields: &Fields, name: &str) -> Result<Duration> {
    Ok(Duration::from_millis(fields.required(name)?))
}

/// `renew` and the body, which lists lite topics one to a line, are Ogive's own.
pub(super) async fn pop(context: &Context, request: &Command) -> Answer {
    let (fields, broker) = (&request.header.fields, &context.broker);
    let dialect = membership::dialect(fields.get("expType").unwrap_or_default())?;
    let pop = Pop {
        group: fields.text("consumerGroup")?.into(),
        topic: fields.text("topic")?.into(),
        queue: unsigned(fields, "queueId")?.map(|queue| queue.try_into().unwrap_or(u32::MAX)),
        selector: broker.selector(dialect, fields.get("exp").unwrap_or_default())?,
        max_messages: fields.required("maxMsgNums")?,
        invisible: millis(fields, "invisibleTime")?,
        renew: fields.optional("renew")?.unwrap_or(false),
        hold: Duration::from_millis(unsigned(fields, "pollTime")?.unwrap_or(0)),
        ordered: fields.optional("order")?.unwrap_or(false),
        from_start: fields.optional("initMode")? == Some(0),
        lite_topics: String::from_utf8_lossy(&request.body).lines().map(String::from).collect(),
    };
    // A connection that has closed has given its leases up, and must not hold any again.
    if pop.renew && context.is_forwarded {
        broker.renew_leases_of(&context.client, &pop.group, || !context.peer.is_closed())?;
    }
    let (invisible_ms, revive) = (pop.invisible.as_millis() as u64, if pop.ordered { ORDERED } else { 0 });
    let Popped { messages, places, stamp_ms } = broker.pop(&context.client, pop, context.peer.closed()).await?;
    let mut by_queue = BTreeMap::<u32, Vec<u64>>::new();
    places.into_iter().for_each(|(queue, offset)| by_queue.entry(queue).or_default().push(offset));
    by_queue.values_mut().for_each(|offsets| offsets.sort_unstable());
    let list = |count: usize| {
        let offsets = |offsets: &[u64]| offsets.iter().take(count).map(u64::to_string).collect::<Vec<_>>().join(",");
        by_queue.iter().map(|(queue, all)| format!("0 {queue} {}", offsets(all))).collect::<Vec<_>>().join(";")
    };
    let answer = match by_queue.is_empty() {
        true => Command::new(reply::POP_TIMEOUT).field("popTime", broker.now_ms()),
        false => Command::success()
            .field("popTime", stamp_ms)
            .field("startOffsetInfo", list(1))
            .field("msgOffsetInfo", list(usize::MAX)),
    };
    Ok(answer.field("invisibleTime", invisible_ms).field("reviveQid", revive).field("restNum", 0).body(messages))
}

/// The group, the topic and the ticket. A client's handle is `first popTime invisibleTime reviveQid …`.
fn receipt(fields: &Fields) -> Result<(String, String, Ticket)> {
    let stamp_ms = fields.text("extraInfo")?.split(' ').nth(1).and_then(|stamp| stamp.parse().ok());
    let stamp_ms = stamp_ms.ok_or_else(|| Cause::Stale.because("extraInfo is no receipt handle"))?;
    let ticket = Ticket { queue: fields.required("queueId")?, offset: fields.required("offset")?, stamp_ms };
    Ok((fields.text("consumerGroup")?.into(), fields.text("topic")?.into(), ticket))
}

pub(super) async fn acknowledge(context: &Context, request: &Command) -> Answer {
    let (group, topic, ticket) = receipt(&request.header.fields)?;
    context.broker.acknowledge(group, topic, vec![ticket]).await?.into_iter().collect::<Result<()>>()?;
    Ok(Command::success())
}

/// All that can be acknowledged is, and the first refusal is the answer.
pub(super) async fn acknowledge_many(context: &Context, request: &Command) -> Answer {
    let (mut pending, mut room) = (Vec::new(), MAX_ACKS);
    for ack in json::from_slice::<Acks>(&request.body)?.acks {
        let bits =
            STANDARD.decode(&ack.bits).map_err(|error| Cause::Malformed.because(format!("a bit set: {error}")))?;
        let set =
            bits.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1)).zip(0..).filter(|(set, _)| *set);
        let tickets = set.map(|(_, nth)| Ticket {
            queue: ack.queue,
            offset: ack.first.saturating_add(nth),
            stamp_ms: ack.stamp_ms,
        });
        let tickets: Vec<Ticket> = tickets.take(room + 1).collect();
        room = room
            .checked_sub(tickets.len().max(1))
            .ok_or_else(|| Cause::Invalid.because(format!("over {MAX_ACKS} acknowledgements")))?;
        pending.push(context.broker.acknowledge(ack.group, ack.topic, tickets));
    }
    for results in pending {
        results.await?.into_iter().collect::<Result<()>>()?;
    }
    Ok(Command::success())
}

pub(super) async fn change_invisible_time(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let ((group, topic, ticket), invisible) = (receipt(fields)?, millis(fields, "invisibleTime")?);
    let stamp_ms =
        context.broker.extend(group, topic, ticket, invisible, fields.optional("suspend")? != Some(true)).await?;
    let revive = fields.text("extraInfo")?.split(' ').nth(3).unwrap_or("0");
    Ok(Command::success()
        .field("popTime", stamp_ms)
        .field("invisibleTime", invisible.as_millis() as u64)
        .field("reviveQid", revive))
}

pub(super) async fn bury(context: &Context, request: &Command) -> Answer {
    let (group, topic, ticket) = receipt(&request.header.fields)?;
    context.broker.bury(&context.client, &group, &topic, ticket).await?;
    Ok(Command::success())
}

/// Tells a group's other gRPC consumers to give up the lite topics that the body lists.
pub(super) async fn claim_lite_topics(context: &Context, request: &Command) -> Answer {
    let claim = Command::new(request.header.code).body(request.body.clone());
    for member in context.broker.consumers(request.header.fields.text("consumerGroup")?) {
        if !Arc::ptr_eq(&member.client, &context.client) && member.consumer.is_some_and(|consumer| consumer.pops) {
            // One that cannot be told is on its way out of the group.
            _ = link::notify(&member.client, &claim);
        }
    }
    Ok(Command::success())
}

pub(super) async fn set_mode(context: &Context, request: &Command) -> Answer {
    let ModeRequest { topic, consumer_group, mode } = json::from_slice(&request.body)?;
    if topic.starts_with(name::RETRY_PREFIX) || !["POP", "PULL"].contains(&mode.as_str()) {
        return Err(Cause::Invalid.because("the mode is POP or PULL, and a retry topic is always pulled"));
    }
    context.broker.set_popping(consumer_group, topic, mode == "POP").await?;
    Ok(Command::success())
}

pub(super) async fn assignment(context: &Context, request: &Command) -> Answer {
    let asked: AssignmentRequest = json::from_slice(&request.body)?;
    let route = context.gateway.route(&asked.topic).await?;
    let (queues, pops) = context.broker.assign(&context.client, &asked, &route.queue_datas)?;
    let assign = |message_queue| Assignment { message_queue, mode: if pops { "POP" } else { "PULL" }.into() };
    Ok(Command::success().json(&Assignments { message_queue_assignments: queues.into_iter().map(assign).collect() }))
}
