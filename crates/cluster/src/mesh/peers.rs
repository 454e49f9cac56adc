//! What a node knows of the others from their pulses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Term;
use ogive_model::cluster::{ClusterMap, NodeId};
use tokio::time::{Instant, sleep};
use tokio_util::sync::DropGuard;

use super::Mesh;
use super::pulse::CLOSE_PERIOD;
use super::report::{NodeReport, ReplicaReport, ReportVersion};

/// A node counts as silent once it has missed this many pulses.
pub(super) const MISSED_PULSES: u32 = 3;
/// A node that is refused calls again each second, so one that has not for this long has gone.
const STRANGER_TIME: Duration = Duration::from_secs(5);

/// One other node.
pub(super) struct Peer {
    /// Where the map says that it is.
    pub mapped_address: String,
    /// Where it has last said that it is, which it knows better.
    pub claimed_address: Option<String>,
    /// Both nodes have a replica of some shard.
    pub shares_shard: bool,
    pub report: Option<(ReportVersion, Arc<NodeReport>)>,
    /// The version of this node's own report that it has.
    pub has_own: Option<ReportVersion>,
    /// When it was last heard, or else when this node learnt of it.
    pub heard_at: Instant,
    /// When it will count as silent.
    pub due_at: Instant,
    pub is_silent: bool,
    /// Since when it has been heard without a break.
    pub up_since: Instant,
    /// Why the last call to it has failed.
    pub error: Option<String>,
    pub refuses_secret: bool,
    _pulsing: DropGuard,
}

impl Peer {
    pub fn address(&self) -> &str {
        self.claimed_address.as_ref().unwrap_or(&self.mapped_address)
    }

    /// Its report, unless it is silent.
    pub fn live_report(&self) -> Option<&Arc<NodeReport>> {
        self.report.as_ref().filter(|_| !self.is_silent).map(|(_, report)| report)
    }
}

#[derive(Default)]
pub(super) struct Peers {
    pub by_id: BTreeMap<NodeId, Peer>,
    /// Where a node is that has called this one before it had a map.
    pub caller: Option<String>,
    /// Where and when a pulse has last met a node of another cluster.
    stranger: Option<(String, Instant)>,
}

/// Whether a node answers.
#[derive(Debug, Clone, PartialEq)]
pub enum Presence {
    /// It does.
    Up {
        /// For how long it has.
        since: Duration,
        /// What it has said last.
        report: Arc<NodeReport>,
    },
    /// It does not.
    Down {
        /// For how long it has not, or for how long this node has known of it.
        since: Duration,
        /// Why the last call has failed.
        error: Option<String>,
    },
}

/// The node that leads a shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leader {
    /// Its id.
    pub node: NodeId,
    /// What it says of its replica.
    pub replica: ReplicaReport,
}

impl Mesh {
    pub(super) fn update_peers(self: &Arc<Self>, map: &ClusterMap) {
        let mut neighbours = BTreeSet::new();
        if let Some((own, _)) = map.node_with(self.id) {
            let placements = map.shards.values().map(|shard| &shard.placement);
            neighbours.extend(placements.filter(|placement| placement.is_held_by(own)).flat_map(|own| own.holders()));
        }
        let ids: BTreeSet<_> = map.nodes.values().map(|node| node.id).collect();
        let peers = &mut self.peers.lock().by_id;
        peers.retain(|id, _| ids.contains(id));
        for (name, node) in map.nodes.iter().filter(|(_, node)| node.id != self.id) {
            let peer = peers.entry(node.id).or_insert_with(|| self.new_peer(node.id));
            if peer.mapped_address != node.address {
                peer.mapped_address.clone_from(&node.address);
                peer.claimed_address = None;
            }
            peer.shares_shard = neighbours.contains(name);
        }
    }

    fn new_peer(self: &Arc<Self>, id: NodeId) -> Peer {
        let pulsing = self.stopping.child_token();
        tokio::spawn(pulsing.clone().run_until_cancelled_owned(self.clone().keep_pulsing(id)));
        let now = Instant::now();
        Peer {
            mapped_address: String::new(),
            claimed_address: None,
            shares_shard: false,
            report: None,
            has_own: None,
            heard_at: now,
            due_at: now,
            is_silent: true,
            up_since: now,
            error: None,
            refuses_secret: false,
            _pulsing: pulsing.drop_guard(),
        }
    }

    pub(super) async fn keep_finding_silent_nodes(self: Arc<Self>) {
        loop {
            let now = Instant::now();
            let mut next = now + CLOSE_PERIOD * MISSED_PULSES;
            for peer in self.peers.lock().by_id.values_mut().filter(|peer| !peer.is_silent) {
                if peer.due_at <= now {
                    peer.is_silent = true;
                    self.news.send_replace(());
                } else {
                    next = next.min(peer.due_at);
                }
            }
            sleep(next - now).await;
        }
    }

    /// Where a node is that has called this one as one of its cluster, before this one had a map.
    pub fn caller(&self) -> Option<String> {
        self.peers.lock().caller.clone()
    }

    pub(super) fn note_stranger(&self, address: String) {
        self.peers.lock().stranger = Some((address, Instant::now()));
    }

    /// Where a node of another cluster is that takes this one for a member of its own, or that this one takes for one.
    pub fn stranger(&self) -> Option<String> {
        let (address, met_at) = self.peers.lock().stranger.clone()?;
        (met_at.elapsed() < STRANGER_TIME).then_some(address)
    }

    /// Where the node `id` is reached.
    pub fn address_of(&self, id: NodeId) -> Option<String> {
        if id == self.id {
            return Some(self.address.clone());
        }
        Some(self.peers.lock().by_id.get(&id)?.address().into())
    }

    /// Whether the node `id` answers. This node itself always does.
    pub fn presence(&self, id: NodeId) -> Presence {
        if id == self.id {
            return Presence::Up {
                since: self.timekeeper.now().uptime(),
                report: Arc::new(self.own.lock().report.clone()),
            };
        }
        let peers = self.peers.lock();
        let Some(peer) = peers.by_id.get(&id) else { return Presence::Down { since: Duration::ZERO, error: None } };
        match peer.live_report() {
            Some(report) => Presence::Up { since: peer.up_since.elapsed(), report: report.clone() },
            None => Presence::Down { since: peer.heard_at.elapsed(), error: peer.error.clone() },
        }
    }

    /// Whether the node `id` has said that `brokerPermission` forbids sends.
    pub fn refuses_sends(&self, id: NodeId) -> bool {
        if id == self.id {
            return self.own.lock().report.refuses_sends;
        }
        self.peers.lock().by_id.get(&id).and_then(Peer::live_report).is_some_and(|report| report.refuses_sends)
    }

    /// By shard, the live node that says it leads, in the latest term of which any says so.
    pub fn leaders(&self) -> BTreeMap<String, Leader> {
        let mut leaders = BTreeMap::<String, Leader>::new();
        let mut note = |node: NodeId, report: &NodeReport| {
            for (shard, replica) in report.replicas.iter().filter(|(_, replica)| replica.leads) {
                if leaders.get(shard).is_none_or(|known| known.replica.term < replica.term) {
                    leaders.insert(shard.clone(), Leader { node, replica: *replica });
                }
            }
        };
        note(self.id, &self.own.lock().report);
        for (id, peer) in &self.peers.lock().by_id {
            if let Some(report) = peer.live_report() {
                note(*id, report);
            }
        }
        leaders
    }

    /// The same for one shard.
    pub fn leader_of(&self, shard: &str) -> Option<Leader> {
        let claim = |node, report: &NodeReport| {
            report.replicas.get(shard).filter(|replica| replica.leads).map(|&replica| Leader { node, replica })
        };
        let own = claim(self.id, &self.own.lock().report);
        let peers = self.peers.lock();
        let others = peers.by_id.iter().filter_map(|(id, peer)| claim(*id, peer.live_report()?));
        others.chain(own).max_by_key(|leader| -> Term { leader.replica.term })
    }
}
