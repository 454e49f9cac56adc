//! The real store on a faulty disk, doing its owner's calls in a random order, beside a simple model.
//!
//! `OGIVE_SEED=n` replays one run, and `OGIVE_SEEDS=n` makes that many.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;
use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Offset, Position, QueueId, TopicId};
use ogive_store::{Batch, Cutoff, DiskSpace, Error, State, ThinnedCopy, Timer, Wait};

use crate::rig::{Log, OpenLog, body, enqueue, find, label, messages};

const SEEDS: u64 = 150;
const LIVES: usize = 8;
const STEPS_A_LIFE: usize = 150;
const HEAD_AND_KEY_BYTES: u64 = 36;

#[derive(Clone, Default)]
struct Queue {
    start: Offset,
    /// Position and body, by offset.
    messages: Vec<(Position, String)>,
}

impl Queue {
    fn end(&self) -> Offset {
        Offset(self.messages.len() as u64)
    }

    fn live(&self) -> &[(Position, String)] {
        &self.messages[self.start.0 as usize..]
    }
}

/// What the log says up to `end`.
#[derive(Clone, Default)]
struct Model {
    end: Position,
    queues: BTreeMap<QueueId, Queue>,
    /// By due time and position.
    timers: BTreeMap<(i64, Position), String>,
    held: BTreeMap<Position, String>,
    changes: Vec<u8>,
    /// This topic and the next are in use, and those below are deleted.
    first_topic: u32,
}

impl Model {
    fn enqueue(&mut self, batch: &mut Batch<'_>, queue: QueueId, body: String) {
        let placed = enqueue(batch, queue, &body);
        let queue = self.queues.entry(queue).or_default();
        assert_eq!(placed.offset, queue.end());
        queue.messages.push((placed.position, body));
    }

    fn trim(&mut self, batch: &mut Batch<'_>, starts: Vec<(QueueId, Offset)>) {
        for (queue, start) in starts {
            batch.trim(queue, start);
            self.queues.get_mut(&queue).unwrap().start = start;
        }
    }

    /// The sizes of a topic's live records, oldest first.
    fn live_sizes(&self, topic: TopicId) -> Vec<u64> {
        let queues = self.queues.iter().filter(|(id, _)| id.topic == topic);
        let mut messages: Vec<_> = queues.flat_map(|(_, queue)| queue.live()).collect();
        messages.sort();
        messages.iter().map(|(_, body)| HEAD_AND_KEY_BYTES + body.len() as u64).collect()
    }

    fn any_queue(&self, rng: &mut Rng) -> QueueId {
        QueueId { topic: TopicId(self.first_topic + rng.u32(..2)), queue: rng.u32(..2) }
    }

    /// Decides one record.
    fn act(&mut self, batch: &mut Batch<'_>, rng: &mut Rng, now_ms: i64) {
        let queue = self.any_queue(rng);
        let body = format!("{}{}", rng.u64(..), ".".repeat(rng.usize(..300)));
        match rng.u32(..100) {
            0..55 => self.enqueue(batch, queue, body),
            55..75 => {
                let due_ms = now_ms + rng.i64(-3..40) * 10;
                let placed = batch.schedule(label(queue), due_ms, body.as_bytes(), |_, _| {});
                self.timers.insert((due_ms, placed.position), body);
            }
            75..80 => {
                if let Some((due_ms, position)) = rng.choice(self.timers.keys().copied()) {
                    assert!(batch.recall(Timer { due_ms, position, size: 0 }));
                    self.timers.remove(&(due_ms, position));
                }
            }
            80..83 => {
                let placed = batch.hold(label(queue), body.as_bytes(), |_, _| {});
                self.held.insert(placed.position, body);
            }
            83..98 => {
                let change = [rng.u8(..)];
                batch.log_change(&change);
                self.changes.extend(change);
                self.held.pop_first();
            }
            _ => {
                batch.drop_topic(TopicId(self.first_topic));
                self.first_topic += 1;
                self.queues.retain(|queue, _| queue.topic >= TopicId(self.first_topic));
            }
        }
    }

    fn check(&self, log: &Log) {
        let store = &log.store;
        assert_eq!(store.committed(), self.end);
        assert_eq!(&log.changes.0, &self.changes);
        let topics = (0..self.first_topic + 2).map(TopicId);
        for id in topics.flat_map(|topic| (0..2).map(move |queue| QueueId { topic, queue })) {
            let queue = self.queues.get(&id).cloned().unwrap_or_default();
            let live = queue.live();
            assert_eq!(store.bounds(id), queue.start..queue.end());
            assert_eq!(messages(store, id), Vec::from_iter(live.iter().map(|(_, body)| body.clone())));
            for (position, body) in live.iter().step_by(5) {
                assert!(find(store, id.topic, body).contains(position));
                assert!(store.queued_at(*position, Wait::Yes).unwrap().is_some());
            }
        }
        let timers = store.due_timers(i64::MAX - 1, usize::MAX).unwrap().timers;
        let timers = timers.iter().map(|timer| ((timer.due_ms, timer.position), body(store, timer.entry()).unwrap()));
        assert_eq!(Vec::from_iter(timers), Vec::from_iter(self.timers.clone()), "the pending timers");
        for (position, held) in &self.held {
            assert_eq!(body(store, store.entry_at(*position, Wait::Yes).unwrap()).unwrap(), *held);
        }
    }
}

struct Run {
    rng: Rng,
    disk: FaultyDisk,
    /// After each frame that was decided since the last start, and at that start.
    history: Vec<Model>,
    flushed: Position,
    now_ms: i64,
    /// A thinned copy that waits to take its segment's place.
    copy: Option<ThinnedCopy>,
    thinned_bytes: u64,
}

impl Run {
    fn model(&self) -> &Model {
        self.history.last().unwrap()
    }

    /// Decides a frame, and leaves writing it to a later step.
    fn decide(&mut self, log: &mut Log, fill: impl FnOnce(&mut Model, &mut Batch<'_>, &mut Rng)) -> Result<(), Error> {
        log.writer.prepare(600, || log.changes.snapshot())?;
        let mut model = self.model().clone();
        let mut batch = log.writer.batch(self.now_ms);
        fill(&mut model, &mut batch, &mut self.rng);
        model.end = batch.end();
        log.changes.0.clone_from(&model.changes);
        self.history.push(model);
        Ok(())
    }

    fn fire(&mut self, log: &mut Log) -> Result<(), Error> {
        let count = self.rng.usize(1..6);
        let due = log.store.due_timers(self.now_ms, count)?;
        let pending = self.model().timers.keys().copied();
        let expected = pending.filter(|(due_ms, position)| *due_ms <= self.now_ms && *position < due.horizon);
        let found = due.timers.iter().map(|timer| (timer.due_ms, timer.position));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected.take(count)), "the due timers");
        let Some(last) = due.timers.last() else {
            assert!(self.model().timers.keys().all(|(due_ms, _)| due.next_due_ms <= *due_ms));
            return Ok(());
        };
        self.decide(log, |model, batch, rng| {
            for timer in &due.timers {
                assert!(batch.is_pending(*timer));
                let body = model.timers.remove(&(timer.due_ms, timer.position)).unwrap();
                model.enqueue(batch, model.any_queue(rng), body);
            }
            batch.mark_fired(*last, due.horizon);
        })
    }

    fn expire(&mut self, log: &mut Log) -> Result<(), Error> {
        let mut starts = log.store.trim_points().by_age(&Cutoff::at(self.now_ms - 300))?;
        // Of each four queues one is kept for ever, which leaves segments sparse.
        starts.retain(|(queue, _)| queue.topic.0 % 2 + queue.queue > 0);
        self.decide(log, |model, batch, _| model.trim(batch, starts))
    }

    fn limit_size(&mut self, log: &mut Log) -> Result<(), Error> {
        let topic = self.history.last().unwrap().any_queue(&mut self.rng).topic;
        let limit = self.rng.u64(1..8000);
        let trim = log.store.trim_points().by_size(&[0, 1].map(|queue| QueueId { topic, queue }), limit)?;

        let mut bytes = 0;
        for size in self.model().live_sizes(topic).into_iter().rev() {
            if bytes < limit {
                bytes += size;
            }
        }
        assert_eq!(trim.bytes, bytes, "the newest messages, up to {limit} bytes");
        self.decide(log, |model, batch, _| {
            model.trim(batch, trim.starts);
            assert_eq!(model.live_sizes(topic).iter().sum::<u64>(), bytes);
        })
    }

    fn held(&self, positions: Range<Position>) -> Vec<Position> {
        self.model().held.range(positions).map(|(position, _)| *position).collect()
    }

    /// Takes the first half of thinning or the second, so that anything may come between them.
    fn thin(&mut self, log: &Log) -> Result<(), Error> {
        if let Some(copy) = self.copy.take() {
            self.thinned_bytes += log.store.thinner().replace_segment(copy)?;
        } else if let Some(base) = self.rng.choice(log.store.reclaimer().sparse_segments()) {
            self.copy = log.store.thinner().copy_live_records(base, |positions| self.held(positions))?;
        }
        Ok(())
    }

    fn step(&mut self, log: &mut Log) -> Result<(), Error> {
        self.now_ms += if self.rng.u32(..200) == 0 { -500 } else { self.rng.i64(0..20) };
        let now_ms = self.now_ms;
        match self.rng.u32(..120) {
            0..36 => self.decide(log, |model, batch, rng| {
                for _ in 0..rng.u32(1..4) {
                    model.act(batch, rng, now_ms);
                }
            }),
            36..48 => self.fire(log),
            48..53 => self.expire(log),
            53..60 => log.writer.write().map(drop),
            60..63 => log.writer.close_segment(|| log.changes.snapshot()).map(drop),
            63..68 => {
                log.store.commit(log.store.flush()?);
                Ok(())
            }
            68..80 => {
                log.store.commit(log.store.written());
                Ok(())
            }
            80..92 => log.store.maintain(),
            92..99 => {
                log.store.reclaimer().delete_dead_segments(|positions| self.held(positions), DiskSpace::Ample).map(drop)
            }
            99 => log.store.close(),
            100..103 => self.limit_size(log),
            _ => self.thin(log),
        }
    }

    fn set_faults(&mut self, on: bool) {
        let mut machine = self.disk.machine();
        machine.failure_rate = if on && self.rng.bool() { 0.02 } else { 0.0 };
        machine.calls_left = if on && self.rng.bool() { self.rng.usize(..400) } else { usize::MAX };
    }

    /// The process has ended. Perhaps the machine has too.
    fn crash(&mut self) {
        if self.rng.u32(..3) > 0 {
            self.disk.cut_power([0.0, 0.5, 0.9, 0.99][self.rng.usize(..4)]);
        }
    }

    fn start(&mut self) -> Log {
        // A start can fail or be cut short too.
        while self.rng.u32(..3) == 0 {
            self.set_faults(true);
            self.disk.machine().calls_left = self.rng.usize(..60);
            if let Ok(log) = self.disk.try_open_log() {
                self.flushed = self.flushed.max(log.store.flushed());
            }
            self.crash();
        }
        self.set_faults(false);
        let log = self.disk.open_log();
        let end = log.store.written();
        assert!(end >= self.flushed, "the log ends at {end}, and was flushed to {}", self.flushed);
        let model = self.history.iter().rfind(|model| model.end == end).expect("the log ends after a whole frame");
        model.check(&log);
        self.history = vec![model.clone()];
        assert_eq!(self.disk.paths(".index").len() + 1, self.disk.paths(".log").len(), "one index a sealed segment");
        assert_eq!(self.disk.paths(".log.thinning").len(), 0);
        log
    }

    fn live(&mut self) {
        let mut log = self.start();
        self.set_faults(true);
        for _ in 0..self.rng.usize(..STEPS_A_LIFE) {
            match self.step(&mut log) {
                Ok(()) | Err(Error::Io { .. } | Error::Behind) => {}
                Err(Error::Stopped(_)) => break,
                Err(error) => panic!("{error}"),
            }
        }
        self.set_faults(false);
        if self.rng.bool() && log.store.health().is_ok() {
            log.store.commit(log.writer.write().unwrap());
            self.model().check(&log);
        }
        self.flushed = log.store.flushed();
        // A process that dies does not remove its unfinished copy.
        self.disk.machine().calls_left = 0;
        drop(log);
        self.copy = None;
        self.crash();
    }
}

#[test]
fn whatever_fails_the_store_opens_with_whole_frames_and_all_that_was_flushed() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let mut thinned_bytes = 0;
    let seeds = match setting("OGIVE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("OGIVE_SEEDS").unwrap_or(SEEDS),
    };
    for seed in seeds {
        let run = std::panic::catch_unwind(|| {
            let rng = Rng::with_seed(seed);
            let disk = FaultyDisk::new(!seed);
            let mut run = Run {
                rng,
                disk,
                history: vec![Model::default()],
                flushed: Position::ZERO,
                now_ms: 10_000,
                copy: None,
                thinned_bytes: 0,
            };
            for _ in 0..LIVES {
                run.live();
            }
            run.start();
            run.thinned_bytes
        });
        assert!(run.is_ok(), "replay this with OGIVE_SEED={seed}");
        thinned_bytes += run.unwrap();
    }
    assert!(thinned_bytes > 0 || setting("OGIVE_SEED").is_some(), "nothing was thinned");
}
