//! Which timers are pending, in next to no memory.
//!
//! Timers fire in the order of due time, then position, and a sealed segment's lie sorted in its index file. So one
//! [`TimerMark`] says that all up to some timer have fired. A mark covers only timers that were already in the log, so
//! one that is added later with an earlier time, after the clock was put back, still fires.

use std::collections::{BTreeMap, BTreeSet};

use ogive_model::{Position, TopicId};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::format::record::{Record, RecordKind, Timer};

/// A recall is remembered until its timer's time has passed. This holds those to about 50 MiB.
const MAX_RECALLED: usize = 2_000_000;

/// A timer's place in the order of firing.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
struct TimerKey {
    due_ms: i64,
    position: Position,
}

impl TimerKey {
    fn of(timer: Timer) -> Self {
        Self { due_ms: timer.due_ms, position: timer.position }
    }

    fn with_size(self, size: u32) -> Timer {
        Timer { due_ms: self.due_ms, position: self.position, size }
    }
}

/// The payload of a record that settles timers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct TimerMark {
    timer: TimerKey,
    horizon: Position,
}

impl TimerMark {
    /// Every timer below `horizon` in the log has fired, up to `last`.
    pub fn fired(last: Timer, horizon: Position) -> Self {
        Self { timer: TimerKey::of(last), horizon }
    }

    /// This one timer will not fire.
    pub fn recalled(timer: Timer) -> Self {
        Self { timer: TimerKey::of(timer), horizon: Position::ZERO }
    }

    fn covers(&self, timer: TimerKey) -> bool {
        timer.position < self.horizon && timer <= self.timer
    }
}

/// The timers that have fired or were recalled.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SettledTimers {
    /// One, and one more for each time that the clock was put back and has not caught up.
    fired: Vec<TimerMark>,
    recalled: BTreeSet<TimerKey>,
}

pub(crate) struct Timers {
    settled: SettledTimers,
    /// The pending timers of the segments that are not sealed, each with its topic.
    unsealed: BTreeMap<Timer, TopicId>,
    /// All those topics, and perhaps some whose timers have fired.
    topics: BTreeSet<TopicId>,
    /// Counts the changes by which timers stop being pending.
    settlements: u64,
}

impl Timers {
    pub(super) fn new(settled: SettledTimers) -> Self {
        Self { settled, unsealed: BTreeMap::new(), topics: BTreeSet::new(), settlements: 0 }
    }

    pub(super) fn settled(&self) -> &SettledTimers {
        &self.settled
    }

    /// The pending timers of the segments that are not sealed, in the order of firing, each with its topic.
    pub(super) fn unsealed(&self) -> &BTreeMap<Timer, TopicId> {
        &self.unsealed
    }

    /// At least the topics of those.
    pub fn unsealed_topics(&self) -> &BTreeSet<TopicId> {
        &self.topics
    }

    /// Keeps only some of those.
    pub fn retain_unsealed(&mut self, keep: impl Fn(Timer, TopicId) -> bool) {
        self.unsealed.retain(|timer, topic| keep(*timer, *topic));
        self.topics.clear();
        self.topics.extend(self.unsealed.values());
    }

    /// A number that rises whenever timers stop being pending.
    pub fn settlements(&self) -> u64 {
        self.settlements
    }

    pub fn count_settlement(&mut self) {
        self.settlements += 1;
    }

    pub fn is_pending(&self, timer: Timer) -> bool {
        let has_fired = self.settled.fired.iter().any(|mark| mark.covers(TimerKey::of(timer)));
        !has_fired && !self.is_recalled(timer)
    }

    pub fn is_recalled(&self, timer: Timer) -> bool {
        self.settled.recalled.contains(&TimerKey::of(timer))
    }

    pub fn can_recall(&self) -> bool {
        self.settled.recalled.len() < MAX_RECALLED
    }

    /// Takes in a timer, or a record that settles timers.
    pub(super) fn add(&mut self, record: &Record<'_>) {
        if let Some(timer) = record.timer() {
            self.unsealed.insert(timer, record.queue().topic);
            self.topics.insert(record.queue().topic);
            return;
        }

        self.count_settlement();
        // The record may come from the disk or another node. A payload of another size names no timer.
        let Ok(mark) = TimerMark::read_from_bytes(record.payload()) else { return };
        if record.kind() == RecordKind::Fired {
            self.fire(mark);
        } else {
            self.recall(mark.timer);
        }
    }

    fn fire(&mut self, mark: TimerMark) {
        let last = mark.timer.with_size(u32::MAX);
        self.unsealed.extract_if(..=last, |timer, _| mark.covers(TimerKey::of(*timer))).for_each(drop);
        self.settled.recalled.extract_if(..=mark.timer, |timer| mark.covers(*timer)).for_each(drop);
        self.settled.fired.retain(|older| older.horizon > mark.horizon || older.timer > mark.timer);
        self.settled.fired.push(mark);
    }

    fn recall(&mut self, timer: TimerKey) {
        let of_any_size = timer.with_size(0)..=timer.with_size(u32::MAX);
        self.unsealed.extract_if(of_any_size, |_, _| true).for_each(drop);
        self.settled.recalled.insert(timer);
    }
}
