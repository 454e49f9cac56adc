//! Sends on their way to the sequencer and back.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::message::MessageType;
use ogive_model::{Error, Position, Result};

use super::types::MessageTypes;
use crate::produce::draft::{Drafts, Slot};
use crate::state::dedup::Stored;

/// No more room than this is made ahead, however large the last sends were.
const MAX_PLANNED_COUNT: usize = 4096;
const MAX_PLANNED_BYTES: usize = 1 << 20;

/// What a producer says beside its message.
#[derive(Debug, Clone, Copy, Default)]
pub struct Destination {
    /// The queue, or none to let the shard pick.
    pub queue: Option<u32>,
    /// If the topic does not exist, the producer would have it created with this many queues.
    pub create_queues: Option<u32>,
    /// For a consumer's send to its retry topic: how often the message may be retried.
    pub max_retries: Option<i32>,
    /// The type that a topic's `message.type` is compared with. Without it, the message's properties say.
    pub message_type: Option<MessageType>,
}

/// What became of one send.
#[derive(Debug, Clone, Copy)]
pub struct Receipt<'a> {
    /// There is one for each message. A duplicate has that of the first message with its key.
    pub stored: &'a [Stored],
    /// The topic that it went to.
    pub topic: &'a str,
    /// The unique id of a single message.
    pub unique_id: Option<&'a str>,
    /// For a timer that can be recalled, when it is due.
    pub recall_before_ms: Option<i64>,
}

/// When consumers are to see a message.
pub(super) enum Delivery {
    Now,
    Later { due_ms: i64, is_recallable: bool },
    AfterCommit { producer_group: Arc<str>, first_check: Duration },
}

/// A single message or a batch.
pub(super) struct Request {
    /// A range of [`Sends::text`].
    pub topic: Range<usize>,
    /// A range of [`Sends::text`], which is empty for a batch.
    pub unique_id: Range<usize>,
    /// A range of [`Sends::slots`] and of [`Sends::stored`].
    pub messages: Range<usize>,
    pub destination: Destination,
    pub delivery: Delivery,
    pub types: MessageTypes,
    /// The shard has made the unique id, so no repeat of this send can have it.
    pub has_made_id: bool,
    pub refusal: Option<Box<Error>>,
}

/// The texts of all requests, in one buffer.
#[derive(Default)]
pub(super) struct Texts(String);

impl Texts {
    #[inline]
    pub fn push(&mut self, text: &str) -> Range<usize> {
        let start = self.0.len();
        self.0.push_str(text);
        start..self.0.len()
    }

    /// A text whose range [`Texts::push`] has returned.
    #[inline]
    pub fn get(&self, range: &Range<usize>) -> &str {
        &self.0[range.clone()]
    }
}

/// How large some [`Sends`] are.
#[derive(Debug, Clone, Copy, Default)]
pub struct SendsSize {
    /// Single messages and batches.
    pub requests: usize,
    /// All their messages.
    pub messages: usize,
    /// About what those take in the log.
    pub bytes: usize,
}

/// Sends that go to the sequencer together, such as all those of one read from a socket. Each succeeds or fails alone.
///
/// A [`super::Producer`] adds them and stores them.
#[derive(Default)]
pub struct Sends {
    pub(super) requests: Vec<Request>,
    pub(super) drafts: Drafts,
    pub(super) slots: Vec<Slot>,
    pub(super) stored: Vec<Stored>,
    pub(super) text: Texts,
    /// Holds a message's properties while they are put together.
    pub(super) scratch: String,
    /// How long a topic's rate limit holds the answers back.
    pub(super) throttle: Duration,
}

impl Sends {
    /// With a little more room than `size`, so that as many again are not moved while they are added.
    pub fn with_capacity(size: SendsSize) -> Self {
        let planned = |count: usize, most: usize| (count + count / 8).min(most);
        let requests = planned(size.requests, MAX_PLANNED_COUNT);
        let messages = planned(size.messages, MAX_PLANNED_COUNT);
        Self {
            requests: Vec::with_capacity(requests),
            drafts: Drafts::with_capacity(messages, planned(size.bytes, MAX_PLANNED_BYTES)),
            slots: Vec::with_capacity(messages),
            stored: Vec::new(),
            text: Texts(String::with_capacity(requests * 64)),
            scratch: String::with_capacity(256),
            throttle: Duration::ZERO,
        }
    }

    /// How large they are.
    pub fn size(&self) -> SendsSize {
        SendsSize { requests: self.requests.len(), messages: self.slots.len(), bytes: self.drafts.size() }
    }

    /// About the memory that they hold until they are dropped, unused room included.
    pub fn held_bytes(&self) -> usize {
        let requests = self.requests.capacity() * size_of::<Request>();
        let messages = self.slots.capacity() * size_of::<(Slot, Stored)>();
        self.drafts.capacity() + requests + messages + self.text.0.capacity()
    }

    /// What became of each send, in the order in which they were added.
    ///
    /// # Panics
    ///
    /// If they have not come back from [`super::Producer::send`].
    pub fn receipts(&self) -> impl Iterator<Item = Result<Receipt<'_>, &Error>> {
        self.requests.iter().map(|request| match &request.refusal {
            Some(refusal) => Err(&**refusal),
            None => Ok(self.receipt(request)),
        })
    }

    #[inline]
    #[expect(clippy::indexing_slicing, reason = "sending gives every message its place in `stored`")]
    fn receipt(&self, request: &Request) -> Receipt<'_> {
        Receipt {
            stored: &self.stored[request.messages.clone()],
            topic: self.text.get(&request.topic),
            unique_id: Some(self.text.get(&request.unique_id)).filter(|id| !id.is_empty()),
            recall_before_ms: match request.delivery {
                Delivery::Later { due_ms, is_recallable: true } => Some(due_ms),
                _ => None,
            },
        }
    }

    /// Waits for as long as a topic's rate limit asks. That is what slows a producer, so answer only afterwards.
    pub async fn throttle(&self) {
        if !self.throttle.is_zero() {
            tokio::time::sleep(self.throttle).await;
        }
    }

    /// The position of the last message that was stored, if any was.
    pub fn last_position(&self) -> Option<Position> {
        self.stored.iter().map(|stored| stored.position).max().filter(|position| *position > Position::ZERO)
    }
}
