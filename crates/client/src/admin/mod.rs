//! Managing a cluster: its brokers, topics, groups, messages, timers and transactions.
//!
//! A change is made on one broker after another and is not atomic. Each is safe to repeat after a failure.

mod dead_letters;
mod doctor;
mod groups;
mod messages;
mod nodes;
mod pending;
mod topics;
mod users;

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
pub use ogive_protocol::attribute;
use ogive_protocol::body::Table;
pub use ogive_protocol::body::{Connection, DeadLetterQueue, Finding, GroupConfig, TopicConfig, perm};
use ogive_protocol::code::request as code;
pub use ogive_protocol::frame::Command;
use ogive_protocol::json;
use serde::de::DeserializeOwned;

pub use self::groups::{Move, Progress};
pub use self::nodes::{Node, Nodes};
pub use self::pending::{Timer, Undecided};
pub use self::topics::Extent;
pub use self::users::{Policy, PolicyEntry, UserInfo};
use crate::error::absent_on;
use crate::links::request;
use crate::routes::{MASTER, Routes};
use crate::{Client, Error, Result};

/// Manages every broker that the name servers know, or [some of them](Admin::on_broker).
#[derive(Debug, Clone)]
pub struct Admin {
    client: Client,
    cluster: Option<String>,
    broker: Option<String>,
}

/// One broker process.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    /// Its cluster.
    pub cluster: String,
    /// The name that a master shares with its slaves.
    pub name: String,
    /// 0 for a master.
    pub id: i64,
    /// `HOST:PORT`.
    pub address: String,
}

impl Client {
    /// Gives the calls that manage the cluster.
    pub fn admin(&self) -> Admin {
        Admin { client: self.clone(), cluster: None, broker: None }
    }
}

impl Admin {
    /// Keeps to the brokers of one cluster.
    #[must_use]
    pub fn on_cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Keeps to the master and slaves of one name.
    #[must_use]
    pub fn on_broker(self, name: impl Into<String>) -> Self {
        Self { broker: Some(name.into()), ..self }
    }

    /// The masters and slaves, by name and id. There is at least one.
    pub async fn brokers(&self) -> Result<Vec<Broker>> {
        let wanted = |only: &Option<String>, name: &String| only.as_ref().is_none_or(|only| only == name);
        let mut brokers = Vec::new();
        for (name, group) in self.routes().cluster().await?.broker_addr_table {
            if wanted(&self.cluster, &group.cluster) && wanted(&self.broker, &name) {
                let broker = |(id, address)| Broker { cluster: group.cluster.clone(), name: name.clone(), id, address };
                brokers.extend(group.broker_addrs.into_iter().map(broker));
            }
        }
        let named = self.broker.iter().map(|name| format!(" named {name}"));
        let which: String = named.chain(self.cluster.iter().map(|name| format!(" in cluster {name}"))).collect();
        Some(brokers)
            .filter(|all| !all.is_empty())
            .ok_or(Error::NotFound(format!("the name server knows no broker{which}")))
    }

    /// A broker's figures, under its own names for them.
    pub async fn broker_status(&self, broker: &Broker) -> Result<BTreeMap<String, String>> {
        Ok(json::from_slice::<Table>(&self.call(broker, &request(code::BROKER_STATUS)).await?.body)?.table)
    }

    fn routes(&self) -> &Routes {
        &self.client.0.routes
    }

    /// Sends any request to a broker. A reply with another code than 0 is an error.
    pub async fn call(&self, broker: &Broker, request: &Command) -> Result<Command> {
        self.call_at(&broker.address, request).await
    }

    /// Like [`Admin::call`], to the broker or name server at `HOST:PORT`.
    pub async fn call_at(&self, address: &str, request: &Command) -> Result<Command> {
        self.routes().links.call(address, request).await
    }

    /// One for each broker group. Fails if one has none, because an answer or a change that left it out would mislead.
    pub async fn masters(&self) -> Result<Vec<Broker>> {
        let mut brokers = self.brokers().await?;
        brokers.dedup_by(|later, first| later.name == first.name);
        match brokers.iter().find(|broker| broker.id != MASTER) {
            Some(slave) => Err(Error::no_master(&slave.name)),
            None => Ok(brokers),
        }
    }

    async fn master(&self, name: &str) -> Result<Broker> {
        let master = self.clone().on_broker(name).masters().await?.pop();
        master.ok_or_else(|| Error::NotFound(format!("the name server knows no broker named {name}")))
    }

    /// Asks every master, and leaves out those that refuse with one of the `absent` codes.
    pub async fn ask_all(&self, request: &Command, absent: &[i32]) -> Result<Vec<(Broker, Command)>> {
        let ask = |broker: Broker| async move {
            absent_on(absent, self.call(&broker, request).await).map(|reply| reply.map(|reply| (broker, reply)))
        };
        Ok(try_join_all(self.masters().await?.into_iter().map(ask)).await?.into_iter().flatten().collect())
    }

    /// Like [`Admin::ask_all`], with each body read, by the name of its broker.
    pub async fn gather<T: DeserializeOwned>(&self, request: &Command, absent: &[i32]) -> Result<BTreeMap<String, T>> {
        let replies = self.ask_all(request, absent).await?.into_iter();
        replies.map(|(broker, reply)| Ok((broker.name, json::from_slice(&reply.body)?))).collect()
    }
}

/// Turns what each broker has, by name, into what each name has, by broker.
fn by_name<T>(brokers: impl Iterator<Item = (String, BTreeMap<String, T>)>) -> BTreeMap<String, BTreeMap<String, T>> {
    let mut names = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (broker, table) in brokers {
        table.into_iter().for_each(|(name, value)| _ = names.entry(name).or_default().insert(broker.clone(), value));
    }
    names
}

/// The attributes that turn `old` into `new`, as brokers want them: `+name` sets one, and `-name` removes one.
fn attribute_changes(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let removed = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (format!("-{name}"), String::new()));
    let set = new.iter().filter(|(name, value)| old.get(*name) != Some(value));
    removed.chain(set.map(|(name, value)| (format!("+{name}"), value.clone()))).collect()
}

fn unsigned(number: i64) -> u64 {
    number.try_into().unwrap_or(0)
}
