//! `ogive cluster`.

mod backup;
mod dev;
mod drain;
mod leave;
mod overview;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use ogive_client::admin::{Admin, Broker, BrokerGroup, Node, Nodes, Survey};

use self::backup::Backup;
use self::dev::Dev;
use self::drain::Drain;
use crate::failure::{Failure, note};
use crate::output::{Cell, Consent, Output, Row, counted, each, row};
use crate::when;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the shards and what is moving, or the brokers. Fails, after the list, if one or a name server is away
    Show,
    /// List the nodes. Fails, after the list, if a joined one is down or a leader is lacking (Ogive only)
    Nodes,
    /// Add a running node to a group with automatic failover (Ogive only)
    Add {
        /// Its name, like n3
        node: String,
        /// Where the other nodes reach it, as in its dLegerPeers
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Take a drained node out of a joined cluster, or any node out of its group, running or not (Ogive only)
    Remove {
        /// Its name
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move everything off a node of a joined cluster, or have producers stop sending to a broker group (Ogive only)
    Drain(Drain),
    /// Remove a broker group that is gone for good, so that it is no longer missed
    Forget {
        /// The broker group, which must be stopped
        #[arg(value_name = "BROKER")]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Back up every shard of a joined cluster, and its catalog, while it runs
    Backup(Backup),
    /// Run a cluster of three nodes on this machine, to try failover
    Dev(Dev),
}

impl Action {
    /// Runs it on a cluster whose nodes were started with `--join`.
    pub async fn run_joined(self, admin: &Admin, output: Output) -> Result<()> {
        let status = admin.cluster_status().await?;
        let is_of_cluster = |name: &str| status.map.nodes.contains_key(name) || status.map.shards.contains_key(name);
        match self {
            Self::Show => overview::show(admin, output, &status).await,
            Self::Nodes => overview::nodes(output, &status),
            Self::Add { node, .. } => {
                let host = status.map.nodes.get(&status.seen_by).map_or("HOST", |entry| entry.host());
                let next = format!("start it with `ogive --listen ITS_ADDRESS --join {host} --node {node}`");
                bail!(Failure::usage("a node adds itself to a joined cluster").next(next))
            }
            Self::Remove { node, .. } => leave::remove(admin, output, &status, &node).await,
            Self::Drain(drain) if is_of_cluster(&drain.name) || !is_known_broker(admin, &drain.name).await? => {
                leave::drain(admin, output, &status, &drain).await
            }
            Self::Forget { name, .. } if is_of_cluster(&name) || !is_known_broker(admin, &name).await? => {
                let next = "`ogive cluster drain NODE --wait` empties a node, running or not, and `ogive cluster \
                            remove NODE` then removes it";
                bail!(Failure::usage("a joined cluster keeps its shards, and only nodes leave it").next(next))
            }
            Self::Backup(backup) => backup.run(admin, output, status).await,
            // These concern a broker that has only registered with the cluster's name servers, or no cluster at all.
            Self::Drain(_) | Self::Forget { .. } | Self::Dev(_) => self.run(admin, output).await,
        }
    }

    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::Show => show(admin, output).await,
            Self::Nodes => nodes(admin, output).await,
            Self::Add { node, address } => {
                let (broker, _) = only_shard(admin).await?;
                admin.add_node(&broker, &node, &address).await?;
                output.done(format!("added {node} to {broker}"), row![broker: &broker, node: &node])
            }
            Self::Remove { node, consent } => {
                let (broker, Nodes { members, .. }) = only_shard(admin).await?;
                if members.iter().all(|member| member.name != node) {
                    let absent = Failure::not_found(format!("{broker} has no node {node}"));
                    bail!(absent.next("`ogive cluster nodes` shows them"));
                }
                consent.ask(format!("remove {node} from {broker}, leaving {}", counted(members.len() - 1, "node")))?;
                admin.remove_node(&broker, &node).await?;
                output.done(format!("removed {node} from {broker}"), row![broker: &broker, node: &node])
            }
            Self::Drain(drain) => drain.run(admin, output).await,
            Self::Forget { name, consent } => {
                consent.ask(format!("stop missing {name}, with the messages, offsets and users that only it holds"))?;
                admin.forget(&name).await?;
                output.done(format!("forgot {name}"), row![broker: &name])
            }
            Self::Backup(_) => {
                let failure = Failure::usage("this backs up only a cluster whose nodes were started with --join");
                bail!(failure.next("run `ogive backup FILE` on one node of each broker group"))
            }
            Self::Dev(dev) => dev.run().await,
        }
    }
}

async fn is_known_broker(admin: &Admin, name: &str) -> Result<bool> {
    Ok(admin.broker_groups().await?.iter().any(|shard| shard.name == name))
}

/// The name and the nodes of the one shard with automatic failover that a command can mean.
async fn only_shard(admin: &Admin) -> Result<(String, Nodes)> {
    let mut shards = admin.nodes().await?;
    if !admin.missing().is_empty() {
        bail!(Failure::usage("a group that is missing may be meant").next("name one with --broker"));
    }
    if shards.len() == 1
        && let Some(only) = shards.pop_first()
    {
        return Ok(only);
    }
    let names = Vec::from_iter(shards.into_keys()).join(", ");
    bail!(Failure::usage(format!("there are several groups: {names}")).next("name one with --broker"))
}

async fn nodes(admin: &Admin, output: Output) -> Result<()> {
    let mut rows = Vec::new();
    let mut failures = Vec::new();
    for (broker, Nodes { leader, members, .. }) in admin.nodes().await? {
        if leader.is_none() {
            let cause = format!("{broker} has no leader, and elects one only while a majority of its nodes runs");
            failures.push(Failure::unreachable(cause));
        }
        for node in &members {
            let role = role_of(node, leader.as_deref());
            rows.push(row![broker: &broker, node: &node.name, role: role, address: &node.address]);
        }
    }
    output.list(rows, "The group has not formed yet.")?;
    fail_with_all(failures)
}

fn role_of(node: &Node, leader: Option<&str>) -> &'static str {
    if leader == Some(&node.name) {
        "leader"
    } else if node.voter {
        "follower"
    } else {
        "learner"
    }
}

async fn show(admin: &Admin, output: Output) -> Result<()> {
    let (rows, mut failures) = describe_brokers(admin, &admin.broker_groups().await?).await?;
    output.list(rows, "")?;
    failures.extend(missing_name_servers(&admin.survey().await?));
    fail_with_all(failures)
}

/// A row for each broker of these shards, and what is wrong with them.
async fn describe_brokers(admin: &Admin, shards: &[BrokerGroup]) -> Result<(Vec<Row>, Vec<Failure>)> {
    let brokers: Vec<_> = shards.iter().flat_map(|shard| &shard.nodes).collect();
    let statuses = each("asking brokers", &brokers, async |broker| Ok(admin.broker_status(broker).await)).await?;

    let mut rows = Vec::new();
    let mut failures = Vec::new();
    for (broker, status) in brokers.into_iter().zip(statuses) {
        match status {
            Ok(figures) => rows.push(describe(broker, &Status(figures))),
            Err(error) => {
                rows.push(describe(broker, &Status::default()));
                let next = "see that broker's log, and whether its address can be reached from here";
                failures.push(Failure::from(error).next(next));
            }
        }
    }
    for shard in shards {
        if shard.nodes.is_empty() {
            rows.push(describe_missing(shard));
        }
        if let Err(error) = shard.master() {
            failures.push(Failure::from(error));
        }
    }
    Ok((rows, failures))
}

fn missing_name_servers(survey: &Survey) -> impl Iterator<Item = Failure> {
    let errors = survey.name_servers.iter().filter_map(|name_server| name_server.masters.as_ref().err());
    errors.map(|error| Failure::unreachable(format!("a name server is missing: {error}")))
}

/// Tells of each failure. The last decides the exit code.
fn fail_with_all(mut failures: Vec<Failure>) -> Result<()> {
    let Some(last) = failures.pop() else { return Ok(()) };
    for failure in failures {
        note(format_args!("ogive: {failure}"));
    }
    Err(last.into())
}

fn describe_missing(shard: &BrokerGroup) -> Row {
    let none = None::<&str>;
    row![
        cluster: &shard.cluster,
        broker: &shard.name,
        role: "missing",
        address: none,
        version: none,
        up: none,
        in_per_s: none,
        out_per_s: none,
        disk_used: none,
        drained: none,
    ]
}

fn describe(broker: &Broker, status: &Status) -> Row {
    let disk_used = status.number("commitLogDiskRatio").map(Cell::percent);
    row![
        cluster: &broker.cluster,
        broker: &broker.name,
        role: if broker.id == 0 { "master" } else { "slave" },
        address: &broker.address,
        version: status.version().as_ref(),
        up: status.started_at().map(when::since),
        in_per_s: status.rate("putTps"),
        // Apache's releases differ in how they spell it.
        out_per_s: status.rate("getTransferredTps").or(status.rate("getTransferedTps")),
        disk_used: disk_used,
        drained: status.0.get("drained").map(|drained| drained == "true"),
    ]
}

/// A broker's figures, under its own names for them. Any of them may be absent.
#[derive(Default)]
struct Status(BTreeMap<String, String>);

impl Status {
    /// The first number of a figure.
    fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.split(' ').next()?.parse().ok()
    }

    /// A rate is three numbers, of which the first is over the last 10 s.
    fn rate(&self, name: &str) -> Option<u64> {
        Some(self.number(name)?.round() as u64)
    }

    fn version(&self) -> Option<String> {
        if let Some(version) = self.0.get("ogiveVersion") {
            return Some(format!("Ogive {version}"));
        }
        // Apache writes it like V5_5_0.
        let name = self.0.get("brokerVersionDesc")?;
        Some(format!("Apache {}", name.trim_start_matches('V').replace('_', ".")))
    }

    fn started_at(&self) -> Option<SystemTime> {
        let ms = self.0.get("bootTimestamp")?.parse().ok()?;
        UNIX_EPOCH.checked_add(Duration::from_millis(ms))
    }
}
