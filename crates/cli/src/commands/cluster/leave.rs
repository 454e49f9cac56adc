//! How a node leaves a joined cluster: `ogive cluster drain`, and then `ogive cluster remove`.

use std::time::Instant;

use anyhow::{Result, bail};
use indicatif::{HumanBytes, ProgressBar};
use ogive_client::admin::Admin;
use ogive_client::admin::cluster::ClusterStatus;
use ogive_model::ROUTE_LIFETIME;

use super::drain::{Drain, MAX_ABSENCE, POLL};
use crate::failure::{Failure, note};
use crate::joined;
use crate::output::{Cell, Output, counted, printable, progress, row};

pub async fn drain(admin: &Admin, output: Output, status: &ClusterStatus, drain: &Drain) -> Result<()> {
    let node = &drain.name;
    require_node(status, node)?;
    let watch = Watch::new(admin, status).await?;
    admin.drain_cluster_node(node, !drain.undo).await?;
    if drain.undo {
        return output.done(format!("{node} takes copies again"), row![node: node, drained: false]);
    }

    let held: Vec<_> = status.held_by(node).collect();
    if drain.wait {
        watch.until_empty(node, held.len()).await?;
    }
    if drain.wait || held.is_empty() {
        let sentence = format!("{node} holds nothing; `ogive cluster remove {node}` removes it");
        return output.done(sentence, row![node: node, drained: true, done: true, holds: Cell::list::<&str>([])]);
    }

    if let Some(cause) = lack_of_nodes(status, node) {
        note(format_args!("ogive: {cause}"));
        note(format_args!("next: {}", about_joining(node)));
    }
    let sentence = format!("draining {node}; `ogive cluster drain {node} --wait` waits until it holds nothing");
    output.done(sentence, row![node: node, drained: true, done: false, holds: Cell::list(held)])
}

pub async fn remove(admin: &Admin, output: Output, status: &ClusterStatus, node: &str) -> Result<()> {
    if is_awaited(status, node) {
        admin.remove_cluster_node(node).await?;
        return output.done(
            format!("{} no longer waits for {node}", status.map.name),
            row![cluster: &status.map.name, node: node],
        );
    }
    require_node(status, node)?;
    let held: Vec<_> = status.held_by(node).collect();
    if !held.is_empty() {
        let next = match lack_of_nodes(status, node) {
            Some(_) => format!("start a further node with --join, and run `ogive cluster drain {node} --wait`"),
            None => format!("run `ogive cluster drain {node} --wait`, which ends once it holds nothing"),
        };
        bail!(Failure::failed(format!("{node} still holds a needed copy of {}", held.join(", "))).next(next));
    }

    let watch = Watch::new(admin, status).await?;
    if let Err(error) = admin.remove_cluster_node(node).await {
        // A node that is asked to remove itself may end before it answers.
        if !watch.until_gone(node).await? {
            return Err(error.into());
        }
    }
    if status.seen_by == node {
        note(format_args!("ogive: the name server of {node} ends with it; name the other nodes in -n or NAMESRV_ADDR"));
    }
    output.done(format!("removed {node} from {}", status.map.name), row![cluster: &status.map.name, node: node])
}

/// Whether `name` is `SHARD/MEMBER` of an adopted group that has not joined, or a shard that a restore has left out.
fn is_awaited(status: &ClusterStatus, name: &str) -> bool {
    let shards = &status.map.shards;
    match name.rsplit_once('/') {
        Some((shard, member)) => {
            shards.get(shard).and_then(|shard| shard.adoption.as_ref()).is_some_and(|own| own.awaited.contains(member))
        }
        None => {
            !status.map.nodes.contains_key(name)
                && shards.get(name).is_some_and(|shard| shard.placement.replicas.is_empty())
        }
    }
}

fn require_node(status: &ClusterStatus, node: &str) -> Result<(), Failure> {
    const NEXT: &str = "`ogive cluster nodes` shows the nodes";
    if status.map.nodes.contains_key(node) {
        Ok(())
    } else if status.map.shards.contains_key(node) {
        Err(Failure::usage(format!("{node} is a shard, and only nodes leave a joined cluster")).next(NEXT))
    } else {
        Err(Failure::not_found(format!("the cluster has no node {node}")).next(NEXT))
    }
}

/// Says why a drain cannot end, if too few other nodes exist.
fn lack_of_nodes(status: &ClusterStatus, node: &str) -> Option<String> {
    match status.nodes_lacking_for_drain(node) {
        0 => None,
        lacking => Some(format!(
            "{node} keeps copies until the cluster has {}, because a shard never loses one",
            counted(lacking, "further node")
        )),
    }
}

fn about_joining(node: &str) -> String {
    format!("start a node with --join, and the drain goes on by itself; `ogive cluster drain {node} --undo` ends it")
}

/// What is being copied off `node`, or else what the first shard that it holds waits for.
fn describe_progress(status: &ClusterStatus, node: &str) -> String {
    let held = || status.map.placements().filter(|(_, placement)| placement.is_held_by(node));
    for (shard, placement) in held() {
        if let Some(moving) = &placement.moving
            && moving.from.as_deref() == Some(node)
            && let Some(to) = &moving.to
        {
            let copied = HumanBytes(joined::bytes_on(status, shard, to).unwrap_or(0));
            let size = HumanBytes(joined::size(status, shard).unwrap_or(0));
            return format!("copying {shard} to {to}, {copied} of {size}");
        }
    }
    for (shard, placement) in held() {
        if let Some(wait) = joined::waits(status, shard, placement).first() {
            return format!("{shard}: {wait}");
        }
    }
    "waiting for the next move".into()
}

/// Reads a cluster's status, also when the only name server that was given is that of a node which has gone.
struct Watch<'a> {
    admin: &'a Admin,
    cluster_id: u64,
    /// The name servers of all nodes that were up.
    spares: Vec<String>,
}

impl<'a> Watch<'a> {
    async fn new(admin: &'a Admin, status: &ClusterStatus) -> Result<Self> {
        let mut spares = Vec::new();
        let given = admin.joined_name_servers().await?;
        if let Some((_, port)) = given.first().and_then(|address| address.rsplit_once(':')) {
            let running = status.map.nodes.iter().filter(|(name, _)| status.is_up(name));
            spares.extend(running.map(|(_, node)| with_port(&node.advertised, port)));
        }
        spares.dedup();
        Ok(Self { admin, cluster_id: status.map.id, spares })
    }

    async fn look(&self) -> ogive_client::Result<ClusterStatus> {
        // A new `Admin` asks anew which name servers answer.
        let error = match self.admin.clone().partial().cluster_status().await {
            Err(error) if error.is_transient() => error,
            answer => return answer,
        };
        for address in &self.spares {
            if let Ok(status) = self.admin.cluster_status_at(address).await
                && status.map.id == self.cluster_id
            {
                return Ok(status);
            }
        }
        Err(error)
    }

    /// Keeps asking for a while if no name server answers.
    async fn look_patiently(&self, bar: &ProgressBar) -> Result<ClusterStatus> {
        let began = Instant::now();
        let mut is_away = false;
        loop {
            match self.look().await {
                Ok(status) => return Ok(status),
                Err(error) if error.is_transient() && began.elapsed() < MAX_ABSENCE => {
                    if !is_away {
                        let limit = MAX_ABSENCE.as_secs();
                        bar.suspend(|| note(format_args!("ogive: {error}; waiting up to {limit} s for a name server")));
                    }
                    is_away = true;
                }
                Err(error) => {
                    let next = "the drain goes on; repeat the command, with -n naming a node that runs";
                    bail!(Failure::from(error).about("gave up waiting").next(next));
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Waits while `node` sees its clients off, and returns whether it has been removed.
    async fn until_gone(&self, node: &str) -> Result<bool> {
        let began = Instant::now();
        let mut is_told = false;
        loop {
            let status = self.look_patiently(&ProgressBar::hidden()).await?;
            let Some(own) = status.nodes.get(node) else { return Ok(true) };
            if !own.is_stopping || began.elapsed() > 2 * ROUTE_LIFETIME {
                return Ok(false);
            }
            if !std::mem::replace(&mut is_told, true) {
                let limit = ROUTE_LIFETIME.as_secs();
                note(format_args!(
                    "ogive: {node} still has clients, and forwards for up to {limit} s, until they have new routes"
                ));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn until_empty(&self, node: &str, copies: usize) -> Result<()> {
        let bar = progress("draining", Some(copies));
        let mut told = None;
        loop {
            let status = self.look_patiently(&bar).await?;
            let left = status.held_by(node).count();
            if left == 0 {
                return Ok(());
            }
            anyhow::ensure!(status.is_draining(node), "the drain of {node} was undone meanwhile");
            if let Some(cause) = lack_of_nodes(&status, node) {
                bail!(Failure::failed(cause).next(about_joining(node)));
            }

            let doing = describe_progress(&status, node);
            if bar.is_hidden() && told != Some(left) {
                note(format_args!("ogive: {node} still holds {}; {doing}", counted(left, "replica")));
                told = Some(left);
            }
            bar.set_position(copies.saturating_sub(left) as u64);
            bar.set_message(printable(doing.as_bytes()));
            tokio::time::sleep(POLL).await;
        }
    }
}

fn with_port(host: &str, port: &str) -> String {
    if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
