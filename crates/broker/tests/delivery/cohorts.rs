//! One group whose members come, go, die and change their filters, on a broker that is killed now and then. The members
//! behave as the Java client does: they divide the queues late, read ahead, and commit past what they were not given.

use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ogive_broker::{
    BackgroundTask, Destination, Filter, Outcome, Pop, Pull, ReceiptHandle, ReplicationMode, Sends, Shard,
};
use ogive_faulty_disk::FaultyDisk;
use ogive_filter::Selector;
use ogive_model::message::{Message, property};
use ogive_model::{GroupSettings, Offset, Term, TopicSettings};
use ogive_node::{Connection, ConsumeMode, Consumer, Dialect, Flush, Heartbeat, Settings, StartFrom};

use crate::driver::{ClockTime, Driver, connect, millis};
use crate::producers::plain;
use crate::run::Tally;

pub const EVENTS: [&str; 9] =
    ["changed", "claim ran out", "died", "left", "popped", "pulled", "raised", "restart", "sent back"];

const GROUP: &str = "billing";
const TOPIC: &str = "orders";
const QUEUES: u32 = 2;
const TAGS: [&str; 4] = ["a", "b", "c", "d"];
const FILTERS: [&str; 6] = ["a", "a||b", "b||c", "a||b||c", "c||d", "*"];
const CLAIM_MS: i64 = 120_000;
const STEPS: usize = 500;

fn selects(filter: &str, tag: &str) -> bool {
    filter == "*" || filter.contains(tag)
}

#[derive(Debug)]
struct Letter {
    tag: &'static str,
    /// Ever since it was sent, some member has selected it, or had a claim to it.
    is_owed: bool,
    is_consumed: bool,
}

/// A queue that a member reads.
struct Reading {
    next: Offset,
    unconsumed: VecDeque<Offset>,
}

impl Reading {
    fn done(&self) -> Offset {
        self.unconsumed.front().copied().unwrap_or(self.next)
    }
}

struct Member {
    id: String,
    filter: &'static str,
    client: Arc<Connection>,
    /// After a restart of the broker it goes on for a while without a heartbeat.
    is_known: bool,
    readings: BTreeMap<u32, Reading>,
    /// How far it had pulled each queue whenever it changed its filter.
    changed_at: Vec<(u32, Offset)>,
}

pub struct Deploy {
    rng: Rng,
    disk: FaultyDisk,
    shard: Arc<Shard>,
    driver: Rc<Driver>,
    pops: bool,
    has_popped: bool,
    is_ordered: bool,
    members: Vec<Member>,
    last_id: u32,
    /// Filters without a known member, each with the uptime until which it surely has a claim.
    claims: BTreeMap<&'static str, i64>,
    /// By queue and offset.
    letters: BTreeMap<(u32, Offset), Letter>,
    tally: Tally,
    is_traced: bool,
}

impl Deploy {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = FaultyDisk::new(!seed);
        // No client is served at uptime zero, which the broker takes for "never".
        let driver = Driver::new(ClockTime { wall_ms: 1_800_000_000_000, uptime_ms: 1 });
        if rng.u8(..4) == 0 {
            // A log that is not new when its master opens it stays at format 1.
            let slave = driver.open(&disk, Settings::default(), ReplicationMode::Slave).unwrap();
            slave.replica().lead(Some(Term::ZERO));
            driver.block_on(slave.close()).unwrap();
        }
        let settings = Settings { flush: Flush::Sync, ..Settings::default() };
        let shard = driver.open(&disk, settings, ReplicationMode::Master).unwrap();
        let pops = rng.u8(..3) == 0;
        // Format 1 keeps the order only within each cohort.
        let is_ordered = rng.u8(..3) == 0 && (pops || shard.store().format() >= 2);
        let group =
            GroupSettings { is_ordered: pops && is_ordered, max_retries: 1_000_000, ..GroupSettings::new(GROUP) };
        driver.block_on(shard.groups().put(group)).unwrap();
        driver.block_on(shard.topics().put(TopicSettings::new(TOPIC, QUEUES))).unwrap();
        let tool = connect(&shard, Arc::default());
        for queue in 0..QUEUES {
            shard.offsets().commit(&tool, GROUP, TOPIC, queue, Offset::ZERO).unwrap();
        }
        driver.block_on(shard.offsets().persist(&tool)).unwrap();
        Self {
            rng,
            disk,
            shard,
            driver,
            pops,
            has_popped: false,
            is_ordered,
            members: Vec::new(),
            last_id: 0,
            claims: BTreeMap::new(),
            letters: BTreeMap::new(),
            tally: Tally::new(),
            is_traced,
        }
    }

    pub fn play(mut self) -> Tally {
        self.trace(format_args!("pops: {}, ordered: {}", self.pops, self.is_ordered));
        for _ in 0..STEPS {
            self.step();
            self.check();
        }
        self.drain();
        self.tally
    }

    fn trace(&self, text: std::fmt::Arguments<'_>) {
        if self.is_traced {
            eprintln!("{text}");
        }
    }

    fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    fn uptime_ms(&self) -> i64 {
        self.driver.time().uptime_ms
    }

    fn is_old_format(&self) -> bool {
        self.shard.store().format() < 2
    }

    fn step(&mut self) {
        if self.members.is_empty() {
            return self.join();
        }
        let nth = self.rng.usize(..self.members.len());
        match self.rng.u32(..200) {
            0..45 => self.send(),
            45..105 => self.fetch(nth),
            105..135 => self.consume(nth),
            135..145 => self.commit(nth),
            145..165 => self.rebalance(nth),
            165..172 => self.beat(nth),
            172..178 if self.members.len() < 5 => self.join(),
            178..181 => self.leave(nth),
            181..183 => self.die(nth),
            183 => self.change(nth),
            184 => self.restart(),
            185 if self.is_old_format() && self.rng.bool() => {
                self.count("raised");
                self.trace(format_args!("raised"));
                // A group raises its format only while all its nodes run, so some time after a failover.
                (0..self.members.len()).for_each(|nth| self.beat(nth));
                self.claims.clear();
                self.shard.store().raise_format(2).unwrap();
                self.driver.run_round(&self.shard, BackgroundTask::Ticker).unwrap();
            }
            _ => {
                let seconds = self.rng.i64(0..20);
                self.wait(seconds * 1000);
            }
        }
    }

    fn check(&mut self) {
        self.driver.run_until_idle();
        self.shard.store().maintain().unwrap();
        let known = self.members.iter().filter(|member| member.is_known).map(|member| member.filter);
        let filters: Vec<_> = known.chain(self.claims.keys().copied()).collect();
        let committed = Vec::from_iter((0..QUEUES).map(|queue| self.shard.offsets().committed(GROUP, TOPIC, queue)));
        for ((queue, offset), letter) in &mut self.letters {
            letter.is_owed &= !letter.is_consumed && filters.iter().any(|filter| selects(filter, letter.tag));
            let is_passed = committed[*queue as usize] > Some(*offset);
            assert!(!(letter.is_owed && is_passed), "the group has passed {letter:?} at {offset} of queue {queue}");
        }
    }

    fn send(&mut self) {
        let queue = self.rng.u32(..QUEUES);
        let tag = self.rng.choice(TAGS).unwrap();
        let properties = property::with("", &[(property::TAG, tag)]);
        let message = plain(TOPIC, b"body", &properties);
        let mut sends = Sends::default();
        let destination = Destination { queue: Some(queue), ..Destination::default() };
        self.shard.producer().add(&mut sends, &message, destination, None).unwrap();
        let sends = self.driver.block_on(self.shard.producer().send(sends)).unwrap();
        let offset = sends.receipts().next().unwrap().unwrap().stored[0].offset;
        self.trace(format_args!("sent {tag} at {offset} of {queue}"));
        self.letters.insert((queue, offset), Letter { tag, is_owed: true, is_consumed: false });
    }

    fn join(&mut self) {
        self.last_id += 1;
        self.members.push(Member {
            id: format!("m{:03}", self.last_id),
            filter: self.rng.choice(FILTERS).unwrap(),
            client: connect(&self.shard, Arc::default()),
            is_known: false,
            readings: BTreeMap::new(),
            changed_at: Vec::new(),
        });
        self.beat(self.members.len() - 1);
    }

    fn beat(&mut self, nth: usize) {
        let member = &self.members[nth];
        if !member.is_known {
            self.trace(format_args!("{} is known with {}", member.id, member.filter));
        }
        let consumer = Consumer {
            mode: if self.pops { ConsumeMode::Pop } else { ConsumeMode::Push },
            broadcasting: false,
            start: StartFrom::Unspecified,
            subscriptions: [(TOPIC.into(), self.shard.node().subscription(Dialect::Tags, member.filter, 1))].into(),
        };
        let heartbeat = Heartbeat {
            client_id: member.id.clone(),
            consumers: vec![(GROUP.into(), consumer)],
            ..Heartbeat::default()
        };
        if let Some(logged) = self.shard.membership().heartbeat(&member.client, heartbeat).unwrap() {
            self.driver.block_on(logged).unwrap();
        }
        self.claims.remove(member.filter);
        self.members[nth].is_known = true;
    }

    fn change(&mut self, nth: usize) {
        self.count("changed");
        self.beat(nth);
        // Otherwise it goes on from where it is.
        for queue in 0..if self.is_ordered { QUEUES } else { 0 } {
            self.let_go(nth, queue);
        }
        self.claims.remove(self.members[nth].filter);
        let member = &mut self.members[nth];
        member.changed_at.extend(member.readings.iter().map(|(queue, reading)| (*queue, reading.next)));
        self.members[nth].filter = self.rng.choice(FILTERS).unwrap();
        self.members[nth].is_known = false;
        self.beat(nth);
    }

    fn leave(&mut self, nth: usize) {
        self.count("left");
        for queue in 0..QUEUES {
            self.let_go(nth, queue);
        }
        let member = self.members.remove(nth);
        self.trace(format_args!("{} leaves", member.id));
        self.claims.remove(member.filter);
        self.shard.node().members().leave_group(&member.client, GROUP);
        self.shard.node().members().disconnect(&member.client);
    }

    fn die(&mut self, nth: usize) {
        self.count("died");
        let member = self.members.remove(nth);
        self.trace(format_args!("{} dies", member.id));
        if member.is_known {
            self.claims.insert(member.filter, self.uptime_ms() + CLAIM_MS);
        }
        self.shard.node().members().disconnect(&member.client);
    }

    fn restart(&mut self) {
        self.count("restart");
        self.trace(format_args!("restart"));
        self.driver.kill();
        if self.rng.bool() {
            self.disk.cut_power(0.5);
        }
        self.disk = self.disk.take();
        let settings = Settings::clone(&self.shard.node().settings());
        self.shard = self.driver.open(&self.disk, settings, ReplicationMode::Master).unwrap();
        let until_ms = self.uptime_ms() + CLAIM_MS;
        self.claims.values_mut().for_each(|claim_ms| *claim_ms = until_ms);
        for member in &mut self.members {
            if member.is_known {
                self.claims.insert(member.filter, until_ms);
            }
            member.client = connect(&self.shard, Arc::default());
            member.is_known = false;
        }
        // Format 1 holds no claims. The members are known at once, as to a follower that takes the lead.
        if self.is_old_format() && self.pops && self.has_popped {
            // Those that pop have 35 s to come back.
            let until_ms = self.uptime_ms() + 35_000;
            self.claims.values_mut().for_each(|claim_ms| *claim_ms = until_ms);
        } else if self.is_old_format() {
            self.claims.clear();
            // What a member passed under an earlier filter was kept only by a claim.
            for (queue, next) in self.members.iter().flat_map(|member| &member.changed_at) {
                self.letters
                    .range_mut((*queue, Offset::ZERO)..(*queue, *next))
                    .for_each(|(_, letter)| letter.is_owed = false);
            }
            (0..self.members.len()).for_each(|nth| self.beat(nth));
        }
    }

    /// Members that the broker knows keep their heartbeats up, and all renew their locks.
    fn wait(&mut self, millis: i64) {
        let before = self.driver.time();
        let now = ClockTime { wall_ms: before.wall_ms + millis, uptime_ms: before.uptime_ms + millis };
        self.driver.set_time(now);
        self.trace(format_args!("uptime {}", self.uptime_ms()));
        for nth in 0..self.members.len() {
            if self.members[nth].is_known || self.rng.bool() {
                self.beat(nth);
            }
            for queue in Vec::from_iter(self.members[nth].readings.keys().copied()) {
                if !self.lock(nth, queue) {
                    self.members[nth].readings.remove(&queue);
                }
            }
        }
        self.driver.run_round(&self.shard, BackgroundTask::Ticker).unwrap();
        let before = self.claims.len();
        self.claims.retain(|_, until_ms| now.uptime_ms < *until_ms);
        if self.claims.len() < before {
            self.count("claim ran out");
        }
    }

    fn lock(&self, nth: usize, queue: u32) -> bool {
        let lock = || self.shard.locks().lock(GROUP.into(), self.members[nth].id.clone(), vec![(TOPIC.into(), queue)]);
        !self.is_ordered || self.driver.block_on(lock()).unwrap()[0]
    }

    fn let_go(&mut self, nth: usize, queue: u32) {
        let member = &mut self.members[nth];
        let Some(reading) = member.readings.remove(&queue) else { return };
        // The client only logs a refusal.
        _ = self.shard.offsets().commit(&member.client, GROUP, TOPIC, queue, reading.done());
        self.driver
            .block_on(self.shard.locks().unlock(GROUP.into(), member.id.clone(), vec![(TOPIC.into(), queue)]))
            .unwrap();
        self.trace(format_args!("{} lets {queue} go at {}", self.members[nth].id, reading.done()));
    }

    fn rebalance(&mut self, nth: usize) {
        let ids = self.shard.node().members().member_ids(&self.members[nth].client, GROUP).unwrap();
        let Some(rank) = ids.iter().position(|id| *id == self.members[nth].id).filter(|_| !self.pops) else { return };
        for queue in 0..QUEUES {
            if queue as usize % ids.len() != rank {
                self.let_go(nth, queue);
            } else if !self.members[nth].readings.contains_key(&queue) && self.lock(nth, queue) {
                let start = self.shard.offsets().start(&self.members[nth].client, GROUP, TOPIC, queue);
                let next = self.driver.block_on(start).unwrap().unwrap();
                self.trace(format_args!("{} takes {queue} at {next}", self.members[nth].id));
                self.members[nth].readings.insert(queue, Reading { next, unconsumed: VecDeque::new() });
            }
        }
    }

    fn fetch(&mut self, nth: usize) {
        if self.pops {
            return self.pop(nth);
        }
        for queue in Vec::from_iter(self.members[nth].readings.keys().copied()) {
            self.pull(nth, queue);
        }
    }

    fn pull(&mut self, nth: usize, queue: u32) {
        let member = &self.members[nth];
        let reading = &member.readings[&queue];
        let pull = Pull {
            group: GROUP,
            topic: TOPIC,
            queue,
            offset: reading.next,
            max_messages: self.rng.u32(1..6),
            max_bytes: usize::MAX,
            commit: Some(reading.done()),
            hold: Duration::ZERO,
            filter: Filter::Subscribed(1),
        };
        let asked = (pull.offset, pull.commit);
        let pulled = match self.driver.block_on(self.shard.pulls().pull(&member.client, pull, pending())) {
            Ok(pulled) => pulled,
            Err(refusal) => return assert!(!member.is_known, "{refusal}"),
        };
        let offsets = if let Outcome::Found(bytes) = &pulled.outcome { self.received(nth, bytes) } else { Vec::new() };
        self.trace(format_args!("{} pulls {queue} at {asked:?}: {offsets:?}, next {}", member.id, pulled.next));
        let reading = self.members[nth].readings.get_mut(&queue).unwrap();
        reading.next = pulled.next;
        reading.unconsumed.extend(offsets.iter().map(|(_, offset)| offset));
        if pulled.outcome == Outcome::Moved {
            reading.unconsumed.clear();
            self.count("sent back");
            self.let_go(nth, queue);
        }
    }

    fn received(&self, nth: usize, mut bytes: &[u8]) -> Vec<(u32, Offset)> {
        let member = &self.members[nth];
        let messages = std::iter::from_fn(|| Message::decode(&mut bytes).ok());
        let places = messages.filter_map(|message| {
            let tag = message.property(property::TAG).unwrap();
            // A popped message that has failed is owed to the group, even if its filter has gone.
            let is_retry = self.pops && message.reconsume_times > 0;
            let is_wanted = selects(member.filter, tag) || is_retry;
            // Before its heartbeat it may get what the group's only cohort selects. The client drops that.
            assert!(
                is_wanted || !(member.is_known || self.pops),
                "{} was given {tag} at {:?}",
                member.id,
                message.stamp
            );
            is_wanted.then_some((message.stamp.queue, message.stamp.offset))
        });
        places.collect()
    }

    fn note_consumed(&mut self, (queue, offset): (u32, Offset)) {
        let is_first_time = !self.letters[&(queue, offset)].is_consumed;
        let mut earlier = self.letters.range((queue, Offset::ZERO)..(queue, offset));
        let overtaken = earlier.find(|(_, letter)| self.is_ordered && letter.is_owed && !letter.is_consumed);
        assert!(!is_first_time || overtaken.is_none(), "{offset} has overtaken {overtaken:?}");
        self.letters.get_mut(&(queue, offset)).unwrap().is_consumed = true;
    }

    fn consume(&mut self, nth: usize) {
        for queue in 0..QUEUES {
            for _ in 0..self.rng.u8(1..8) {
                let reading = self.members[nth].readings.get_mut(&queue);
                let Some(offset) = reading.and_then(|reading| reading.unconsumed.pop_front()) else { break };
                self.count("pulled");
                self.trace(format_args!("{} consumes {offset} of {queue}", self.members[nth].id));
                self.note_consumed((queue, offset));
            }
        }
    }

    fn commit(&mut self, nth: usize) {
        let member = &self.members[nth];
        for (queue, reading) in &member.readings {
            let result = self.shard.offsets().commit(&member.client, GROUP, TOPIC, *queue, reading.done());
            self.trace(format_args!("{} commits {} of {queue}: {result:?}", member.id, reading.done()));
        }
    }

    /// Acknowledges the first few, and leaves the rest to return.
    fn pop(&mut self, nth: usize) {
        let member = &self.members[nth];
        let pop = Pop {
            group: GROUP.into(),
            topic: TOPIC.into(),
            queue: None,
            selector: Selector::tags(member.filter).unwrap(),
            max_messages: self.rng.u32(1..6),
            invisible: millis(10_000),
            renew: false,
            hold: Duration::ZERO,
            ordered: false,
            from_start: true,
            lite_topics: Vec::new(),
        };
        let popped = self.driver.block_on(self.shard.pops().pop(&member.client, pop, pending())).unwrap();
        let places = self.received(nth, &popped.messages);
        self.has_popped |= !places.is_empty();
        let member = &self.members[nth];
        self.trace(format_args!("{} pops {places:?}", member.id));
        assert!(places.iter().all(|place| !self.letters[place].is_consumed), "one of {places:?} was acknowledged");
        for (queue, offset) in places.into_iter().take(self.rng.usize(..8)) {
            self.count("popped");
            self.note_consumed((queue, offset));
            let handles = vec![ReceiptHandle { queue, offset, stamp_ms: popped.stamp_ms }];
            assert_eq!(
                self.driver.block_on(self.shard.pops().acknowledge(GROUP.into(), TOPIC.into(), handles)),
                Ok(vec![Ok(())])
            );
        }
    }

    /// With time, the members that are left get all that is owed, and the group has no lag.
    fn drain(&mut self) {
        if self.members.is_empty() {
            self.join();
        }
        for _ in 0..300 {
            for nth in 0..self.members.len() {
                self.beat(nth);
                self.rebalance(nth);
                self.fetch(nth);
                self.consume(nth);
                self.commit(nth);
                self.check();
            }
            self.wait(10_000);
            self.check();
            if self.shard.backlogs().list(Some(GROUP), Some(TOPIC))[0].lag() == 0 {
                return assert!(self.letters.values().all(|letter| !letter.is_owed));
            }
        }
        panic!("the group stays behind: {:?}", self.shard.backlogs().list(Some(GROUP), Some(TOPIC)));
    }
}
