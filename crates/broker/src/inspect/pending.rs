//! Lists, for operators, of the messages that consumers cannot see yet: pending timers and undecided transactions.

use std::ops::ControlFlow;
use std::sync::Arc;

use ogive_model::message::{Message, property};
use ogive_model::{Position, Result, TopicId};
use ogive_node::Connection;
use ogive_node::collections::HashMap;
use ogive_store::{RecordKind, Store, Wait};

use crate::engine::Engine;
use crate::engine::reads::StoredMessage;
use crate::engine::search::{ANY_TIME, Key, KeySearch};
use crate::produce::timers::END_OF_TIME_MS;
use crate::state::State;
use crate::state::transactions::HalfMessage;

const MAX_LISTED: usize = 10_000;
/// A list of one topic's timers looks among this many of the earliest.
const MAX_TIMERS_SEARCHED: usize = 200_000;

/// A delayed message that is not yet due.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PendingTimer {
    /// Its topic.
    pub topic: String,
    /// Its queue.
    pub queue: u32,
    /// Its unique id.
    pub unique_id: String,
    /// The offset id that its send returned.
    pub offset_id: String,
    /// When it is due.
    pub due_ms: i64,
    /// Its tag, or an empty text.
    pub tag: String,
    /// Its keys, or an empty text.
    pub keys: String,
}

/// The earliest pending timers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PendingTimers {
    /// The earliest comes first.
    pub timers: Vec<PendingTimer>,
    /// The search ended before the list was full, and later timers may belong in it.
    pub is_cut_short: bool,
}

/// A half message that waits for its verdict.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Undecided {
    /// Its topic.
    pub topic: String,
    /// Its queue.
    pub queue: u32,
    /// The producer group that decides it.
    pub producer_group: String,
    /// Its unique id.
    pub unique_id: String,
    /// The offset id that its send returned.
    pub offset_id: String,
    /// Its position, by which a verdict names it.
    pub position: Position,
    /// Its store time.
    pub stored_ms: i64,
    /// How often a producer has been asked about it.
    pub checks: u32,
    /// It has run out of checks.
    pub given_up: bool,
}

/// Which topics a list covers.
struct Scope<F> {
    only: Option<TopicId>,
    is_shown: F,
    /// The predicate may go through thousands of grants, so each topic is judged once.
    judged: HashMap<TopicId, bool>,
}

impl<F: Fn(&str) -> bool> Scope<F> {
    fn new(state: &State, only: Option<&str>, is_shown: F) -> Result<Self> {
        let only = match only {
            Some(name) => Some(state.topics.existing(name)?.id),
            None => None,
        };
        Ok(Self { only, is_shown, judged: HashMap::default() })
    }

    fn covers(&mut self, state: &State, topic: TopicId) -> bool {
        let judge = || state.topics.by_id(topic).is_some_and(|topic| (self.is_shown)(topic.name()));
        self.only.is_none_or(|only| only == topic) && *self.judged.entry(topic).or_insert_with(judge)
    }
}

/// Lists a shard's pending timers and undecided transactions.
///
/// A list leaves out the topics for which its `is_shown` is false. That predicate must not call the shard.
pub struct PendingMessages {
    engine: Arc<Engine>,
}

impl PendingMessages {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// Up to `count` pending timers of one topic or of all.
    pub async fn timers(
        &self,
        connection: &Connection,
        topic: Option<&str>,
        count: usize,
        is_shown: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<PendingTimers> {
        let scope = Scope::new(&self.engine.state(), topic, is_shown)?;
        self.engine.on_disk(connection, move |engine| list_timers(engine, scope, count.min(MAX_LISTED))).await
    }

    /// Up to `count` undecided transactions of one topic or of all, oldest first.
    pub async fn transactions(
        &self,
        connection: &Connection,
        topic: Option<&str>,
        count: usize,
        is_shown: impl Fn(&str) -> bool,
    ) -> Result<Vec<Undecided>> {
        let halves = self.halves(topic, count.min(MAX_LISTED), is_shown)?;
        let read = move |engine: &Arc<Engine>| {
            halves.iter().map(|(position, half)| read_undecided(engine.store(), *position, half)).collect()
        };
        self.engine.on_disk(connection, read).await
    }

    /// The oldest undecided transaction of a topic whose message has this unique id, however many are older.
    pub async fn transaction(&self, connection: &Connection, topic: &str, id: &str) -> Result<Option<Undecided>> {
        let topic = self.engine.state().topics.existing(topic)?.id;
        let key = Key::UniqueId(id.into());
        self.engine.on_disk(connection, move |engine| find_undecided(engine, topic, &key)).await
    }

    fn halves(
        &self,
        topic: Option<&str>,
        count: usize,
        is_shown: impl Fn(&str) -> bool,
    ) -> Result<Vec<(Position, HalfMessage)>> {
        let committed = self.engine.store().committed();
        let state = self.engine.state();
        let mut scope = Scope::new(&state, topic, is_shown)?;
        let stored = state.transactions.iter().filter(|(position, _)| *position < committed);
        let wanted = stored.filter(|(_, half)| scope.covers(&state, half.topic));
        Ok(wanted.take(count).map(|(position, half)| (position, half.clone())).collect())
    }
}

/// Blocks.
fn list_timers(engine: &Engine, mut scope: Scope<impl Fn(&str) -> bool>, count: usize) -> Result<PendingTimers> {
    let earliest = engine.store().due_timers(END_OF_TIME_MS, MAX_TIMERS_SEARCHED + 1)?.timers;
    let mut timers = Vec::new();
    for timer in earliest.iter().take(MAX_TIMERS_SEARCHED) {
        if timers.len() == count {
            break;
        }
        let stored = StoredMessage::read(engine.store(), timer.entry(), Wait::Yes)?;
        if !scope.covers(&engine.state(), stored.queue.topic) {
            continue;
        }
        let message = stored.message()?;
        timers.push(PendingTimer {
            topic: message.topic.into(),
            queue: stored.queue.queue,
            unique_id: text(&message, property::UNIQUE_ID),
            offset_id: message.offset_id(),
            due_ms: timer.due_ms,
            tag: text(&message, property::TAG),
            keys: text(&message, property::KEYS),
        });
    }
    Ok(PendingTimers { is_cut_short: timers.len() < count && earliest.len() > MAX_TIMERS_SEARCHED, timers })
}

/// Blocks.
fn find_undecided(engine: &Engine, topic: TopicId, key: &Key) -> Result<Option<Undecided>> {
    let mut oldest = None;
    KeySearch { topic, key, kind: RecordKind::Held, times_ms: ANY_TIME }.run(engine.store(), |record| {
        if let Some(half) = engine.state().transactions.get(record.position()) {
            oldest = Some((record.position(), half.clone()));
        }
        ControlFlow::Continue(())
    })?;
    let Some((position, half)) = oldest else { return Ok(None) };
    read_undecided(engine.store(), position, &half).map(Some)
}

/// Blocks.
fn read_undecided(store: &Store, position: Position, half: &HalfMessage) -> Result<Undecided> {
    let stored = StoredMessage::read_at(store, position, Wait::Yes)?;
    let message = stored.message()?;
    Ok(Undecided {
        topic: message.topic.into(),
        queue: stored.queue.queue,
        producer_group: half.producer_group.to_string(),
        unique_id: text(&message, property::UNIQUE_ID),
        offset_id: message.offset_id(),
        position,
        stored_ms: message.stamp.stored_ms,
        checks: half.checks,
        given_up: half.is_given_up(),
    })
}

/// A property, or an empty text if the message lacks it.
fn text(message: &Message<'_>, name: &str) -> String {
    message.property(name).unwrap_or_default().into()
}
