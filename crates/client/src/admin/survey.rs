//! Which shards a cluster has, running or not, by what all its name servers say together.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ogive_protocol::body::{BrokerData, ClusterInfo, Roster, RosterEntry};
use ogive_protocol::code::request as code;
use ogive_protocol::json;
use ogive_remoting::CallError;
use tokio::time::{Instant, timeout_at};

use super::{Admin, Broker, Missing, unknown_broker};
use crate::error::absent_on;
use crate::routing::{MASTER, has_master, most_telling, request};
use crate::{Error, Result};

/// A master with its slaves, or a group with automatic failover.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerGroup {
    /// Its cluster.
    pub cluster: String,
    /// The `brokerName` that its nodes share.
    pub name: String,
    /// Those that are registered, by id. There are none while the whole group is away.
    pub nodes: Vec<Broker>,
}

impl BrokerGroup {
    fn new(name: String, shard: BrokerData) -> Self {
        let mut nodes = Vec::new();
        for (id, address) in shard.broker_addrs {
            nodes.push(Broker { cluster: shard.cluster.clone(), name: name.clone(), id, address });
        }
        Self { cluster: shard.cluster, name, nodes }
    }

    /// The node that takes its writes.
    pub fn master(&self) -> Result<&Broker> {
        match self.nodes.first() {
            Some(node) if node.id == MASTER => Ok(node),
            Some(_) => Err(Error::no_master(&self.name)),
            None => Err(Error::no_node(&self.name)),
        }
    }
}

/// One of the name servers that the client was given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NameServer {
    /// `HOST:PORT`.
    pub address: String,
    /// The broker groups whose masters it knows, or why it did not say.
    pub masters: Result<Vec<String>>,
    /// Whether it has answered as a node that was started with `--join`.
    pub is_joined: bool,
}

/// A cluster as its name servers know it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Survey {
    /// Every group that has registered and has not been [forgotten](Admin::forget), by name.
    pub groups: Vec<BrokerGroup>,
    /// In the order in which they were given. At least one has answered.
    pub name_servers: Vec<NameServer>,
    roster: Roster,
}

/// What one name server says.
struct Answer {
    registered: BTreeMap<String, BrokerData>,
    roster: Roster,
    is_joined: bool,
}

impl Answer {
    fn shards_with_masters(&self) -> Vec<String> {
        self.registered.iter().filter(|(_, shard)| has_master(shard)).map(|(name, _)| name.clone()).collect()
    }
}

impl Survey {
    /// Whether a name server belongs to a cluster whose nodes were started with `--join`.
    pub fn is_joined(&self) -> bool {
        self.name_servers.iter().any(|name_server| name_server.is_joined)
    }

    /// Merges the answers of the name servers, each of which comes with its address.
    fn merge(answers: Vec<(String, Result<Answer>)>) -> Self {
        let mut roster = Roster::default();
        let mut shards = BTreeMap::<String, BrokerData>::new();
        let mut name_servers = Vec::new();
        for (address, answer) in answers {
            let answer = match answer {
                Ok(answer) => answer,
                Err(error) => {
                    name_servers.push(NameServer { address, masters: Err(error), is_joined: false });
                    continue;
                }
            };
            let masters = Ok(answer.shards_with_masters());
            name_servers.push(NameServer { address, masters, is_joined: answer.is_joined });
            roster.merge(&answer.roster);
            for (name, shard) in answer.registered {
                // The first name server that knows a shard's master is believed.
                if !shards.get(&name).is_some_and(has_master) {
                    shards.insert(name, shard);
                }
            }
        }

        for (name, cluster) in roster.members() {
            let without_nodes = || BrokerData { cluster: cluster.clone(), ..BrokerData::default() };
            shards.entry(name.clone()).or_insert_with(without_nodes);
        }
        let groups = shards.into_iter().map(|(name, shard)| BrokerGroup::new(name, shard)).collect();
        Self { groups, name_servers, roster }
    }
}

impl Admin {
    /// Asks every name server, and waits for each up to the timeout. It covers all clusters and brokers that they know.
    pub async fn survey(&self) -> Result<Survey> {
        self.survey_within(self.routes().connections.timeout).await
    }

    /// Once one name server has answered, the others get `grace`.
    pub(super) async fn survey_within(&self, grace: Duration) -> Result<Survey> {
        let addresses = &self.routes().name_servers.addresses;
        let mut calls = FuturesUnordered::new();
        for address in addresses {
            calls.push(async move { (address, self.ask_name_server(address).await) });
        }

        let mut answers = BTreeMap::new();
        while !answers.values().any(Result::is_ok)
            && let Some((address, answer)) = calls.next().await
        {
            answers.insert(address, answer);
        }
        let deadline = Instant::now() + grace;
        while let Ok(Some((address, answer))) = timeout_at(deadline, calls.next()).await {
            answers.insert(address, answer);
        }
        if !answers.values().any(Result::is_ok) {
            return Err(most_telling(answers.into_values().filter_map(Result::err)));
        }

        let mut in_order = Vec::new();
        for address in addresses {
            let is_repeated = in_order.iter().any(|(earlier, _)| earlier == address);
            if !is_repeated {
                let late = || Err(Error::unanswered(address, CallError::Timeout(grace)));
                in_order.push((address.clone(), answers.remove(address).unwrap_or_else(late)));
            }
        }
        Ok(Survey::merge(in_order))
    }

    async fn ask_name_server(&self, address: &str) -> Result<Answer> {
        let reply = self.call_at(address, &request(code::CLUSTER_INFO)).await?;
        let registered = json::from_slice::<ClusterInfo>(&reply.body)?.broker_addr_table;
        let is_joined = reply.header.fields.get("joined") == Some("true");
        let roster = match absent_on(&[Roster::ABSENT], self.call_at(address, &Roster::request()).await)? {
            Some(reply) => Roster::decode(&reply.body)?,
            None => Roster::default(),
        };
        Ok(Answer { registered, roster, is_joined })
    }

    /// Removes a broker group that is gone for good, so that it is no longer missed. It must not be registered. If it
    /// registers again, it belongs to the cluster again.
    pub async fn forget(&self, broker: &str) -> Result<()> {
        let survey = self.survey().await?;
        if let Some(shard) = survey.groups.iter().find(|shard| shard.name == broker)
            && let Some(node) = shard.nodes.first()
        {
            return Err(Error::invalid(format!("{broker} is still registered, at {}; stop it first", node.address)));
        }
        let entry = survey.roster.0.get(broker).ok_or_else(|| unknown_broker(broker))?;
        let put = RosterEntry { is_forgotten: true, ..entry.clone() }.put(broker);

        let name_servers = &survey.name_servers;
        let calls: Vec<_> = name_servers.iter().map(|name_server| self.call_at(&name_server.address, &put)).collect();
        let results = join_all(calls).await;

        let mut reached = Vec::new();
        let mut missing = Vec::new();
        for (NameServer { address, .. }, result) in name_servers.iter().zip(results) {
            match result {
                Ok(_) => reached.push(address.clone()),
                Err(cause) => missing.push(Missing::name_server(address, cause)),
            }
        }
        self.leave_out(missing, reached)
    }
}
