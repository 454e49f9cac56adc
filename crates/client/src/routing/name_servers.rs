//! What the name servers say together. One that has just started, or that a broker cannot reach, knows only a part.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ogive_protocol::body::{BrokerData, ClusterInfo, Route};
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::connections::{Connections, request};
use super::route::MASTER;
use crate::error::absent_on;
use crate::{Error, Result};

/// How long the other name servers get once one has answered, so that a silent one does not hold up every call.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// How long they get once one has given an answer that can be used without theirs.
const SHORT_GRACE: Duration = Duration::from_millis(250);
/// For this long after it was late, a name server is waited for only while no other knows the answer.
const LATE_FOR: Duration = Duration::from_secs(5);

pub(crate) struct NameServers {
    pub addresses: Vec<String>,
    /// When each was last given up on, by its index in `addresses`.
    late_at: Mutex<BTreeMap<usize, Instant>>,
}

impl NameServers {
    pub fn new(list: &str) -> Self {
        let addresses = list.split([';', ',']).map(str::trim).filter(|address| !address.is_empty());
        Self { addresses: addresses.map(String::from).collect(), late_at: Mutex::default() }
    }

    /// This machine's address, as it is on the way to the first name server that takes a connection.
    pub async fn local_host(&self, connections: &Connections) -> Result<IpAddr> {
        let mut dialing = FuturesUnordered::new();
        for address in &self.addresses {
            dialing.push(connections.peer(address));
        }

        let mut errors = Vec::new();
        while let Some(peer) = dialing.next().await {
            match peer {
                Ok(peer) => return Ok(peer.local_address().ip()),
                Err(error) => errors.push(error),
            }
        }
        Err(most_telling(errors))
    }

    /// The registered shards, by name.
    pub async fn shards(&self, connections: &Connections) -> Result<BTreeMap<String, BrokerData>> {
        let answers = self.ask(connections, &request(code::CLUSTER_INFO), read_shards).await?;
        let mut shards = BTreeMap::new();
        for (name, shard) in answers.into_iter().flatten() {
            if says_more(&shard, shards.get(&name)) {
                shards.insert(name, shard);
            }
        }
        Ok(shards)
    }

    /// A topic's queues on every shard that any name server knows to have it.
    pub async fn route(&self, connections: &Connections, topic: &str) -> Result<Option<Route>> {
        let question = request(code::ROUTE).field("topic", topic);
        let routes = self.ask(connections, &question, read_route).await?;
        Ok(routes.into_iter().reduce(merge))
    }

    /// Asks all at once, and gives what they know in their order. `read` gives `None` for one that knows nothing. It
    /// fails only if none answers.
    async fn ask<T>(
        &self,
        connections: &Connections,
        question: &Command,
        read: fn(Result<Command>) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let mut calls = FuturesUnordered::new();
        for (index, address) in self.addresses.iter().enumerate() {
            calls.push(async move { (index, connections.call(address, question).await) });
        }

        let mut silent = Vec::from_iter(0..self.addresses.len());
        let mut answers = BTreeMap::new();
        let mut errors = Vec::new();
        // The first reply that is no error sets it.
        let mut deadline: Option<Instant> = None;
        while answers.is_empty() || !self.were_late(&silent) {
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, calls.next()).await,
                None => Ok(calls.next().await),
            };
            let Ok(next) = next else {
                self.note_late(&silent);
                break;
            };
            let Some((index, reply)) = next else { break };
            silent.retain(|other| *other != index);

            let grace = match read(reply) {
                Ok(Some(answer)) => {
                    answers.insert(index, answer);
                    SHORT_GRACE
                }
                Ok(None) => GRACE,
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            let end_of_grace = Instant::now() + grace;
            if deadline.is_none_or(|deadline| end_of_grace < deadline) {
                deadline = Some(end_of_grace);
            }
        }

        let has_any_answered = deadline.is_some();
        if has_any_answered { Ok(answers.into_values().collect()) } else { Err(most_telling(errors)) }
    }

    fn note_late(&self, indexes: &[usize]) {
        let mut late_at = self.late_at.lock();
        for index in indexes {
            late_at.insert(*index, Instant::now());
        }
    }

    fn were_late(&self, indexes: &[usize]) -> bool {
        let late_at = self.late_at.lock();
        indexes.iter().all(|index| late_at.get(index).is_some_and(|at| at.elapsed() < LATE_FOR))
    }
}

fn read_shards(reply: Result<Command>) -> Result<Option<BTreeMap<String, BrokerData>>> {
    let shards = json::from_slice::<ClusterInfo>(&reply?.body)?.broker_addr_table;
    if shards.is_empty() { Ok(None) } else { Ok(Some(shards)) }
}

fn read_route(reply: Result<Command>) -> Result<Option<Route>> {
    let Some(reply) = absent_on(&[reply::NO_TOPIC], reply)? else { return Ok(None) };
    Ok(Some(json::from_slice(&reply.body)?))
}

/// A refusal says more than a name server that is away. There is no error at all only if there is no name server.
pub(crate) fn most_telling(errors: impl IntoIterator<Item = Error>) -> Error {
    let error = errors.into_iter().min_by_key(Error::is_transient);
    error.unwrap_or_else(|| Error::invalid("no name server is given; write HOST:PORT"))
}

pub(crate) fn has_master(shard: &BrokerData) -> bool {
    shard.broker_addrs.contains_key(&MASTER)
}

/// Of each shard, the first name server that knows its master is believed.
fn says_more(shard: &BrokerData, known: Option<&BrokerData>) -> bool {
    known.is_none_or(|known| has_master(shard) && !has_master(known))
}

fn merge(mut route: Route, other: Route) -> Route {
    for shard in other.broker_datas {
        let name = &shard.broker_name;
        let known = route.broker_datas.iter().find(|known| known.broker_name == *name);
        if says_more(&shard, known) {
            route.queue_datas.retain(|queues| queues.broker_name != *name);
            route.queue_datas.extend(other.queue_datas.iter().filter(|queues| queues.broker_name == *name).cloned());
            route.broker_datas.retain(|known| known.broker_name != *name);
            route.broker_datas.push(shard);
        }
    }
    route
}
