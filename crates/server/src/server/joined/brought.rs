//! A folder of plain `ogive`, of a master or of a failover group's node, which is started with `--join`.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use ogive_broker::{ReplicationMode, Shard};
use ogive_cluster::{NamedNode, is_member_of_node};
use ogive_model::cluster::FormerMember;
use ogive_model::name;
use ogive_service::cluster::BroughtShard;

use crate::config::Config;

/// The shard that a node brings to its cluster.
#[derive(Clone)]
pub struct Brought {
    pub shard: Arc<Shard>,
    /// Of a failover group, the member that it is.
    pub member: Option<NamedNode>,
    pub description: BroughtShard,
}

impl Brought {
    /// Refuses a folder of which it is not clear whose it is.
    pub fn examine(config: &Config, shard: Arc<Shard>) -> Result<Self> {
        let name = shard.name().to_owned();
        let folder = config.folder().display();
        ensure!(
            config.replication.mode != ReplicationMode::Slave,
            "{folder} is a slave's. Its master brings {name} to the cluster, which makes the copies: give this node an \
             empty folder"
        );
        // Every broker has a topic of its own name.
        let is_own_name = name::check_topic(&name).is_err() || shard.topics().get(&name).is_ok();
        ensure!(
            config.shard.has_given_name || is_own_name || shard.topics().list().len() <= 1,
            "{folder} is not of a broker {name}: set brokerName to the name that it had"
        );
        ensure!(
            !name.contains(['/', '@']) && !name.starts_with('.'),
            "a cluster's shard cannot be named {name}: set another brokerName"
        );
        let mut members = ogive_cluster::logged_members(shard.store())?;
        // An earlier start has got as far as making this node the only one.
        members.retain(|member| !is_member_of_node(&member.address));
        let member = if members.is_empty() { None } else { Some(own_member(config, &members)?) };
        members.retain(|other| Some(other) != member.as_ref());
        let description = BroughtShard {
            name,
            log_id: shard.store().tip().log_id,
            port: config.shard.port,
            member: member.clone().map(|NamedNode { name, address }| FormerMember { name, address }),
            other_members: members.into_iter().map(|other| other.name).collect(),
        };
        Ok(Self { shard, member, description })
    }
}

fn own_member(config: &Config, members: &[NamedNode]) -> Result<NamedNode> {
    let host_of = |member: &NamedNode| member.address.rsplit_once(':').map(|(host, _)| host.to_owned());
    let only = |is_own: &dyn Fn(&NamedNode) -> bool| match Vec::from_iter(
        members.iter().filter(|member| is_own(member)),
    )[..]
    {
        [own] => Some(own.clone()),
        _ => None,
    };
    // `--node` is the node's name in the cluster, which may be another member's in the group. So it counts last.
    let own =
        only(&|member| config.replication.failover.as_ref().is_some_and(|failover| failover.own.name == member.name))
            .or_else(|| only(&|member| member.name == config.replication.own_name))
            .or_else(|| only(&|member| host_of(member).as_deref() == Some(config.join.host())))
            .or_else(|| only(&|member| config.host.has_address(&member.address)))
            .or_else(|| only(&|member| Some(&member.name) == config.join.name.as_ref()));
    let Some(own) = own else {
        let listed = Vec::from_iter(members.iter().map(ToString::to_string)).join(";");
        bail!(
            "{} is of a group with the nodes {listed}: set dLegerSelfId to the one that it is",
            config.folder().display()
        );
    };
    Ok(own)
}
