//! The broker as a whole, its nodes, and the other brokers.

use std::collections::BTreeSet;

use ogive_broker::{Broker, Flush, Mode, Result, Stats};
use ogive_cluster::MAX_SILENCE;
use ogive_protocol::body::{BrokerData, ClusterInfo};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::name;

use super::Nothing;
use crate::Console;
use crate::operation::{Call, inputs, outputs};
use crate::watch::Sample;

inputs! {
    pub struct Since {
        /// Leave out the samples up to this time.
        after_ms: Option<i64>,
    }
}

outputs! {
    pub struct Overview {
        cluster: String,
        broker: String,
        version: String,
        now_ms: i64,
        started_ms: i64,
        /// Whether a message is on the disk when it is acknowledged.
        flushes: bool,
        topics: usize,
        groups: usize,
        /// Connections.
        producers: usize,
        consumers: usize,
        timers: usize,
        transactions: usize,
        dead_letters: u64,
        disk_used_bytes: u64,
        disk_bytes: u64,
        samples: Vec<Sample>,
    }

    pub struct Cluster {
        /// The name of the broker that answered.
        broker: String,
        /// Its nodes, as its leader knows them.
        nodes: Vec<Replica>,
        /// Every broker's nodes, as a name server knows them.
        registered: Vec<Registered>,
    }

    pub struct Replica {
        pub name: String,
        /// Where the other nodes reach it.
        address: Option<String>,
        role: Role,
        /// How much of the log it lacks: bytes for a slave, and frames in a group that elects its leader.
        pub behind: Option<u64>,
        pub state: Health,
    }

    pub enum Role {
        Leader,
        Follower,
        Learner,
        Master,
        Slave,
    }

    /// Only a leader or master knows it.
    #[derive(PartialEq)]
    pub enum Health {
        Healthy,
        Lagging,
        Silent,
        Unknown,
    }

    pub struct Registered {
        cluster: String,
        broker: String,
        /// 0 leads.
        id: i64,
        /// Where clients reach it.
        address: String,
    }
}

impl Replica {
    pub fn is_healthy(&self) -> bool {
        self.state == Health::Healthy
    }
}

impl Console {
    /// The nodes of this broker, itself included.
    pub(crate) fn replicas(&self) -> Vec<Replica> {
        let broker = &self.node.broker;
        let health = |name: &str, held, end| match self.watch.lock().keeps_up(name, held, end, broker.uptime()) {
            true => Health::Healthy,
            false => Health::Lagging,
        };
        let Some(raft) = &self.node.raft else {
            let role = if broker.settings().mode == Mode::Slave { Role::Slave } else { Role::Master };
            let (name, address) = (broker.settings().name.clone(), Some(self.advertised()));
            let slaves = self.node.master.iter().flat_map(|master| master.slaves());
            let slaves = slaves.map(|(id, held, _)| {
                let (name, end) = (format!("brokerId={id}"), broker.committed());
                let (state, behind) = (health(&name, held, end), Some(end.saturating_sub(held)));
                Replica { name, address: None, role: Role::Slave, behind, state }
            });
            let absent = self.node.master.iter().flat_map(|master| {
                let departed = master.departed();
                let never_seen = (departed.len()..master.missing()).map(|nth| format!("required slave {}", nth + 1));
                departed.into_iter().map(|id| format!("brokerId={id}")).chain(never_seen)
            });
            let missing = absent.map(|name| Replica {
                name,
                address: None,
                role: Role::Slave,
                behind: None,
                state: Health::Silent,
            });
            let own = Replica { name, address, role, behind: None, state: Health::Healthy };
            return [own].into_iter().chain(slaves).chain(missing).collect();
        };
        let group = raft.members();
        let replicas = group.members.into_iter().map(|member| {
            let (leads, progress) = (group.leader.as_ref() == Some(&member.name), raft.progress(&member.name));
            let state = match progress {
                None => Health::Unknown,
                Some(_) if leads => Health::Healthy,
                Some((.., silent)) if silent.is_none_or(|silent| silent > MAX_SILENCE) => Health::Silent,
                Some((held, end, _)) => health(&member.name, held, end),
            };
            let role = if leads {
                Role::Leader
            } else if member.voter {
                Role::Follower
            } else {
                Role::Learner
            };
            let behind = progress.map(|(held, end, _)| end.saturating_sub(held)).filter(|_| !leads);
            Replica { name: member.name, address: Some(member.address), role, behind, state }
        });
        replicas.collect()
    }
}

fn figures(console: &Console, broker: &Broker, after_ms: Option<i64>) -> Result<Overview> {
    let Stats { started_ms, topics, groups, undecided, totals, space, .. } = broker.stats()?;
    let (settings, names) = (broker.settings(), broker.group_names());
    let sockets = |members: &mut dyn Iterator<Item = ogive_broker::Member>| {
        members.map(|member| member.client.link.address()).collect::<BTreeSet<_>>().len()
    };
    let dead_letters = names.iter().map(|group| broker.bounds(&name::dead_letter_topic(group), 0));
    let samples = console.watch.lock().samples.iter().filter(|it| Some(it.time_ms) > after_ms).cloned().collect();
    Ok(Overview {
        cluster: settings.cluster.clone(),
        broker: settings.name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        now_ms: broker.now_ms(),
        started_ms,
        flushes: settings.flush == Flush::Sync || settings.mode == Mode::Group,
        topics,
        groups,
        producers: sockets(&mut broker.all_producers().into_iter().map(|(_, member, _)| member)),
        consumers: sockets(&mut names.iter().flat_map(|group| broker.consumers(group))),
        timers: totals.timers,
        transactions: undecided,
        dead_letters: dead_letters.map(|held| held.end - held.start).sum(),
        disk_used_bytes: space.used_bytes,
        disk_bytes: space.total_bytes(),
        samples,
    })
}

pub async fn overview(call: Call, Since { after_ms }: Since) -> Result<Overview> {
    call.console.blocking(move |console, broker| figures(console, broker, after_ms)).await
}

pub async fn cluster(call: Call, _: Nothing) -> Result<Cluster> {
    let (console, settings) = (&call.console, call.broker.settings().clone());
    let brokers = match console.node.registrar {
        Some(_) => {
            let known = console.ask_name_server::<ClusterInfo>(Command::new(request::CLUSTER_INFO)).await;
            known.unwrap_or_default().broker_addr_table.into_values().collect()
        }
        None => vec![BrokerData {
            broker_addrs: [(0, console.node.address.text(call.request.local.ip()))].into(),
            broker_name: settings.name.clone(),
            cluster: settings.cluster.clone(),
        }],
    };
    let registered = brokers.into_iter().flat_map(|BrokerData { broker_addrs, broker_name, cluster }| {
        let node =
            move |(id, address)| Registered { cluster: cluster.clone(), broker: broker_name.clone(), id, address };
        broker_addrs.into_iter().map(node)
    });
    Ok(Cluster { broker: settings.name.clone(), nodes: console.replicas(), registered: registered.collect() })
}
