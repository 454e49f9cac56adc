//! Where a group stands in a topic: in time, and by the offsets that its members hold in their memory.

use std::time::Duration;

use futures_util::future::join_all;
use ogive_broker::{Cause, Member, Resource, Result, Viewer};
use ogive_protocol::body::{MemberOffsets, OwnOffsets, TimeSpan, TimeSpans};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::{Answer, Context, link};

/// How long members have to answer. Apache's tools wait 5 s for the whole.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(3);

async fn time_span(context: &Context, group: &str, topic: &str, queue: u32) -> Result<TimeSpan> {
    let broker = &context.broker;
    let bounds = broker.bounds(topic, queue);
    let stored_ms = async |offset: Option<u64>| match offset.filter(|offset| bounds.contains(offset)) {
        Some(offset) => broker.stored_ms(&context.client, topic, queue, offset).await,
        None => Ok(None),
    };
    let next = broker.committed_offset(group, topic, queue).unwrap_or(0).max(bounds.start).min(bounds.end);
    let first_ms = stored_ms(Some(bounds.start)).await?;
    let last_ms = stored_ms(bounds.end.checked_sub(1)).await?;
    let consumed_ms = stored_ms(next.checked_sub(1)).await?;
    let next_ms = stored_ms(Some(next)).await?;
    Ok(TimeSpan {
        message_queue: context.queue(topic, queue),
        min_time_stamp: first_ms.unwrap_or(-1),
        max_time_stamp: last_ms.unwrap_or(-1),
        consume_time_stamp: consumed_ms.or(first_ms).unwrap_or(-1),
        delay_time: next_ms.map_or(0, |next_ms| broker.now_ms().saturating_sub(next_ms).max(0)),
    })
}

pub(super) async fn time_spans(context: &Context, request: &Command) -> Answer {
    let group = request.header.fields.text("group")?;
    let topic = request.header.fields.text("topic")?;
    let mut spans = TimeSpans::default();
    for queue in 0..context.broker.topic(topic)?.queue_count() {
        spans.consume_time_span_set.push(time_span(context, group, topic, queue).await?);
    }
    Ok(Command::success().json(&spans))
}

async fn ask_for_offsets(member: &Member, question: &Command) -> Result<OwnOffsets> {
    let answer = link::call(&member.client, question, MEMBER_TIMEOUT).await?;
    if answer.header.code != reply::SUCCESS {
        let id = &member.client_id;
        return Err(Cause::Failed.because(format!("consumer {id} answered with code {}", answer.header.code)));
    }
    Ok(json::from_slice(&answer.body)?)
}

/// Asks the member that `clientAddr` names, or all. One that does not answer is left out, as the remark says.
pub(super) async fn member_offsets(context: &Context, request: &Command, viewer: &Viewer) -> Answer {
    let fields = &request.header.fields;
    let group = fields.text("group")?;
    let only = fields.get("clientAddr").filter(|id| !id.trim().is_empty());
    let mut members = context.broker.consumers(group);
    members.retain(|member| only.is_none_or(|only| only == member.client_id));

    let question = Command::new(request::OWN_OFFSETS).field("topic", fields.text("topic")?).field("group", group);
    let answers = join_all(members.iter().map(|member| ask_for_offsets(member, &question))).await;
    let mut offsets = MemberOffsets::default();
    let mut failure = Cause::Failed.because(match only {
        Some(id) => format!("consumer {id} of group {group} is not online"),
        None => format!("no consumer of group {group} is online"),
    });
    let asked = members.len();
    for (member, answer) in members.into_iter().zip(answers) {
        match answer {
            Ok(OwnOffsets { message_queue_table: mut own }) => {
                own.0.retain(|queue, _| viewer.knows(Resource::Topic(&queue.topic)));
                offsets.consumer_table.insert(member.client_id, own);
            }
            Err(refusal) => failure = refusal,
        }
    }
    let answer = Command::success().json(&offsets);
    match offsets.consumer_table.len() {
        0 => Err(failure),
        answered if answered < asked => Ok(answer.remark(format!("only {answered} of {asked} members: {failure}"))),
        _ => Ok(answer),
    }
}
