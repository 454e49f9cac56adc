//! `ogive cluster`.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
use ogive_client::admin::{Admin, Broker, Nodes};

use crate::dev::Dev;
use crate::failure::{Failure, note};
use crate::output::{Cell, Consent, Output, Row, counted, each, row};
use crate::when;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the brokers. Fails, after the list, if one does not answer
    Show,
    /// List the nodes of the groups with automatic failover (Ogive only)
    Nodes,
    /// Add a running node to a group with automatic failover (Ogive only)
    Add {
        /// Its name, like n3
        node: String,
        /// Where the other nodes reach it, as in its dLegerPeers
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Take a node out of its group, running or not (Ogive only)
    Remove {
        /// Its name
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Run a name server and a group of three on this machine, to try failover
    Dev(Dev),
}

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::Show => show(admin, output).await,
            Self::Nodes => nodes(admin, output).await,
            Self::Add { node, address } => {
                let (broker, _) = only_group(admin).await?;
                admin.add_node(&broker, &node, &address).await?;
                output.done(format!("added {node} to {broker}"), row![broker: &broker, node: &node])
            }
            Self::Remove { node, consent } => {
                let (broker, Nodes { members, .. }) = only_group(admin).await?;
                if members.iter().all(|member| member.name != node) {
                    let absent = Failure::not_found(format!("{broker} has no node {node}"));
                    bail!(absent.next("`ogive cluster nodes` shows them"));
                }
                consent.ask(format!("remove {node} from {broker}, leaving {}", counted(members.len() - 1, "node")))?;
                admin.remove_node(&broker, &node).await?;
                output.done(format!("removed {node} from {broker}"), row![broker: &broker, node: &node])
            }
            Self::Dev(dev) => dev.run().await,
        }
    }
}

async fn only_group(admin: &Admin) -> Result<(String, Nodes)> {
    let mut groups = admin.nodes().await?;
    let names = groups.keys().cloned().collect::<Vec<_>>().join(", ");
    let several = Failure::usage(format!("there are several groups: {names}")).next("name one with --broker");
    Ok(groups.pop_first().filter(|_| groups.is_empty()).ok_or(several)?)
}

async fn nodes(admin: &Admin, output: Output) -> Result<()> {
    let mut rows = Vec::new();
    for (broker, Nodes { leader, members, .. }) in admin.nodes().await? {
        if leader.is_none() {
            note(format_args!("ogive: {broker} has no leader, and elects one only while a majority of its nodes runs"));
        }
        rows.extend(members.iter().map(|node| {
            let role = match node.voter {
                _ if leader.as_ref() == Some(&node.name) => "leader",
                true => "follower",
                false => "learner",
            };
            row![broker: &broker, node: &node.name, role: role, address: &node.address]
        }));
    }
    output.list(rows, "The group has not formed yet.")
}

async fn show(admin: &Admin, output: Output) -> Result<()> {
    let brokers = admin.brokers().await?;
    let statuses = each("asking brokers", &brokers, async |broker| Ok(admin.broker_status(broker).await)).await?;
    let rows = brokers.iter().zip(&statuses).map(|(broker, status)| describe(broker, status.as_ref().ok()));
    output.list(rows.collect(), "")?;
    let silent = statuses.into_iter().find_map(Result::err);
    silent.map_or(Ok(()), |error| {
        Err(Failure::from(error).next("see that broker's log, and whether its address can be reached from here").into())
    })
}

fn describe(broker: &Broker, status: Option<&BTreeMap<String, String>>) -> Row {
    let text = |name: &str| status?.get(name);
    // A rate is three numbers, of which the first is over the last 10 s.
    let number = |name| text(name)?.split(' ').next()?.parse::<f64>().ok();
    let rate = |name| number(name).map(|rate| rate.round() as u64);
    let apache =
        || text("brokerVersionDesc").map(|name| format!("Apache {}", name.trim_start_matches('V').replace('_', ".")));
    let started = text("bootTimestamp").and_then(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms.parse().ok()?)));
    row![
        cluster: &broker.cluster,
        broker: &broker.name,
        role: if broker.id == 0 { "master" } else { "slave" },
        address: &broker.address,
        version: text("ogiveVersion").map(|version| format!("Ogive {version}")).or_else(apache).as_ref(),
        up: started.map(when::since),
        in_per_s: rate("putTps"),
        out_per_s: rate("getTransferredTps").or(rate("getTransferedTps")),
        disk_used: number("commitLogDiskRatio").map(|share| Cell::new(format!("{:.0}%", share * 100.0), share)),
    ]
}
