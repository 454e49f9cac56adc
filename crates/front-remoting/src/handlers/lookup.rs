//! Finding offsets and messages.

use ogive_model::{ErrorKind, Offset, Result};
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;
use ogive_service::operations::{
    Boundary, FindMessagesByKey, FindOffsetByTime, Found, GetEarliestTime, GetQueueEnd, GetQueueStart, Key,
    ReadMessageAt,
};

use crate::request::Request;

fn offset(offset: Offset) -> Command {
    Command::success().field("offset", offset)
}

pub(super) fn queue_start(request: &mut Request<'_>) -> Result<()> {
    request.call(GetQueueStart { topic: request.text("topic")?, queue: request.required("queueId")? }, offset)
}

pub(super) fn queue_end(request: &mut Request<'_>) -> Result<()> {
    request.call(GetQueueEnd { topic: request.text("topic")?, queue: request.required("queueId")? }, offset)
}

pub(super) fn offset_by_time(request: &mut Request<'_>) -> Result<()> {
    let is_upper = request.get("boundaryType").is_some_and(|boundary| boundary.eq_ignore_ascii_case("UPPER"));
    let find = FindOffsetByTime {
        topic: request.text("topic")?,
        queue: request.required("queueId")?,
        time_ms: request.required("timestamp")?,
        boundary: if is_upper { Boundary::Upper } else { Boundary::Lower },
    };
    request.call(find, offset)
}

pub(super) fn earliest_time(request: &mut Request<'_>) -> Result<()> {
    let get = GetEarliestTime { topic: request.text("topic")?, queue: request.required("queueId")? };
    request.call(get, |time_ms| Command::success().field("timestamp", time_ms.unwrap_or(-1)))
}

pub(super) fn by_position(request: &mut Request<'_>) -> Result<()> {
    request.call(ReadMessageAt { position: request.required("offset")? }, |message| Command::success().body(message))
}

pub(super) fn by_key(request: &mut Request<'_>) -> Result<()> {
    let topic = request.text("topic")?;
    let text = request.text("key")?;
    let is_unique_id = match request.get("indexType") {
        _ if request.flag("_UNIQUE_KEY_QUERY")? => true,
        Some("U") => true,
        Some("K") | None => false,
        Some(other) => return Err(ErrorKind::Unsupported.because(format!("index type {other} is not supported"))),
    };
    let until_ms = request.required("endTimestamp")?;
    // For a unique id, clients guess the times from the id, and guess wrong in a new month or another time zone.
    let is_guessed = is_unique_id && until_ms == i64::MAX;
    let since_ms = if is_guessed { 0 } else { request.required("beginTimestamp")? };
    let find = FindMessagesByKey {
        topic: topic.clone(),
        key: if is_unique_id { Key::UniqueId(text.clone()) } else { Key::Either(text.clone()) },
        times_ms: since_ms..=until_ms,
        max_messages: request.required("maxNum")?,
    };

    let now_ms = request.client.service().now_ms();
    request.call(find, move |Found { messages, searched_until }| {
        let reply = if messages.is_empty() {
            Command::new(reply::NOT_FOUND).remark(format!("topic {topic} has no message with the key {text}"))
        } else {
            Command::success().body(messages)
        };
        reply.field("indexLastUpdateTimestamp", now_ms).field("indexLastUpdatePhyoffset", searched_until)
    })
}
