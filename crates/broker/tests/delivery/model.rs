//! What the documentation says that a broker holds. It knows nothing of logs, indexes or checkpoints.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use ogive_broker::ReceiptHandle;
use ogive_model::message::property;
use ogive_model::{Position, TopicSettings};

/// In the order in which they are created, which gives them their numbers. Producers send to the first three.
pub const TOPICS: [&str; 7] =
    ["a", "b", "c", "%RETRY%pullers", "%DLQ%pullers", "%DLQ%poppers", "TRANS_CHECK_MAX_TIME_TOPIC"];
pub const OWN_TOPICS: usize = 3;
pub const RETRIES: QueueKey = (3, 0);
/// Of [`GROUPS`].
pub const DEAD_LETTERS: [QueueKey; 2] = [(4, 0), (5, 0)];
pub const GIVEN_UP: QueueKey = (6, 0);
pub const REDRIVEN: u32 = 65_536;
pub const GROUPS: [&str; 2] = ["pullers", "poppers"];

pub const MAX_RETRIES: u32 = 1;
pub const MAX_CHECKS: u32 = 2;
pub const CHECK_MS: i64 = 20_000;
pub const RETRY_MS: i64 = 5_000;
pub const WINDOW_MS: i64 = 30_000;
pub const EXPIRY_MS: i64 = 60_000;
pub const OWN_AGE_MS: i64 = 45_000;
pub const BROKERS_AGE_MS: i64 = 120_000;
pub const SIZE_BYTES: u64 = 3000;

/// A topic's place in [`TOPICS`], and one of its queues.
pub type QueueKey = (usize, u32);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Retention {
    #[default]
    Brokers,
    Forever,
    Age,
    Size,
    Consumed,
}

/// A topic's settings.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rules {
    pub ordered: bool,
    pub priority: bool,
    pub dedup: bool,
    pub expiry: bool,
    pub retention: Retention,
}

impl Rules {
    pub fn draw(rng: &mut Rng) -> Self {
        use Retention::{Age, Brokers, Consumed, Forever, Size};
        let [ordered, priority, dedup, expiry] = [(); 4].map(|()| rng.u8(..3) == 0);
        Self {
            ordered,
            priority,
            dedup,
            expiry,
            retention: rng.choice([Brokers, Forever, Age, Size, Consumed]).unwrap(),
        }
    }

    pub fn settings(self, topic: usize) -> TopicSettings {
        let attributes = [
            (self.priority, "priority.mode", "strict".into()),
            (self.dedup, "dedup.window", format!("{WINDOW_MS}ms")),
            (self.dedup, "dedup.key", "order".into()),
            (self.expiry, "message.expiry", format!("{EXPIRY_MS}ms")),
            (self.retention == Retention::Forever, "retention.age", "forever".into()),
            (self.retention == Retention::Age, "retention.age", format!("{OWN_AGE_MS}ms")),
            (self.retention == Retention::Size, "retention.size", format!("{SIZE_BYTES}B")),
            (self.retention == Retention::Consumed, "retention.consumed", "true".into()),
        ];
        let attributes = attributes.into_iter().filter(|(on, ..)| *on).map(|(_, name, value)| (name.into(), value));
        let queues = if topic < OWN_TOPICS { 2 } else { 1 };
        TopicSettings { attributes: attributes.collect(), ..TopicSettings::new(TOPICS[topic], queues) }
    }
}

/// One moment, by each way of counting.
#[derive(Debug, Clone, Copy, Default)]
pub struct Time {
    /// Timers go by it.
    pub wall_ms: i64,
    /// Locks go by it.
    pub uptime_ms: i64,
    /// Leases, expiry, checks and windows go by it.
    pub steady_ms: i64,
    /// Retention goes by it.
    pub age_ms: i64,
}

/// A message as its producer made it, and what has become of this copy.
#[derive(Debug, Clone, Copy, Default)]
pub struct Letter {
    pub id: u64,
    /// Where it was first sent.
    pub home: QueueKey,
    pub lane: Option<u8>,
    pub key: u8,
    pub lifetime_ms: Option<i64>,
    pub delay_ms: Option<i64>,
    pub retries: u32,
    pub expires_ms: Option<i64>,
}

impl Letter {
    pub fn body(&self) -> Vec<u8> {
        let mut body = self.id.to_le_bytes().to_vec();
        body.resize(8 + self.id as usize * 37 % 300, self.id as u8);
        body
    }

    pub fn tag(&self) -> &'static str {
        if self.id.is_multiple_of(3) { "red" } else { "blue" }
    }

    pub fn properties(&self) -> String {
        let number = |number: Option<i64>| number.map(|number| number.to_string()).unwrap_or_default();
        let lane = self.lane.map(|lane| format!("{}-{lane}", self.home.1)).unwrap_or_default();
        let properties: [(&str, &str); _] = [
            (property::UNIQUE_ID, &self.id.to_string()),
            (property::TAG, self.tag()),
            (property::MESSAGE_GROUP, &lane),
            (property::PRIORITY, &self.home.1.to_string()),
            (property::EXPIRES_AFTER_MS, &number(self.lifetime_ms)),
            (property::DELAY_MS, &number(self.delay_ms)),
            ("order", &self.key.to_string()),
        ];
        property::with("", &properties)
    }

    /// As a dead letter, and after its redrive.
    pub fn lasting(self) -> Self {
        Self { retries: 0, lifetime_ms: None, expires_ms: None, ..self }
    }
}

/// A message in a queue, and how the group that pops stands with it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Queued {
    pub letter: Letter,
    pub offset: u64,
    pub since_ms: i64,
    /// Zero until it has been read back.
    pub position: Position,
    pub size: u64,
    pub is_settled: bool,
    pub deliveries: u32,
    /// With its end.
    pub lease: Option<(ReceiptHandle, i64)>,
    /// How many pops may have taken it unheard, and until when.
    pub doubts: (u32, i64),
}

impl Queued {
    pub fn has_expired(&self, now: Time) -> bool {
        self.letter.expires_ms.is_some_and(|expires_ms| expires_ms <= now.steady_ms)
    }

    pub fn is_leased(&self, now: Time) -> bool {
        !self.is_settled && self.lease.is_some_and(|(_, until_ms)| now.steady_ms < until_ms)
    }

    /// The group that pops is still to get it, or to bury it.
    pub fn is_owed(&self, now: Time) -> bool {
        !self.is_settled && !self.has_expired(now)
    }

    pub fn may_be_exhausted(&self) -> bool {
        self.deliveries + self.doubts.0 > MAX_RETRIES
    }
}

#[derive(Debug, Clone, Default)]
pub struct Queue {
    pub start: u64,
    pub messages: VecDeque<Queued>,
    /// Of the group that pulls: the last that was confirmed, and those since.
    pub offsets: Vec<u64>,
    pub lock: Option<Lock>,
    /// When the last lease of a removed message ends. Until then it may hold its message group up.
    pub removed_leases_ms: i64,
}

impl Queue {
    pub fn end(&self) -> u64 {
        self.start + self.messages.len() as u64
    }

    pub fn get(&mut self, offset: u64) -> Option<&mut Queued> {
        self.messages.get_mut(offset.checked_sub(self.start)? as usize)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Lock {
    /// Nobody, if it had run out before a restart, which may have brought it back.
    pub holder: Option<u8>,
    pub until_ms: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct Half {
    pub letter: Letter,
    /// Zero until it has been listed.
    pub position: Position,
    pub checks: u32,
    pub check_ms: i64,
    pub is_given_up: bool,
}

/// The message that holds a key of a topic's window.
#[derive(Debug, Clone, Copy)]
pub struct Seen {
    pub id: u64,
    pub place: (u32, u64),
    pub until_ms: i64,
}

#[derive(Debug, Clone, Default)]
pub struct Model {
    pub rules: [Rules; TOPICS.len()],
    pub now: Time,
    /// When the broker last wrote.
    pub written: Time,
    pub queues: BTreeMap<QueueKey, Queue>,
    /// Each with its due time, in the order in which they fire.
    pub timers: Vec<(i64, QueueKey, Letter)>,
    pub last_fired: Option<Letter>,
    pub halves: Vec<Half>,
    pub last_decided: Option<Position>,
    pub seen: BTreeMap<(usize, u8), Seen>,
    /// For each group, the offset before which its dead letters are to return.
    pub redrives: [u64; 2],
    pub old_handle: Option<(usize, ReceiptHandle)>,
}

impl Model {
    pub fn new(rng: &mut Rng, wall_ms: i64) -> Self {
        let rules = std::array::from_fn(|topic| if topic < OWN_TOPICS { Rules::draw(rng) } else { Rules::default() });
        let own = (0..OWN_TOPICS).flat_map(|topic| [0, 1, REDRIVEN].map(|queue| (topic, queue)));
        let queue_keys = own.chain([RETRIES, GIVEN_UP]).chain(DEAD_LETTERS);
        let queues = queue_keys.map(|queue_key| (queue_key, Queue { offsets: vec![0], ..Queue::default() })).collect();
        let now = Time { wall_ms, ..Time::default() };
        Self { rules, now, written: now, queues, ..Self::default() }
    }

    pub fn queue(&mut self, queue_key: QueueKey) -> &mut Queue {
        self.queues.get_mut(&queue_key).unwrap()
    }

    /// The messages of a topic.
    pub fn messages(&self, topic: usize) -> impl Iterator<Item = (QueueKey, &Queued)> {
        let queues = self.queues.range((topic, 0)..=(topic, REDRIVEN));
        queues.flat_map(|(queue_key, queue)| queue.messages.iter().map(|message| (*queue_key, message)))
    }

    /// Returns its offset.
    pub fn enqueue(&mut self, queue_key: QueueKey, mut letter: Letter) -> u64 {
        if queue_key == letter.home {
            let lifetimes_ms =
                letter.lifetime_ms.into_iter().chain(self.rules[queue_key.0].expiry.then_some(EXPIRY_MS));
            letter.expires_ms = lifetimes_ms.min().map(|lifetime_ms| self.now.steady_ms + lifetime_ms);
        }
        let (since_ms, queue) = (self.now.age_ms, self.queue(queue_key));
        let offset = queue.end();
        queue.messages.push_back(Queued { letter, offset, since_ms, ..Queued::default() });
        offset
    }

    pub fn schedule(&mut self, delay_ms: i64, queue_key: QueueKey, letter: Letter) {
        let due_ms = self.now.wall_ms + delay_ms;
        self.timers
            .insert(self.timers.partition_point(|(other_ms, ..)| *other_ms <= due_ms), (due_ms, queue_key, letter));
    }

    /// A send, or a commit. Returns the message that stands for it, which for a duplicate is an earlier one.
    pub fn accept(&mut self, letter: Letter) -> Seen {
        let (key, now_ms) = ((letter.home.0, letter.key), self.now.steady_ms);
        if let Some(first) = self.seen.get(&key).filter(|first| self.rules[key.0].dedup && now_ms < first.until_ms) {
            return *first;
        }
        letter.delay_ms.inspect(|delay_ms| self.schedule(*delay_ms, letter.home, letter));
        let offset = if letter.delay_ms.is_some() { 0 } else { self.enqueue(letter.home, letter) };
        let seen = Seen { id: letter.id, place: (letter.home.1, offset), until_ms: now_ms + WINDOW_MS };
        self.seen.insert(key, seen);
        seen
    }

    /// The messages that must be delivered before this one.
    pub fn ahead(&self, queue_key: QueueKey, message: &Queued) -> impl Iterator<Item = &Queued> {
        let keeps_order = self.rules[queue_key.0].ordered && queue_key.1 != REDRIVEN;
        let earlier = self.queues[&queue_key].messages.iter().take_while(move |other| other.offset < message.offset);
        earlier.filter(move |other| keeps_order && other.letter.lane == message.letter.lane)
    }

    pub fn pass(&mut self, millis: i64) {
        let Time { wall_ms, uptime_ms, steady_ms, age_ms } = &mut self.now;
        [wall_ms, uptime_ms, steady_ms, age_ms].into_iter().for_each(|time_ms| *time_ms += millis);
    }

    /// Whether the clock was set since the broker last wrote.
    pub fn has_clock_jumped(&self) -> bool {
        self.now.wall_ms - self.written.wall_ms != self.now.uptime_ms - self.written.uptime_ms
    }

    /// A broker that starts knows only the clock and the time of its last write.
    pub fn restart(&mut self, wall_ms: i64, uptime_ms: i64) {
        for lock in self.queues.values_mut().filter_map(|queue| queue.lock.as_mut()) {
            let holder = lock.holder.filter(|_| self.now.uptime_ms < lock.until_ms);
            *lock = Lock { holder, until_ms: uptime_ms + 60_000 };
        }
        let gap_ms = (wall_ms - self.written.wall_ms).max(0);
        let age_ms = self.written.age_ms + if gap_ms > 24 * 3_600_000 { 0 } else { gap_ms };
        self.now = Time { wall_ms, uptime_ms, steady_ms: self.written.steady_ms + gap_ms, age_ms };
    }
}
