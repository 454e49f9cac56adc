//! What becomes of a message after it was sent: a retry, a verdict, or a recall.

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};
use ogive_broker::{Cause, Verdict};
use ogive_protocol::frame::Command;
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::system_flag;

use super::{Answer, Context};

pub(super) async fn send_back(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let (group, position, level) = (fields.text("group")?, fields.required("offset")?, fields.required("delayLevel")?);
    context.broker.retry(&context.client, group, position, level, fields.optional("maxReconsumeTimes")?).await?;
    Ok(Command::success())
}

pub(super) async fn end_transaction(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let verdict = match fields.required("commitOrRollback")? {
        system_flag::COMMITTED => Verdict::Commit,
        system_flag::ROLLED_BACK => Verdict::Rollback,
        0 => return Ok(Command::success()),
        other => return Err(Cause::Invalid.because(format!("commitOrRollback is {other}, not 0, 8 or 12"))),
    };
    let ids: Vec<&str> = ["msgId", "transactionId"].iter().filter_map(|name| fields.get(name)).collect();
    let (position, group) = (fields.required("commitLogOffset")?, fields.text("producerGroup")?);
    context.broker.decide(&context.client, position, group, &ids, verdict).await?;
    Ok(Command::success())
}

pub(super) async fn resume_checks(context: &Context, request: &Command) -> Answer {
    let id: OffsetId = request.header.fields.required("msgId")?;
    context.broker.resume_checks(&context.client, id.position).await?;
    Ok(Command::success())
}

/// Clients read the broker's name out of it, so its form is Apache's.
pub(super) fn recall_handle(topic: &str, broker: &str, due_ms: i64, unique_id: &str) -> String {
    URL_SAFE.encode(format!("v1 {topic} {broker} {due_ms} {unique_id}"))
}

pub(super) async fn recall(context: &Context, request: &Command) -> Answer {
    let (fields, broker) = (&request.header.fields, &context.broker);
    let topic = fields.text("topic")?;
    let handle = URL_SAFE_NO_PAD.decode(fields.text("recallHandle")?.trim_end_matches('=')).unwrap_or_default();
    let start = format!("v1 {topic} {} ", broker.settings().name);
    let parts = str::from_utf8(&handle).ok().and_then(|handle| handle.strip_prefix(&start)?.split_once(' '));
    let foreign = || Cause::TooLate.because(format!("the recall handle is not one of topic {topic} on this broker"));
    let (_due_ms, unique_id) = parts.ok_or_else(foreign)?;
    broker.recall(&context.client, topic, unique_id).await?;
    Ok(Command::success().field("msgId", unique_id))
}
