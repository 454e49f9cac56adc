//! How far each group is behind, in messages and in time, whether it pulls or pops.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ogive_model::{Offset, QueueId, TopicId};
use ogive_store::Wait;

use crate::consume::commits::Commits;
use crate::consume::commits::role::GroupQueue;
use crate::consume::offsets::sent_until;
use crate::engine::Engine;
use crate::engine::search::time_at;
use crate::state::leases::{QueueLeases, REDRIVE_QUEUE, TopicLeases};
use crate::state::{State, Topic};

/// What one group has yet to consume of one topic.
#[derive(Debug, Clone)]
pub struct Backlog {
    /// The group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// It takes messages under leases, so no queues are divided among its members.
    pub pops: bool,
    /// Each readable queue.
    pub queues: Vec<QueueBacklog>,
    topic_id: TopicId,
}

/// What a group has yet to consume of one queue.
#[derive(Debug, Clone)]
pub struct QueueBacklog {
    /// The queue.
    pub queue: u32,
    /// The offsets that it holds.
    pub bounds: Range<Offset>,
    /// The first offset that is not consumed.
    pub head: Offset,
    /// The first that has not been delivered.
    pub next: Offset,
    /// The messages that are not consumed. Those that a filter has yet to skip count too.
    pub lag: u64,
    /// Those of them that consumers have been given.
    pub in_flight: u64,
    /// A consumer has the message at `head`, and the group's place cannot move on without it.
    pub hangs_on_head: bool,
    /// The store time of the message at `head`, after [`Backlogs::read_times`].
    pub head_ms: Option<i64>,
    /// That of the one at `next`.
    pub next_ms: Option<i64>,
}

impl Backlog {
    /// The lag over all queues.
    pub fn lag(&self) -> u64 {
        self.queues.iter().map(|queue| queue.lag).sum()
    }

    /// What is in flight over all queues.
    pub fn in_flight(&self) -> u64 {
        self.queues.iter().map(|queue| queue.in_flight).sum()
    }

    /// The store time of the oldest message that is not consumed, after [`Backlogs::read_times`].
    pub fn oldest_ms(&self) -> Option<i64> {
        self.queues.iter().filter_map(|queue| queue.head_ms).min()
    }
}

/// Works out the backlogs of a shard's groups.
pub struct Backlogs {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
}

impl Backlogs {
    pub(crate) fn new(engine: Arc<Engine>, commits: Arc<Commits>) -> Self {
        Self { engine, commits }
    }

    /// Those of one group or of all, in one topic or in all. Broadcasting members keep their offsets to themselves, so
    /// they have none. The state is locked for one backlog at a time, so that writes go on.
    pub fn list(&self, group: Option<&str>, topic: Option<&str>) -> Vec<Backlog> {
        let groups = group.map_or_else(|| self.engine.state().groups.names(), |group| vec![group.into()]);
        let mut backlogs = Vec::new();
        for group in groups {
            for id in self.topics_of(&group, topic) {
                let state = self.engine.state();
                if let Some(topic) = state.topics.by_id(id) {
                    backlogs.push(self.of(&state, &group, topic));
                }
            }
        }
        backlogs
    }

    /// Reads the store times of a backlog. A message that cannot be read has none. Blocks.
    pub fn read_times(&self, backlog: &mut Backlog) {
        for queue in backlog.queues.iter_mut().filter(|queue| queue.lag > 0) {
            let id = QueueId { topic: backlog.topic_id, queue: queue.queue };
            let read = |offset| time_at(self.engine.store(), id, offset, Wait::Yes).ok().flatten();
            queue.head_ms = read(queue.head);
            queue.next_ms = if queue.next == queue.head { queue.head_ms } else { read(queue.next) };
        }
    }

    /// The topics in which a group has a backlog, among all or `only` one.
    fn topics_of(&self, group: &str, only: Option<&str>) -> BTreeSet<TopicId> {
        let state = self.engine.state();
        let rosters = self.engine.members().read();
        let roster = rosters.group(group);
        let senior = roster.and_then(|roster| roster.senior()?.consumer.as_ref());
        if senior.is_some_and(|senior| senior.broadcasting) {
            return BTreeSet::new();
        }
        let id_of = |name: &str| Some(state.topics.get(name)?.id);
        let subscribed = roster.into_iter().flat_map(|roster| roster.topics()).filter_map(|name| id_of(name));
        let only = only.map(id_of);
        subscribed
            .chain(state.offsets.topics_of(group))
            .filter(|id| only.is_none_or(|only| only == Some(*id)))
            .collect()
    }

    /// One backlog. It locks the members.
    pub(super) fn of(&self, state: &State, group: &str, topic: &Topic) -> Backlog {
        let is_online = self.engine.members().read().group(group).is_some();
        let leases = state.leases.get(group, topic.id);
        let now_ms = self.engine.now_ms();
        let mut queues = Vec::new();
        for queue in topic.readable_queues() {
            let mut backlog = self.undelivered(state, group, queue);
            match leases.and_then(|leases| Some((leases, leases.queue(queue.queue)?))) {
                Some((leases, own)) if backlog.follows(own) => backlog.add_leases(leases, own, now_ms),
                _ if is_online => backlog.add_pulls(sent_until(state, GroupQueue { group, topic, queue })),
                _ => {}
            }
            queues.push(backlog);
        }

        // Dead letters that were given back lie in a queue of their own, and are counted with the first.
        if let Some(redriven) = leases.and_then(|leases| leases.queue(REDRIVE_QUEUE))
            && let Some(first) = queues.first_mut()
        {
            let counts = LeaseCounts::of(redriven, now_ms);
            first.lag += counts.unsettled;
            first.in_flight += counts.leased;
        }
        Backlog { group: group.into(), topic: topic.name().into(), pops: leases.is_some(), queues, topic_id: topic.id }
    }

    /// A queue's backlog as if consumers had none of it.
    fn undelivered(&self, state: &State, group: &str, queue: QueueId) -> QueueBacklog {
        let bounds = self.engine.store().bounds(queue);
        let head = clamp(self.commits.group_offset(state, group, queue).unwrap_or(Offset::ZERO), &bounds);
        QueueBacklog {
            queue: queue.queue,
            lag: bounds.end.beyond(head),
            bounds,
            head,
            next: head,
            in_flight: 0,
            hangs_on_head: false,
            head_ms: None,
            next_ms: None,
        }
    }
}

impl QueueBacklog {
    /// Whether the group's offset is that of its leases. A group that went back to pulling has left them behind, and
    /// one that also pulls may be further back.
    fn follows(&self, leases: &QueueLeases) -> bool {
        leases.cursor() >= self.head && leases.settled_until() <= self.head
    }

    fn add_leases(&mut self, of_topic: &TopicLeases, own: &QueueLeases, now_ms: i64) {
        let counts = LeaseCounts::of(own, now_ms);
        let unscanned = self.bounds.end.beyond(clamp(own.cursor(), &self.bounds));
        self.lag = self.lag.min(unscanned + counts.unsettled);
        self.in_flight = counts.leased.min(self.lag);
        self.next = clamp(own.delivered_until(), &self.bounds);

        let delivered_head = own.get(self.head).filter(|message| message.deliveries > 0);
        let order_key = delivered_head.and_then(|message| message.order_key);
        self.hangs_on_head = order_key.is_some_and(|key| of_topic.with_order_key(key).nth(1).is_some());
    }

    fn add_pulls(&mut self, sent_until: Option<Offset>) {
        let Some(sent_until) = sent_until else { return };
        self.next = clamp(sent_until, &self.bounds).max(self.head);
        self.in_flight = self.next - self.head;
        self.hangs_on_head = self.in_flight > 0;
    }
}

fn clamp(offset: Offset, bounds: &Range<Offset>) -> Offset {
    offset.min(bounds.end).max(bounds.start)
}

#[derive(Default)]
struct LeaseCounts {
    unsettled: u64,
    /// Those of them under a lease that still runs.
    leased: u64,
}

impl LeaseCounts {
    fn of(leases: &QueueLeases, now_ms: i64) -> Self {
        let mut counts = Self::default();
        for (_, message) in leases.iter() {
            counts.unsettled += 1;
            counts.leased += u64::from(!message.is_visible(now_ms));
        }
        counts
    }
}
