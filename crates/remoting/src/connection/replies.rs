//! The answers of one connection: those that are being worked out, and those that wait to be written.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ogive_protocol::code::reply;
use ogive_protocol::frame::{Command, Header, MAX_FRAME_BYTES, ReplyTo};

use crate::memory::Budget;

/// Work pauses while this much is unwritten. One more reply can follow it.
const MAX_UNWRITTEN_BYTES: usize = 512 << 10;
/// Reading pauses while requests of this size are unanswered, each counted with its allocations' overhead.
const MAX_UNANSWERED_BYTES: usize = 8 << 20;
const TASK_BYTES: usize = 384;
/// It also pauses while the futures that wait for them take this much. That is room for over 10,000 held pulls.
const MAX_FUTURE_BYTES: usize = 21 << 20;
/// The header of nearly every reply fits in this, so that its frame is allocated once.
const USUAL_HEADER_BYTES: usize = 256;

/// Where a session puts its answers. A request that is one-way has no [`ReplyTo`], and its answer is dropped.
pub struct Replies {
    pub(super) unwritten: Vec<u8>,
    pub(super) written: usize,
    /// One of them never ends. A set that has just polled all of its tasks wakes itself, which would wake another
    /// thread for every request of a client that sends one at a time.
    tasks: FuturesUnordered<BoxFuture<'static, (Cost, Answer)>>,
    unanswered_bytes: usize,
    future_bytes: usize,
    /// Set while the session handles a request that [takes what it returns](crate::Session::takes_what_it_returns).
    pub(super) taking_from: Option<Budget>,
    /// Set if the session does not know the request that it has just been given.
    pub(super) was_unsupported: bool,
}

/// What a request holds until it is answered.
struct Cost {
    bytes: usize,
    future_bytes: usize,
}

pub(super) struct Answer {
    pub frames: Vec<u8>,
    /// Set if the client may be told to ask again instead.
    pub replaceable: Option<ReplyTo>,
}

impl Default for Replies {
    fn default() -> Self {
        let tasks = [std::future::pending().boxed()].into_iter().collect();
        Self {
            unwritten: Vec::new(),
            written: 0,
            tasks,
            unanswered_bytes: 0,
            future_bytes: 0,
            taking_from: None,
            was_unsupported: false,
        }
    }
}

impl Replies {
    /// Answers at once.
    pub fn now(&mut self, to: Option<ReplyTo>, reply: &Command) {
        encode(to, reply, &mut self.unwritten);
    }

    /// Answers that this kind of request is not known.
    pub fn unsupported(&mut self, request: &Header) {
        self.was_unsupported = true;
        let remark = format!("request code {} is not supported", request.code);
        self.now(request.reply_to(), &Command::new(reply::NOT_SUPPORTED).remark(remark));
    }

    /// Answers when `reply` is ready. It holds about `bytes` until then, and runs on even if the peer closes.
    pub fn later(&mut self, to: Option<ReplyTo>, bytes: usize, reply: impl Future<Output = Command> + Send + 'static) {
        // An async block would hold `reply` twice.
        let frame = reply.map(move |reply| {
            let capacity = if to.is_some() { USUAL_HEADER_BYTES + reply.body.len() } else { 0 };
            let mut frame = Vec::with_capacity(capacity);
            encode(to, &reply, &mut frame);
            frame
        });
        let cost = Cost { bytes, future_bytes: size_of_val(&frame) };
        match self.taking_from.take() {
            Some(budget) => self.push(cost, None, budget.unless_overdrawn(frame)),
            None => self.push(cost, to, frame),
        }
    }

    /// Like [`Replies::later`], for any number of whole frames.
    pub fn later_encoded(&mut self, bytes: usize, frames: impl Future<Output = Vec<u8>> + Send + 'static) {
        self.push(Cost { bytes, future_bytes: size_of_val(&frames) }, None, frames);
    }

    fn push(
        &mut self,
        cost: Cost,
        replaceable: Option<ReplyTo>,
        frames: impl Future<Output = Vec<u8>> + Send + 'static,
    ) {
        self.unanswered_bytes += cost.bytes + TASK_BYTES;
        self.future_bytes += cost.future_bytes;
        self.tasks.push(Box::pin(frames.map(move |frames| (cost, Answer { frames, replaceable }))));
    }

    /// An answer that is ready, if there is one.
    pub(super) fn poll_answer(&mut self, context: &mut Context<'_>) -> Option<Answer> {
        let Poll::Ready(Some((cost, answer))) = self.tasks.poll_next_unpin(context) else { return None };
        self.unanswered_bytes -= cost.bytes + TASK_BYTES;
        self.future_bytes -= cost.future_bytes;
        Some(answer)
    }

    pub(super) fn append(&mut self, frames: Vec<u8>) {
        if self.unwritten.is_empty() {
            self.unwritten = frames;
        } else {
            self.unwritten.extend_from_slice(&frames);
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.unwritten.capacity() + self.unanswered_bytes + self.future_bytes
    }

    /// Whether every request has been answered, and every answer written.
    pub(super) fn is_idle(&self) -> bool {
        self.unanswered_bytes == 0 && self.unwritten.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.unwritten.len() < MAX_UNWRITTEN_BYTES
    }

    pub(super) fn takes_requests(&self) -> bool {
        self.has_room() && self.unanswered_bytes < MAX_UNANSWERED_BYTES && self.future_bytes < MAX_FUTURE_BYTES
    }
}

fn encode(to: Option<ReplyTo>, reply: &Command, out: &mut Vec<u8>) {
    let Some(to) = to else { return };
    let start = out.len();
    reply.encode_reply(to, out);
    if out.len() - start > MAX_FRAME_BYTES {
        // The peer would close the connection.
        out.truncate(start);
        to.encode(out, reply::ERROR, &format!("the reply exceeds {MAX_FRAME_BYTES} bytes")).finish(&[]);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::{Wake, Waker};

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn a_request_that_waits_does_not_wake_its_connection() {
        let mut replies = Replies::default();
        let wakes = Arc::new(Wakes::default());
        let waker = Waker::from(wakes.clone());
        let poll = |replies: &mut Replies| replies.tasks.poll_next_unpin(&mut Context::from_waker(&waker));
        assert!(poll(&mut replies).is_pending());
        let before = wakes.0.load(Relaxed);
        replies.later_encoded(0, std::future::pending());
        assert!(poll(&mut replies).is_pending());
        assert_eq!(wakes.0.load(Relaxed), before);
    }
}
