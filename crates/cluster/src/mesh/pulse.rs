//! The pulse between two nodes: a call in which each shows that it is alive, and gives its report if that has changed.
//!
//! Nodes that share a shard, and each node with the catalog's leader, are *close*, and have five pulses a second. That
//! stands in for the heartbeats of all their resting shards. The others have few, so that a node's work does not grow with
//! its cluster, but they too hear of a new leader at once.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::cluster::{CATALOG, NodeId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::peers::{MISSED_PULSES, Peer};
use super::report::{NodeReport, ReportVersion};
use super::{Exclusion, Mesh};
use crate::forward::ClockTime;
use crate::identity::member_address;
use crate::replication::{NodeClient, Request, warn_rarely};

pub(super) const CLOSE_PERIOD: Duration = Duration::from_millis(200);
/// All nodes that are not close to one share this many pulses a second with it, but none gets more than one.
const FAR_PULSES_A_SECOND: u32 = 10;
/// A node that does not answer is tried this often at least, so that one with an empty folder hears of its cluster before
/// it founds another.
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const PULSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pulse {
    cluster: u64,
    map_version: u64,
    from: NodeId,
    /// Where its sender is reached.
    address: String,
    to: NodeId,
    clock: ClockTime,
    version: ReportVersion,
    /// Unless the other node has this version.
    report: Option<NodeReport>,
    /// The version of the other's report that the sender has.
    has: Option<ReportVersion>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum PulseAnswer {
    Pulse(Box<Pulse>),
    /// The map is as new as the caller's, and lacks it.
    Removed,
    OtherCluster,
    /// Why there is no pulse, for the caller's log.
    Refused(String),
}

impl Mesh {
    pub(super) async fn keep_pulsing(self: Arc<Self>, id: NodeId) {
        let mut urgent = self.urgent.subscribe();
        let mut client: Option<NodeClient> = None;
        let mut tried_at = None;
        loop {
            urgent.mark_unchanged();
            let Some((address, next_at)) = self.next_pulse(id, tried_at) else { return };
            if next_at > Instant::now() {
                _ = timeout_at(next_at, urgent.changed()).await;
                continue;
            }
            let client = match &mut client {
                Some(client) if client.address() == address => client,
                _ => client.insert(NodeClient::new(address, self.settings.clone())),
            };
            tried_at = Some(Instant::now());
            match self.exchange_pulse(id, client).await {
                Ok(()) => tried_at = None,
                Err(error) => self.note_failure(id, &error),
            }
        }
    }

    /// Where the next pulse with `id` goes, and when. `failed_at` is when the last one began, if it has failed.
    fn next_pulse(&self, id: NodeId, failed_at: Option<Instant>) -> Option<(String, Instant)> {
        let (urgent, leads_catalog) = {
            let own = self.own.lock();
            (own.urgent, leads_catalog(&own.report))
        };
        let peers = self.peers.lock();
        let peer = peers.by_id.get(&id)?;
        let period = period(peer, leads_catalog, peers.by_id.len());
        let at = match failed_at {
            Some(at) => at + period.min(RETRY_PERIOD),
            None if peer.is_silent || urgent.is_after(peer.has_own) => Instant::now(),
            // One of the two calls a little sooner, and the other then need not.
            None if self.id < id => peer.heard_at + period,
            None => peer.heard_at + period * 5 / 4,
        };
        Some((peer.address().into(), at))
    }

    async fn exchange_pulse(&self, id: NodeId, client: &mut NodeClient) -> io::Result<()> {
        let pulse = self.pulse_for(id).ok_or_else(|| io::Error::other("it has been removed"))?;
        let request = Request::Pulse(serde_json::to_vec(&pulse)?.into());
        let answer: bytes::Bytes = client.call(&request, PULSE_TIMEOUT).await?;
        match serde_json::from_slice(&answer)? {
            PulseAnswer::Pulse(pulse) if pulse.from == id && pulse.has.is_some() => {
                self.take_pulse(*pulse);
                Ok(())
            }
            // It has restarted since this node last gave its report.
            PulseAnswer::Pulse(pulse) => {
                self.take_pulse(*pulse);
                Err(io::Error::other("it lacks this node's report"))
            }
            PulseAnswer::Removed => {
                self.exclusion.send_replace(Some(Exclusion::Removed));
                Err(io::Error::other(Exclusion::Removed))
            }
            PulseAnswer::OtherCluster => {
                self.note_stranger(client.address().into());
                Err(io::Error::other("the node there is of another cluster"))
            }
            PulseAnswer::Refused(reason) => Err(io::Error::other(reason)),
        }
    }

    pub(super) fn answer_pulse(&self, pulse: Pulse) -> PulseAnswer {
        let Some(map) = self.map() else {
            self.peers.lock().caller = Some(pulse.address);
            return PulseAnswer::Refused("the node there has yet to join".into());
        };
        if pulse.cluster != map.id {
            self.note_stranger(pulse.address);
            return PulseAnswer::OtherCluster;
        }
        if pulse.to != self.id {
            return PulseAnswer::Refused("another node has its address".into());
        }
        let from = pulse.from;
        let is_removed = pulse.map_version <= map.version && map.node_with(from).is_none();
        self.take_pulse(pulse);
        match self.pulse_for(from) {
            Some(pulse) => PulseAnswer::Pulse(pulse.into()),
            None if is_removed => PulseAnswer::Removed,
            None => PulseAnswer::Refused("it has yet to hear of this node".into()),
        }
    }

    fn pulse_for(&self, to: NodeId) -> Option<Pulse> {
        let map = self.map()?;
        let (has_own, has) = {
            let peers = self.peers.lock();
            let peer = peers.by_id.get(&to)?;
            (peer.has_own, peer.report.as_ref().map(|(version, _)| *version))
        };
        let own = self.own.lock();
        Some(Pulse {
            cluster: map.id,
            map_version: map.version,
            from: self.id,
            address: self.address.clone(),
            to,
            clock: self.timekeeper.now(),
            version: own.version,
            report: (has_own != Some(own.version)).then(|| own.report.clone()),
            has,
        })
    }

    fn take_pulse(&self, pulse: Pulse) {
        let leads_catalog = leads_catalog(&self.own.lock().report);
        let mut peers = self.peers.lock();
        let count = peers.by_id.len();
        let Some(peer) = peers.by_id.get_mut(&pulse.from) else { return };
        let now = Instant::now();
        let known = peer.report.as_ref().map(|(version, _)| *version);
        let has_restarted = known.is_some_and(|known| !known.is_same_run(pulse.version));
        let mut is_news = peer.is_silent;
        if peer.is_silent || has_restarted {
            peer.up_since = now;
        }
        if let Some(report) = pulse.report.filter(|_| pulse.version.is_after(known)) {
            peer.report = Some((pulse.version, Arc::new(report)));
            is_news = true;
        }
        let was_close = peer.due_at - peer.heard_at <= CLOSE_PERIOD * MISSED_PULSES;
        let period = period(peer, leads_catalog, count);
        peer.claimed_address = Some(pulse.address);
        peer.has_own = pulse.has;
        peer.heard_at = now;
        peer.due_at = now + period * MISSED_PULSES;
        peer.is_silent = false;
        peer.error = None;
        peer.refuses_secret = false;
        drop(peers);
        self.timekeeper.note_clock(&member_address(pulse.from), pulse.clock);
        if is_news {
            self.news.send_replace(());
        }
        if !was_close && period == CLOSE_PERIOD {
            self.urgent.send_replace(());
        }
    }

    fn note_failure(&self, id: NodeId, error: &io::Error) {
        let mut peers = self.peers.lock();
        let Some(peer) = peers.by_id.get_mut(&id) else { return };
        peer.error = Some(error.to_string());
        peer.refuses_secret = error.kind() == io::ErrorKind::PermissionDenied;
        peer.due_at = peer.due_at.min(Instant::now() + CLOSE_PERIOD * MISSED_PULSES);
        // A node that has just joined is not known everywhere at once.
        let is_worth_a_warning = peer.heard_at.elapsed() >= PULSE_TIMEOUT;
        let address = peer.address().to_owned();
        let has_heard_any = peers.by_id.values().any(|peer| peer.report.is_some());
        let refusals = peers.by_id.values().filter(|peer| peer.refuses_secret).count();
        let is_outvoted = !has_heard_any && 2 * refusals > peers.by_id.len();
        drop(peers);
        if is_outvoted {
            self.exclusion.send_replace(Some(Exclusion::WrongSecret));
        } else if is_worth_a_warning && let Some((node, _)) = self.map().as_ref().and_then(|map| map.node_with(id)) {
            warn_rarely!(self, "a node does not answer", node = node, address = address, error = error);
        }
    }
}

fn leads_catalog(report: &NodeReport) -> bool {
    report.replicas.get(CATALOG).is_some_and(|replica| replica.leads)
}

/// How long two nodes go without a pulse, where this one knows `others` in all.
fn period(peer: &Peer, is_catalogs_leader: bool, others: usize) -> Duration {
    if peer.shares_shard || is_catalogs_leader || peer.report.as_ref().is_some_and(|(_, report)| leads_catalog(report))
    {
        return CLOSE_PERIOD;
    }
    Duration::from_secs(1) * (others as u32 / FAR_PULSES_A_SECOND).max(1)
}
