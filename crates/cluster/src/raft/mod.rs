//! Automatic failover. Consensus is openraft's, and no other module knows of it.

mod answer;
mod founding;
mod join;
mod log;
mod machine;
mod membership;
mod network;
mod types;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use ogive_protocol::frame::Command;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Instant as _, ServerState, SnapshotPolicy};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

pub use self::founding::found_offline;
use self::log::{Handle, Log};
use self::machine::Machine;
pub use self::membership::{MAX_SILENCE, Member, Members};
use self::network::Network;
pub(crate) use self::network::Request;
use self::types::{Ticket, Types, node_id, term_of};
use crate::copy::Transfer;
use crate::forward::Forwarder;
use crate::link::Link;
use crate::{Listener, Node, Standing};

/// A leader that has not heard from a majority for this many election timeouts takes no more writes.
const MAX_UNHEARD: u32 = 5;
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
/// How often routine work is done, and how often while a change of leader is under way.
const TICK: Duration = Duration::from_millis(250);
const SHORT_TICK: Duration = Duration::from_millis(5);

/// A node as the configuration names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    /// Such as `n0`.
    pub name: String,
    /// `HOST:PORT`, where the other nodes reach it.
    pub address: String,
}

impl Peer {
    /// Nothing unless the name is of letters, digits and `_`, and the address has a host and a port.
    pub fn new(name: &str, address: &str) -> Option<Self> {
        let is_of = |text: &str, signs: &str| {
            (1..=255).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
        };
        let peer = Self { name: name.into(), address: address.into() };
        (is_of(name, "_") && is_of(address, "_-.:[]") && peer.port().is_some()).then_some(peer)
    }

    /// The port of its address.
    pub fn port(&self) -> Option<u16> {
        self.address.rsplit_once(':').filter(|(host, _)| !host.is_empty())?.1.parse().ok()
    }
}

/// One node of a group that elects its leader.
pub struct Raft {
    core: openraft::Raft<Types, Machine>,
    log: Arc<Log>,
    forwarder: Forwarder,
    holding: Mutex<()>,
    /// Held while the voters change.
    changing: Mutex<()>,
    /// It follows no leader of an earlier term.
    least_term: AtomicU64,
    /// It is elected, and hears from a majority.
    leads: AtomicBool,
    /// When a leader last reached it.
    led_at: parking_lot::Mutex<Option<tokio::time::Instant>>,
    /// Held during a round of copying, and keeps the copy between two.
    copying: Arc<Mutex<Option<Transfer>>>,
}

/// Lets the sequencer go on when it is dropped.
struct Held<'a>(&'a Node, #[expect(dead_code, reason = "only held")] MutexGuard<'a, ()>);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.replica.hold(false);
    }
}

/// A follower calls an election after the upper timeout, which is the leader's lease, and then one between the two.
/// A vote has the lower one to be saved and answered.
fn config(election_timeout: Duration) -> io::Result<Config> {
    let (lower, upper) = (election_timeout.as_millis() as u64, (election_timeout * 3 / 2).as_millis() as u64);
    let config = Config {
        election_timeout_min: lower,
        election_timeout_max: upper,
        heartbeat_interval: lower / 3,
        max_payload_entries: 4096,
        backoff: "100ms".into(),
        // Keeps a node that was cut off from deposing a good leader, and a leader that only sends from blocking all.
        enable_pre_vote: Some(true),
        quorum_loss_probe_interval: Some(3 * upper),
        // A follower whose disk was replaced starts again from nothing. It does not vote until it has caught up.
        allow_log_reversion: Some(true),
        enable_elect: false,
        // A leader that restarts may have lost frames that it had sent, so it must not go on in the same term.
        enable_leader_restore: Some(false),
        // The store makes checkpoints and deletes segments by its own rules.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    };
    config.validate().map_err(io::Error::other)
}

impl Raft {
    /// Joins or founds the group. `peers` counts only when the log is empty: after that the log says who belongs.
    /// `announce` hears this node's place in routes, and `forwarded` gets connections that carry clients' requests.
    pub async fn start<L: Listener>(
        node: Arc<Node>,
        own: Peer,
        peers: Vec<Peer>,
        election_timeout: Duration,
        listener: L,
        announce: impl Fn(Option<Standing>) + Send + 'static,
        forwarded: Arc<dyn Fn(L::Stream) + Send + Sync>,
    ) -> io::Result<Arc<Self>> {
        let (log, frames) = (Log::open(node.clone()).await?, node.store().tip().frames);
        log.change_ballot(|ballot| ballot.catching_up |= frames == 0).await?;
        if peers.len() == 1 {
            log.recall_lone_vote(node_id(&own.name)).await?;
        }
        let network = Network::new(log.clone(), own.address.clone());
        let core = openraft::Raft::new(
            node_id(&own.name),
            Arc::new(config(election_timeout)?),
            network.clone(),
            Handle::new(&log),
            Machine(log.clone()),
        );
        let core = core.await.map_err(io::Error::other)?;
        core.runtime_config().elect(!log.ballot().catching_up);
        let raft = Arc::new(Self {
            core,
            least_term: if log.ballot().has_forgotten() { u64::MAX } else { 0 }.into(),
            log,
            forwarder: Forwarder::new(),
            holding: Mutex::default(),
            changing: Mutex::default(),
            leads: false.into(),
            led_at: Default::default(),
            copying: Arc::default(),
        });

        let this = raft.clone();
        node.listen(listener, move || this.clone(), forwarded);
        let (this, failing) = (raft.clone(), node.clone());
        node.spawn(async move {
            let work = tokio::try_join!(
                this.join(&network, &peers),
                this.follow_leadership(announce, MAX_UNHEARD * election_timeout),
                this.issue_tickets(),
                this.keep_up(),
                this.keep_mending()
            );
            work.err().into_iter().for_each(|error| failing.fail(format!("replication has stopped: {error}")));
        });
        Ok(raft)
    }

    /// Has the leader answer a client's request. An answer for which `is_bounced` holds came from a node that does not
    /// lead, and the request is tried again.
    pub async fn forward(&self, request: &Command, is_bounced: impl Fn(&Command) -> bool) -> Result<Command, String> {
        self.forwarder.forward(&self.log.node.credentials, request, is_bounced).await
    }

    /// If this node leads, finishes its writes and makes the follower that is furthest the leader.
    pub async fn hand_over(&self) {
        let metrics = self.core.metrics().borrow_watched().clone();
        let voters: Vec<u64> = metrics.membership_config.voter_ids().filter(|id| *id != metrics.id).collect();
        let heard = |id| metrics.heartbeat.as_ref().and_then(|all| all.get(id).copied());
        let progress = metrics.replication.iter().flatten().filter(|(id, _)| voters.contains(id));
        let Some((&heir, _)) = progress.max_by_key(|(id, last)| (**last, heard(id))) else { return };
        let handed = timeout(HANDOVER_TIMEOUT, async {
            let _held = self.hold_writes().await;
            let (entries, wait) = (*self.log.entries.borrow(), self.core.wait(None));
            let heir_has_all = |metrics: &openraft::RaftMetrics<Types>| {
                membership::held(metrics, heir).min(metrics.last_applied.map_or(0, |last| last.index + 1)) >= entries
            };
            wait.metrics(heir_has_all, "the last writes are committed").await.ok()?;
            self.core.runtime_config().elect(false);
            self.core.trigger().transfer_leader(heir).await.ok()?;
            let replaced =
                wait.metrics(|metrics| metrics.current_leader.is_some_and(|id| id != metrics.id), "another leads");
            replaced.await.ok().map(|_| self.log.node.replica.lead(None))
        });
        if !matches!(handed.await, Ok(Some(()))) {
            tracing::warn!("no other node took over as leader in time");
        }
    }

    /// Leaves consensus.
    pub async fn stop(&self) {
        self.log.node.replica.lead(None);
        _ = timeout(HANDOVER_TIMEOUT, self.core.shutdown()).await;
    }

    /// Pauses the sequencer, and waits until each of its frames has its entry.
    async fn hold_writes(&self) -> Held<'_> {
        let node = &self.log.node;
        let held = Held(node, self.holding.lock().await);
        while !node.replica.hold(true) || *self.log.entries.borrow() < node.store().tip().frames {
            sleep(SHORT_TICK).await;
        }
        held
    }

    /// Proposes an entry for each frame that the sequencer has written.
    async fn issue_tickets(&self) -> io::Result<()> {
        let (mut progress, mut entries) = (self.log.node.progress.clone(), self.log.entries.subscribe());
        loop {
            // Read in this order. A ticket for one of openraft's own frames would bring another, and so on without end.
            let tip = self.log.store().tip();
            let known = self.log.marking.load(Ordering::SeqCst).max(*entries.borrow_and_update());
            let leader =
                self.core.as_leader().ok().filter(|leader| leader.leader_id().term == tip.term && known < tip.frames);
            let Some(leader) = leader else {
                _ = timeout(TICK, progress.changed()).await;
                continue;
            };
            for _ in known..tip.frames {
                self.core.write(Ticket).with_leader(leader.to_committed_leader_id()).await.map_err(io::Error::other)?;
            }
            // One that was refused is proposed again. One too many does no harm: it becomes a blank frame.
            _ = timeout(TICK, entries.wait_for(|entries| *entries >= tip.frames)).await;
        }
    }

    /// Tells the broker, the name servers and the forwarder who leads.
    async fn follow_leadership(&self, announce: impl Fn(Option<Standing>), max_unheard: Duration) -> io::Result<()> {
        let (mut changes, mut last_leader) = (self.core.server_metrics(), None);
        loop {
            let metrics = self.core.metrics().borrow_watched().clone();
            metrics.running_state.map_err(io::Error::other)?;
            let (term, group, elected) =
                (metrics.current_term, &metrics.membership_config, metrics.state == ServerState::Leader);
            // Its first commit shows that all before it is committed too.
            let settled = metrics.last_applied.is_some_and(|last| term_of(&last) == term);
            // A lone voter is its own majority, and hears from nobody.
            let has_majority = group.voter_ids().eq([metrics.id])
                || metrics.last_quorum_acked.is_some_and(|heard| heard.elapsed() < max_unheard);
            let leads = elected && settled && has_majority;
            self.log.node.replica.lead(leads.then_some(term));
            self.leads.store(leads, Ordering::Relaxed);
            let number = group.get_node(&metrics.id).map(|seat| seat.number);
            announce(if leads { Some(0) } else { number }.map(|id| Standing { id, term }));

            let leader = metrics.current_leader.filter(|_| leads || !elected).and_then(|id| group.get_node(&id));
            if let Some(seat) = leader
                && self.has_leader()
                && last_leader.replace((term, seat.number)) != Some((term, seat.number))
            {
                tracing::info!(
                    "{} leads the group in term {term}{}",
                    seat.name,
                    if leads { ": that is this node" } else { "" }
                );
            }
            let address = leader.map(|seat| seat.address.clone());
            self.forwarder.leader.send_if_modified(|known| std::mem::replace(known, address.clone()) != address);
            _ = timeout(if elected && !settled { SHORT_TICK } else { TICK }, changes.changed()).await;
        }
    }

    async fn keep_mending(&self) -> io::Result<()> {
        loop {
            sleep(4 * TICK).await;
            let group = self.core.server_metrics().borrow_watched().membership_config.clone();
            let others = group.nodes().filter(|(id, _)| *id != self.core.node_id());
            self.log.node.mend(&others.map(|(_, seat)| seat.address.clone()).collect::<Vec<_>>()).await;
        }
    }

    /// Lets go of copies that are no longer needed and of entries whose segments the store wants to delete, and hands
    /// consumers' offsets to the leader.
    async fn keep_up(&self) -> io::Result<()> {
        let (node, mut link, mut kept_from) = (&self.log.node, None::<Link>, 0);
        let mut tip = node.store().tip();
        loop {
            sleep(TICK).await;
            if std::mem::replace(&mut tip, node.store().tip()) != tip
                && let Ok(mut copying) = self.copying.try_lock()
            {
                *copying = None;
                node.drop_copies().await;
            }
            let purged = *self.log.purged.borrow();
            let release = node.blocking(move |replica| {
                let store = replica.store();
                if purged > kept_from {
                    store.keep_from(store.search_frame(purged)?);
                }
                store.dead_until().map(|end| store.frames_before(end)).transpose()
            });
            // It can fail while the log is being replaced, and is then tried again.
            if let Ok(dead) = release.await {
                kept_from = purged;
                if let Some(dead) = dead.filter(|dead| *dead > purged) {
                    self.core.trigger().snapshot().await.map_err(io::Error::other)?;
                    self.core.trigger().purge_log(dead - 1).await.map_err(io::Error::other)?;
                }
            }
            let leader = self.forwarder.leader.borrow().clone();
            if let Some(leader) = leader {
                link.take_if(|link| link.address != leader);
                _ = node.report(link.get_or_insert_with(|| node.link(&leader))).await;
            }
        }
    }
}
