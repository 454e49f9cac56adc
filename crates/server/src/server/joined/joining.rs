//! Finding a cluster and being admitted to it, or founding it.
//!
//! A node asks each address of `--join` what is there. If any is of a cluster, it asks that to let it in. A new cluster is
//! founded only once all of them have answered, are of none, and were told of the same nodes: one that is silent could be
//! of a cluster that exists.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use ogive_cluster::{CallFailure, member_of_node};
use ogive_model::cluster::{CATALOG, ClusterMap, NodeEntry, Placement, ShardNumber};
use ogive_model::{ErrorKind, Position};
use ogive_service::cluster::{Admission, Applicant, Introduction, NodeCall};
use ogive_store::Edit;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Joined;
use super::brought::Brought;
use super::folder::NodeFile;

const ROUND_PAUSE: Duration = Duration::from_millis(200);
const INTRODUCE_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond what the node that passes a call on waits for the catalog's leader.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(10);
/// A node whose `--join` names only itself may have lost its folder. Its cluster calls it within this time.
const LISTENING_TIME: Duration = Duration::from_millis(1500);
/// A new node gives up once the cluster has failed so often to call it back.
const MAX_CALL_BACKS: u32 = 3;
/// One whose address is a name goes on for this long, since a new machine's name may be slow to spread.
const NAME_PATIENCE: Duration = Duration::from_secs(60);
/// What a node waits for is logged once it has for this long, and then whenever that changes, or once a period.
const PATIENCE: Duration = Duration::from_secs(1);
const LOG_PERIOD: Duration = Duration::from_secs(30);

/// By address, what the nodes that were asked have said.
type Answers = BTreeMap<String, Result<Introduction, CallFailure>>;

/// What came of one round.
enum Round {
    Done,
    /// It will go on in a moment.
    Underway,
    /// It waits for others, as this says.
    Waiting(String),
}

pub struct Joining {
    pub node: Arc<Joined>,
    pub brought: Option<Brought>,
    /// It is cancelled once it is clear that the node is not refused at once, and has its routes if it can have them.
    pub has_begun: CancellationToken,
    pub call_backs: u32,
    /// The log has said that a node of another cluster is at a member's address.
    pub has_met_stranger: bool,
}

impl Joining {
    /// Returns once the node is a member, and the map has it as it is now. An error is a refusal.
    pub async fn run(mut self) -> Result<()> {
        let started_at = Instant::now();
        self.resume().await?;
        let mut logged: Option<(String, Instant)> = None;
        loop {
            let answers = self.introduce().await;
            match self.round(&answers, started_at).await? {
                Round::Done => break,
                Round::Underway => {}
                Round::Waiting(reason) => {
                    self.has_begun.cancel();
                    let is_news =
                        logged.as_ref().is_none_or(|(said, at)| *said != reason || at.elapsed() >= LOG_PERIOD);
                    if is_news && started_at.elapsed() >= PATIENCE {
                        tracing::warn!("this node waits to join its cluster: {reason}");
                        logged = Some((reason, Instant::now()));
                    }
                }
            }
            sleep(ROUND_PAUSE).await;
        }
        self.node.cluster.routes_known().await;
        self.has_begun.cancel();
        Ok(())
    }

    /// Goes on as the member that the folder says it is, without waiting for any other node.
    async fn resume(&self) -> Result<()> {
        let Joined { cluster, .. } = &*self.node;
        let id = cluster.mesh().id();
        let Some(map) = cluster.catalog().map() else { return Ok(()) };
        let Some((name, entry)) = map.node_with(id) else { return Ok(()) };
        self.applicant(None).enter(&mut ClusterMap::clone(&map), Position::ZERO, 0)?;
        if entry.address != cluster.mesh().address()
            && let Ok(other) = self.ask(&entry.address).await
            && other.id == id
            && other.rank.1 != cluster.mesh().address()
        {
            bail!(
                "this folder is a copy of that of {name}, which runs at {}: give this node an empty one",
                entry.address
            );
        }
        self.note_cluster(map.id);
        // Whatever the catalog's replica says counts, also if it takes this map back.
        cluster.note_admission(Arc::new(ClusterMap { version: 0, ..ClusterMap::clone(&map) }));
        Ok(())
    }

    fn note_cluster(&self, id: u64) {
        self.node.cluster.introduce_as(|own| {
            own.is_joined = true;
            own.cluster = Some(id);
        });
    }

    async fn ask(&self, address: &str) -> Result<Introduction, CallFailure> {
        self.node.cluster.mesh().call(address, &NodeCall::Introduce, INTRODUCE_TIMEOUT).await
    }

    async fn introduce(&self) -> Answers {
        let mut addresses = self.node.context.config.join.seeds.clone();
        addresses.extend(self.node.cluster.mesh().caller());
        let answers = join_all(addresses.iter().map(|address| self.ask(address))).await;
        addresses.into_iter().zip(answers).collect()
    }

    async fn round(&mut self, answers: &Answers, started_at: Instant) -> Result<Round> {
        let node = self.node.clone();
        let file = node.file.lock().clone();
        let others: BTreeMap<_, _> =
            answers.iter().filter(|(_, own)| !own.as_ref().is_ok_and(|own| own.id == file.id)).collect();
        let clusters: BTreeMap<u64, &String> =
            others.iter().filter_map(|(address, own)| Some((own.as_ref().ok()?.cluster?, *address))).collect();
        let is_admitted = node.cluster.mesh().map().is_some();
        if let Some(own) = file.cluster
            && !clusters.contains_key(&own)
            && let Some(address) = clusters.values().next()
        {
            let map = node.catalog.catalog().map();
            ensure!(
                map.is_some_and(|map| map.nodes.values().any(|member| member.address == **address)),
                "this node's folder is of another cluster than the node at {address}. To have it join that, and lose what \
                 it holds, give it an empty folder"
            );
            // That one is the stranger, and this folder may hold the last copies.
            if !std::mem::replace(&mut self.has_met_stranger, true) {
                tracing::error!(
                    "the node at {address} was one of this cluster, and has founded another. If it has lost its folder, \
                     save what it has stored since, empty its folder, and start it with the other nodes in --join"
                );
            }
        }
        if !is_admitted
            && let Some(Err(refusal)) = others.values().next()
            && others.values().all(|own| matches!(own, Err(CallFailure::OtherSecret(_))))
        {
            bail!("{refusal}");
        }
        let applicant = self.applicant(Some(answers));
        if file.is_member && self.is_mapped_as_it_is(&applicant) {
            return Ok(Round::Done);
        }
        if !is_admitted
            && node.catalog.leads()
            && node.catalog.catalog().map().is_none_or(|map| map.node_with(file.id).is_none())
        {
            return self.found(applicant, others.len() + 1).await;
        }
        let own_address = node.cluster.mesh().address();
        let member =
            if is_admitted { Some(own_address) } else { clusters.values().next().map(|address| address.as_str()) };
        if let Some(member) = member {
            if file.cluster.is_none() && clusters.len() > 1 {
                bail!(
                    "--join names nodes of different clusters: {}",
                    Vec::from_iter(clusters.values().map(|own| own.as_str())).join(" and ")
                );
            }
            return self.apply(member, applicant, started_at).await;
        }
        Ok(self.consider_founding(answers, &file, started_at))
    }

    fn applicant(&self, answers: Option<&Answers>) -> Applicant {
        let Joined { context, cluster, advertised, .. } = &*self.node;
        let join = &context.config.join;
        let file = self.node.file.lock().clone();
        let is_own =
            |seed| answers.and_then(|answers| answers.get(seed)?.as_ref().ok()).is_some_and(|own| own.id == file.id);
        let entry = NodeEntry {
            id: file.id,
            address: cluster.mesh().address().into(),
            advertised: advertised.host.clone().unwrap_or_else(|| join.host().into()),
            zone: join.zone.clone(),
            share: join.share,
            is_draining: false,
            former_port: None,
        };
        Applicant {
            entry,
            cluster_name: context.config.settings().cluster.clone(),
            cluster: file.cluster,
            name: join.name.clone(),
            suggested_name: join.seeds.iter().position(is_own).map(|index| format!("n{}", index + 1)),
            brings: self.brought.as_ref().map(|brought| brought.description.clone()),
            authenticates: self.node.access.settings().authenticates,
            restored: file.restored.into_iter().filter(|shard| shard != CATALOG).collect(),
        }
    }

    fn is_mapped_as_it_is(&self, applicant: &Applicant) -> bool {
        let Some(map) = self.node.cluster.mesh().map() else { return false };
        let mut renewed = ClusterMap::clone(&map);
        applicant.enter(&mut renewed, Position::ZERO, 0).is_ok() && renewed == *map
    }

    fn consider_founding(&self, answers: &Answers, file: &NodeFile, started_at: Instant) -> Round {
        let cluster = &self.node.cluster;
        let failures = Vec::from_iter(answers.values().filter_map(|own| own.as_ref().err()).map(ToString::to_string));
        let nodes = Vec::from_iter(answers.iter().filter_map(|(address, own)| Some((address, own.as_ref().ok()?))));
        let founders: BTreeSet<_> = nodes.iter().map(|(_, own)| own.id).chain([file.id]).collect();
        let mut rank = None;
        cluster.introduce_as(|own| {
            own.founders = failures.is_empty().then(|| founders.clone());
            rank = Some(own.rank.clone());
        });
        if self.node.catalog.store().tip().frames > 0 && file.cluster.is_none() {
            return Round::Underway;
        }
        if !failures.is_empty() {
            return Round::Waiting(failures.join("; "));
        }
        if file.cluster.is_some() || !file.restored.is_empty() {
            return Round::Waiting("none of the nodes of --join is of its cluster yet".into());
        }
        let others = || nodes.iter().filter(|(_, other)| other.id != file.id);
        if let Some((address, _)) = others().find(|(_, other)| other.is_joined) {
            return Round::Waiting(format!("the node at {address} is founding it"));
        }
        if let Some((address, other)) = others().find(|(_, other)| other.founders.as_ref() != Some(&founders)) {
            let cause =
                if other.founders.is_some() { "has other nodes in its --join" } else { "waits for other nodes" };
            return Round::Waiting(format!("the node at {address} {cause}"));
        }
        if founders.len() == 1 && started_at.elapsed() < LISTENING_TIME {
            return Round::Waiting("it listens for a cluster that it may be of already".into());
        }
        if others().all(|(_, other)| Some(&other.rank) > rank.as_ref()) {
            cluster.introduce_as(|own| own.is_joined = true);
            cluster.mesh().become_founder();
        }
        self.has_begun.cancel();
        Round::Underway
    }

    /// On the only voter of a catalog that is new or restored: writes the map, with this node in it.
    async fn found(&mut self, applicant: Applicant, founders: usize) -> Result<Round> {
        let node = &self.node.context.node;
        let now_ms = node.clock().wall_ms();
        let mut map = ClusterMap {
            id: node.random(),
            name: applicant.cluster_name.clone(),
            version: 0,
            founded_ms: now_ms,
            founders,
            nodes: BTreeMap::new(),
            shards: BTreeMap::new(),
            catalog: Placement::default(),
            next_number: ShardNumber::default(),
        };
        let write = self.node.catalog.catalog().edit_map(move |restored, revision| {
            if let Some(restored) = restored {
                take_over_shards(&mut map, restored, revision);
            }
            let name = applicant.enter(&mut map, revision, now_ms)?;
            map.catalog = Placement::on(&name);
            Ok((map, ()))
        });
        match (write.await, self.node.catalog.catalog().map()) {
            (Ok(()), Some(map)) => {
                tracing::info!("this node has founded the cluster");
                self.settle_in(map).await
            }
            (Err(error), _) if error.kind == ErrorKind::Forbidden => Err(error.into()),
            _ => Ok(Round::Underway),
        }
    }

    /// Asks to be admitted, through the node at `member`.
    async fn apply(&mut self, member: &str, applicant: Applicant, started_at: Instant) -> Result<Round> {
        let is_new = applicant.cluster.is_none();
        let is_name = applicant.entry.address.parse::<SocketAddr>().is_err();
        // The later nodes of a group bring copies of what its first has brought.
        if let Some(brought) = self.brought.as_ref().filter(|_| is_new) {
            for report in brought.shard.follower().all_reports() {
                if let Err(wait) = self.call_catalog::<()>(member, NodeCall::Check(report)).await? {
                    return Ok(wait);
                }
            }
        }
        match self.call_catalog(member, NodeCall::Join(applicant.into())).await? {
            Err(wait) => Ok(wait),
            Ok(Admission::Admitted(map)) => self.settle_in(map).await,
            Ok(Admission::Unreachable(cause)) => {
                self.call_backs += 1;
                let cause = format!("the cluster cannot reach this node (--listen, nodeAddress): {cause}");
                let may_resolve_later = is_name && started_at.elapsed() < NAME_PATIENCE;
                if is_new && self.call_backs >= MAX_CALL_BACKS && !may_resolve_later {
                    Err(anyhow!(cause))
                } else {
                    Ok(Round::Waiting(cause))
                }
            }
        }
    }

    /// The outer error is a refusal, and the inner one a reason to try again.
    async fn call_catalog<T: DeserializeOwned>(&self, member: &str, call: NodeCall) -> Result<Result<T, Round>> {
        match self.node.cluster.mesh().call(member, &NodeCall::PassOn(call.into()), CATALOG_TIMEOUT).await {
            Ok(answer) => Ok(Ok(answer)),
            Err(CallFailure::Refused(error)) if matches!(error.kind, ErrorKind::Forbidden | ErrorKind::TooLate) => {
                Err(anyhow::Error::from(error).context("the cluster has refused this node"))
            }
            Err(failure) => Ok(Err(Round::Waiting(failure.to_string()))),
        }
    }

    /// Takes the steps from being in `map` to being a member. Each can be repeated.
    async fn settle_in(&mut self, map: Arc<ClusterMap>) -> Result<Round> {
        let node = self.node.clone();
        let brought = self.brought.as_ref().map(|brought| brought.shard.name().to_owned());
        node.change_file(|file| {
            file.cluster = Some(map.id);
            file.brought = file.brought.take().or(brought);
        })
        .await?;
        self.note_cluster(map.id);
        node.cluster.note_admission(map.clone());
        if node.file.lock().is_member {
            return Ok(Round::Done);
        }
        if let Some(brought) = &self.brought
            && let Err(wait) = self.hand_in(brought, &map).await?
        {
            return Ok(wait);
        }
        node.change_file(|file| {
            file.is_member = true;
            file.restored.clear();
        })
        .await?;
        node.become_member();
        if let Some((name, _)) = map.node_with(node.cluster.mesh().id()) {
            tracing::info!(name, "this node has joined the cluster");
        }
        Ok(Round::Done)
    }

    /// Has the catalog take in the folder's topics, groups and users, and lets a lone log go on with this node as its voter.
    async fn hand_in(&self, brought: &Brought, map: &ClusterMap) -> Result<Result<(), Round>> {
        let mesh = self.node.cluster.mesh();
        let adoption = map.shards.get(brought.shard.name()).and_then(|shard| shard.adoption.as_ref());
        let is_first = adoption.is_some_and(|adoption| adoption.members.len() <= 1);
        for report in brought.shard.follower().all_reports().into_iter().filter(|_| is_first) {
            let any_member = map.nodes.values().filter(|node| map.nodes.len() == 1 || node.id != mesh.id());
            let leader = mesh.leader_of(CATALOG).and_then(|leader| mesh.address_of(leader.node));
            let Some(member) = leader.or_else(|| any_member.map(|node| node.address.clone()).next()) else { continue };
            if let Err(wait) = self.call_catalog::<()>(&member, NodeCall::Report(report)).await? {
                return Ok(Err(wait));
            }
        }
        if brought.member.is_none() {
            let own = member_of_node(mesh.id());
            let replica = brought.shard.replica();
            let begin = move || {
                let index = replica.store().tip().frames;
                let write = |term, members| replica.edit(Edit::ControlFrame { index, term, members: Some(members) });
                ogive_cluster::begin_alone(&own, replica.store(), write)
            };
            self.node.context.machine.threads.run_blocking(begin).await??;
        }
        Ok(Ok(()))
    }
}

/// Gives a new cluster's map the shards of a restored one. Each is on no node until one brings it.
fn take_over_shards(map: &mut ClusterMap, restored: ClusterMap, revision: Position) {
    map.version = restored.version;
    map.next_number = restored.next_number;
    for (name, mut shard) in restored.shards.into_iter().filter(|(_, shard)| shard.is_founded) {
        shard.placement = Placement::default();
        shard.adoption = None;
        shard.since = revision;
        map.shards.insert(name, shard);
    }
}
