//! What only time shows: the figures of the last quarter of an hour, queues that stand still, and a clock that jumps.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use ogive_broker::{Backlog, Stats};
use ogive_model::Offset;
use ogive_node::Clock;

/// A quarter of an hour of them.
const MAX_SAMPLES: usize = 450;
/// A replica lags if it has been seen for this long to lack the same part of the log.
const MAX_BEHIND: Duration = Duration::from_secs(10);
/// A smaller change of the wall clock is taken for drift.
const MIN_JUMP_MS: u64 = 2000;
/// A thread that took longer than this to read both clocks was held up between them, and has seen no jump.
const MAX_CLOCK_READ: Duration = Duration::from_millis(100);

/// The shard at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    /// When it was taken.
    pub time_ms: i64,
    /// Messages a second that were sent since the sample before.
    pub sent: f64,
    /// Messages a second that were delivered since then.
    pub delivered: f64,
    /// The lag of all groups together.
    pub lag: u64,
    /// The size of the log.
    pub stored_bytes: u64,
}

/// A jump of the wall clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ClockJump {
    /// The uptime at which it was seen.
    pub seen_at: Duration,
    pub length_ms: u64,
}

/// How many messages had been sent and delivered at an uptime.
#[derive(Default, Clone, Copy)]
struct Totals {
    uptime: Duration,
    sent: u64,
    delivered: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupQueue {
    group: String,
    topic: String,
    queue: u32,
}

impl GroupQueue {
    fn of(backlog: &Backlog, queue: u32) -> Self {
        Self { group: backlog.group.clone(), topic: backlog.topic.clone(), queue }
    }
}

/// A value, and the uptime since which it has stood.
#[derive(Default, Clone, Copy)]
struct Since<T> {
    value: T,
    uptime: Duration,
}

/// What a node has seen of itself.
#[derive(Default)]
pub(crate) struct Watch {
    samples: VecDeque<Sample>,
    last_totals: Totals,
    /// For each queue whose first message a consumer has, the offset of that message.
    heads: HashMap<GroupQueue, Since<Offset>>,
    /// For each replica, an end of the log that it has not reached.
    targets: HashMap<String, Since<u64>>,
    last_jump: Option<ClockJump>,
    /// The wall clock less the uptime, which changes only when the wall clock jumps.
    boot_ms: Option<i64>,
}

impl Watch {
    /// Takes note of how things stand. `replicas` are the names of all that there are.
    pub fn add_sample(&mut self, clock: &dyn Clock, stats: &Stats, backlogs: &[Backlog], replicas: &[String]) {
        self.targets.retain(|name, _| replicas.contains(name));
        self.note_clock(clock);
        let uptime = clock.uptime();
        self.note_heads(uptime, backlogs);

        let totals =
            Totals { uptime, sent: stats.activity.sent.total.count, delivered: stats.activity.pulled.total.count };
        let before = std::mem::replace(&mut self.last_totals, totals);
        let seconds = uptime.saturating_sub(before.uptime).as_secs_f64().max(1.0);
        let rate = |count: u64| (count as f64 / seconds * 10.0).round() / 10.0;
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            time_ms: clock.wall_ms(),
            sent: rate(totals.sent - before.sent),
            delivered: rate(totals.delivered - before.delivered),
            lag: backlogs.iter().map(Backlog::lag).sum(),
            stored_bytes: stats.totals.bytes,
        });
    }

    /// The samples that were taken after a time, oldest first.
    pub fn samples_after(&self, after_ms: Option<i64>) -> Vec<Sample> {
        let is_wanted = |sample: &&Sample| after_ms.is_none_or(|after_ms| sample.time_ms > after_ms);
        self.samples.iter().filter(is_wanted).copied().collect()
    }

    /// Notes how much of the log a replica holds, and says whether it keeps up.
    pub fn keeps_up(&mut self, replica: &str, held: u64, end: u64, uptime: Duration) -> bool {
        let target = self.targets.entry(replica.into()).or_default();
        if held >= target.value.min(end) {
            *target = Since { value: end, uptime };
        }
        uptime.saturating_sub(target.uptime) < MAX_BEHIND
    }

    /// Compares the two clocks, and gives the last jump that has been seen.
    pub fn note_clock(&mut self, clock: &dyn Clock) -> Option<ClockJump> {
        let uptime = clock.uptime();
        let now_ms = clock.wall_ms();
        if clock.uptime() - uptime >= MAX_CLOCK_READ {
            return self.last_jump;
        }

        let boot_ms = ogive_node::clock::before(now_ms, uptime);
        if let Some(before_ms) = self.boot_ms.replace(boot_ms)
            && boot_ms.abs_diff(before_ms) > MIN_JUMP_MS
        {
            self.last_jump = Some(ClockJump { seen_at: uptime, length_ms: boot_ms.abs_diff(before_ms) });
        }
        self.last_jump
    }

    /// Notes at which message each consumer is. `backlogs` are all of the shard's.
    pub fn note_heads(&mut self, uptime: Duration, backlogs: &[Backlog]) {
        let mut heads = HashMap::new();
        for backlog in backlogs {
            for queue in backlog.queues.iter().filter(|queue| queue.hangs_on_head) {
                let key = GroupQueue::of(backlog, queue.queue);
                let head = match self.heads.get(&key) {
                    Some(known) if known.value == queue.head => *known,
                    _ => Since { value: queue.head, uptime },
                };
                heads.insert(key, head);
            }
        }
        self.heads = heads;
    }

    /// The uptime since which a consumer has had the first message of a queue, if one has it.
    pub fn head_held_since(&self, backlog: &Backlog, queue: u32) -> Option<Duration> {
        self.heads.get(&GroupQueue::of(backlog, queue)).map(|head| head.uptime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_lags_once_it_has_lacked_the_same_part_for_long() {
        let mut watch = Watch::default();
        assert!(watch.keeps_up("slave", 0, 100, Duration::ZERO));
        assert!(watch.keeps_up("slave", 50, 200, MAX_BEHIND / 2));
        assert!(!watch.keeps_up("slave", 99, 300, MAX_BEHIND));
        assert!(watch.keeps_up("slave", 100, 400, MAX_BEHIND));
    }
}
