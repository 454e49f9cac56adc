//! An operator's view of the messages that are not in their queues yet: timers and open transactions.

use ogive_broker::{PendingTimer, Undecided, Verdict};
use ogive_model::message::{Message, property};
use ogive_model::{ErrorKind, Position, Result};

use crate::{Call, Operation};

/// The beginning of a list.
pub struct FirstOf<T> {
    /// Its first items.
    pub items: Vec<T>,
    /// How many there are in all. If a topic was named, or the caller may not see every topic, it counts only `items`.
    pub total: usize,
    /// The search ended before the list was full, and later items may belong in it.
    pub is_cut_short: bool,
}

/// Gives pending timers, earliest first.
#[derive(Debug, Clone)]
pub struct ListTimers {
    /// One topic, or else all.
    pub topic: Option<String>,
    /// The most to return.
    pub limit: usize,
}

impl Operation for ListTimers {
    type Reply = FirstOf<PendingTimer>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let viewer = call.viewer();
        let is_whole = self.topic.is_none() && viewer.sees_all();
        let is_shown = move |topic: &str| viewer.sees_pending(topic);
        let listed =
            call.shard().pending().timers(call.connection(), self.topic.as_deref(), self.limit, is_shown).await?;
        let total = if is_whole { call.shard().stats().get()?.totals.timers } else { listed.timers.len() };
        Ok(FirstOf { items: listed.timers, total, is_cut_short: listed.is_cut_short })
    }
}

/// Cancels a timer, whether or not producers may recall theirs.
#[derive(Debug, Clone)]
pub struct CancelTimer {
    /// The topic.
    pub topic: String,
    /// The message's unique id.
    pub id: String,
}

impl Operation for CancelTimer {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.shard().timers().cancel(call.connection(), &self.topic, &self.id).await
    }
}

/// Gives open transactions, oldest first.
#[derive(Debug, Clone)]
pub struct ListTransactions {
    /// One topic, or else all.
    pub topic: Option<String>,
    /// The most to return.
    pub limit: usize,
}

impl Operation for ListTransactions {
    type Reply = FirstOf<Undecided>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let viewer = call.viewer();
        let is_whole = self.topic.is_none() && viewer.sees_all();
        let is_shown = move |topic: &str| viewer.sees_pending(topic);
        let items =
            call.shard().pending().transactions(call.connection(), self.topic.as_deref(), self.limit, is_shown).await?;
        let total = if is_whole { call.shard().stats().get()?.undecided } else { items.len() };
        Ok(FirstOf { items, total, is_cut_short: false })
    }
}

/// Gives the oldest open transaction that has a unique id.
#[derive(Debug, Clone)]
pub struct FindTransaction {
    /// The topic.
    pub topic: String,
    /// The half message's unique id.
    pub id: String,
}

impl Operation for FindTransaction {
    type Reply = Option<Undecided>;

    async fn run(self, call: &Call) -> Result<Option<Undecided>> {
        call.shard().pending().transaction(call.connection(), &self.topic, &self.id).await
    }
}

/// An operator's verdict on an open transaction.
#[derive(Debug, Clone)]
pub struct DecideTransaction {
    /// The half message's topic.
    pub topic: String,
    /// Where it lies.
    pub position: Position,
    /// The verdict.
    pub verdict: Verdict,
}

impl Operation for DecideTransaction {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let Self { topic, position, verdict } = self;
        let missing =
            || ErrorKind::TooLate.because(format!("topic {topic} has no open transaction at position {position}"));
        let stored = call.shard().lookup().message_at(call.connection(), position).await?.ok_or_else(missing)?;
        let half = Message::decode(&mut stored.as_slice())?;
        if half.topic != topic {
            return Err(missing());
        }
        let producer_group = half.property(property::PRODUCER_GROUP).ok_or_else(missing)?;
        call.shard().transactions().decide(call.connection(), position, producer_group, &[], verdict).await
    }
}

/// Has producers asked again about a transaction that has run out of checks.
#[derive(Debug, Clone)]
pub struct ResumeChecks {
    /// Where its half message lies, or the copy that lists it as undecided.
    pub position: Position,
}

impl Operation for ResumeChecks {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.shard().transactions().resume_checks(call.connection(), self.position).await
    }
}
