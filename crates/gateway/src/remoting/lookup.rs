//! Finding offsets and messages.

use ogive_broker::{Boundary, Cause, Key, Result};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use super::{Answer, Context};

pub(super) async fn bound(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let bounds = context.broker.bounds(fields.text("topic")?, fields.required("queueId")?);
    Ok(Command::success()
        .field("offset", if request.header.code == request::MIN_OFFSET { bounds.start } else { bounds.end }))
}

pub(super) async fn offset_by_time(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let (topic, queue, time_ms) = (fields.text("topic")?, fields.required("queueId")?, fields.required("timestamp")?);
    let upper = fields.get("boundaryType").is_some_and(|boundary| boundary.eq_ignore_ascii_case("UPPER"));
    let boundary = if upper { Boundary::Upper } else { Boundary::Lower };
    Ok(Command::success()
        .field("offset", context.broker.offset_by_time(&context.client, topic, queue, time_ms, boundary).await?))
}

pub(super) async fn earliest_time(context: &Context, request: &Command) -> Answer {
    let (fields, broker) = (&request.header.fields, &context.broker);
    let (topic, queue) = (fields.text("topic")?, fields.required("queueId")?);
    let time_ms = broker.stored_ms(&context.client, topic, queue, broker.bounds(topic, queue).start).await?;
    Ok(Command::success().field("timestamp", time_ms.unwrap_or(-1)))
}

pub(super) async fn message_at(context: &Context, position: u64) -> Result<Vec<u8>> {
    let message = context.broker.message_at(&context.client, position).await?;
    message.ok_or_else(|| Cause::Failed.because(format!("no message is stored at position {position}")))
}

pub(super) async fn by_position(context: &Context, request: &Command) -> Answer {
    Ok(Command::success().body(message_at(context, request.header.fields.required("offset")?).await?))
}

pub(super) async fn by_key(context: &Context, request: &Command) -> Answer {
    let (fields, broker) = (&request.header.fields, &context.broker);
    let (topic, text) = (fields.text("topic")?, fields.text("key")?);
    let key = match (fields.optional("_UNIQUE_KEY_QUERY")?, fields.get("indexType")) {
        (Some(true), _) | (_, Some("U")) => Key::UniqueId(text.into()),
        (_, Some("K") | None) => Key::Either(text.into()),
        (_, Some(other)) => {
            return Ok(Command::new(reply::NOT_SUPPORTED).remark(format!("index type {other} is not supported")));
        }
    };
    // For a unique id, clients guess the times from the id, and guess wrong in a new month or another time zone.
    let guessed = matches!(key, Key::UniqueId(_)) && fields.required::<i64>("endTimestamp")? == i64::MAX;
    let times_ms = if guessed { 0 } else { fields.required("beginTimestamp")? }..=fields.required("endTimestamp")?;
    let messages = broker.find(&context.client, topic, key, times_ms, fields.required("maxNum")?).await?;
    let answer = match messages.is_empty() {
        true => Command::new(reply::NOT_FOUND).remark(format!("topic {topic} has no message with the key {text}")),
        false => Command::success().body(messages),
    };
    Ok(answer.field("indexLastUpdateTimestamp", broker.now_ms()).field("indexLastUpdatePhyoffset", broker.committed()))
}
