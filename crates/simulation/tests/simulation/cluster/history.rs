//! What has happened to the cluster, and when. A check asks it whether a guarantee applied, and whether it was at risk.

use std::ops::Range;
use std::time::Duration;

use crate::client::MessageId;
use crate::time::now;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// A node's process has ended, by a kill or a power cut.
    Crash,
    PowerCut,
    /// A node's folder has been emptied or set back.
    DiskLoss,
    Promotion,
    NewLeader,
    /// A joined cluster has begun to move a copy.
    Move,
}

/// Stretches of time, of which the last may be going on.
#[derive(Default)]
pub struct Periods(Vec<Range<Duration>>);

impl Periods {
    pub fn begin(&mut self) {
        if !self.is_on() {
            self.0.push(now()..Duration::MAX);
        }
    }

    pub fn end(&mut self) {
        if self.is_on() {
            self.0.last_mut().unwrap().end = now();
        }
    }

    pub fn is_on(&self) -> bool {
        self.0.last().is_some_and(|last| last.end == Duration::MAX)
    }

    pub fn cover(&self, time: Range<Duration>) -> bool {
        self.0.iter().any(|period| period.start <= time.start && time.end < period.end)
    }

    pub fn touch(&self, time: Range<Duration>) -> bool {
        self.0.iter().any(|period| period.start <= time.end && time.start <= period.end)
    }
}

#[derive(Default)]
pub struct History {
    /// For each shard.
    pub(super) events: Vec<Vec<(Duration, Event)>>,
    /// Every node is well, and every shard takes writes.
    pub calm: Periods,
    /// Clocks are set in ways that a leader cannot tell from time that passes, so no length of time is guaranteed.
    pub confused_clocks: Periods,
    /// All clocks are set by over a minute, under the eyes of a leader.
    pub clock_steps: Periods,
    /// The messages whose records have been damaged, and while no other node or the disk itself had put that right.
    pub damage: Vec<(MessageId, Range<Duration>)>,
}

impl History {
    pub(super) fn note(&mut self, shard: usize, event: Event) {
        self.events[shard].push((now(), event));
    }

    pub fn times(&self, shard: usize, event: Event) -> impl Iterator<Item = Duration> {
        self.events[shard].iter().filter(move |(_, own)| *own == event).map(|(time, _)| *time)
    }

    pub fn has_since(&self, shard: usize, event: Event, since: Duration) -> bool {
        self.times(shard, event).any(|time| time >= since)
    }

    /// Whether the shard's state has had to come back from a log since then.
    pub fn was_shaken_since(&self, shard: usize, since: Duration) -> bool {
        self.has_since(shard, Event::Crash, since) || self.has_since(shard, Event::NewLeader, since)
    }

    /// Whether leases, windows and ages have gone by the time that has really passed.
    pub fn keeps_time(&self, time: Range<Duration>) -> bool {
        !self.confused_clocks.touch(time)
    }

    /// Whether all wall clocks have agreed, and have not been set.
    pub fn keeps_wall_clock(&self, time: Range<Duration>) -> bool {
        self.keeps_time(time.clone()) && !self.clock_steps.touch(time)
    }
}
