//! What a pull may read, as its topic, its group and the group's members stand at one moment.

use std::sync::Arc;
use std::time::Duration;

use ogive_filter::Selector;
use ogive_model::{ErrorKind, Offset, QueueId, Result, ensure};
use ogive_node::members::Roster;
use ogive_node::{Connection, ConsumeMode, Consumer, Member};

use super::request::{Filter, Pull};
use crate::consume::cohort::routing::{Routing, awaits_cohort};
use crate::consume::commits::Commits;
use crate::consume::commits::role::{CommitTarget, ConsumerRole, GroupQueue};
use crate::consume::offsets::pulled_queues::PulledQueue;
use crate::consume::scan::delivery::readable;
use crate::engine::Engine;
use crate::state::groups::Puller;
use crate::state::{Group, Topic};

/// Clients pull before their heartbeat has arrived, and pause for seconds when refused. Waiting this often, for
/// [`HEARTBEAT_PAUSE`] each, saves them that.
const HEARTBEAT_TRIES: u32 = 25;
const HEARTBEAT_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Access {
    pub group: Arc<Group>,
    pub topic: Arc<Topic>,
    pub queue: QueueId,
    pub selector: Selector,
    pub is_member: bool,
    pub is_broadcasting: bool,
    pub is_push: bool,
    /// It has sent no heartbeat, so it reads by another member's filter.
    pub borrows_filter: bool,
    pub role: ConsumerRole,
    pub routing: Option<Arc<Routing>>,
    /// Its group keeps order, and its own cohort has no place in that order yet.
    pub awaits_cohort: bool,
    /// Where a reset has sent it.
    pub reset: Option<Offset>,
}

impl Access {
    /// Like [`Access::of`], but gives a heartbeat that is on its way some time.
    pub async fn after_heartbeat(
        engine: &Arc<Engine>,
        commits: &Commits,
        connection: &Connection,
        pull: &Pull<'_>,
    ) -> Result<Self> {
        for _ in 0..HEARTBEAT_TRIES {
            match Self::of(engine, commits, connection, pull) {
                Err(error) if matches!(error.kind, ErrorKind::NoSubscription | ErrorKind::StaleSubscription) => {}
                access => return access,
            }
            tokio::time::sleep(HEARTBEAT_PAUSE).await;
        }
        Self::of(engine, commits, connection, pull)
    }

    pub fn of(engine: &Arc<Engine>, commits: &Commits, connection: &Connection, pull: &Pull<'_>) -> Result<Self> {
        let (group, topic) = readable(engine, pull.group, pull.topic)?;
        let count = topic.settings.read_queues;
        ensure!(
            pull.queue < count,
            Invalid,
            "topic {} has {count} readable queues, and no queue {}",
            pull.topic,
            pull.queue
        );
        let queue = topic.queue(pull.queue);
        let at = GroupQueue { group: pull.group, topic: &topic, queue };

        let state = engine.state();
        let rosters = engine.members().read();
        let roster = rosters.group(pull.group);
        if let Some(refusal) = roster.and_then(|roster| roster.refusal(connection.id())) {
            return Err(refusal.clone());
        }
        let member = roster.and_then(|roster| member_of(roster, connection, pull));
        let mut role = ConsumerRole::of_member(engine, &state, at, roster, member);
        // Another member's filter will do for a connection without a heartbeat only if there is no other.
        let speaker = match roster {
            Some(roster) if member.is_none() && role.commits != CommitTarget::Nothing => roster.senior(),
            _ => member,
        };
        let is_member = member.is_some();
        let borrows_filter = !is_member && matches!(pull.filter, Filter::Subscribed(_));
        if borrows_filter {
            role.key = speaker.and_then(|speaker| speaker.cohort);
        }

        let consumer = speaker.and_then(|speaker| speaker.consumer.as_deref());
        let is_broadcasting = consumer.is_some_and(|consumer| consumer.broadcasting);
        ensure!(!is_broadcasting || group.settings.may_broadcast, Forbidden, "group {} may not broadcast", pull.group);
        let is_push = (is_member || borrows_filter) && consumer.is_some_and(|own| own.mode == ConsumeMode::Push);
        let selector = selector_of(pull, consumer)?;

        // Only the leader can log that a reset was followed, so it waits for the consumer to come there.
        let follows_resets = !is_broadcasting && engine.leads();
        let reset = if follows_resets { role.reset_target(&state, pull.group, queue) } else { None };
        let routing = role.cohort.and_then(|own| Routing::of(engine, commits, &state, at, Some(own))).map(Arc::new);
        let awaits_cohort = role.cohort.is_none() && role.key.is_some_and(|key| awaits_cohort(engine, &state, at, key));
        Ok(Self {
            group,
            topic,
            queue,
            selector,
            is_member,
            is_broadcasting,
            is_push,
            borrows_filter,
            role,
            routing,
            awaits_cohort,
            reset,
        })
    }

    pub fn at(&self) -> GroupQueue<'_> {
        GroupQueue { group: self.group.name(), topic: &self.topic, queue: self.queue }
    }

    pub fn pulled_queue(&self) -> PulledQueue {
        PulledQueue::new(self.at(), self.role)
    }

    pub fn puller(&self) -> Puller {
        Puller { cohort: self.role.separate_cohort(), queue: self.queue }
    }

    /// The offset that the shard keeps for whoever makes this pull. It keeps none for a broadcasting member.
    pub fn committed(&self, engine: &Engine, commits: &Commits) -> Option<Offset> {
        if self.is_broadcasting {
            return None;
        }
        commits.offset_for(&engine.state(), self.group.name(), self.role, self.queue)
    }
}

fn member_of<'a>(roster: &'a Roster, connection: &Connection, pull: &Pull<'_>) -> Option<&'a Member> {
    let own = roster.member(connection.id());
    match pull.filter {
        Filter::Subscribed(version) => own.or_else(|| roster.with_subscription(pull.topic, version)),
        Filter::Given(_) => own,
    }
}

fn selector_of(pull: &Pull<'_>, consumer: Option<&Consumer>) -> Result<Selector> {
    let version = match &pull.filter {
        Filter::Given(selector) => return Ok(selector.clone()),
        Filter::Subscribed(version) => *version,
    };
    let Some(subscription) = consumer.and_then(|consumer| consumer.subscriptions.get(pull.topic)) else {
        return Err(
            ErrorKind::NoSubscription.because(format!("no heartbeat of group {} names {}", pull.group, pull.topic))
        );
    };
    ensure!(subscription.version >= version, StaleSubscription, "the newest subscription has not arrived");
    subscription.selector()
}
