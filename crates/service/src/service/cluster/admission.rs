//! Taking a node into the cluster, with the shards that it brings. A node that is refused changes nothing.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::cluster::{Adoption, CATALOG, ClusterMap, FormerMember, FormerPort, NodeEntry, Placement, ShardEntry};
use ogive_model::{ErrorKind, Position, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Cluster, Introduction, NodeCall};

/// As many as there can be shards, since each node brings one.
const MAX_NODES: usize = ogive_model::cluster::ShardNumber::COUNT as usize;
const CALL_BACK_TIMEOUT: Duration = Duration::from_secs(3);

/// A node that asks to join. One that has joined asks again at each start, since its address or its zone may be new.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Applicant {
    /// What the map is to say of it.
    pub entry: NodeEntry,
    /// `brokerClusterName`.
    pub cluster_name: String,
    /// The id of the cluster that its folder is of, if any.
    pub cluster: Option<u64>,
    /// `nodeName`, if that is set.
    pub name: Option<String>,
    /// Otherwise the name that it would like, if that is free.
    pub suggested_name: Option<String>,
    /// The broker or the replica of a broker group that its folder holds.
    pub brings: Option<BroughtShard>,
    /// Whether it checks who its clients are.
    pub authenticates: bool,
    /// The shards that have been restored into its folder.
    pub restored: Vec<String>,
}

/// A folder of plain `ogive`, of a master or of a node of a failover group.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BroughtShard {
    /// `brokerName`.
    pub name: String,
    /// The id of its log.
    pub log_id: u32,
    /// Where clients have reached it.
    pub port: u16,
    /// Of a failover group, the member that it is.
    pub member: Option<FormerMember>,
    /// And the names of the others.
    pub other_members: Vec<String>,
}

/// What a node that asks to join is told, unless it is refused.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Admission {
    /// This map has it.
    Admitted(Arc<ClusterMap>),
    /// It cannot be called at the address that it has given, for this reason.
    Unreachable(String),
}

impl Cluster {
    /// Whether this node checks who its clients are. That is not known before it serves the catalog.
    pub(super) fn authenticates(&self) -> Option<bool> {
        Some(self.local(CATALOG)?.access().settings().authenticates)
    }

    pub(super) async fn admit(&self, applicant: Applicant) -> Result<Admission> {
        // A member may differ for a while, since access control is turned on node by node.
        let is_guarded = self.authenticates() == Some(true);
        ensure!(
            applicant.authenticates || !is_guarded || applicant.cluster.is_some(),
            Forbidden,
            "the cluster has access control on, and this node would let anyone in: give it the others' settings"
        );
        let NodeEntry { id, address, .. } = &applicant.entry;
        match self.mesh().call::<Introduction>(address, &NodeCall::Introduce, CALL_BACK_TIMEOUT).await {
            Ok(answer) if answer.id == *id => {}
            Ok(_) => return Ok(Admission::Unreachable(format!("another node answers at {address}"))),
            Err(error) => return Ok(Admission::Unreachable(error.to_string())),
        }
        let now_ms = self.parts.node.clock().wall_ms();
        let write = self.catalog().edit_map(move |map, revision| {
            let mut map = map.ok_or_else(|| ErrorKind::Unavailable.because("the cluster is still forming"))?;
            let is_new = map.node_with(applicant.entry.id).is_none();
            let name = applicant.enter(&mut map, revision, now_ms)?;
            Ok((map, is_new.then_some(name)))
        });
        if let Some(node) = write.await? {
            tracing::info!(node, "a node has joined the cluster");
        }
        self.catalog().map().map(Admission::Admitted).ok_or_else(ogive_model::Error::not_leader)
    }
}

impl Applicant {
    /// Enters it in `map`, and gives its name. `revision` is the catalog's latest.
    pub fn enter(&self, map: &mut ClusterMap, revision: Position, now_ms: i64) -> Result<String> {
        ensure!(
            self.cluster.is_none_or(|own| own == map.id),
            Forbidden,
            "this node's folder is of another cluster. To have it join this one, give it an empty folder"
        );
        let (own, theirs) = (&self.cluster_name, &map.name);
        ensure!(own == theirs, Forbidden, "this node's brokerClusterName is {own}, and the cluster's is {theirs}");
        if let Some(name) = map.node_with(self.entry.id).map(|(name, _)| name.clone()) {
            ensure!(
                self.name.as_ref().is_none_or(|own| *own == name),
                Forbidden,
                "this folder is of the node {name}, which keeps its name"
            );
            self.renew_entry(map, &name);
            return Ok(name);
        }
        ensure!(self.cluster.is_none(), Forbidden, "{}", ogive_cluster::Exclusion::Removed);
        let name = match self.predecessor(map)? {
            Some(name) => {
                forget_folder_of(map, &name);
                name
            }
            None => self.new_name(map)?,
        };
        self.renew_entry(map, &name);
        if let Some(brought) = &self.brings {
            brought.enter(map, &name, revision, now_ms)?;
        }
        for shard in &self.restored {
            let entry = map.shards.get_mut(shard).filter(|entry| entry.placement.replicas.is_empty());
            let refusal =
                format!("the cluster awaits no restored {shard}: to have this node join, give it an empty folder");
            let placement = &mut entry.ok_or_else(|| ErrorKind::Forbidden.because(refusal))?.placement;
            *placement = Placement { epoch: placement.epoch + 1, ..Placement::on(&name) };
        }
        Ok(name)
    }

    fn renew_entry(&self, map: &mut ClusterMap, name: &str) {
        let mut entry = self.entry.clone();
        if let Some(old) = map.nodes.remove(name) {
            entry.is_draining = old.is_draining;
            entry.former_port = old.former_port;
        }
        map.nodes.insert(name.into(), entry);
    }

    /// The node whose place it takes: one with its address, which has lost its folder.
    fn predecessor(&self, map: &ClusterMap) -> Result<Option<String>> {
        let address = &self.entry.address;
        let Some((name, _)) = map.nodes.iter().find(|(_, node)| node.address == *address) else { return Ok(None) };
        ensure!(
            self.name.as_ref().is_none_or(|own| own == name),
            Forbidden,
            "the node {name} has the address {address}: start this one under that name, or drain and remove that one first"
        );
        Ok(Some(name.clone()))
    }

    fn new_name(&self, map: &ClusterMap) -> Result<String> {
        ensure!(map.nodes.len() < MAX_NODES, Forbidden, "a cluster has at most {MAX_NODES} nodes");
        if let Some(name) = &self.name {
            return match map.nodes.get(name) {
                None => Ok(name.clone()),
                Some(other) => Err(ErrorKind::Forbidden.because(format!(
                    "the cluster has a node {name} already, at {}: choose another --node",
                    other.address
                ))),
            };
        }
        // Those of the founders that have yet to come are left to them.
        let highest = map.nodes.keys().filter_map(|name| name.strip_prefix('n')?.parse::<u16>().ok()).max();
        let first = usize::from(highest.unwrap_or(0)).max(map.founders) + 1;
        let mut names = self.suggested_name.clone().into_iter().chain((first..).map(|number| format!("n{number}")));
        Ok(names.find(|name| !map.nodes.contains_key(name)).unwrap_or_else(|| unreachable!("the numbers have no end")))
    }
}

/// Has each log that `node` held replace its member. The new one has another id, and begins without a vote.
fn forget_folder_of(map: &mut ClusterMap, node: &str) {
    map.catalog.epoch += 1;
    map.shards.retain(|_, shard| shard.is_founded || !shard.placement.is_held_by(node));
    for shard in map.shards.values_mut().filter(|shard| shard.placement.is_held_by(node)) {
        shard.placement.epoch += 1;
        if let Some(adoption) = &mut shard.adoption {
            adoption.members.remove(node);
        }
    }
}

impl BroughtShard {
    fn enter(&self, map: &mut ClusterMap, node: &str, revision: Position, now_ms: i64) -> Result<()> {
        let name = &self.name;
        if !map.shards.contains_key(name) {
            let number =
                map.take_number().ok_or_else(|| ErrorKind::Forbidden.because("the cluster has the most shards"))?;
            let awaited =
                self.other_members.iter().cloned().chain(self.member.iter().map(|own| own.name.clone())).collect();
            let adoption = Some(Adoption { log_id: self.log_id, awaited, ..Adoption::default() });
            let entry =
                ShardEntry { number, placement: Placement::on(node), is_founded: true, since: revision, adoption };
            map.shards.insert(name.clone(), entry);
        } else {
            let adoption = map.shards.get(name).and_then(|shard| shard.adoption.as_ref());
            let is_awaited = adoption.zip(self.member.as_ref());
            ensure!(
                is_awaited.is_some_and(|(known, own)| known.log_id == self.log_id && known.awaited.contains(&own.name)),
                Forbidden,
                "the cluster has a shard {name} already. If this folder is a slave's or another copy of it, give this node \
                 an empty folder. If it is another broker's, give it another brokerName"
            );
        }
        let Some(ShardEntry { placement, adoption: Some(adoption), .. }) = map.shards.get_mut(name) else {
            unreachable!("the shard has just been found or made");
        };
        placement.replicas.insert(node.into());
        placement.epoch += 1;
        adoption.joined_ms = now_ms;
        if let Some(member) = &self.member {
            adoption.awaited.remove(&member.name);
            adoption.members.insert(node.into(), member.clone());
        }
        let former_port = FormerPort { shard: name.clone(), port: self.port };
        map.nodes.entry(node.into()).and_modify(|entry| entry.former_port = Some(former_port));
        Ok(())
    }
}
