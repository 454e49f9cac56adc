//! A pull and its answer.

use std::ops::Range;
use std::time::Duration;

use ogive_filter::Selector;
use ogive_model::Offset;

/// Which messages a pull wants.
#[derive(Debug, Clone)]
pub enum Filter {
    /// Those that this selects.
    Given(Selector),
    /// Those of the consumer's heartbeat, if that has at least this version.
    Subscribed(i64),
}

/// A request for messages.
#[derive(Debug, Clone)]
pub struct Pull<'a> {
    /// The consumer group.
    pub group: &'a str,
    /// The topic.
    pub topic: &'a str,
    /// The queue.
    pub queue: u32,
    /// The first offset that is wanted.
    pub offset: Offset,
    /// The most messages to return.
    pub max_messages: u32,
    /// The most bytes to return, unless one message is larger.
    pub max_bytes: usize,
    /// The group's offset, to be stored on the way.
    pub commit: Option<Offset>,
    /// How long to wait for a message.
    pub hold: Duration,
    /// Which messages it wants.
    pub filter: Filter,
}

/// How a pull ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// It found these messages, one after another in their stored layout.
    Found(Vec<u8>),
    /// Nothing came.
    Empty,
    /// Only messages that were not wanted came.
    Skipped,
    /// The offset is outside the queue, or an operator has reset it.
    Moved,
}

/// The answer to a pull.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pulled {
    /// How it ended.
    pub outcome: Outcome,
    /// Where the next pull should start.
    pub next: Offset,
    /// The offsets that the queue holds.
    pub bounds: Range<Offset>,
    /// The id of the node that the next pull should go to. The master has 0.
    pub next_node: i64,
}

impl Pulled {
    pub(super) fn new(outcome: Outcome, next: Offset, bounds: Range<Offset>) -> Self {
        Self { outcome, next, bounds, next_node: 0 }
    }
}
