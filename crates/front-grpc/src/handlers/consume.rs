//! A consumer's receive, which takes messages under leases.

use std::pin::pin;
use std::time::Duration;

use ogive_model::ErrorKind;
use ogive_model::message::{Message, property};
use ogive_protocol::frame::MAX_FRAME_BYTES;
use ogive_service::operations::ReceiptHandle;
use tokio::time::{Instant, sleep_until};

use super::Outcome;
use super::leases::{Consumer, invisible_time};
use crate::context::Context;
use crate::http2::{Call, push_frame};
use crate::message;
use crate::proto::receive_response::Part;
use crate::proto::{Code, Filter, ReceiveRequest, ReceiveResponse, Status, Timestamp};
use crate::receipt::Delivery;
use crate::requests::{Leased, Receive};
use crate::status::{Result, ensure};

/// Of one receive.
pub(super) const MAX_MESSAGES: i32 = 32;
pub(super) const DEFAULT_HOLD: Duration = Duration::from_secs(20);
const MAX_HOLD: Duration = Duration::from_secs(60);
/// An empty answer leaves this long before the client's deadline.
const DEADLINE_MARGIN: Duration = Duration::from_millis(500);
/// How often a receive looks again for a topic that does not exist yet, or at its client's lite topics.
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// The invisible time that a push consumer is told of, whose leases are renewed.
const RENEWED_INVISIBLE: Duration = Duration::from_secs(60);

/// A receive's answer, as far as it has been encoded.
#[derive(Default)]
struct Answer {
    frames: Vec<u8>,
    /// Of the messages among the frames.
    deliveries: Vec<Delivery>,
}

impl Answer {
    fn push(&mut self, part: Part) {
        push_frame(&mut self.frames, &ReceiveResponse { part: Some(part) });
    }
}

pub(super) async fn receive(context: &Context, call: &mut Call) -> Outcome {
    let request: ReceiveRequest = call.request().await?;
    let topic = request.queue.as_ref().map_or(&None, |queue| &queue.topic);
    let consumer = Consumer::new(context, &request.group, topic);
    if request.renew {
        context.client.profile().renews = true;
    }
    let deadline = Instant::now() + hold_of(context, &request, call.timeout);

    let received = {
        let mut receiving = pin!(receive_messages(consumer, &request, deadline));
        tokio::select! {
            biased;
            received = &mut receiving => received,
            // The shard may still lease messages to it. They are released below, when they cannot be written.
            () = call.cut_off() => {
                context.note_cut_off();
                receiving.await
            }
        }
    };
    let code = received.as_ref().map_or_else(Status::code, |_| Code::Ok);
    let mut answer = received.unwrap_or_else(|status| {
        let mut answer = Answer::default();
        answer.push(Part::Status(status));
        answer
    });
    answer.push(Part::DeliveredAt(Timestamp::from_ms(context.service().now_ms())));

    if let Err(failure) = call.write_frames(answer.frames).await {
        context.note_cut_off();
        consumer.release(&answer.deliveries).await;
        return Err(failure);
    }
    context.client.profile().keep_attempt(request.attempt_id, answer.deliveries);
    Ok(code)
}

/// How long a receive may wait, whose client gives up after `call_timeout`.
fn hold_of(context: &Context, request: &ReceiveRequest, call_timeout: Option<Duration>) -> Duration {
    let asked = match request.hold {
        Some(hold) => hold.to_std().unwrap_or(Duration::ZERO),
        None => context.client.profile().hold.unwrap_or(DEFAULT_HOLD),
    };
    let before_deadline = call_timeout.map_or(MAX_HOLD, |timeout| timeout.saturating_sub(DEADLINE_MARGIN));
    asked.min(before_deadline).min(MAX_HOLD)
}

async fn receive_messages(consumer: Consumer<'_>, request: &ReceiveRequest, deadline: Instant) -> Result<Answer> {
    // The answer to an attempt that is repeated was lost.
    let lost = consumer.context.client.profile().take_attempt(&request.attempt_id);
    if let Some(lost) = lost {
        consumer.release(&lost).await;
    }

    ensure!(request.max_messages > 0, BadRequest, "a receive takes at least one message");
    let all_messages = Filter::default();
    let filter = request.filter.as_ref().unwrap_or(&all_messages);
    consumer.context.note_subscription(consumer.group, consumer.topic, filter).await?;
    let invisible = if request.renew { RENEWED_INVISIBLE } else { invisible_time(request.invisible)? };
    let pop = Receive {
        group: consumer.group,
        topic: consumer.topic,
        dialect: filter.dialect(),
        expression: &filter.expression,
        max_messages: request.max_messages.min(MAX_MESSAGES) as u32,
        invisible,
        renew: request.renew,
        hold: Duration::ZERO,
        from_start: false,
        lite_topics: Vec::new(),
    };
    let asked_shard = request.queue.as_ref().and_then(|queue| queue.shard.as_ref()).map_or("", |shard| &shard.name);
    let (shard, leased) = wait_for_messages(consumer.context, pop, asked_shard, deadline).await?;

    let (answer, left_out) = encode(consumer, &shard, &leased, invisible);
    consumer.release(&left_out).await;
    Ok(answer)
}

/// Pops until there are messages, or the deadline has come. Gives the shard that has leased them, too.
async fn wait_for_messages(
    context: &Context,
    mut pop: Receive<'_>,
    asked_shard: &str,
    deadline: Instant,
) -> Result<(String, Leased)> {
    loop {
        let route = context.route(pop.topic).await?;
        let location = route.find(asked_shard).unwrap_or(route.first_location());
        let mut must_poll = !route.topic_exists;
        if let Some(lite_topics) = context.client.profile().lite_topics() {
            pop.lite_topics = lite_topics.iter().cloned().collect();
            must_poll = true;
        }
        let until = if must_poll { deadline.min(Instant::now() + POLL_PERIOD) } else { deadline };
        pop.hold = until.saturating_duration_since(Instant::now());

        match context.receive(location, &pop).await {
            Ok(leased) if leased.messages.is_empty() => {}
            Ok(leased) => return Ok((location.shard.clone(), leased)),
            // The consumer was there before the topic, so it must get all of it.
            Err(error) if error.kind == ErrorKind::NoTopic && !route.topic_exists => pop.from_start = true,
            Err(error) => return Err(Code::BadInvisibleTime.if_bad_request(error)),
        }
        ensure!(until < deadline && context.may_wait(), NoMessage, "no new message");
        sleep_until(until).await;
    }
}

/// Encodes the status and the messages. It also gives the deliveries that the client must not get.
fn encode(consumer: Consumer<'_>, shard: &str, leased: &Leased, invisible: Duration) -> (Answer, Vec<Delivery>) {
    let client = &consumer.context.client;
    let mut rest = &leased.messages[..];
    let mut answer = Answer::default();
    let mut left_out = Vec::new();
    answer.frames.reserve(rest.len() + rest.len() / 8 + 1024);
    answer.push(Part::Status(Status::ok()));

    while !rest.is_empty() {
        let stored = match Message::decode(&mut rest) {
            Ok(stored) => stored,
            Err(error) => {
                tracing::warn!(?shard, %error, "a popped message cannot be read, and returns when its lease ends");
                break;
            }
        };
        let receipt =
            ReceiptHandle { queue: stored.stamp.queue, offset: stored.stamp.offset, stamp_ms: leased.stamp_ms };
        let delivery = Delivery { shard: shard.into(), receipt };
        // Compressed bodies can grow beyond any limit, and a lite topic may have been given up during the pop.
        if answer.frames.len() > MAX_FRAME_BYTES || !client.profile().wants(stored.property(property::LITE_TOPIC)) {
            left_out.push(delivery);
            continue;
        }

        let mut message = message::deliver(&stored, &leased.messages, client.sdk);
        let system = message.system.get_or_insert_default();
        let handle = delivery.to_handle(consumer.group, consumer.topic);
        client.profile().keep_handle(&system.message_id, &handle);
        system.receipt_handle = Some(handle);
        system.invisible = Some(invisible.into());
        answer.push(Part::Message(message));
        answer.deliveries.push(delivery);
    }
    (answer, left_out)
}
