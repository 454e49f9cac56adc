//! What only time shows: the figures of the last quarter of an hour, queues that stand still, and a clock that jumps.

use std::collections::{HashMap, VecDeque};
use std::sync::Weak;
use std::time::{Duration, Instant};

use ogive_broker::{Backlog, Broker, Result};

use crate::Console;
use crate::operation::outputs;

const PERIOD: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 450;
/// With very many queues it looks less often, so that looking takes no more than this share of one core.
const SHARE: u32 = 200;
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
/// A replica lags if it has been seen for this long to lack the same part of the log.
const MAX_BEHIND: Duration = Duration::from_secs(10);
/// Less is taken for drift.
const JUMP_MS: i64 = 2000;

outputs! {
    /// The broker at one moment.
    pub struct Sample {
        pub time_ms: i64,
        /// Messages a second since the sample before.
        pub sent: f64,
        pub delivered: f64,
        /// Of all groups together.
        pub lag: u64,
        pub stored_bytes: u64,
    }
}

#[derive(Default)]
pub struct Watch {
    pub samples: VecDeque<Sample>,
    /// The uptime of the last sample, and the messages sent and delivered until then.
    last: (Duration, u64, u64),
    /// By group, topic and queue: the offset that a consumer is at, and the uptime since which it has been.
    pub heads: HashMap<(String, String, u32), (u64, Duration)>,
    /// By replica: an end of the log that it had not reached, and the uptime at which the log ended there.
    goals: HashMap<String, (u64, Duration)>,
    /// The uptime of the wall clock's last jump, and its length.
    jump: Option<(Duration, i64)>,
    /// The wall clock less the uptime.
    boot_ms: Option<i64>,
}

impl Watch {
    pub fn keeps_up(&mut self, replica: &str, held: u64, end: u64, uptime: Duration) -> bool {
        let goal = self.goals.entry(replica.into()).or_default();
        if held >= goal.0.min(end) {
            *goal = (end, uptime);
        }
        uptime.saturating_sub(goal.1) < MAX_BEHIND
    }

    /// Gives the last jump.
    pub fn note_clock(&mut self, broker: &Broker) -> Option<(Duration, i64)> {
        let (uptime, now_ms) = (broker.uptime(), broker.now_ms());
        // A thread that was held up between the two clocks has seen no jump.
        if broker.uptime() - uptime < Duration::from_millis(100) {
            let boot_ms = now_ms - uptime.as_millis() as i64;
            let moved_ms = boot_ms - self.boot_ms.replace(boot_ms).unwrap_or(boot_ms);
            self.jump = Some((uptime, moved_ms)).filter(|_| moved_ms.abs() > JUMP_MS).or(self.jump);
        }
        self.jump
    }

    pub fn note_heads(&mut self, uptime: Duration, backlogs: &[Backlog]) {
        let queues = backlogs.iter().flat_map(|backlog| backlog.queues.iter().map(move |queue| (backlog, queue)));
        let heads = queues.filter(|(_, queue)| queue.hangs_on_head).map(|(backlog, queue)| {
            let key = (backlog.group.clone(), backlog.topic.clone(), queue.queue);
            let known = self.heads.get(&key).copied().filter(|(head, _)| *head == queue.head);
            (key, known.unwrap_or((queue.head, uptime)))
        });
        self.heads = heads.collect();
    }
}

fn sample(console: &Console, broker: &Broker) -> Result<Duration> {
    let began = Instant::now();
    let (backlogs, stats) = (broker.backlogs(None, None), broker.stats()?);
    let replicas = console.replicas();
    let mut watch = console.watch.lock();
    watch.goals.retain(|name, _| replicas.iter().any(|replica| replica.name == *name));
    watch.note_clock(broker);
    watch.note_heads(broker.uptime(), &backlogs);
    let now = (broker.uptime(), stats.activity.sent.total.count, stats.activity.pulled.total.count);
    let before = std::mem::replace(&mut watch.last, now);
    let seconds = now.0.saturating_sub(before.0).as_secs_f64().max(1.0);
    let rate = |count: u64| (count as f64 / seconds * 10.0).round() / 10.0;
    if watch.samples.len() == MAX_SAMPLES {
        watch.samples.pop_front();
    }
    watch.samples.push_back(Sample {
        time_ms: broker.now_ms(),
        sent: rate(now.1 - before.1),
        delivered: rate(now.2 - before.2),
        lag: backlogs.iter().map(Backlog::lag).sum(),
        stored_bytes: stats.totals.bytes,
    });
    Ok(began.elapsed())
}

pub async fn keep_watching(console: Weak<Console>) {
    while let Some(console) = console.upgrade() {
        let took = console.blocking(sample).await.unwrap_or_default();
        drop(console);
        tokio::time::sleep((took * SHARE).clamp(PERIOD, LONGEST_PERIOD)).await;
    }
}
