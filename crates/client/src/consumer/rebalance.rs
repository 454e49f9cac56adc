//! Staying in the group, and reading the right queues as members and routes change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use ogive_protocol::body::{FilterCheck, MemberIds};
use ogive_protocol::code::request as code;
use ogive_protocol::json;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Position;
use super::builder::Mode;
use super::member::Member;
use super::queue_task::QueueTask;
use crate::routing::{Route, request};
use crate::{Error, Queue, Result};

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(20);
/// The longest time between rounds. Brokers announce changes of members, but nobody announces those of routes.
const MAX_ROUND_PERIOD: Duration = Duration::from_secs(20);
/// The time after a round that failed, or found a topic missing.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// At least this much lies between rounds, however many notices come.
const MIN_ROUND_PERIOD: Duration = Duration::from_millis(50);

/// One topic's queues, and this member's part of them.
#[derive(Default, PartialEq)]
struct Assignment {
    all: Vec<Queue>,
    mine: Vec<Queue>,
}

struct TaskHandle {
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
}

pub(super) struct Rebalancer {
    member: Arc<Member>,
    /// They are kept by topic.
    assignments: BTreeMap<String, Assignment>,
    /// The queues that the routes had at the start.
    original: BTreeSet<Queue>,
    /// When each of those last left the routes. It may come back as a queue of a new topic.
    vanished_at: BTreeMap<Queue, SystemTime>,
    tasks: BTreeMap<Queue, TaskHandle>,
    /// It counts the tasks that have not yet tried to find their start.
    opening: TaskTracker,
    /// The last round left something undone.
    needs_retry: bool,
}

impl Rebalancer {
    /// Makes the first round, whose failure is the caller's.
    pub async fn start(member: Arc<Member>) -> Result<Self> {
        let mut rebalancer = Self {
            member,
            assignments: BTreeMap::new(),
            original: BTreeSet::new(),
            vanished_at: BTreeMap::new(),
            tasks: BTreeMap::new(),
            opening: TaskTracker::new(),
            needs_retry: false,
        };
        rebalancer.check_filters().await?;
        rebalancer.update_assignments().await?;
        rebalancer.original = rebalancer.assignments.values().flat_map(|topic| &topic.all).cloned().collect();
        rebalancer.update_tasks();

        // A queue that is slow to open does not fail the start, since its task keeps trying.
        rebalancer.opening.close();
        _ = timeout(rebalancer.member.connections.timeout * 3, rebalancer.opening.wait()).await;
        Ok(rebalancer)
    }

    /// Runs until the member stops, and then leaves the group.
    pub async fn run(mut self) -> Result<()> {
        let member = self.member.clone();
        let stay_in_group = async { tokio::join!(send_heartbeats(&member), self.make_rounds()) };
        // A commit that is on its way is not cancelled, since it could overtake the last one.
        tokio::join!(commit_until_stopped(&member), member.stopping.run_until_cancelled(stay_in_group));

        let results = join_all(self.tasks.into_values().map(|handle| handle.task)).await;
        if member.settings.joins() {
            let leave =
                request(code::LEAVE).field("clientID", &member.id).field("consumerGroup", &member.settings.group);
            member.connections.tell_all(&leave).await;
        }
        member.connections.close();

        for result in results {
            result.map_err(Error::consumer_failed)??;
        }
        Ok(())
    }

    async fn make_rounds(&mut self) {
        let period = MAX_ROUND_PERIOD.min(self.member.settings.client.0.settings.refresh_every);
        loop {
            let wait = if self.needs_retry { RETRY_PAUSE.min(period) } else { period };
            // A notice and the end of the wait both start a round.
            _ = timeout(wait, self.member.rebalance.notified()).await;

            if let Err(error) = self.update_assignments().await {
                self.member.report(error);
            }
            self.update_tasks();
            sleep(MIN_ROUND_PERIOD).await;
        }
    }

    /// Apache lets every message through a filter that it cannot parse, so that is asked beforehand.
    async fn check_filters(&self) -> Result<()> {
        let routes = self.member.routes();
        for (topic, filter) in &self.member.settings.subscriptions {
            if !filter.is_sql() {
                continue;
            }
            let route = match routes.get_for_send(topic).await {
                Err(Error::NoTopic(_)) => continue,
                route => route?,
            };
            let check = FilterCheck { subscription_data: filter.subscription(topic, 0) };
            route.call_any(&routes.connections, &request(code::CHECK_FILTER).json(&check)).await?;
        }
        Ok(())
    }

    /// Works out each topic's assignment, and gives the first error. A topic for which that fails keeps its old one.
    async fn update_assignments(&mut self) -> Result<()> {
        let member = self.member.clone();
        // The retry topic comes last, because a heartbeat for another topic creates it.
        let mut topics: Vec<_> = member.settings.subscriptions.keys().collect();
        topics.sort_by_key(|topic| member.is_own_retry_topic(topic));

        self.needs_retry = false;
        let mut first_error = None;
        for topic in topics {
            match self.assignment_for(topic).await {
                Ok(assignment) => self.keep_assignment(topic, assignment),
                Err(error) => {
                    self.needs_retry = true;
                    first_error.get_or_insert(error);
                }
            }
        }
        match first_error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn keep_assignment(&mut self, topic: &str, assignment: Assignment) {
        if self.assignments.get(topic) == Some(&assignment) {
            return;
        }
        if let Some(listener) = &self.member.settings.on_queues
            && !self.member.is_own_retry_topic(topic)
        {
            listener(topic, &assignment.all, &assignment.mine);
        }
        self.assignments.insert(topic.into(), assignment);
    }

    async fn assignment_for(&mut self, topic: &str) -> Result<Assignment> {
        let route = match self.member.routes().fetch(topic).await {
            Ok(route) => route,
            Err(Error::NoTopic(_)) => {
                self.needs_retry = true;
                return Ok(Assignment::default());
            }
            // The group goes on rebalancing while the name servers are away.
            Err(error) => self.member.routes().cached(topic).ok_or(error)?,
        };
        if self.member.settings.joins() {
            self.join_at_brokers(&route).await?;
        }

        let member = &self.member;
        let mine = match member.settings.mode {
            Mode::Broadcasting(_) | Mode::Reader => route.readable.clone(),
            Mode::Assigned => member.assigned.lock().iter().filter(|queue| queue.topic == topic).cloned().collect(),
            Mode::Clustering => {
                let member_ids = self.member_ids(&route).await?;
                member.settings.allocation.share(&member.id, &member_ids, &route.readable)
            }
        };
        Ok(Assignment { all: route.readable.clone(), mine })
    }

    /// Connects to every broker of a route, since another member may ask any of them who is in the group. Each
    /// connection opens with a heartbeat. It fails only if no broker is reached.
    async fn join_at_brokers(&mut self, route: &Route) -> Result<()> {
        let mut is_any_reached = false;
        let mut last_error = None;
        for connected in self.member.connections.peers(route.servers()).await {
            match connected {
                Ok(_) => is_any_reached = true,
                Err(error) => last_error = Some(error),
            }
        }

        let Some(error) = last_error else { return Ok(()) };
        self.needs_retry = true;
        if is_any_reached { Ok(()) } else { Err(error) }
    }

    /// The ids of the group's members, in the order in which Java sorts them.
    async fn member_ids(&self, route: &Route) -> Result<Vec<String>> {
        let member = &self.member;
        let question = request(code::MEMBERS).field("consumerGroup", &member.settings.group);
        let reply = route.call_any(&member.connections, &question).await?;
        let mut ids = json::from_slice::<MemberIds>(&reply.body)?.consumer_id_list;
        if !ids.contains(&member.id) {
            member.connections.send_heartbeats().await;
            return Err(Error::NotFound(format!("the broker does not count {} among the members yet", member.id)));
        }
        ids.sort_by(|a, b| a.encode_utf16().cmp(b.encode_utf16()));
        Ok(ids)
    }

    /// Stops the tasks of queues that have gone, and starts those of new ones.
    fn update_tasks(&mut self) {
        let wanted: BTreeSet<_> = self.assignments.values().flat_map(|topic| &topic.mine).collect();
        self.tasks.retain(|_, handle| !handle.task.is_finished());

        for (queue, handle) in &self.tasks {
            if wanted.contains(queue) || handle.stop.is_cancelled() {
                continue;
            }
            let is_routed = self.assignments.get(&queue.topic).is_some_and(|topic| topic.all.contains(queue));
            if !is_routed && self.original.contains(queue) {
                self.vanished_at.insert(queue.clone(), SystemTime::now());
            }
            handle.stop.cancel();
        }

        for queue in wanted {
            match self.tasks.get(queue) {
                // It has come back while its old task is still letting go.
                Some(handle) if handle.stop.is_cancelled() => self.needs_retry = true,
                Some(_) => {}
                None => {
                    let handle = self.spawn_task(queue);
                    self.tasks.insert(queue.clone(), handle);
                }
            }
        }
    }

    fn spawn_task(&self, queue: &Queue) -> TaskHandle {
        let stop = self.member.stopping.child_token();
        let task = QueueTask::new(self.member.clone(), queue.clone());
        let task = tokio::spawn(task.run(self.start_of(queue), self.opening.token(), stop.clone()));
        TaskHandle { stop, task }
    }

    /// Where to start in a queue if the group has no offset there.
    fn start_of(&self, queue: &Queue) -> Position {
        if self.member.is_own_retry_topic(&queue.topic) {
            return Position::First;
        }
        let start = self.member.settings.start.unwrap_or(Position::End);
        if start != Position::End {
            return start;
        }

        // The end of a queue that is found late lies behind messages that were sent after the consumer started.
        if !self.original.contains(queue) {
            return Position::Time(self.member.started_at);
        }
        match self.vanished_at.get(queue) {
            Some(time) => Position::Time(*time),
            None => Position::End,
        }
    }
}

async fn send_heartbeats(member: &Member) {
    loop {
        sleep(HEARTBEAT_PERIOD).await;
        member.connections.send_heartbeats().await;
    }
}

async fn commit_until_stopped(member: &Member) {
    if member.settings.commits_manually {
        return;
    }
    while member.stopping.run_until_cancelled(sleep(member.settings.commit_every)).await.is_some() {
        if let Err(error) = member.commit_all().await {
            member.report(error);
        }
    }
}
