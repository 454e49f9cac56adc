//! A consumer asks for a queue's next messages, and may wait for them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ogive_filter::Selector;
use ogive_protocol::body::perm;
use ogive_store::{Error, Wait};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::cohort::{Commits, Routing, Standing};
use crate::group::Group;
use crate::pace::Permit;
use crate::refusal::ensure;
use crate::scan::{Scan, Scanned};
use crate::stale::{Changed, PulledQueue};
use crate::topic::Topic;
use crate::{Broker, Cause, Client, Result};

/// Clients give a pull up after 30 s.
pub(crate) const MAX_HOLD: Duration = Duration::from_secs(60);
/// After skipping messages for this long a pull reports its progress, so that the consumer can commit it.
const MAX_SKIPPING: Duration = Duration::from_secs(1);
/// Clients pull before their heartbeat has arrived, and pause for seconds when refused. Waiting this often, for
/// [`HEARTBEAT_PAUSE`] each, saves them that.
const HEARTBEAT_TRIES: u32 = 25;
const HEARTBEAT_PAUSE: Duration = Duration::from_millis(20);
/// Where cohorts wait for each other's commits, a pull is answered after this long: the next one brings its commit.
const TURN_PAUSE: Duration = Duration::from_millis(50);

/// Which messages a pull wants.
#[derive(Debug, Clone)]
pub enum Filter {
    /// These.
    Given(Selector),
    /// Those of the consumer's heartbeat, if that has at least this version.
    Subscribed(i64),
}

/// A request for messages.
#[derive(Debug, Clone)]
pub struct Pull<'a> {
    /// The consumer group.
    pub group: &'a str,
    /// The topic.
    pub topic: &'a str,
    /// The queue.
    pub queue: u32,
    /// The first offset that is wanted.
    pub offset: u64,
    /// The most messages to return.
    pub max_messages: u32,
    /// The most bytes to return, unless one message is larger.
    pub max_bytes: usize,
    /// The group's offset, to be stored on the way.
    pub commit: Option<u64>,
    /// How long to wait for a message.
    pub hold: Duration,
    /// Which messages.
    pub filter: Filter,
}

/// How a pull ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// Messages, one after another in the wire layout.
    Found(Vec<u8>),
    /// Nothing came.
    Empty,
    /// Only messages that were not wanted came.
    Skipped,
    /// The offset is outside the queue, or an operator has reset it.
    Moved,
}

/// The answer to a pull.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pulled {
    /// How it ended.
    pub outcome: Outcome,
    /// Where the next pull should start.
    pub next: u64,
    /// The offsets that the queue holds.
    pub bounds: Range<u64>,
    /// The id of the node that the next pull should go to.
    pub next_node: i64,
}

/// What a pull may read, as things stand.
struct Access {
    topic: Arc<Topic>,
    group: Arc<Group>,
    selector: Selector,
    broadcasting: bool,
    is_member: bool,
    is_push: bool,
    /// It has sent no heartbeat, so it reads by another member's filter.
    borrows_filter: bool,
    standing: Standing,
    routing: Option<Arc<Routing>>,
    reset: Option<u64>,
}

impl Broker {
    /// Returns messages as soon as one matches, or nothing once the hold is over or `cancel` completes.
    pub async fn pull(
        self: &Arc<Self>,
        client: &Client,
        pull: Pull<'_>,
        cancel: impl Future<Output = ()>,
    ) -> Result<Pulled> {
        let arrived = Instant::now();
        let mut deadline = arrived + pull.hold.min(MAX_HOLD);
        let mut cancel = std::pin::pin!(cancel);
        let mut access = self.await_access(client, &pull).await?;
        let queue = access.topic.queue(pull.queue);
        if let Some(moved) = self.arrive(client, &pull, &access) {
            return Ok(moved);
        }
        let (mut next, mut change, mut noted, mut permit) = (pull.offset, None, None, None);
        loop {
            let bounds = self.store.bounds(queue);
            let answer = |outcome, next| Ok(Pulled { outcome, next, bounds: bounds.clone(), next_node: 0 });
            if let Some(target) = access.reset {
                // A consumer that has pulled up to the target, but not consumed that far, must drop what it holds. It is
                // told once, since the C++ client only moves its next pull, and comes back with the same commit.
                let pulled_queue = PulledQueue::new(pull.group, &access.topic, pull.queue, access.standing);
                let must_drop = |commit| commit != target && client.pulled_queues.overrule(pulled_queue, commit);
                if pull.offset != target || pull.commit.is_some_and(must_drop) {
                    return answer(Outcome::Moved, target);
                }
                // If this fails the reset stays, and the next pull is sent back to the target.
                _ = self.reset_followed(pull.group, access.standing, queue, target).await;
                // What it has passed while it was held may have become its own.
                next = target;
                access = self.access(client, &pull)?;
                ensure!(access.topic.id == queue.topic, NoTopic, "topic {} was deleted", pull.topic);
            }
            if next < bounds.start {
                return answer(Outcome::Moved, bounds.start);
            }
            // Only a node that has the whole log may say that an offset is too high. Another waits for more of it.
            if next > bounds.end && self.leads() && self.confirm().await.is_ok() && next > self.store.bounds(queue).end
            {
                let committed = self.committed_for(&pull, &access);
                return answer(Outcome::Moved, self.instead_of_beyond(pull.group, queue, committed, access.is_member));
            }
            if access.routing.as_ref().is_some_and(|routing| routing.awaits_commit(next)) {
                deadline = deadline.min(Instant::now() + TURN_PAUSE);
            }
            // Broadcasting members are each at their own place, so the group has no turn to take.
            let turn = match access.broadcasting {
                true => Ok(()),
                false => self.turn(
                    &access.topic,
                    &access.group,
                    (access.standing, queue),
                    next,
                    &mut noted,
                    arrived.elapsed(),
                ),
            };
            let gate = (next < bounds.end && turn.is_ok())
                .then(|| self.pass_gate(&access.group, &mut permit, pull.max_messages, deadline));
            if let Some(Ok(allowed)) = gate {
                let began = self.clock.uptime();
                let Scanned { messages, count, next: scanned, position, is_withheld } =
                    self.scan_for(client, &pull, &access, next, allowed).await?;
                next = scanned;
                if count > 0 {
                    Permit::spend(&mut permit, count);
                    access.group.note_sent((access.standing.apart(), queue), next, count);
                    self.count_delivery(&access.group, queue.topic, began, count as usize, messages.len());
                    let bounds = self.store.bounds(queue);
                    let is_far_behind =
                        next < bounds.end && self.store.committed() - position > self.settings().young_bytes;
                    let slave = access.group.config.which_broker_when_consume_slowly;
                    let next_node = if is_far_behind && self.settings().slave_read { slave } else { 0 };
                    return Ok(Pulled { outcome: Outcome::Found(messages), next, bounds, next_node });
                } else if is_withheld {
                    sleep_until(deadline.min(Instant::now() + TURN_PAUSE)).await;
                    break;
                } else if next < bounds.end && arrived.elapsed() > MAX_SKIPPING {
                    break;
                }
                tokio::task::yield_now().await;
            } else if Instant::now() >= deadline {
                break;
            } else if let Some(Err(pause)) = gate {
                tokio::select! {
                    () = sleep_until(deadline.min(Instant::now() + pause)) => {}
                    () = &mut cancel => break,
                }
            } else if let Some(change) = change.take() {
                permit = None;
                let until = turn.err().flatten().map_or(deadline, |patience| deadline.min(arrived + patience));
                tokio::select! {
                    biased;
                    _ = timeout_at(until, change) => {}
                    () = &mut cancel => break,
                }
            } else {
                // Looks once more before waiting, in case the change came first.
                change = Some(self.waiters.next_change(access.topic.wakes(pull.queue)));
            }
            access = self.access(client, &pull)?;
            ensure!(access.topic.id == queue.topic, NoTopic, "topic {} was deleted", pull.topic);
        }
        let outcome = if next == pull.offset { Outcome::Empty } else { Outcome::Skipped };
        self.meters.activity.lock().missed.add(self.clock.uptime(), 0, 0);
        Ok(Pulled { outcome, next, bounds: self.store.bounds(queue), next_node: 0 })
    }

    /// Notes a pull's commit, unless its offsets are stale. The answer is for a pull that must start elsewhere.
    fn arrive(&self, client: &Client, pull: &Pull<'_>, access: &Access) -> Option<Pulled> {
        let queue = access.topic.queue(pull.queue);
        let pulled_queue = PulledQueue::new(pull.group, &access.topic, pull.queue, access.standing);
        let changed = client.pulled_queues.note_pull(pulled_queue, pull.offset, pull.commit);
        let safe_offset = match changed {
            Changed::Nothing => None,
            Changed::Connection if self.is_doubtful(pull, access) => self.committed_for(pull, access),
            Changed::Connection => None,
            Changed::Cohort => self.committed_for(pull, access),
            Changed::Topic => Some(self.committed_for(pull, access).unwrap_or_else(|| self.start_anew(pull, access))),
        };
        if let Some(next) = safe_offset.filter(|next| *next < pull.offset) {
            client.pulled_queues.distrust(pulled_queue);
            return Some(Pulled { outcome: Outcome::Moved, next, bounds: self.store.bounds(queue), next_node: 0 });
        }
        if let Some(offset) =
            pull.commit.filter(|_| matches!(changed, Changed::Nothing | Changed::Connection) && !access.borrows_filter)
            && (offset..=self.store.bounds(queue).end).contains(&pull.offset)
        {
            self.note_commit(&self.state.read(), pull.group, access.standing, queue, offset);
        }
        if access.borrows_filter {
            client.pulled_queues.distrust(pulled_queue);
        }
        // Cohorts that each chose their own start would leave out what lies between.
        if access.standing.apart().is_some() && pull.offset <= self.store.bounds(queue).end {
            let state = self.state.read();
            if self.offset_of(&state, pull.group, queue).is_none() {
                self.note_offset(&state, pull.group, queue, pull.offset);
            }
        }
        None
    }

    /// Whether the offset of a connection's first pull may be from before something that it cannot know of.
    fn is_doubtful(&self, pull: &Pull<'_>, access: &Access) -> bool {
        let state = self.state.read();
        let queue = access.topic.queue(pull.queue);
        let is_going_back = access.standing.cohort.is_some() && state.is_going_back(pull.group, queue);
        let is_lost = || self.may_be_of_lost_end(&state, pull.group, &access.topic, queue, pull.offset);
        // Other consumers may seek, so their offsets say less.
        is_going_back || (access.is_push && (access.standing.rewinds > 0 || is_lost()))
    }

    /// The start of a queue whose topic was made again under its reader.
    fn start_anew(&self, pull: &Pull<'_>, access: &Access) -> u64 {
        let queue = access.topic.queue(pull.queue);
        let start = self.store.bounds(queue).start;
        // The member will ask where to start, and must not be taken for a newcomer.
        if access.is_member && !access.broadcasting {
            self.note_offset(&self.state.read(), pull.group, queue, start);
        }
        start
    }

    /// The offset that the broker keeps for whoever makes this pull.
    fn committed_for(&self, pull: &Pull<'_>, access: &Access) -> Option<u64> {
        let queue = access.topic.queue(pull.queue);
        self.offset_for(&self.state.read(), pull.group, access.standing, queue).filter(|_| !access.broadcasting)
    }

    async fn await_access(&self, client: &Client, pull: &Pull<'_>) -> Result<Access> {
        for _ in 0..HEARTBEAT_TRIES {
            match self.access(client, pull) {
                Err(refusal) if matches!(refusal.cause, Cause::NoSubscription | Cause::StaleSubscription) => {}
                access => return access,
            }
            sleep(HEARTBEAT_PAUSE).await;
        }
        self.access(client, pull)
    }

    /// A group and a topic, if the one may read the other.
    pub(crate) fn readable(&self, group_name: &str, topic_name: &str) -> Result<(Arc<Group>, Arc<Topic>)> {
        ensure!(self.settings().permission & perm::READ != 0, Forbidden, "brokerPermission forbids reading");
        let group = self.use_group(group_name)?;
        ensure!(group.config.consume_enable, Forbidden, "consuming is switched off for group {group_name}");
        let topic = self.state.read().topics.existing(topic_name)?.clone();
        ensure!(topic.config.perm & perm::READ != 0, Forbidden, "topic {topic_name} is not readable");
        Ok((group, topic))
    }

    fn access(&self, client: &Client, pull: &Pull<'_>) -> Result<Access> {
        let Pull { group: group_name, topic: topic_name, queue, .. } = *pull;
        let ((group, topic), state) = (self.readable(group_name, topic_name)?, self.state.read());
        let readable = topic.config.read_queue_nums;
        ensure!(queue < readable, Invalid, "topic {topic_name} has {readable} readable queues, and no queue {queue}");

        let members = self.members.read();
        if let Some(refusal) = members.refusal(group_name, client) {
            return Err(refusal.clone());
        }
        let roster = members.consumers.get(group_name);
        let own = roster.and_then(|roster| match pull.filter {
            Filter::Subscribed(version) => {
                roster.member(client).or_else(|| roster.with_subscription(topic_name, version))
            }
            Filter::Given(_) => roster.member(client),
        });
        let id = topic.queue(queue);
        let mut standing = self.standing(&state, group_name, roster, own, &topic, id);
        // Another member's filter will do for a connection without a heartbeat only if there is no other.
        let speaker = own.or_else(|| roster?.senior().filter(|_| standing.commits != Commits::Nothing));
        let borrows_filter = own.is_none() && matches!(pull.filter, Filter::Subscribed(_));
        if borrows_filter {
            standing.key = speaker.and_then(|speaker| speaker.cohort);
        }
        let consumer = speaker.and_then(|member| member.consumer.as_deref());
        let broadcasting = consumer.is_some_and(|consumer| consumer.broadcasting);
        ensure!(
            !broadcasting || group.config.consume_broadcast_enable,
            Forbidden,
            "group {group_name} may not broadcast"
        );
        let selector = match &pull.filter {
            Filter::Given(selector) => selector.clone(),
            Filter::Subscribed(version) => {
                let unknown =
                    || Cause::NoSubscription.because(format!("no heartbeat of group {group_name} names {topic_name}"));
                let subscription =
                    consumer.and_then(|consumer| consumer.subscriptions.get(topic_name)).ok_or_else(unknown)?;
                ensure!(subscription.version >= *version, StaleSubscription, "the newest subscription has not arrived");
                subscription.selector()?
            }
        };
        // Only the leader can log that a reset was followed, so it waits for the consumer to come there.
        let reset = state.reset_target(group_name, standing, id).filter(|_| !broadcasting && self.leads());
        let routing = standing.cohort.and_then(|own| self.routing(&state, group_name, &topic, id, Some(own)));
        let routing = routing.map(Arc::new);
        let is_member = own.is_some();
        let is_push = consumer.is_some_and(|consumer| consumer.push) && (is_member || borrows_filter);
        Ok(Access {
            topic,
            group,
            selector,
            broadcasting,
            is_member,
            is_push,
            borrows_filter,
            standing,
            routing,
            reset,
        })
    }

    /// Scans on this thread if all is in memory and its filters are quick.
    async fn scan_for(
        self: &Arc<Self>,
        client: &Client,
        pull: &Pull<'_>,
        access: &Access,
        offset: u64,
        max_messages: u32,
    ) -> Result<Scanned> {
        let scan = Scan {
            queue: access.topic.queue(pull.queue),
            offset,
            max_messages: max_messages.min(self.settings().max_pull_messages).max(1),
            max_bytes: pull.max_bytes.min(self.settings().max_pull_bytes),
            selector: access.selector.clone(),
            alternatives: Vec::new(),
            routing: access.routing.clone(),
            expiry: self.expiry(&access.topic),
            function: access.group.functions.get(pull.topic).map(|function| (access.group.clone(), function.clone())),
        };
        if !scan.is_slow() && !self.is_reading_from_disk(client, &scan) {
            match self.scan(&scan, Wait::No) {
                Err(Error::WouldBlock) => *client.missed_at.lock() = Some(self.clock.uptime()),
                scanned => return Ok(scanned?),
            }
        }
        self.on_disk(client, move |broker| Ok(broker.scan(&scan, Wait::Yes)?)).await
    }

    /// Even a read that may not wait starts the kernel's read-ahead, and that can wait for a busy disk.
    fn is_reading_from_disk(&self, client: &Client, scan: &Scan) -> bool {
        const LATELY: Duration = Duration::from_secs(5);
        const FAR_BEHIND: u64 = 256;
        let missed_at = *client.missed_at.lock();
        missed_at.is_some_and(|at| self.clock.uptime() < at + LATELY)
            && self.store.bounds(scan.queue).end.saturating_sub(scan.offset) > FAR_BEHIND
    }
}
