//! What a producer does: sends, verdicts and recalls.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ogive_protocol::code::request;
use ogive_protocol::frame::{Command, Fields};
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::system_flag;
use ogive_protocol::name;

use super::caller::Caller;
use super::message;
use super::status::{Code, Result, ensure};
use super::wire::{self, Answer, AnswerWithText, SendResult, SendResults, Status, Time};

const MAX_MESSAGES: usize = 1024;

pub(super) async fn send(caller: &Caller, request: wire::SendRequest) -> Result<SendResults> {
    ensure!(
        (1..=MAX_MESSAGES).contains(&request.messages.len()),
        BadRequest,
        "a send has 1 to {MAX_MESSAGES} messages"
    );
    let mut entries = Vec::with_capacity(request.messages.len());
    for encoded in request.messages {
        let mut message: wire::Message = match prost::Message::decode(encoded) {
            Ok(message) => message,
            Err(error) => {
                entries.push(SendResult { status: Some(Code::BadRequest.because(error)), ..SendResult::default() });
                continue;
            }
        };
        let mut system = message.system.take().unwrap_or_default();
        // Go and Rust send a name that was set to nothing.
        system.message_group.take_if(|name| name.is_empty());
        system.lite_topic.take_if(|name| name.is_empty());
        let sent = send_one(caller, &message, &system).await;
        let sent = sent.unwrap_or_else(|status| SendResult { status: Some(status), ..SendResult::default() });
        entries.push(SendResult { message_id: system.message_id, ..sent });
    }
    Ok(SendResults { status: Status::of_all(entries.iter().flat_map(|entry| &entry.status)), entries })
}

async fn send_one(caller: &Caller, message: &wire::Message, system: &wire::System) -> Result<SendResult> {
    let (topic, kind) = (wire::name(&message.topic), message::type_of(system));
    let layout = caller.layout(topic).await?;
    ensure!(
        layout.accepted_types.contains(&kind),
        WrongType,
        "TopicMessageType validate failed, the expected type is {}, but actual type is {} (message.type of topic {topic})",
        layout.accepted_types.first().map_or("", |only| wire::type_name(*only)),
        wire::type_name(kind)
    );
    let properties = message::properties(topic, message, system)?;
    let body = message::body(message, system, caller.connection.endpoint.gateway.broker.settings().max_body_bytes)?;
    let lane = system.message_group.as_deref().or(system.lite_topic.as_deref());
    // Elsewhere it would overtake those of its lane that wait at the missing broker.
    ensure!(lane.is_none() || layout.is_whole, Failed, "a broker of topic {topic} has no leader");
    let picked = caller.connection.endpoint.layouts.pick(&layout, lane);
    let (part, queue) = picked.ok_or_else(|| Code::Forbidden.because(format!("topic {topic} is not writable")))?;
    if kind == wire::TRANSACTION {
        Box::pin(caller.sends_to(topic)).await?;
    }
    let mut send = Command::new(request::SEND_V2);
    send.header.fields = Fields::with_capacity(6, 64 + topic.len() + properties.len());
    send = send
        .field("b", topic)
        .field("e", queue)
        .field("g", system.born.as_ref().map_or(0, Time::millis))
        .field("i", properties);
    if layout.is_future {
        send = send.field("c", name::TEMPLATE_TOPIC).field("d", part.writable);
    }
    let answer = caller.call(&part.place, send.body(body), Duration::ZERO).await;
    let exactly = if kind == wire::DELAY { Code::BadDeliveryTime } else { Code::BadRequest };
    let fields = answer.map_err(|status| status.or_exactly(exactly))?.header.fields;
    let half = (kind == wire::TRANSACTION).then(|| fields.required::<OffsetId>("msgId")).transpose()?;
    Ok(SendResult {
        status: Status::ok(),
        message_id: String::new(),
        transaction_id: match half {
            Some(half) => transaction_id(&part.place.name, half.position),
            // As from Apache.
            None => system.message_id.clone(),
        },
        offset: fields.required("queueOffset")?,
        recall_handle: fields.get("recallHandle").unwrap_or_default().into(),
    })
}

/// All that a verdict needs to find its half message, whichever endpoint it comes to.
pub(super) fn transaction_id(broker: &str, position: u64) -> String {
    format!("{position}@{broker}")
}

pub(super) async fn end_transaction(caller: &Caller, verdict: wire::Verdict) -> Result<Answer> {
    let (topic, id) = (wire::name(&verdict.topic), &verdict.transaction_id);
    let (position, broker) =
        id.split_once('@').ok_or_else(|| Code::BadTransaction.because(format!("{id:?} is no transaction id")))?;
    let resolution = match verdict.resolution {
        1 => system_flag::COMMITTED,
        2 => system_flag::ROLLED_BACK,
        _ => 0,
    };
    let end = Command::new(request::END_TRANSACTION).field("topic", topic).field("producerGroup", topic);
    let end = end
        .field("commitLogOffset", position)
        .field("commitOrRollback", resolution)
        .field("msgId", &verdict.message_id);
    let answer = caller.call(caller.layout(topic).await?.place(broker)?, end, Duration::ZERO).await;
    answer.map(|_| Answer { status: Status::ok() }).map_err(|status| status.or_exactly(Code::BadTransaction))
}

pub(super) async fn recall(caller: &Caller, recall: wire::Recall) -> Result<AnswerWithText> {
    let (topic, handle) = (wire::name(&recall.topic), URL_SAFE_NO_PAD.decode(recall.handle.trim_end_matches('=')));
    let broker = handle.as_ref().ok().and_then(|handle| str::from_utf8(handle).ok()?.split(' ').nth(2));
    let broker = broker.ok_or_else(|| Code::BadRequest.because("the recall handle is garbled"))?;
    let request = Command::new(request::RECALL).field("topic", topic).field("recallHandle", &recall.handle);
    let answer = caller.call(caller.layout(topic).await?.place(broker)?, request, Duration::ZERO).await?;
    Ok(AnswerWithText { status: Status::ok(), text: answer.header.fields.text("msgId")?.into() })
}
