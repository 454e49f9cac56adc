//! What a producer does: sends, verdicts and recalls.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use ogive_model::message::MessageType;
use ogive_protocol::frame::MAX_FRAME_BYTES;
use ogive_protocol::recall::RecallHandle;
use ogive_service::operations::{Durability, EndTransaction, Verdict};
use prost::Message as _;

use crate::context::Context;
use crate::message;
use crate::proto::{
    self, Code, Encoding, RecallRequest, RecallResponse, SendRequest, SendResponse, SendResult, Status, StatusResponse,
    SystemProperties, Timestamp, VerdictRequest, name_of,
};
use crate::receipt::{parse_transaction_id, transaction_id};
use crate::requests::{NewMessage, Stored};
use crate::routes::Location;
use crate::status::{Result, ensure};

/// Of one send.
const MAX_MESSAGES: usize = 1024;
/// Of one send, once they are inflated. They are all in memory at once, so they may take no more than a request can.
const MAX_BODIES_BYTES: usize = MAX_FRAME_BYTES;

/// The messages of one send that go to one shard, in their order.
struct Batch {
    location: Arc<Location>,
    messages: Vec<NewMessage>,
    /// For each message, the index of its entry in the response.
    entries: Vec<usize>,
}

/// Sorts the messages of one send by shard.
#[derive(Default)]
struct Batches {
    batches: Vec<Batch>,
    bodies_bytes: usize,
}

impl Batches {
    fn add(&mut self, location: &Arc<Location>, message: NewMessage, entry: usize) {
        self.bodies_bytes += message.body.len();
        if let Some(batch) = self.batches.iter_mut().find(|batch| batch.location.shard == location.shard) {
            batch.messages.push(message);
            batch.entries.push(entry);
        } else {
            self.batches.push(Batch { location: location.clone(), messages: vec![message], entries: vec![entry] });
        }
    }

    /// Checks a message's body, and gives it as it is stored.
    fn admit_body(&self, body: Bytes, encoding: Encoding, limit_bytes: usize) -> Result<Bytes> {
        let room_bytes = MAX_BODIES_BYTES - self.bodies_bytes;
        let body = message::plain_body(body, encoding, limit_bytes.min(room_bytes))?;
        ensure!(!body.is_empty(), BodyEmpty, "message body cannot be empty");
        ensure!(
            body.len() <= limit_bytes,
            BodyTooLarge,
            "message body cannot exceed the max {limit_bytes} (maxMessageSize)"
        );
        ensure!(
            body.len() <= room_bytes,
            BodyTooLarge,
            "the bodies of one send take at most {MAX_BODIES_BYTES} bytes once they are inflated"
        );
        Ok(body)
    }
}

/// Each message has its own result. Those for one shard are handed to it together.
pub(super) async fn send(context: &Context, request: SendRequest) -> Result<SendResponse> {
    let count = request.messages.len();
    ensure!((1..=MAX_MESSAGES).contains(&count), BadRequest, "a send has 1 to {MAX_MESSAGES} messages");

    let mut entries = Vec::with_capacity(count);
    let mut batches = Batches::default();
    for (index, encoded) in request.messages.into_iter().enumerate() {
        let mut entry = SendResult::default();
        match proto::Message::decode(encoded) {
            Ok(mut message) => {
                let system = take_system_properties(&mut message);
                entry.status = prepare(context, message, &system, index, &mut batches).await.err();
                entry.message_id = system.message_id;
            }
            Err(error) => entry.status = Some(Code::BadRequest.because(error)),
        }
        entries.push(entry);
    }

    let batches = batches.batches;
    let results = join_all(batches.iter().map(|batch| context.send(&batch.location, &batch.messages))).await;
    for (batch, results) in batches.iter().zip(results) {
        assert_eq!(results.len(), batch.messages.len(), "each message has a result");
        for ((message, &index), result) in batch.messages.iter().zip(&batch.entries).zip(results) {
            #[expect(clippy::indexing_slicing, reason = "each message has an entry")]
            describe(&mut entries[index], &batch.location.shard, message.message_type, result);
        }
    }
    let status = Status::of_all(entries.iter().filter_map(|entry| entry.status.as_ref()));
    Ok(SendResponse { status: Some(status), entries })
}

fn take_system_properties(message: &mut proto::Message) -> SystemProperties {
    let mut system = message.system.take().unwrap_or_default();
    // Go and Rust send a name that was set to nothing.
    if system.message_group().is_empty() {
        system.message_group = None;
    }
    if system.lite_topic().is_empty() {
        system.lite_topic = None;
    }
    system
}

/// Checks the message whose entry has this `index`, picks its queue, and adds it to its shard's batch.
async fn prepare(
    context: &Context,
    message: proto::Message,
    system: &SystemProperties,
    index: usize,
    batches: &mut Batches,
) -> Result<()> {
    let topic = message.topic.unwrap_or_default().name;
    let route = context.route(&topic).await?;
    let properties = message::stored_properties(&topic, &message.properties, system)?;
    let max_body_bytes = context.service().node().settings().max_body_bytes;
    let body = batches.admit_body(message.body, system.encoding(), max_body_bytes)?;

    let picked = match system.message_group.as_ref().or(system.lite_topic.as_ref()) {
        Some(key) => {
            // Elsewhere it would overtake those with its key that wait at the missing shard.
            ensure!(route.is_complete, Failed, "a broker group of topic {topic} is away or has no leader");
            route.queue_for_key(key)
        }
        None => route.queue_for_turn(context.endpoint.routes.next_turn()),
    };
    let (shard, queue) = picked.ok_or_else(|| Code::Forbidden.because(format!("topic {topic} is not writable")))?;

    let message_type = message::type_of(system);
    if message_type == MessageType::Transaction {
        Box::pin(context.note_producer_topic(&topic)).await?;
    }
    let born_ms = system.born_at.map_or(0, Timestamp::to_ms);
    let create_queues = if route.topic_exists { None } else { Some(shard.write_queues) };
    let message = NewMessage { topic, message_type, properties, body, born_ms, queue, create_queues };
    batches.add(&shard.location, message, index);
    Ok(())
}

/// Fills in the entry of a message that `shard` was asked to store.
fn describe(entry: &mut SendResult, shard: &str, message_type: MessageType, result: ogive_model::Result<Stored>) {
    let stored = match check_stored(message_type, result) {
        Ok(stored) => stored,
        Err(status) => {
            entry.status = Some(status);
            return;
        }
    };
    entry.status = Some(Status::ok());
    entry.offset = stored.offset.0 as i64;
    entry.recall_handle = stored.recall_handle.unwrap_or_default();
    entry.transaction_id = match message_type {
        MessageType::Transaction => transaction_id(shard, stored.position),
        // As from Apache.
        _ => entry.message_id.clone(),
    };
}

/// Only a message that is as safe as the shard promises counts as sent.
fn check_stored(message_type: MessageType, result: ogive_model::Result<Stored>) -> Result<Stored> {
    let likely_cause = if message_type == MessageType::Delay { Code::BadDeliveryTime } else { Code::BadRequest };
    let stored = result.map_err(|error| likely_cause.if_bad_request(error))?;
    let (code, doubt) = match stored.durability {
        Durability::Safe => return Ok(stored),
        Durability::FlushTimedOut => (Code::FlushTimeout, "the disk has not confirmed it"),
        Durability::SlaveTimedOut => (Code::ReplicaTimeout, "no slave has confirmed it"),
        Durability::NoSlave => (Code::NoReplica, "no slave is connected"),
    };
    Err(code.because(format!("the message is stored, but {doubt}")))
}

pub(super) async fn end_transaction(context: &Context, request: VerdictRequest) -> Result<StatusResponse> {
    let topic = name_of(&request.topic);
    let id = &request.transaction_id;
    let Some((shard, position)) = parse_transaction_id(id) else {
        return Err(Code::BadTransaction.because(format!("{id:?} is no transaction id")));
    };
    let verdict = match request.verdict() {
        proto::Verdict::Commit => Some(Verdict::Commit),
        proto::Verdict::Rollback => Some(Verdict::Rollback),
        proto::Verdict::Undecided => None,
    };
    let ids = if request.message_id.is_empty() { Vec::new() } else { vec![request.message_id.clone()] };
    let operation = EndTransaction { position, producer_group: topic.into(), ids, verdict };

    let route = context.route(topic).await?;
    let decided = context.call(route.locate(shard)?, &operation).await;
    decided.map_err(|error| Code::BadTransaction.if_bad_request(error))?;
    Ok(StatusResponse::ok())
}

pub(super) async fn recall(context: &Context, request: RecallRequest) -> Result<RecallResponse> {
    let topic = name_of(&request.topic);
    let Some(handle) = RecallHandle::parse(&request.recall_handle) else {
        return Err(Code::BadRequest.because("the recall handle is garbled"));
    };
    let route = context.route(topic).await?;
    ensure!(handle.topic == topic, BadRequest, "the recall handle is not one of topic {topic} on this broker");
    context.call(route.locate(&handle.shard)?, &handle).await?;
    Ok(RecallResponse { status: Some(Status::ok()), message_id: handle.unique_id })
}
