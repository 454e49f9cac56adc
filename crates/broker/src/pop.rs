//! POP: any number of consumers take messages from all of a topic's queues, each under a lease of its own.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use ogive_filter::Selector;
use ogive_protocol::message::{Message, add_reconsume_times};
use ogive_store::{Error, QueueId, Wait};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::admit::{self, Admission, Search};
use crate::dead_letter::REDRIVEN;
use crate::lease::{self, Event, Lease, Line, Place, Share};
use crate::pace::Permit;
use crate::pop_filter::Sifting;
use crate::priority::Priority;
use crate::pull::MAX_HOLD;
use crate::refusal::ensure;
use crate::sequencer::Step;
use crate::topic::Topic;
use crate::waiters::any_queue;
use crate::{Broker, Client, Result, clock};

const MAX_MESSAGES: u32 = 32;
/// One pop gives no more, unless its first message is larger.
const MAX_BYTES: u32 = 4 << 20;
pub(crate) const MAX_INVISIBLE: Duration = Duration::from_hours(12);
/// A lease that is renewed for its client runs this long each time, and is given up after the second.
const RENEWAL: Duration = Duration::from_secs(60);
const MAX_RENEWING: Duration = Duration::from_hours(3);
/// How long a consumer has to copy a message that is out of attempts to the dead letters, before another tries.
const BURIAL: Duration = Duration::from_secs(10);
/// Settling a message that has no lane wakes nobody, so a pop that waits behind one looks this often.
const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// A pop that has only cleared the way tries again so often, even if it may not wait.
const EXTRA_TRIES: u32 = 16;
/// One pop looks at no more than this many messages that it cannot deliver.
const MAX_PASSED_OVER: usize = 256;

/// A request for messages under leases.
#[derive(Debug, Clone)]
pub struct Pop {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// One queue, or all.
    pub queue: Option<u32>,
    /// Which messages.
    pub selector: Selector,
    /// At most 32.
    pub max_messages: u32,
    /// How long until they return, unless they are acknowledged.
    pub invisible: Duration,
    /// Renew the leases instead, for as long as the connection is in the group.
    pub renew: bool,
    /// How long to wait for a message.
    pub hold: Duration,
    /// Keep the order within each message group, whatever the consumer group's setting.
    pub ordered: bool,
    /// A group that is new to the topic reads all of it.
    pub from_start: bool,
    /// If the group is bound to a topic's lite topics, those that this consumer wants.
    pub lite_topics: Vec<String>,
}

/// The answer to a pop.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Popped {
    /// One after another in the wire layout, each counting its earlier deliveries as failures.
    pub messages: Vec<u8>,
    /// Their queues and offsets.
    pub places: Vec<(u32, u64)>,
    /// With a place, it makes a [`crate::Ticket`].
    pub stamp_ms: i64,
}

#[derive(Default)]
struct Taken {
    stamp_ms: i64,
    /// With how often each was delivered before.
    delivered: Vec<(Place, u32)>,
    out_of_attempts: Vec<Place>,
    /// Another try may find more: removed messages were settled, or the filters of a mixed share have come further.
    has_cleared_way: bool,
}

/// What there is to do for a pop.
struct Outlook {
    /// To scan, each with its cursor.
    queues: Vec<(u32, Option<u64>)>,
    unsifted: Vec<Place>,
    from_start: bool,
    is_ready: bool,
    is_new_filter: bool,
    next_return_ms: Option<i64>,
}

/// What a pop has read before it is decided.
struct Found {
    admissions: Vec<Admission>,
    siftings: Vec<Sifting>,
}

/// What a pop may take from.
struct Wish {
    pop: Pop,
    topic: Arc<Topic>,
    /// The queues, in the order in which they are served.
    order: Vec<u32>,
    lanes: Option<BTreeSet<u64>>,
    ordered: bool,
    /// The group's other filters, as the pop found them.
    alternatives: Vec<Selector>,
}

impl Wish {
    /// The first message of each lane, or of no lane, that can be delivered at `now_ms`.
    fn ready<'a>(&'a self, share: &'a Share, now_ms: i64) -> Box<dyn Iterator<Item = Place> + 'a> {
        let restriction = share.filters.restriction(&self.pop.selector);
        if let Some(lanes) = &self.lanes {
            let first = lanes.iter().filter_map(|lane| share.lane(*lane).next());
            let first = first.filter(|place| self.selects(share, *place));
            let visible: BTreeSet<_> = first
                .filter(|place| share.item(*place).is_some_and(|item| item.is_visible(now_ms)))
                .map(|(queue, offset)| (offset, queue))
                .collect();
            return Box::new(visible.into_iter().map(|(offset, queue)| (queue, offset)));
        }
        let lines =
            || [&REDRIVEN].into_iter().chain(&self.order).filter_map(|queue| Some((*queue, share.lines.get(queue)?)));
        // What was admitted before the group kept order has no lanes. Until it is settled, its queue is one lane.
        let is_one_lane = |queue: u32, line: &Line| self.ordered && line.laneless > 0 && queue != REDRIVEN;
        let may_go = move |queue: u32, line: &Line, offset: u64| {
            !is_one_lane(queue, line) || line.first_unsettled() == Some(offset)
        };
        let fresh = lines().flat_map(move |(queue, line)| {
            let all = restriction.is_none().then(|| line.fresh.iter());
            let selected = restriction.map(|filter| line.fresh.intersection(filter.selected(queue)));
            let offsets = all.into_iter().flatten().chain(selected.into_iter().flatten());
            let offsets = offsets.take_while(move |offset| may_go(queue, line, **offset));
            offsets.map(move |offset| (queue, *offset))
        });
        let returned = lines().flat_map(move |(queue, line)| {
            let offsets = line.leased.range(..=(now_ms, u64::MAX)).map(|(_, offset)| *offset);
            let places = offsets.filter(move |offset| may_go(queue, line, *offset)).map(move |offset| (queue, offset));
            places.filter(move |place| self.selects(share, *place))
        });
        // Elsewhere retries go first, or a backlog would keep them waiting for ever.
        if self.topic.priority.is_some() { Box::new(fresh.chain(returned)) } else { Box::new(returned.chain(fresh)) }
    }

    /// Whether an admitted message is known to be one for this pop's filter.
    fn selects(&self, share: &Share, (queue, offset): Place) -> bool {
        share.filters.restriction(&self.pop.selector).is_none_or(|filter| filter.selected(queue).contains(&offset))
    }

    /// When the next lease ends, or when else to look again.
    fn next_return_ms(&self, share: &Share, now_ms: i64) -> Option<i64> {
        if self.ordered && share.lines.iter().any(|(queue, line)| *queue != REDRIVEN && line.laneless > 0) {
            return Some(clock::after(now_ms, LOOK_AGAIN));
        }
        let ends = share.lines.values().filter_map(|line| line.leased.range((now_ms + 1, 0)..).next());
        ends.map(|(until_ms, _)| *until_ms).min()
    }
}

/// `spread` is any number that varies.
fn serving_order(topic: &Topic, only: Option<u32>, spread: u64) -> Vec<u32> {
    let (count, spread) = (topic.config.read_queue_nums, xxhash_rust::xxh3::xxh3_64(&spread.to_le_bytes()));
    let first = match topic.priority {
        Some(Priority::Strict) => count.saturating_sub(1),
        // Queue q comes first in proportion to q + 1.
        Some(Priority::Weighted) => {
            ((8 * (spread % (u64::from(count) * u64::from(count + 1) / 2).max(1)) + 1).isqrt() as u32 - 1) / 2
        }
        None => (spread % u64::from(count.max(1))) as u32,
    };
    (0..count)
        .map(|step| (first + count - step) % count)
        .filter(|queue| only.is_none_or(|only| only == *queue))
        .collect()
}

/// How many of the messages had been delivered before, and their bytes.
fn redeliveries(popped: &Popped, leased: &[(Place, u32)]) -> (u64, u64) {
    if leased.iter().all(|(_, before)| *before == 0) {
        return (0, 0);
    }
    let mut rest = &popped.messages[..];
    let messages = std::iter::from_fn(|| Message::decode(&mut rest).ok());
    let again = messages.zip(leased).filter(|(_, (_, before))| *before > 0);
    again.fold((0, 0), |(count, bytes), (message, _)| (count + 1, bytes + message.size() as u64))
}

impl Step<'_> {
    /// Takes up what a pop has read. Returns whether it has come further in a share that is mixed, or must read again.
    fn take_up(&mut self, broker: &Broker, wish: &Wish, found: Found) -> Result<bool> {
        let Wish { pop, topic, alternatives, .. } = wish;
        if self.add_pop_filter(&pop.group, topic, &pop.selector)? {
            self.review(broker, &pop.group, None);
        }
        let has_read = !found.siftings.is_empty() || !found.admissions.is_empty();
        if !found.siftings.is_empty() {
            self.note_siftings(&pop.group, topic.id, &pop.selector, found.siftings);
        }
        let Some(filters) = self.state.shares.get(&pop.group, topic.id).map(|share| &share.filters) else {
            return Ok(false);
        };
        let is_restricted = filters.restriction(&pop.selector).is_some();
        let has_same_filters = filters.selectors().filter(|selector| **selector != pop.selector).eq(alternatives);
        // A scan for other filters than the share's would pass over, or take up, the wrong messages.
        if pop.selector != Selector::All && !has_same_filters {
            return Ok(true);
        }
        for admission in found.admissions {
            self.admit(&pop.group, topic, admission);
        }
        Ok(is_restricted && has_read)
    }

    fn take(&mut self, wish: &Wish, client: u64, max_retries: i32, is_alive: impl Fn(u64) -> bool) -> Taken {
        let (Wish { pop, topic, .. }, now_ms) = (wish, self.now_ms);
        let Some(share) = self.state.shares.get(&pop.group, topic.id) else { return Taken::default() };
        let mut taken = Taken { stamp_ms: now_ms, ..Taken::default() };
        let start = |queue| self.batch.bounds(topic.queue(queue)).start;
        let mut gone = BTreeSet::new();
        let (mut renewed, mut bytes) = (Vec::new(), 0);
        'ready: for first in wish.ready(share, now_ms).take(pop.max_messages as usize + MAX_PASSED_OVER) {
            let behind =
                share.item(first).and_then(|item| item.lane).into_iter().flat_map(|lane| share.lane(lane).skip(1));
            for (place, item) in [first].into_iter().chain(behind).filter_map(|place| Some((place, share.item(place)?)))
            {
                let renews = |lease: &&Lease| {
                    lease.holder.is_some_and(&is_alive) && now_ms < clock::after(lease.stamp_ms, MAX_RENEWING)
                };
                if !item.is_visible(now_ms) || !wish.selects(share, place) {
                    break;
                } else if let Some(lease) = item.lease.as_ref().filter(renews) {
                    renewed.push((place, Lease { until_ms: clock::after(now_ms, RENEWAL), ..lease.clone() }));
                    break;
                }
                bytes += item.size;
                if taken.delivered.len() == pop.max_messages as usize || (bytes > MAX_BYTES && bytes > item.size) {
                    break 'ready;
                }
                taken.stamp_ms = taken.stamp_ms.max(item.lease.as_ref().map_or(0, |lease| lease.stamp_ms + 1));
                let has_expired = item.expires_ms.is_some_and(|expires_ms| expires_ms <= now_ms);
                let is_removed = place.1 < start(place.0);
                if has_expired || is_removed {
                    taken.has_cleared_way |= is_removed;
                    gone.insert(place);
                    break;
                } else if i64::from(item.deliveries) > max_retries.max(0).into() {
                    taken.out_of_attempts.push(place);
                    break;
                }
                taken.delivered.push((place, item.deliveries));
                // While a message is unacknowledged, no later pop gets one from behind it.
                if item.lease.is_some() {
                    break;
                }
            }
            // A listener gets a batch one message after another, so there one stuck lane would hold up the others.
            if pop.renew && !taken.delivered.is_empty() && share.item(first).is_some_and(|item| item.lane.is_some()) {
                break;
            }
        }
        if taken.has_cleared_way || share.is_full() {
            let is_renewed = |place: &Place| renewed.iter().any(|(renewed, _)| renewed == place);
            gone.extend(share.outlived(start, now_ms).filter(|place| !is_renewed(place)));
        }
        let holder = pop.renew.then_some(client);
        let lease = |time, holder| Lease { stamp_ms: taken.stamp_ms, until_ms: clock::after(now_ms, time), holder };
        let delivered = lease(if holder.is_some() { RENEWAL } else { pop.invisible }, holder);
        let leases = [
            (lease::runs(taken.delivered.iter().map(|(place, _)| *place)), delivered, 1),
            (lease::runs(taken.out_of_attempts.iter().copied()), lease(BURIAL, None), 0),
        ];
        let renewals = renewed.into_iter().map(|(place, lease)| (vec![(place, 1)], lease, 0));
        for (runs, lease, counted) in leases.into_iter().chain(renewals).filter(|(runs, ..)| !runs.is_empty()) {
            self.pop_event(&pop.group, topic.id, Event::Leased { runs, lease, counted });
        }
        if !gone.is_empty() {
            self.pop_event(&pop.group, topic.id, Event::Settled { runs: lease::runs(gone) });
        }
        taken
    }
}

impl Broker {
    /// Returns messages as soon as one is ready, or nothing once the hold is over or `cancel` completes.
    pub async fn pop(self: &Arc<Self>, client: &Client, pop: Pop, cancel: impl Future<Output = ()>) -> Result<Popped> {
        let count = pop.max_messages;
        ensure!((1..=MAX_MESSAGES).contains(&count), Invalid, "a pop takes 1 to {MAX_MESSAGES} messages, not {count}");
        ensure!(
            !pop.invisible.is_zero() && pop.invisible <= MAX_INVISIBLE,
            Invalid,
            "the invisible time is 1 ms to 12 hours"
        );
        let (deadline, mut cancel) = (Instant::now() + pop.hold.min(MAX_HOLD), std::pin::pin!(cancel));
        let mut is_owed_a_try = true;
        let mut extra_tries = EXTRA_TRIES;
        let mut permit = None;
        loop {
            let (group, topic) = self.readable(&pop.group, &pop.topic)?;
            pop.queue.map(|queue| topic.existing_queue(queue)).transpose()?;
            let lanes = pop.lite_topics.iter().map(|name| admit::lane(name));
            let lanes = group.lite_parent().map(|_| lanes.collect::<BTreeSet<_>>());
            let change = self.waiters.next_change(any_queue(topic.id));
            let order = serving_order(&topic, pop.queue, self.store.written());
            let ordered = pop.ordered || group.config.consume_message_orderly || group.lite_parent().is_some();
            let mut wish =
                Wish { pop: pop.clone(), topic: topic.clone(), order, lanes, ordered, alternatives: Vec::new() };
            let outlook = self.look(&mut wish);
            let Outlook { queues, unsifted, from_start, is_ready, is_new_filter, next_return_ms } = outlook;
            if !is_owed_a_try && Instant::now() >= deadline {
                break;
            }
            is_owed_a_try = false;
            if is_ready || is_new_filter || !queues.is_empty() || !unsifted.is_empty() {
                wish.pop.max_messages = match self.pass_gate(&group, &mut permit, count, deadline) {
                    Ok(allowed) => allowed,
                    // A new group's start is settled now, or it would miss what comes while it waits.
                    Err(_) if is_new_filter || queues.iter().any(|(_, cursor)| cursor.is_none()) => 0,
                    Err(pause) => tokio::select! {
                        () = &mut cancel => break,
                        () = sleep_until(deadline.min(Instant::now() + pause)) => continue,
                    },
                };
                let selector = pop.selector.clone();
                let alternatives = wish.alternatives.clone();
                let search = Search { topic, group, selector, alternatives, ordered, queues, from_start };
                let Some(popped) = self.pop_once(client, search, unsifted, wish.into()).await? else {
                    extra_tries = extra_tries.saturating_sub(1);
                    is_owed_a_try = extra_tries > 0;
                    continue;
                };
                Permit::spend(&mut permit, popped.places.len() as u32);
                if !popped.places.is_empty() {
                    return Ok(popped);
                }
                continue;
            }
            permit = None;
            let until =
                next_return_ms.map_or(deadline, |return_ms| deadline.min(Instant::now() + self.time_until(return_ms)));
            tokio::select! {
                biased;
                () = &mut cancel => break,
                _ = timeout_at(until, change) => {}
            }
        }
        self.meters.activity.lock().missed.add(self.clock.uptime(), 0, 0);
        Ok(Popped::default())
    }

    /// Also tells the wish of the group's other filters.
    fn look(&self, wish: &mut Wish) -> Outlook {
        let state = self.state.read();
        let now_ms = self.now_ms();
        let share = state.shares.get(&wish.pop.group, wish.topic.id);
        if let Some(share) = share.filter(|_| wish.pop.selector != Selector::All) {
            wish.alternatives =
                share.filters.selectors().filter(|other| **other != wish.pop.selector).cloned().collect();
        }
        let Wish { pop, topic, order, lanes, .. } = &*wish;
        let is_ready = share.is_some_and(|share| {
            let start = |queue| self.store.bounds(topic.queue(queue)).start;
            let can_make_room = || share.is_full() && share.outlived(start, now_ms).next().is_some();
            wish.ready(share, now_ms).next().is_some() || can_make_room()
        });
        // What is ready for other lite consumers is no reason to look no further.
        let is_starved = lanes.is_some() && !is_ready;
        let unsifted = share.map(|share| share.unsifted(&pop.selector, order)).unwrap_or_default();
        Outlook {
            queues: match unsifted.is_empty() {
                true => self.queues_to_scan(&state, &pop.group, topic, order, &pop.selector, is_starved),
                false => Vec::new(),
            },
            unsifted,
            from_start: pop.from_start || lanes.is_some() || state.offsets.reads_topic(&pop.group, topic.id),
            is_ready,
            is_new_filter: !share.is_some_and(|share| share.filters.note_use(&pop.selector, self.clock.uptime())),
            next_return_ms: share.and_then(|share| wish.next_return_ms(share, now_ms)),
        }
    }

    /// Nothing if it has only cleared the way, so that even a pop that does not wait should try again.
    async fn pop_once(
        self: &Arc<Self>,
        client: &Client,
        search: Search,
        unsifted: Vec<Place>,
        wish: Arc<Wish>,
    ) -> Result<Option<Popped>> {
        let (group, topic) = (search.group.clone(), search.topic.clone());
        let find = move |broker: &Self, wait| {
            let siftings = broker.sift(&search.topic, &search.selector, &unsifted, wait)?;
            Ok(Found { admissions: broker.search(&search, wait)?, siftings })
        };
        let found = self.read(client, find).await?;
        let (broker, number, max_retries) = (self.clone(), client.number, group.config.retry_max_times);
        let taken = Arc::new(Mutex::new(Taken::default()));
        let decided = taken.clone();
        let take = self.write(found.admissions.len() << 10, move |step| {
            let Wish { pop, topic, .. } = &*wish;
            ensure!(step.state.topics.by_id(topic.id).is_some(), NoTopic, "topic {} was deleted", topic.name());
            step.ensure_group(&pop.group)?;
            let has_cleared_way = step.take_up(&broker, &wish, found)?;
            let mut taken =
                step.take(&wish, number, max_retries, |holder| broker.members.read().renews_for(&pop.group, holder));
            taken.has_cleared_way |= has_cleared_way;
            *decided.lock() = taken;
            Ok(())
        });
        let committed = take.await;
        let Taken { stamp_ms, delivered, out_of_attempts, has_cleared_way } = std::mem::take(&mut *taken.lock());
        for (queue, offset) in out_of_attempts.into_iter().filter(|_| committed.is_ok()) {
            let ticket = crate::Ticket { queue, offset, stamp_ms };
            if let Err(refusal) = self.bury(client, &group.config.group_name, topic.name(), ticket).await {
                tracing::error!(
                    "offset {offset} of queue {queue} of {} is no dead letter yet: {refusal}",
                    topic.name()
                );
            }
        }
        let (began, id) = (self.clock.uptime(), topic.id);
        let delivered: Arc<[_]> = delivered.into();
        let leased = delivered.clone();
        let popped = match committed {
            Ok(()) => self.read(client, move |broker, wait| broker.read_leased(id, &leased, stamp_ms, wait)).await,
            Err(refusal) => Err(refusal),
        };
        // What the consumer does not get returns at once, as the same attempt. A message that cannot be read stands back.
        let given = popped.as_ref().map_or(0, |popped| popped.places.len());
        for (nth, &((queue, offset), _)) in delivered.iter().skip(given).enumerate() {
            let ticket = crate::Ticket { queue, offset, stamp_ms };
            let is_unreadable = nth == 0 && popped.is_ok() && offset >= self.store.bounds(topic.queue(queue)).start;
            let pause = if is_unreadable { BURIAL } else { Duration::ZERO };
            drop(self.extend(group.config.group_name.clone(), topic.name().into(), ticket, pause, is_unreadable));
        }
        let popped = popped?;
        if !popped.places.is_empty() {
            let (redelivered, redelivered_bytes) = redeliveries(&popped, &delivered);
            self.count_delivery_with(&group, id, began, (popped.places.len(), popped.messages.len()), |counts| {
                counts.leases += 1;
                counts.redelivered += redelivered;
                counts.redelivered_bytes += redelivered_bytes;
            });
        } else if has_cleared_way {
            return Ok(None);
        }
        Ok(Some(popped))
    }

    /// A message that cannot be read is left out, with those after it, which may be in its lane.
    fn read_leased(&self, topic: u32, leased: &[(Place, u32)], stamp_ms: i64, wait: Wait) -> Result<Popped, Error> {
        let mut popped = Popped { stamp_ms, ..Popped::default() };
        let read =
            lease::runs(leased.iter().map(|(place, _)| *place)).into_iter().try_for_each(|((queue, first), count)| {
                let (mut offset, end) = (first, first + u64::from(count));
                while offset < end {
                    let entries = self.store.entries(QueueId { topic, queue }, offset, (end - offset) as u32, wait)?;
                    offset += Some(entries.len() as u64).filter(|count| *count > 0).ok_or(Error::Expired)?;
                    self.store.read(&entries, wait, |record| {
                        let (start, (place, before)) =
                            (popped.messages.len(), leased.get(popped.places.len()).copied().unwrap_or_default());
                        popped.messages.extend_from_slice(record.payload());
                        add_reconsume_times(popped.messages.get_mut(start..).unwrap_or_default(), before as i32);
                        popped.places.push(place);
                        ControlFlow::Continue(())
                    })?;
                }
                Ok(())
            });
        match read {
            Err(Error::WouldBlock) => return Err(Error::WouldBlock),
            Ok(()) | Err(Error::Expired) => {}
            Err(error) => self.meters.report_damage(&error),
        }
        Ok(popped)
    }
}
