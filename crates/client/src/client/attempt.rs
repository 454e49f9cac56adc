//! The attempts of one send: choosing a queue, waiting for the broker's answer, and trying again elsewhere.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{self, BoxFuture, FutureExt};
use ogive_model::name;
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::{Command, Fields};
use ogive_remoting::{CallError, Peer};
use tokio::time::{Instant, sleep};

use crate::message::Placement;
use crate::routing::{NEW_TOPIC_QUEUES, Route, call_failure, request};
use crate::{Client, Error, Message, Queue, Receipt, Result, SendError, time};

/// An answer that takes this long makes its broker slow.
const SLOW: Duration = Duration::from_millis(550);
/// How long a broker is avoided that is slow, or that has refused a send.
const AVOID_SLOW: Duration = Duration::from_secs(5);
/// This is long enough for the name servers to notice most deaths, and for the next route to come.
const AVOID_FAILED: Duration = Duration::from_secs(30);
/// How often a send looks for room on a connection that is full.
const CONGESTION_PAUSE: Duration = Duration::from_millis(1);
/// The pause before a retry grows by this much with each retry so far.
const RETRY_PAUSE_STEP: Duration = Duration::from_millis(50);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// For this long, attempts that reach no broker use up no retries. It covers an election and a look at the route.
const FAILOVER: Duration = Duration::from_secs(3);

/// A message, with all that its request says beside it.
pub(super) struct Outgoing {
    pub message: Message,
    pub code: i32,
    pub system_flag: i32,
    /// The compressed body, if that is smaller.
    pub compressed: Option<Bytes>,
    pub born_ms: i64,
}

/// A queue, and the route that it is from.
struct Target {
    route: Arc<Route>,
    queue: Queue,
}

impl Target {
    fn server(&self) -> Result<&str> {
        self.route.master(&self.queue.broker_name)
    }
}

/// One attempt, once its request has been handed to a connection.
pub(super) struct Attempt {
    target: Target,
    reply: BoxFuture<'static, Result<Command, CallError>>,
}

struct FailedAttempt {
    cause: Error,
    /// The shard to whose connection the request was handed, if it came that far.
    shard: Option<String>,
}

impl FailedAttempt {
    fn may_have_stored(&self) -> bool {
        // Code 1 is whatever the broker did not expect, and may come after the write.
        let is_unclear = matches!(
            self.cause,
            Error::Unanswered { .. } | Error::Malformed(_) | Error::Refused { code: reply::ERROR, .. }
        );
        is_unclear && self.shard.is_some()
    }

    fn is_worth_retrying(&self) -> bool {
        // Another broker may have the topic, or take writes to it.
        self.cause.is_transient() || matches!(self.cause.code(), Some(reply::NO_TOPIC | reply::NO_PERMISSION))
    }

    fn uses_up_a_retry(&self, born_ms: i64) -> bool {
        // The time counts from the birth, so that sends which are awaited one after another do not each wait.
        let is_young = time::from_ms(born_ms).elapsed().is_ok_and(|age| age < FAILOVER);
        let may_be_failover = is_young && matches!(self.cause, Error::Unreachable { .. });
        !may_be_failover
    }
}

/// When the caller begins to wait for the answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaited {
    AtOnce,
    /// The answer may have long been there, so the wait says nothing of the broker's speed.
    Later,
}

impl Client {
    pub(super) async fn begin_attempt(&self, outgoing: &Outgoing) -> Result<Attempt> {
        let target = self.choose_target(&outgoing.message).await?;
        let request = self.send_request(outgoing, &target.queue);
        let peer = self.connect_to(&target).await?;

        let timeout = self.0.connections.timeout;
        let reply = match self.when_there_is_room(|| peer.try_call(&request, timeout).map(FutureExt::boxed)).await {
            Ok(reply) => reply,
            // It counts against the shard, as a failure after the request has left does.
            Err(cause) => future::ready(Err(cause)).boxed(),
        };
        Ok(Attempt { target, reply })
    }

    pub(super) async fn queue_one_way(&self, outgoing: &Outgoing) -> Result<()> {
        let target = self.choose_target(&outgoing.message).await?;
        let request = self.send_request(outgoing, &target.queue);
        let peer = self.connect_to(&target).await?;

        let server = target.server()?;
        self.when_there_is_room(|| peer.notify(&request)).await.map_err(|cause| call_failure(server, cause))
    }

    /// Waits for the first attempt, and makes further ones until the message is stored or its retries are used up.
    pub(super) async fn complete_send(
        &self,
        outgoing: Outgoing,
        mut attempt: Result<Attempt>,
        awaited: Awaited,
    ) -> Result<Receipt, SendError> {
        let mut retries_left = self.0.settings.retries;
        let mut pause = Duration::ZERO;
        let mut may_be_stored = false;
        loop {
            let failure = match attempt {
                Ok(attempt) => match self.await_receipt(attempt, awaited).await {
                    Ok(receipt) => {
                        // The message that carries a batch has no id.
                        let id = outgoing.message.id().unwrap_or_default().into();
                        return Ok(Receipt { id, ..receipt });
                    }
                    Err(failure) => failure,
                },
                Err(cause) => FailedAttempt { cause, shard: None },
            };

            may_be_stored |= failure.may_have_stored();
            if failure.is_worth_retrying() {
                self.avoid_after(&failure);
            }
            if !failure.is_worth_retrying() || retries_left == 0 {
                return Err(SendError::new(outgoing.message, failure.cause, may_be_stored));
            }
            if failure.uses_up_a_retry(outgoing.born_ms) {
                retries_left -= 1;
            }

            tracing::debug!(topic = ?outgoing.message.topic, cause = ?failure.cause.to_string(), "sending again");
            // It is boxed, so that it adds nothing to the future of a send that succeeds.
            attempt = Box::pin(self.begin_retry(&outgoing, pause)).await;
            pause = (pause + RETRY_PAUSE_STEP).min(MAX_RETRY_PAUSE);
        }
    }

    async fn await_receipt(&self, attempt: Attempt, awaited: Awaited) -> Result<Receipt, FailedAttempt> {
        let began = if awaited == Awaited::AtOnce { Some(Instant::now()) } else { None };
        let reply = attempt.reply.await;
        let target = attempt.target;
        if began.is_some_and(|began| began.elapsed() >= SLOW) {
            self.0.health.avoid(&target.queue.broker_name, AVOID_SLOW);
        }

        match read_reply(&target, reply) {
            Ok(receipt) => Ok(Receipt { queue: target.queue, ..receipt }),
            Err(cause) => Err(FailedAttempt { cause, shard: Some(target.queue.broker_name) }),
        }
    }

    fn avoid_after(&self, failure: &FailedAttempt) {
        if let Some(shard) = &failure.shard {
            let has_answered = matches!(failure.cause, Error::Refused { .. });
            self.0.health.avoid(shard, if has_answered { AVOID_SLOW } else { AVOID_FAILED });
        }
    }

    async fn begin_retry(&self, outgoing: &Outgoing, pause: Duration) -> Result<Attempt> {
        sleep(pause).await;
        self.0.routes.refresh_after_failure(&outgoing.message.topic).await;
        self.begin_attempt(outgoing).await
    }

    async fn choose_target(&self, message: &Message) -> Result<Target> {
        message.check()?;
        let topic = &message.topic;
        let route = self.0.routes.get_for_send(topic).await?;
        if route.writable.is_empty() {
            return Err(route.why_unwritable(topic));
        }

        #[expect(clippy::indexing_slicing, reason = "the remainder is less than the length")]
        let writable = |index: usize| &route.writable[index % route.writable.len()];
        let queue = match &message.placement {
            Placement::Any => writable(self.0.health.choose(&route)),
            Placement::Hash(hash) => writable(*hash as usize),
            Placement::Selected(select) => writable(select(&route.writable)),
            Placement::Queue(queue) if queue.topic == *topic => &**queue,
            Placement::Queue(queue) => {
                return Err(Error::Invalid(format!("the queue is of {}, not {topic}", queue.topic)));
            }
        };
        let queue = queue.clone();
        Ok(Target { route, queue })
    }

    /// The fields have the one-letter names of the second version of this request.
    fn send_request(&self, outgoing: &Outgoing, queue: &Queue) -> Command {
        let Message { topic, properties, flag, body, .. } = &outgoing.message;
        let body = outgoing.compressed.as_ref().unwrap_or(body);
        let mut request = request(outgoing.code);
        request.header.fields = Fields::with_capacity(11, 128 + topic.len() + properties.len());
        request
            .field("a", &self.0.settings.group)
            .field("b", topic)
            .field("c", name::TEMPLATE_TOPIC)
            .field("d", NEW_TOPIC_QUEUES)
            .field("e", queue.queue_id)
            .field("f", outgoing.system_flag)
            .field("g", outgoing.born_ms)
            .field("h", flag)
            .field("i", properties)
            .field("m", outgoing.code == code::SEND_BATCH)
            .field("n", &queue.broker_name)
            .body(body.clone())
    }

    async fn connect_to(&self, target: &Target) -> Result<Peer> {
        let peer = self.0.connections.peer(target.server()?).await;
        if peer.is_err() {
            self.0.health.avoid(&target.queue.broker_name, AVOID_FAILED);
        }
        peer
    }

    /// Repeats `try_queue` while the connection is congested, up to the timeout.
    async fn when_there_is_room<T>(&self, mut try_queue: impl FnMut() -> Result<T, CallError>) -> Result<T, CallError> {
        // The clock is read only once there is congestion.
        let mut congested_since = None;
        loop {
            match try_queue() {
                Err(CallError::Congested) => {}
                result => return result,
            }
            let since = *congested_since.get_or_insert_with(Instant::now);
            if since.elapsed() >= self.0.connections.timeout {
                return Err(CallError::Congested);
            }
            sleep(CONGESTION_PAUSE).await;
        }
    }
}

fn read_reply(target: &Target, reply: Result<Command, CallError>) -> Result<Receipt> {
    let server = target.server()?;
    let reply = reply.map_err(|cause| call_failure(server, cause))?;
    Receipt::read(server, reply)
}
