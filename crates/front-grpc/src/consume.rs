//! What a consumer does: it receives messages under leases, and settles each by its receipt handle.

use std::time::Duration;

use futures_util::future::join_all;
use ogive_broker::Ticket;
use ogive_protocol::code::request;
use ogive_protocol::frame::{Command, Fields, MAX_FRAME_BYTES};
use ogive_protocol::message::Message;
use ogive_protocol::property;
use tokio::time::{Instant, sleep_until};

use super::call::{Call, Failure, frame};
use super::caller::Caller;
use super::client::Profile;
use super::status::{Code, Result, ensure};
use super::wire::{self, AckResult, AckResults, Answer, AnswerWithText, Received, Status, Time};
use super::{lite, message};

pub(super) const MAX_BATCH: i32 = 32;
pub(super) const HOLD: Duration = Duration::from_secs(20);
const MAX_HOLD: Duration = Duration::from_secs(60);
/// An empty answer leaves this long before the client's deadline.
const MARGIN: Duration = Duration::from_millis(500);
/// How often a receive looks again for a topic that does not exist yet, or at its client's lite topics.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// Told to a push consumer, whose leases are renewed.
const RENEWED_MS: i64 = 60_000;
const MAX_ACKS: usize = 1024;
/// How many of a client's receives can be repeated by their attempt ids.
const MAX_ATTEMPTS: usize = 64;
/// Of an attempt id or a message id that is kept. SDKs make them about as long as a UUID.
const MAX_ID_BYTES: usize = 256;
/// How many handles are kept for a client. C++ holds 1,024 messages of an assignment.
const MAX_HANDLES: usize = 4096;

impl Profile {
    fn keep_handle(&mut self, message_id: &str, handle: &str) {
        self.drop_handle(message_id);
        if let Some(handles) = &mut self.handles
            && message_id.len() <= MAX_ID_BYTES
        {
            if handles.len() == MAX_HANDLES {
                handles.pop_front();
            }
            handles.push_back((message_id.into(), handle.into()));
        }
    }

    fn kept_handle(&self, message_id: &str) -> Option<String> {
        self.handles.as_ref()?.iter().find(|(id, _)| id == message_id).map(|(_, handle)| handle.clone())
    }

    fn drop_handle(&mut self, message_id: &str) {
        if let Some(handles) = &mut self.handles {
            handles.retain(|(id, _)| id != message_id);
        }
    }
}

/// What a receipt handle stands for.
#[derive(Clone)]
pub(super) struct Receipt {
    broker: String,
    ticket: Ticket,
}

/// A group's consumption of a topic.
#[derive(Clone, Copy)]
struct Reader<'a> {
    caller: &'a Caller,
    group: &'a str,
    topic: &'a str,
}

impl<'a> Reader<'a> {
    fn new(caller: &'a Caller, group: &'a Option<wire::Resource>, topic: &'a Option<wire::Resource>) -> Self {
        Self { caller, group: wire::name(group), topic: wire::name(topic) }
    }

    /// The checksum ties it to its group and topic. Whether its lease runs is for the broker to say.
    fn handle(self, Receipt { broker, ticket }: &Receipt) -> String {
        let text = format!("{} {} {} {broker}", ticket.queue, ticket.offset, ticket.stamp_ms);
        format!("{:x} {text}", self.seal(&text))
    }

    fn seal(self, text: &str) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        [self.group, " ", self.topic, " ", text].iter().for_each(|part| hasher.update(part.as_bytes()));
        hasher.finalize()
    }

    fn receipt(self, handle: &str) -> Result<Receipt> {
        let parse = || {
            let is_sealed = |(seal, text): &(&str, &str)| u32::from_str_radix(seal, 16) == Ok(self.seal(text));
            let mut parts = handle.split_once(' ').filter(is_sealed)?.1.splitn(4, ' ');
            let (queue, offset, stamp_ms) =
                (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Receipt { broker: parts.next()?.into(), ticket: Ticket { queue, offset, stamp_ms } })
        };
        let foreign = || {
            Code::BadHandle
                .because(format!("this is no receipt handle of group {} for topic {}", self.group, self.topic))
        };
        parse().ok_or_else(foreign)
    }

    /// A request about one delivery.
    fn about(self, code: i32, receipt: &Receipt) -> Command {
        let (Ticket { queue, offset, stamp_ms }, mut request) = (receipt.ticket, Command::new(code));
        request.header.fields = Fields::with_capacity(8, 128 + self.group.len() + self.topic.len());
        let request = request.field("consumerGroup", self.group).field("topic", self.topic).field("queueId", queue);
        request.field("offset", offset).field("extraInfo", format!("0 {stamp_ms}"))
    }

    async fn settle(self, receipt: &Receipt, request: Command) -> Result<Command> {
        self.caller.call(self.caller.layout(self.topic).await?.place(&receipt.broker)?, request, Duration::ZERO).await
    }

    /// Has messages that never reached the client return at once, as the same attempt. Failing that, their leases end.
    async fn release(self, receipts: &[Receipt]) {
        let release = |receipt| {
            let change = self.about(request::CHANGE_INVISIBLE_TIME, receipt);
            self.settle(receipt, change.field("invisibleTime", 0).field("suspend", true))
        };
        join_all(receipts.iter().map(release)).await;
    }

    /// The broker that has answered, and its answer.
    async fn pop(self, request: &wire::Receive, invisible_ms: i64, deadline: Instant) -> Result<(String, Command)> {
        let (caller, filter) = (self.caller, request.filter.clone().unwrap_or_default());
        ensure!(request.batch_size > 0, BadRequest, "a receive takes at least one message");
        caller.reads(self.group, self.topic, &filter).await?;
        let mut pop = Command::new(request::POP).field("consumerGroup", self.group).field("topic", self.topic);
        pop = pop.field("expType", filter.dialect()).field("exp", &filter.expression);
        pop = pop.field("maxMsgNums", request.batch_size.min(MAX_BATCH)).field("invisibleTime", invisible_ms);
        pop = pop.field("renew", request.auto_renew);
        let asked = request.queue.as_ref().and_then(|queue| queue.broker.as_ref()).map_or("", |broker| &broker.name);
        let mut is_new_topic = false;
        loop {
            let layout = caller.layout(self.topic).await?;
            let place =
                layout.place(asked).or_else(|status| layout.parts.first().map(|part| &part.place).ok_or(status))?;
            let lite_topics = caller.client.profile.lock().lite_topics.as_ref().map(lite::lines);
            let until = if lite_topics.is_some() || layout.is_future {
                deadline.min(Instant::now() + LOOK_AGAIN)
            } else {
                deadline
            };
            let hold = until.saturating_duration_since(Instant::now());
            let pop =
                pop.clone().field("pollTime", hold.as_millis() as u64).field("initMode", i32::from(!is_new_topic));
            match caller.call(place, pop.body(lite_topics.unwrap_or_default()), hold).await {
                Ok(answer) => return Ok((place.name.clone(), answer)),
                Err(status) if status.is(Code::NoTopic) && layout.is_future => is_new_topic = true,
                Err(status) if status.is(Code::NoMessage) => {}
                Err(status) => return Err(status.or_exactly(Code::BadInvisibleTime)),
            }
            ensure!(until < deadline && caller.may_wait(), NoMessage, "no new message");
            sleep_until(until).await;
        }
    }

    /// Adds the frames of a receive's messages, and returns their receipts.
    async fn receive(self, request: &wire::Receive, deadline: Instant, frames: &mut Vec<u8>) -> Result<Vec<Receipt>> {
        // The answer to an attempt that is repeated was lost.
        let lost = {
            let attempts = &mut self.caller.client.profile.lock().attempts;
            attempts.iter().position(|(id, _)| *id == request.attempt_id).and_then(|at| attempts.remove(at))
        };
        self.release(&lost.unwrap_or_default().1).await;
        let invisible_ms =
            if request.auto_renew { RENEWED_MS } else { request.invisible.as_ref().map_or(0, Time::millis) };
        let (broker, answer) = self.pop(request, invisible_ms, deadline).await?;
        let (stamp_ms, mut rest) = (answer.header.fields.required("popTime")?, &answer.body[..]);
        let (mut receipts, mut left_out) = (Vec::new(), Vec::new());
        frames.reserve(rest.len() + rest.len() / 8 + 1024);
        frame(&Received { status: Status::ok(), ..Received::default() }, frames);
        while let Ok(stored) = Message::decode(&mut rest) {
            let ticket = Ticket { queue: stored.stamp.queue, offset: stored.stamp.offset, stamp_ms };
            let receipt = Receipt { broker: broker.clone(), ticket };
            // Compressed bodies can grow beyond any limit, and a lite topic may have been given up during the pop.
            if frames.len() > MAX_FRAME_BYTES
                || !self.caller.client.profile.lock().wants(stored.property(property::LITE_TOPIC))
            {
                left_out.push(receipt);
                continue;
            }
            let mut message = message::deliver(&stored, self.caller.client.sdk);
            let system = message.system.get_or_insert_default();
            let handle = self.handle(&receipt);
            self.caller.client.profile.lock().keep_handle(&system.message_id, &handle);
            system.receipt_handle = Some(handle);
            system.invisible = Some(Time::of(invisible_ms));
            frame(&Received { message: Some(message), ..Received::default() }, frames);
            receipts.push(receipt);
        }
        self.release(&left_out).await;
        Ok(receipts)
    }
}

pub(super) async fn receive(caller: &Caller, call: &mut Call) -> std::result::Result<(), Failure> {
    let request: wire::Receive = call.request().await?;
    let reader = Reader::new(caller, &request.group, request.queue.as_ref().map_or(&None, |queue| &queue.topic));
    if request.auto_renew {
        caller.client.profile.lock().renews = true;
    }
    let hold = request.hold.clone().or_else(|| caller.client.profile.lock().hold.clone());
    let hold = hold.map_or(HOLD, |hold| Duration::from_millis(hold.millis().max(0) as u64));
    let hold = hold.min(call.timeout.map_or(MAX_HOLD, |timeout| timeout.saturating_sub(MARGIN))).min(MAX_HOLD);
    let mut frames = Vec::new();
    let received = {
        let mut receive = std::pin::pin!(reader.receive(&request, Instant::now() + hold, &mut frames));
        tokio::select! {
            biased;
            received = &mut receive => received,
            // The broker may still lease messages to it. They are released below, when they cannot be written.
            () = call.cut_off() => {
                caller.note_cut_off();
                receive.await
            }
        }
    };
    let receipts = received.unwrap_or_else(|status| {
        frame(&Received { status: Some(status), ..Received::default() }, &mut frames);
        Vec::new()
    });
    let delivered = Some(Time::of(caller.connection.endpoint.gateway.broker.now_ms()));
    frame(&Received { delivered, ..Received::default() }, &mut frames);
    let written = call.write(frames).await;
    if written.is_err() {
        caller.note_cut_off();
        reader.release(&receipts).await;
    } else if (1..=MAX_ID_BYTES).contains(&request.attempt_id.len()) && !receipts.is_empty() {
        let attempts = &mut caller.client.profile.lock().attempts;
        attempts.truncate(MAX_ATTEMPTS - 1);
        attempts.push_front((request.attempt_id, receipts));
    }
    written
}

pub(super) async fn acknowledge(caller: &Caller, request: wire::Acks) -> Result<AckResults> {
    ensure!(request.entries.len() <= MAX_ACKS, BadRequest, "one call acknowledges at most {MAX_ACKS} messages");
    let reader = Reader::new(caller, &request.group, &request.topic);
    let settled = request.entries.iter().map(|entry| async {
        let receipt = reader.receipt(&entry.handle)?;
        reader.settle(&receipt, reader.about(request::ACKNOWLEDGE, &receipt)).await?;
        caller.client.profile.lock().drop_handle(&entry.message_id);
        Result::Ok(())
    });
    let entries = join_all(settled).await.into_iter().zip(request.entries);
    let entries = Vec::from_iter(entries.map(|(settled, wire::Ack { message_id, handle })| AckResult {
        message_id,
        handle,
        status: settled.err().or_else(Status::ok),
    }));
    Ok(AckResults { status: Status::of_all(entries.iter().flat_map(|entry| &entry.status)), entries })
}

/// SDKs take the handle from the answer even if it is a refusal.
pub(super) async fn change_invisible_time(caller: &Caller, request: wire::ChangeInvisible) -> Result<AnswerWithText> {
    let reader = Reader::new(caller, &request.group, &request.topic);
    let changed: Result<String> = async {
        let (mut receipt, invisible_ms) =
            (reader.receipt(&request.handle)?, request.invisible.as_ref().map_or(0, Time::millis));
        let change = reader.about(request::CHANGE_INVISIBLE_TIME, &receipt).field("invisibleTime", invisible_ms);
        let answer = reader.settle(&receipt, change.field("suspend", request.suspend)).await?;
        receipt.ticket.stamp_ms = answer.header.fields.required("popTime")?;
        Ok(reader.handle(&receipt))
    }
    .await;
    Ok(match changed {
        Ok(text) => AnswerWithText { status: Status::ok(), text },
        Err(status) => AnswerWithText { status: Some(status.or_exactly(Code::BadInvisibleTime)), text: request.handle },
    })
}

pub(super) async fn bury(caller: &Caller, request: wire::Bury) -> Result<Answer> {
    let reader = Reader::new(caller, &request.group, &request.topic);
    let kept = caller.client.profile.lock().kept_handle(&request.message_id).filter(|_| request.handle.is_empty());
    let receipt = reader.receipt(kept.as_ref().unwrap_or(&request.handle))?;
    reader.settle(&receipt, reader.about(request::BURY, &receipt)).await?;
    caller.client.profile.lock().drop_handle(&request.message_id);
    Ok(Answer { status: Status::ok() })
}
