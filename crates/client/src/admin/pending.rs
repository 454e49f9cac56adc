//! Messages that wait for a time or for a verdict. Only Ogive can list them: Apache gives [`Error::Unsupported`].

use std::collections::BTreeMap;
use std::time::SystemTime;

use ogive_model::{Offset, Position};
use ogive_protocol::code::reply;
use ogive_protocol::code::request::{CANCEL_TIMER, LIST_TIMERS, LIST_TRANSACTIONS};
use ogive_protocol::frame::Command;
use serde::{Deserialize, Deserializer};

use super::Admin;
use crate::client::HalfMessage;
use crate::routing::request;
use crate::{Error, Result, Verdict, time};

/// The most that a broker lists.
const MAX_LISTED: u32 = 10_000;

/// A delayed message that is not due yet.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Timer {
    /// The name of its broker.
    #[serde(skip)]
    pub broker: String,
    /// Its topic.
    pub topic: String,
    /// Its id.
    #[serde(rename = "uniqueId")]
    pub id: String,
    /// When it will be delivered.
    #[serde(rename = "dueMs", deserialize_with = "epoch_ms")]
    pub due_at: SystemTime,
    /// Its tag.
    pub tag: Option<String>,
    /// Its keys, separated by spaces.
    pub keys: Option<String>,
}

/// A transaction that has no verdict yet.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Undecided {
    /// The name of its broker.
    #[serde(skip)]
    pub broker: String,
    /// Its message's topic.
    pub topic: String,
    /// Its message's id.
    #[serde(rename = "uniqueId")]
    pub id: String,
    /// The group that is asked about it.
    pub producer_group: String,
    /// When it began.
    #[serde(rename = "storedMs", deserialize_with = "epoch_ms")]
    pub stored_at: SystemTime,
    /// How often the group has been asked.
    pub checks: u32,
    /// Whether the broker has stopped asking.
    pub given_up: bool,
    position: Position,
}

fn epoch_ms<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
    i64::deserialize(from).map(time::from_ms)
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(alias = "timers", alias = "transactions")]
    items: Vec<T>,
    #[serde(default, rename = "isCutShort")]
    is_cut_short: bool,
}

/// An empty topic stands for all.
fn list_request(code: i32, topic: Option<&str>, limit: u32) -> Command {
    request(code).field("topic", topic.unwrap_or_default()).field("maxNum", limit)
}

impl Admin {
    /// Notes each broker that has listed all that it can where more was asked for.
    /// `brokers` names the broker of each item.
    fn check_limit<'a>(&self, brokers: impl Iterator<Item = &'a String>, limit: u32) -> Result<()> {
        let mut counts = BTreeMap::<_, u32>::new();
        for broker in brokers {
            *counts.entry(broker).or_default() += 1;
        }
        for (broker, count) in counts {
            if count >= MAX_LISTED && count < limit {
                self.cut_short(broker, format!("it lists no more than {MAX_LISTED}"))?;
            }
        }
        Ok(())
    }

    /// The earliest `limit` timers, of one topic or of all.
    pub async fn timers(&self, topic: Option<&str>, limit: u32) -> Result<Vec<Timer>> {
        let question = list_request(LIST_TIMERS, topic, limit);
        let mut timers = Vec::new();
        for (broker, list) in self.gather_pages::<List<Timer>>(&question, &[reply::NO_TOPIC]).await? {
            if list.is_cut_short {
                self.cut_short(&broker, "it has more timers than it searches for one list".into())?;
            }
            timers.extend(list.items.into_iter().map(|timer| Timer { broker: broker.clone(), ..timer }));
        }

        self.check_limit(timers.iter().map(|timer| &timer.broker), limit)?;
        timers.sort_by_key(|timer| timer.due_at);
        timers.truncate(limit as usize);
        Ok(timers)
    }

    /// Discards a delayed message before it is due.
    pub async fn cancel_timer(&self, topic: &str, id: &str) -> Result<()> {
        let cancel = request(CANCEL_TIMER).field("topic", topic).field("msgId", id);
        let cancelled_on = self.ask_all(&cancel, &[reply::ILLEGAL_OPERATION, reply::NO_TOPIC]).await?;
        if cancelled_on.is_empty() {
            return Err(Error::NotFound(format!("topic {topic} has no timer {id}, or it has fired")));
        }
        Ok(())
    }

    /// Up to `limit` undecided transactions, of one topic or of all, oldest first.
    pub async fn transactions(&self, topic: Option<&str>, limit: u32) -> Result<Vec<Undecided>> {
        let mut undecided = self.undecided(&list_request(LIST_TRANSACTIONS, topic, limit)).await?;
        self.check_limit(undecided.iter().map(|one| &one.broker), limit)?;
        undecided.truncate(limit as usize);
        Ok(undecided)
    }

    /// The undecided transaction of a topic whose message has this id.
    pub async fn transaction(&self, topic: &str, id: &str) -> Result<Option<Undecided>> {
        // A broker of an earlier release ignores the id, and lists as many as it can.
        let question = list_request(LIST_TRANSACTIONS, Some(topic), u32::MAX).field("msgId", id);
        Ok(self.undecided(&question).await?.into_iter().find(|one| one.id == id))
    }

    /// The transactions that all brokers list, oldest first.
    async fn undecided(&self, question: &Command) -> Result<Vec<Undecided>> {
        let mut undecided = Vec::new();
        for (broker, list) in self.gather_pages::<List<Undecided>>(question, &[reply::NO_TOPIC]).await? {
            undecided.extend(list.items.into_iter().map(|one| Undecided { broker: broker.clone(), ..one }));
        }
        undecided.sort_by_key(|one| one.stored_at);
        Ok(undecided)
    }

    /// Gives a verdict in its producer's place. The first verdict wins.
    pub async fn decide(&self, transaction: &Undecided, verdict: Verdict) -> Result<()> {
        let Undecided { broker, topic, id, producer_group, position, .. } = transaction;
        let half = HalfMessage { topic, producer_group, id, position: *position, offset: Offset::ZERO };
        let master = self.master(broker).await?;
        self.call(&master, &half.end_request(verdict)).await?;
        Ok(())
    }
}
