//! Reading a queue through its filters, a bounded stretch at a time.

pub(crate) mod delivery;
mod run;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use ogive_filter::{Function, Selector, Subject};
use ogive_model::message::{Message, compression};
use ogive_model::{Malformed, Offset, QueueId};
use ogive_store::Record;

pub(crate) use self::run::Scanned;
use crate::consume::cohort::routing::{Owner, Routing};
use crate::engine::expiry::Expiry;
use crate::state::Group;

/// A function sees a compressed body if it inflates to no more than this.
const MAX_INFLATED_BYTES: usize = 8 << 20;

/// What to read, and through which filters.
pub(crate) struct Scan {
    pub queue: QueueId,
    pub offset: Offset,
    pub max_messages: u32,
    /// One message may be larger.
    pub max_bytes: usize,
    pub filters: ScanFilters,
}

/// All that decides whether a group gets a message.
pub(crate) struct ScanFilters {
    pub selector: Selector,
    /// What one of these selects is wanted too.
    pub alternatives: Vec<Selector>,
    /// It leaves out the messages of other cohorts.
    pub routing: Option<Arc<Routing>>,
    pub expiry: Option<Expiry>,
    pub function: Option<FunctionFilter>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Judgement {
    Deliver,
    Skip,
    /// It is another cohort's, and nothing behind it may be delivered before that has committed it.
    Withhold,
}

impl ScanFilters {
    /// No filter but the selector.
    pub fn of(selector: Selector) -> Self {
        Self { selector, alternatives: Vec::new(), routing: None, expiry: None, function: None }
    }

    pub fn takes_all(&self) -> bool {
        matches!(self.selector, Selector::All) && !self.is_slow() && self.expiry.is_none()
    }

    /// Whether their work has no bound in bytes, so that it is kept off the workers and bounded by time.
    pub fn is_slow(&self) -> bool {
        self.function.is_some() || self.routing.is_some() || !self.alternatives.is_empty()
    }

    /// Whether a message must be read, as far as the hash of its tag tells.
    fn may_matter(&self, tag: u32) -> bool {
        self.selector.may_match(tag)
            || self.alternatives.iter().any(|selector| selector.may_match(tag))
            || self.routing.as_ref().is_some_and(|routing| routing.is_ordered)
    }

    /// What it costs to judge a record, in the unit of [`ogive_filter::Sql::work`].
    fn work(&self, record: &Record<'_>) -> usize {
        let Selector::Sql(sql) = &self.selector else { return 0 };
        Message::decode(&mut record.payload()).map_or(0, |message| sql.work(message.properties.len()))
    }

    /// What cannot be judged is delivered: an extra message can be ignored, and a missing one is lost.
    pub fn judge(&self, record: &Record<'_>) -> Judgement {
        let Ok(message) = Message::decode(&mut record.payload()) else { return Judgement::Deliver };
        if self.expiry.as_ref().is_some_and(|expiry| expiry.has_passed(&message)) {
            return Judgement::Skip;
        }
        let candidate = Candidate::new(message);
        if let Some(routing) = &self.routing {
            match routing.owner(&candidate, message.stamp.offset) {
                Owner::Own => {}
                Owner::Other if routing.is_ordered => return Judgement::Withhold,
                Owner::Other | Owner::Consumed | Owner::Nobody if routing.skips_others() => return Judgement::Skip,
                Owner::Other | Owner::Consumed | Owner::Nobody => {}
            }
        }
        let is_selected = [&self.selector].into_iter().chain(&self.alternatives).any(|own| own.matches(&candidate));
        if is_selected && self.function.as_ref().is_none_or(|function| function.keeps(&candidate)) {
            Judgement::Deliver
        } else {
            Judgement::Skip
        }
    }
}

/// A group's WebAssembly filter for one topic.
pub(crate) struct FunctionFilter {
    group: Arc<Group>,
    function: Function,
}

impl FunctionFilter {
    #[inline]
    pub fn of(group: &Arc<Group>, topic: &str) -> Option<Self> {
        let function = group.function(topic)?.clone();
        Some(Self { group: group.clone(), function })
    }

    /// A message on which the function fails is kept.
    fn keeps(&self, candidate: &Candidate<'_>) -> bool {
        let verdict = self.function.keeps(candidate);
        let failure = match (verdict, candidate.body.get()) {
            (_, Some(Err(error))) => error.to_string(),
            (Err(error), _) => error.to_string(),
            (Ok(keeps), _) => return keeps,
        };
        if self.group.note_function_failure() {
            tracing::warn!(
                group = self.group.name(),
                topic = candidate.message.topic,
                position = %candidate.message.stamp.position,
                ?failure,
                "a function filter failed. Such messages are delivered, and this is not logged again"
            );
        }
        true
    }
}

/// A message as filters see it.
pub(crate) struct Candidate<'a> {
    message: Message<'a>,
    body: OnceCell<Result<Cow<'a, [u8]>, Malformed>>,
}

impl<'a> Candidate<'a> {
    pub fn new(message: Message<'a>) -> Self {
        Self { message, body: OnceCell::new() }
    }
}

impl Subject for Candidate<'_> {
    fn property(&self, name: &str) -> Option<&str> {
        self.message.property(name)
    }

    fn properties(&self) -> &[u8] {
        self.message.properties.as_bytes()
    }

    /// A body that does not inflate is shown as empty, and [`FunctionFilter::keeps`] then sets the verdict aside.
    fn body(&self) -> &[u8] {
        let inflate = || compression::inflate(self.message.body, self.message.system_flag, MAX_INFLATED_BYTES);
        self.body.get_or_init(inflate).as_deref().unwrap_or_default()
    }
}
