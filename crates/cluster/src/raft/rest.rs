//! Letting an idle shard of a joined cluster cost nearly nothing.
//!
//! While a shard *rests*, its replicas send each other nothing, and consensus does not tick. The pulses between their nodes
//! stand in for the heartbeats: a follower rests for as long as its leader's node is heard to offer it, and the leader for
//! as long as each live member is heard to have agreed. A write, a silent node or a restart ends it.
//!
//! Nothing that is safe depends on this. A replica that rests wrongly only delays an election.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ogive_model::Term;
use ogive_node::clock::on_the_beat;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::types::{self, Metrics, count_up_to, current_term};
use super::{Raft, TICK};
use crate::forward::Timekeeper;
use crate::mesh::{ReplicaReport, ShardLink};

/// A leader offers to rest once nothing has been written for this long.
const IDLE_TIME: Duration = Duration::from_secs(2);
/// How often routine work is done during a rest.
const RESTING_TICK: Duration = Duration::from_secs(10);

/// Whether a replica rests.
pub(super) struct Rest {
    timekeeper: Arc<Timekeeper>,
    phase: watch::Sender<Phase>,
    /// openraft has heard from no majority since a rest, and takes no proposal before it has.
    lacks_lease: AtomicBool,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    NeverRested,
    Resting,
    AwakeSince(Instant),
}

/// The end of a log at which its replicas rest.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RestPoint {
    term: Term,
    frames: u64,
}

impl RestPoint {
    fn is_reported(self, report: ReplicaReport) -> bool {
        report.term == self.term && report.rests_at == Some(self.frames)
    }
}

impl Rest {
    pub fn new(timekeeper: Arc<Timekeeper>) -> Self {
        Self { timekeeper, phase: watch::Sender::default(), lacks_lease: AtomicBool::new(false) }
    }

    pub fn is_resting(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Resting)
    }

    /// For how long a replica counts as silent that consensus has not heard from for `unheard`.
    pub fn silence(&self, unheard: Duration) -> Duration {
        match *self.phase.borrow() {
            Phase::NeverRested => unheard,
            Phase::Resting => Duration::ZERO,
            Phase::AwakeSince(since) => unheard.min(since.elapsed()),
        }
    }

    /// The pause between two rounds of routine work: `usual`, or a long one that ends with the rest.
    pub async fn pause(&self, usual: Duration) {
        if !self.is_resting() {
            return sleep(usual).await;
        }
        let mut phases = self.phase.subscribe();
        let pause = on_the_beat(RESTING_TICK, RESTING_TICK, self.timekeeper.now().uptime());
        _ = timeout(pause, phases.wait_for(|phase| !matches!(phase, Phase::Resting))).await;
    }

    fn end(&self) {
        self.phase.send_if_modified(|phase| {
            let was_resting = matches!(phase, Phase::Resting);
            if was_resting {
                *phase = Phase::AwakeSince(Instant::now());
            }
            was_resting
        });
    }
}

impl Raft {
    /// Whether its shard is idle, and its replicas have agreed to send each other nothing.
    pub fn is_resting(&self) -> bool {
        self.rest.is_resting()
    }

    /// Rests whenever it can. It never returns.
    pub(super) async fn keep_resting(&self) -> io::Result<()> {
        let Some(link) = &self.link else { return std::future::pending().await };
        let mut idle = (self.rest_point(), Instant::now());
        loop {
            sleep(TICK).await;
            let point = self.rest_point();
            if point != idle.0 {
                idle = (point, Instant::now());
            }
            let is_leader = self.admission.leads();
            let wanted = match point {
                Some(point) if is_leader => Some(point).filter(|_| idle.1.elapsed() >= IDLE_TIME),
                point => point.filter(|point| self.others_rest_at(link, *point)),
            };
            link.report(|report| report.rests_at = wanted.map(|point| point.frames));
            if let Some(point) = wanted.filter(|point| self.others_rest_at(link, *point)) {
                self.rest_at(link, point).await;
                idle.1 = Instant::now();
            }
        }
    }

    async fn rest_at(&self, link: &ShardLink, point: RestPoint) {
        let mut news = link.watch_news();
        let mut progress = self.replicator.watch_progress();
        let mut roles = self.core.server_metrics();
        self.core.runtime_config().tick(false);
        self.rest.lacks_lease.store(true, Ordering::SeqCst);
        self.rest.phase.send_replace(Phase::Resting);
        while self.is_resting() && self.rest_point() == Some(point) && self.others_rest_at(link, point) {
            tokio::select! {
                _ = news.changed() => {}
                _ = progress.changed() => {}
                _ = roles.changed() => {}
                () = self.rest.pause(TICK) => {}
            }
        }
        self.rest.end();
        link.report(|report| report.rests_at = None);
        // The lease of a leader that is still there has long run out, and its first heartbeat must renew it.
        let leaders_report = self.leaders_address().and_then(|address| link.report_of(&address));
        if self.log.term() == point.term
            && leaders_report.is_some_and(|leader| leader.leads && leader.term == point.term)
        {
            _ = timeout(self.election_timeout, roles.changed()).await;
        }
        self.core.runtime_config().tick(true);
    }

    /// The end of this replica's log, if all of it is committed and nothing else is going on.
    fn rest_point(&self) -> Option<RestPoint> {
        let tip = self.store().tip();
        let is_steady = {
            let metrics = self.core.metrics();
            let metrics = metrics.borrow_watched();
            current_term(&metrics) == tip.term && count_up_to(metrics.last_applied) == tip.frames
        };
        let is_busy = self.is_catching_up() || self.is_stopping() || self.admission.is_handing_over();
        (is_steady && !is_busy && self.write_fault().is_none())
            .then_some(RestPoint { term: tip.term, frames: tip.frames })
    }

    /// For a follower, whether its leader does. For the leader, whether all live members do, and those are a majority.
    fn others_rest_at(&self, link: &ShardLink, point: RestPoint) -> bool {
        if !self.admission.leads() {
            let leader = self.leaders_address().and_then(|address| link.report_of(&address));
            return leader.is_some_and(|leader| leader.leads && point.is_reported(leader));
        }
        let membership = self.membership();
        let mut agreed = vec![self.own_id()];
        for (id, member) in membership.nodes().filter(|(id, _)| **id != self.own_id()) {
            match link.report_of(&member.address) {
                Some(report) if point.is_reported(report) => agreed.push(*id),
                Some(_) => return false,
                None => {}
            }
        }
        let mut configs = membership.membership().get_joint_config().iter();
        configs.all(|voters| 2 * voters.iter().filter(|id| agreed.contains(id)).count() > voters.len())
    }

    /// Ends a rest, and on the leader waits a moment until openraft has heard from a majority again.
    #[inline]
    pub(super) async fn wake(&self) {
        if !self.rest.lacks_lease.load(Ordering::SeqCst) {
            return;
        }
        self.rest.end();
        let asked_at = types::Instant::now();
        let has_lease = |metrics: &Metrics| {
            metrics.last_quorum_acked.is_some_and(|heard| heard.into_inner() >= asked_at)
                || metrics.membership_config.voter_ids().eq([metrics.id])
                || metrics.current_leader != Some(metrics.id)
        };
        if self.core.trigger().heartbeat().await.is_ok()
            && self.core.wait(Some(TICK)).metrics(has_lease, "a majority answers after a rest").await.is_ok()
            && !self.is_resting()
        {
            self.rest.lacks_lease.store(false, Ordering::SeqCst);
        }
    }
}
