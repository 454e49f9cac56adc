//! Managing a cluster: its brokers, topics, groups, messages, timers and transactions.
//!
//! A call goes to every broker group that the cluster has had. If one is away, it fails with [`Error::Partial`] and
//! changes nothing, unless the `Admin` is [partial](Admin::partial). A change is not atomic: if it fails on one group,
//! it is still made on the others, and the error names both. Each is safe to repeat.

mod backup;
mod dead_letters;
mod doctor;
mod drain;
mod fan_out;
mod groups;
mod joined;
mod messages;
mod nodes;
mod pending;
mod survey;
mod topics;
mod users;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use ogive_model::finding::Finding;
pub use ogive_model::{attribute, cluster};
use ogive_protocol::body::Table;
pub use ogive_protocol::body::{Connection, DeadLetterQueue, GroupBacklog, GroupConfig, Holdings, TopicConfig, perm};
use ogive_protocol::code::request as code;
pub use ogive_protocol::frame::Command;
use ogive_protocol::json;

pub use self::backup::Backup;
pub use self::groups::{Move, Progress};
pub use self::nodes::{Node, Nodes};
pub use self::pending::{Timer, Undecided};
pub use self::survey::{BrokerGroup, NameServer, Survey};
pub use self::topics::Extent;
pub use self::users::{Policy, PolicyEntry, UserInfo};
pub use crate::error::Missing;
use crate::routing::{Routes, request};
use crate::{Client, Error, Result};

/// Manages every broker that the name servers know, or [some of them](Admin::on_broker).
#[derive(Debug, Clone)]
pub struct Admin {
    client: Client,
    cluster: Option<String>,
    broker: Option<String>,
    partial: Option<Arc<fan_out::PartialState>>,
    /// The survey by which all steps of one call go.
    survey: Option<Arc<Survey>>,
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
        Admin { client: self.clone(), cluster: None, broker: None, partial: None, survey: None }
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

    /// Undoes [`Admin::on_broker`].
    #[must_use]
    pub fn on_every_broker(self) -> Self {
        Self { broker: None, ..self }
    }

    /// A broker's figures, under its own names for them.
    pub async fn broker_status(&self, broker: &Broker) -> Result<BTreeMap<String, String>> {
        let reply = self.call(broker, &request(code::BROKER_STATUS)).await?;
        Ok(json::from_slice::<Table>(&reply.body)?.table)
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
        self.routes().connections.call(address, request).await
    }
}

/// Turns what each broker has, by name, into what each name has, by broker.
fn by_name<T>(brokers: impl Iterator<Item = (String, BTreeMap<String, T>)>) -> BTreeMap<String, BTreeMap<String, T>> {
    let mut names = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (broker, table) in brokers {
        for (name, value) in table {
            names.entry(name).or_default().insert(broker.clone(), value);
        }
    }
    names
}

/// The attributes that turn `old` into `new`, as brokers want them: `+name` sets one, and `-name` removes one.
fn attribute_changes(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut changes = BTreeMap::new();
    for name in old.keys() {
        if !new.contains_key(name) {
            changes.insert(format!("-{name}"), String::new());
        }
    }
    for (name, value) in new {
        if old.get(name) != Some(value) {
            changes.insert(format!("+{name}"), value.clone());
        }
    }
    changes
}

/// The settings on the brokers that have any, by the name of the broker.
fn existing<T>(configs: Vec<(Broker, Option<T>)>) -> BTreeMap<String, T> {
    configs.into_iter().filter_map(|(broker, config)| Some((broker.name, config?))).collect()
}

fn unknown_broker(name: &str) -> Error {
    Error::NotFound(format!("the name server knows no broker named {name}"))
}
