//! `ogive cluster nodes` and `ogive cluster show`, of a joined cluster.

use anyhow::Result;
use ogive_client::admin::cluster::{ClusterStatus, Move, NodeEntry, Placement};
use ogive_client::admin::{Admin, Survey};

use super::{describe_brokers, fail_with_all, missing_name_servers};
use crate::failure::Failure;
use crate::joined;
use crate::output::{Cell, Output, Row, row};

pub fn nodes(output: Output, status: &ClusterStatus) -> Result<()> {
    let rows = status.map.nodes.iter().map(|(name, entry)| describe_node(status, name, entry));
    output.list(rows.collect(), "The cluster has not formed yet.")?;

    let mut failures = Vec::new();
    for node in status.map.nodes.keys() {
        if let Some(cause) = joined::describe_down(status, node) {
            let next = format!(
                "start it; if it is gone for good, run `ogive cluster drain {node} --wait` and `ogive cluster remove \
                 {node}`"
            );
            failures.push(Failure::unreachable(cause).next(next));
        }
    }
    failures.extend(status.map.placements().filter_map(|(shard, _)| lack_of_leader(status, shard)));
    fail_with_all(failures)
}

fn describe_node(status: &ClusterStatus, name: &str, entry: &NodeEntry) -> Row {
    let own = status.nodes.get(name);
    let zone = if entry.zone.is_empty() { None } else { Some(&entry.zone) };
    row![
        node: name,
        zone: zone,
        address: &entry.address,
        state: joined::node_state(status, name),
        down_for: status.down_for(name),
        leads: joined::count_leads(status, name),
        copies: status.held_by(name).count(),
        disk_used: own.and_then(|own| own.disk_used).map(Cell::percent),
        version: own.and_then(|own| own.version.as_ref()),
        fault: own.and_then(|own| own.fault.as_ref()),
    ]
}

fn lack_of_leader(status: &ClusterStatus, shard: &str) -> Option<Failure> {
    let cause = joined::describe_leaderless(status, shard)?;
    Some(
        Failure::unreachable(cause).next("start a majority of the nodes that hold it; `ogive cluster show` names them"),
    )
}

pub async fn show(admin: &Admin, output: Output, status: &ClusterStatus) -> Result<()> {
    let survey = admin.survey().await?;
    let mut others = survey.groups.clone();
    others.retain(|other| !status.map.shards.contains_key(&other.name) && admin.manages(&other.cluster, &other.name));
    let (brokers, mut failures) = describe_brokers(admin, &others).await?;
    failures.extend(missing_name_servers(&survey));

    let mut shards = Vec::new();
    let mut moves = Vec::new();
    let mut waits = Vec::new();
    for (shard, placement) in status.map.placements().filter(|(shard, _)| admin.manages(&status.map.name, shard)) {
        shards.push(describe_shard(status, &survey, shard, placement));
        if let Some(moving) = &placement.moving {
            moves.push(describe_move(status, shard, moving));
        }
        for wait in joined::waits(status, shard, placement) {
            waits.push(row![shard: shard, note: &wait]);
        }
        failures.extend(lack_of_leader(status, shard));
    }

    let head = row![cluster: &status.map.name, nodes: status.map.nodes.len(), seen_by: &status.seen_by];
    output.show(head, vec![("shards", shards), ("moves", moves), ("waits", waits), ("brokers", brokers)])?;
    fail_with_all(failures)
}

fn describe_shard(status: &ClusterStatus, survey: &Survey, shard: &str, placement: &Placement) -> Row {
    let master = survey.groups.iter().find(|listed| listed.name == shard).and_then(|listed| listed.master().ok());
    row![
        shard: shard,
        address: master.map(|master| &master.address),
        port: status.map.shards.get(shard).map(|entry| u32::from(entry.number.port())),
        leader: status.leader_of(shard),
        replicas: Cell::list(&placement.replicas),
        size: joined::size(status, shard).map(Cell::size),
        topics: status.shards.get(shard).map(|own| own.topics),
    ]
}

fn describe_move(status: &ClusterStatus, shard: &str, moving: &Move) -> Row {
    let copied = moving.to.as_ref().and_then(|to| joined::bytes_on(status, shard, to));
    row![
        shard: shard,
        from: moving.from.as_ref(),
        to: moving.to.as_ref(),
        copied: copied.map(Cell::size),
        size: joined::size(status, shard).map(Cell::size),
        why: &moving.reason.to_string(),
    ]
}
