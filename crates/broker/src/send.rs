//! Producers' messages: checked and encoded by the caller's thread, then placed by the sequencer.

mod forwarded;
mod unsupported;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ogive_protocol::message::{BatchEntry, Message, push_hex, system_flag};
use ogive_protocol::{name, property};
use ogive_store::Batch;
use serde::{Deserialize, Serialize};

use crate::draft::{Draft, Drafts, Handles, Slot, check_room};
use crate::refusal::ensure;
use crate::sequencer::Step;
use crate::timer::{Delay, SPENT_DELAYS};
use crate::topic::Topic;
use crate::{Broker, Cause, Pending, Refusal, Result, Settings};

/// Leaves half of a frame for what the sequencer logs beside the messages.
const MAX_SENDS_BYTES: usize = Batch::MAX_BYTES / 2;
/// A consumer compresses what it sends to its retry topic. LZ4, the worst, makes random bytes longer by 1/255.
const COMPRESSION_GROWTH: usize = 128;

/// What a producer says beside its message.
#[derive(Debug, Clone, Copy, Default)]
pub struct Destination {
    /// The queue, or none to let the broker pick.
    pub queue: Option<u32>,
    /// If the topic does not exist, the producer would have it created with this many queues.
    pub create_queues: Option<u32>,
    /// For a consumer's send to its retry topic: how often the message may be retried.
    pub max_retries: Option<i32>,
}

/// Where a message was stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// Its queue.
    pub queue: u32,
    /// Its offset there. Zero for a delayed or half message, which has none yet.
    pub offset: u64,
    /// Its position in the log.
    pub position: u64,
}

/// What became of one send.
#[derive(Debug, Clone, Copy)]
pub struct Receipt<'a> {
    /// One for each message. For a duplicate, the first one's.
    pub stored: &'a [Stored],
    /// The topic that it went to.
    pub topic: &'a str,
    /// Of a single message.
    pub unique_id: Option<&'a str>,
    /// For a timer that can be recalled, when it is due.
    pub recall_before_ms: Option<i64>,
}

enum Kind {
    Now,
    Later { due_ms: i64, recallable: bool },
    Half { group: Arc<str>, first_check: Duration },
}

struct Request {
    /// In `text`.
    topic: Range<usize>,
    unique_id: Range<usize>,
    /// In `slots` and `stored`.
    messages: Range<usize>,
    destination: Destination,
    kind: Kind,
    /// The broker has made the unique id, so no repeat of this send can have it.
    has_made_id: bool,
    refusal: Option<Box<Refusal>>,
}

/// Sends that go to the sequencer together, such as all those of one read from a socket. Each succeeds or fails alone.
#[derive(Default)]
pub struct Sends {
    requests: Vec<Request>,
    drafts: Drafts,
    slots: Vec<Slot>,
    stored: Vec<Stored>,
    text: String,
    scratch: String,
    /// How long a topic's rate limit holds the answers back.
    throttle: Duration,
}

/// How large some [`Sends`] are.
#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    /// Single messages and batches.
    pub requests: usize,
    /// All their messages.
    pub messages: usize,
    /// About what those take in the log.
    pub bytes: usize,
}

impl Sends {
    /// The room that they take.
    pub fn room(&self) -> Room {
        Room { requests: self.requests.len(), messages: self.slots.len(), bytes: self.drafts.size() }
    }

    /// About the memory that they hold until they are dropped, unused room included.
    pub fn held_bytes(&self) -> usize {
        let lists =
            self.requests.capacity() * size_of::<Request>() + self.slots.capacity() * size_of::<(Slot, Stored)>();
        self.drafts.capacity() + lists + self.text.capacity()
    }

    /// With a little more room than this, so that as many again are not moved while they are added.
    pub fn with_room(Room { requests, messages, bytes }: Room) -> Self {
        let more = |count: usize, most: usize| (count + count / 8).min(most);
        let (requests, messages) = (more(requests, 4096), more(messages, 4096));
        Self {
            requests: Vec::with_capacity(requests),
            drafts: Drafts::with_capacity(messages, more(bytes, 1 << 20)),
            slots: Vec::with_capacity(messages),
            stored: Vec::new(),
            text: String::with_capacity(requests * 64),
            scratch: String::with_capacity(256),
            throttle: Duration::ZERO,
        }
    }

    /// Adds one message. After a refusal nothing was added.
    pub fn push(&mut self, broker: &Broker, message: &Message<'_>, destination: Destination) -> Result<()> {
        self.push_from(None, broker, message, destination)
    }

    /// The same, from a producer that names its group.
    pub fn push_from(
        &mut self,
        producer_group: Option<&str>,
        broker: &Broker,
        message: &Message<'_>,
        mut destination: Destination,
    ) -> Result<()> {
        let settings = &**broker.settings();
        check(message, settings)?;
        let (mut handles, mut delay, mut transactional) = (Handles::default(), Delay::default(), false);
        let properties = &mut self.scratch;
        properties.clear();
        for (name, value) in property::iter(message.properties) {
            match name {
                _ if forwarded::is_left_over(name, message.topic) => {
                    let properties = &forwarded::properties(message, producer_group, broker.now_ms());
                    let system_flag = message.system_flag & !system_flag::TRANSACTION;
                    let forwarded = Message { properties, system_flag, ..*message };
                    return self.push_from(producer_group, broker, &forwarded, destination);
                }
                property::LIGHT_QUEUES | property::DELETED_TIMER => unsupported::check_property(name, message)?,
                property::TRANSACTIONAL => transactional = value.eq_ignore_ascii_case("true"),
                _ => {
                    handles.note(name, value);
                    delay.note(name, value);
                }
            }
            property::push(properties, name, value);
        }
        property::push(properties, property::CLUSTER, &settings.cluster);
        property::push(properties, property::REGION, &settings.region);
        property::push(properties, property::TRACE_ON, if settings.trace_on { "true" } else { "false" });
        let made_id = handles.unique_id.is_none().then(|| broker.make_unique_id());
        if let Some(made_id) = &made_id {
            property::push(properties, property::UNIQUE_ID, made_id);
            handles.unique_id = Some(made_id);
        }

        let dead_letters = broker.divert(message, &mut destination)?;
        let topic = dead_letters.as_deref().unwrap_or(message.topic);
        let is_retry =
            message.topic.starts_with(name::RETRY_PREFIX) || (message.reconsume_times > 0 && delay.has_level());
        let kind = if dead_letters.is_some() {
            *properties = property::with(properties, &SPENT_DELAYS);
            Kind::Now
        } else if transactional && !is_retry {
            // Refuses now what could not be scheduled at the commit.
            delay.due_ms(settings, || broker.now_ms())?;
            let (group, first_check) = broker.half_terms(message)?;
            Kind::Half { group, first_check }
        } else {
            // A retry still carries the timer of its first delivery.
            let delay = if is_retry { delay.level_only() } else { delay };
            let later = |due_ms| Kind::Later { due_ms, recallable: settings.recall && !delay.has_level() };
            delay.due_ms(settings, || broker.now_ms())?.map_or(Kind::Now, later)
        };
        if !matches!(kind, Kind::Now) {
            property::push(properties, property::REAL_TOPIC, topic);
            property::push(properties, property::REAL_QUEUE, &destination.queue.unwrap_or(0).to_string());
        }
        if !message.topic.starts_with(name::RETRY_PREFIX) {
            check_room(properties)?;
        }
        let half = if matches!(kind, Kind::Half { .. }) { system_flag::HALF } else { 0 };
        let system_flag = message.system_flag & !system_flag::TRANSACTION | half;
        let slot = self.drafts.push_with(&Message { topic, properties, system_flag, ..*message }, handles, settings)?;
        self.slots.push(slot);
        let request = self.add_request(topic, handles.unique_id, self.slots.len() - 1, destination, kind);
        request.has_made_id = made_id.is_some();
        Ok(())
    }

    /// Adds the messages whose entries are `batch`'s body. After a refusal nothing was added.
    pub fn push_batch(&mut self, broker: &Broker, batch: &Message<'_>, destination: Destination) -> Result<()> {
        let settings = &**broker.settings();
        check(batch, settings)?;
        let plain = Delay::of(batch.properties).is_none() && batch.property(property::TRANSACTIONAL) != Some("true");
        ensure!(plain, BadMessage, "a batch cannot be delayed or transactional");
        ensure!(!batch.topic.starts_with(name::RETRY_PREFIX), BadMessage, "a batch cannot go to a retry topic");
        ensure!(!batch.body.is_empty(), BadMessage, "the batch is empty");
        let system_flag = batch.system_flag & !system_flag::TRANSACTION;
        let (first, mut entries) = (self.slots.len(), batch.body);
        let mut push_entries = || {
            while !entries.is_empty() {
                let BatchEntry { flag, body, properties } =
                    BatchEntry::decode(&mut entries).map_err(|error| Cause::BadMessage.because(error))?;
                ensure!(
                    self.drafts.size() < MAX_SENDS_BYTES,
                    BadMessage,
                    "the batch takes over {MAX_SENDS_BYTES} bytes"
                );
                let message = Message { flag, body, properties, system_flag, ..*batch };
                self.slots.push(draft_entry(&mut self.drafts, &message, broker, settings)?);
            }
            Ok(())
        };
        push_entries().inspect_err(|_| self.slots.truncate(first))?;
        self.add_request(batch.topic, None, first, destination, Kind::Now);
        Ok(())
    }

    fn add_request(
        &mut self,
        topic: &str,
        unique_id: Option<&str>,
        first: usize,
        destination: Destination,
        kind: Kind,
    ) -> &mut Request {
        let mut keep = |text: &str| {
            self.text.push_str(text);
            self.text.len() - text.len()..self.text.len()
        };
        let (topic, unique_id) = (keep(topic), keep(unique_id.unwrap_or_default()));
        let messages = first..self.slots.len();
        let request = Request { topic, unique_id, messages, destination, kind, has_made_id: false, refusal: None };
        self.requests.push_mut(request)
    }

    /// What became of each send, in the order in which they were added.
    pub fn receipts(&self) -> impl Iterator<Item = Result<Receipt<'_>, &Refusal>> {
        self.requests.iter().map(|request| match &request.refusal {
            Some(refusal) => Err(&**refusal),
            None => Ok(Receipt {
                stored: self.stored.get(request.messages.clone()).unwrap_or_default(),
                topic: self.text.get(request.topic.clone()).unwrap_or_default(),
                unique_id: self.text.get(request.unique_id.clone()).filter(|id| !id.is_empty()),
                recall_before_ms: match request.kind {
                    Kind::Later { due_ms, recallable: true } => Some(due_ms),
                    _ => None,
                },
            }),
        })
    }

    /// Waits for as long as a topic's rate limit asks. That is what slows a producer, so answer only afterwards.
    pub async fn throttle(&self) {
        if !self.throttle.is_zero() {
            tokio::time::sleep(self.throttle).await;
        }
    }

    /// The position of the last message that was stored.
    pub fn last_position(&self) -> Option<u64> {
        self.stored.iter().map(|stored| stored.position).max().filter(|position| *position > 0)
    }

    /// The order in which to store them. Each queue's lie together, so a consumer far behind reads several at once.
    fn order(&self) -> Vec<(Option<u32>, usize)> {
        let is_plain = |request: &Request| matches!(request.kind, Kind::Now) && request.destination.queue.is_some();
        let sorts = self.requests.iter().all(is_plain);
        let mut order: Vec<_> =
            self.requests.iter().map(|request| request.destination.queue.filter(|_| sorts)).zip(0..).collect();
        order.sort_unstable();
        order
    }

    /// Whether one goes to a topic that picks the queue itself.
    fn any_by_priority(&self, step: &Step<'_>) -> bool {
        let mut last = None;
        let names = self.requests.iter().filter_map(|request| self.text.get(request.topic.clone()));
        let mut topics = names.filter(|name| last.replace(*name) != Some(name)).map(|name| step.state.topics.get(name));
        topics.any(|topic| topic.is_some_and(|topic| topic.priority.is_some()))
    }

    fn place(&mut self, mut order: Vec<(Option<u32>, usize)>, step: &mut Step<'_>) {
        if order.len() > 1 && self.any_by_priority(step) {
            order.sort_unstable_by_key(|(_, nth)| *nth);
        }
        let (mut topic, meters) = (None::<Arc<Topic>>, step.meters);
        for (_, nth) in order {
            let Some(request) = self.requests.get_mut(nth) else { continue };
            let name = self.text.get(request.topic.clone()).unwrap_or_default();
            let mut place = || {
                let topic = match &topic {
                    Some(same) if same.name() == name => same,
                    _ => topic.insert(step.topic_to_send_to(name, request.destination.create_queues)?),
                };
                let queue = topic.queue_to_send_to(request.destination.queue, step.batch.end())?;
                let slots = self.slots.get(request.messages.clone()).unwrap_or_default();
                self.throttle = self.throttle.max(topic.throttle(slots.len(), step.uptime)?);
                if slots.iter().any(|slot| slot.expires) {
                    step.allow_expiry(topic.id)?;
                }
                for (slot, stored) in
                    slots.iter().zip(self.stored.get_mut(request.messages.clone()).unwrap_or_default())
                {
                    *stored = step.accept(topic, queue, request, self.drafts.get(slot))?;
                }
                let bytes = slots.iter().map(|slot| self.drafts.get(slot).size()).sum();
                let delay_ms =
                    if let Kind::Later { due_ms, .. } = request.kind { Some(due_ms - step.now_ms) } else { None };
                let is_half = matches!(request.kind, Kind::Half { .. });
                topic.traffic.lock().add(step.uptime, slots.len(), bytes, is_half, delay_ms);
                let mut activity = meters.activity.lock();
                activity.sent.add(step.uptime, slots.len(), bytes);
                if matches!(request.kind, Kind::Later { .. }) {
                    activity.scheduled.add(step.uptime, 1, bytes);
                }
                Ok(())
            };
            request.refusal = place().err().map(Box::new);
        }
    }
}

/// A message of a batch is stored with its own properties only.
#[inline]
fn draft_entry(drafts: &mut Drafts, message: &Message<'_>, broker: &Broker, settings: &Settings) -> Result<Slot> {
    let mut handles = Handles::default();
    let mut delay = Delay::default();
    let mut transactional = false;
    for (name, value) in property::iter(message.properties) {
        match name {
            _ if forwarded::is_left_over(name, message.topic) => {
                let properties = &forwarded::properties(message, None, broker.now_ms());
                return draft_entry(drafts, &Message { properties, ..*message }, broker, settings);
            }
            property::LIGHT_QUEUES | property::DELETED_TIMER => unsupported::check_property(name, message)?,
            property::TRANSACTIONAL => transactional = value.eq_ignore_ascii_case("true"),
            _ => {
                handles.note(name, value);
                delay.note(name, value);
            }
        }
    }
    let is_delayed = delay.due_ms(settings, || broker.now_ms())?.is_some();
    ensure!(!is_delayed && !transactional, BadMessage, "a message in a batch cannot be delayed or transactional");
    check_room(message.properties)?;
    drafts.push_with(message, handles, settings)
}

fn check(message: &Message<'_>, settings: &Settings) -> Result<()> {
    let size = message.body.len();
    let limit = settings.max_body_bytes;
    let fits_as_retry = || message.topic.starts_with(name::RETRY_PREFIX) && size - limit <= limit / COMPRESSION_GROWTH;
    ensure!(size <= limit || fits_as_retry(), BadMessage, "a body of {size} bytes exceeds maxMessageSize ({limit})");
    unsupported::check_flags(message)?;
    Ok(name::check_topic(message.topic)?)
}

impl Step<'_> {
    #[inline]
    fn accept(&mut self, topic: &Topic, queue: u32, request: &Request, draft: Draft<'_>) -> Result<Stored> {
        let queue = topic.queue_by_priority(draft).unwrap_or(queue);
        self.count_if_dead(topic, draft);
        let due_ms = match &request.kind {
            Kind::Now => None,
            Kind::Later { due_ms, .. } => Some(*due_ms),
            Kind::Half { group, first_check } => return self.prepare(topic, queue, group, *first_check, draft),
        };
        let key = if request.has_made_id { topic.named_dedup_key(draft) } else { topic.dedup_key(draft) };
        Ok(self.once(topic, key, |step| step.deliver(topic, queue, due_ms, draft)))
    }
}

impl Broker {
    /// Stores the messages, and hands them back with their [`Sends::receipts`].
    pub fn send(&self, mut sends: Sends) -> Result<Pending<Sends>> {
        if let Some(refusal) = &*self.disk_full.read() {
            return Err(refusal.clone());
        }
        sends.stored.resize(sends.slots.len(), Stored::default());
        let order = sends.order();
        Ok(self.write(sends.drafts.size(), move |step| {
            sends.place(order, step);
            // The answer may wait for a slow disk, and needs no bodies.
            sends.drafts = Drafts::default();
            Ok(sends)
        }))
    }

    /// An id for a message whose producer gave it none.
    fn make_unique_id(&self) -> String {
        use std::hash::BuildHasher;
        let mut id = String::with_capacity(32);
        push_hex(&mut id, &self.now_ms().to_be_bytes());
        push_hex(&mut id, &std::hash::RandomState::new().hash_one(()).to_be_bytes());
        id
    }
}
