//! Dead letters, and purging a topic. Only Ogive has these requests: Apache gives [`Error::Unsupported`].

use std::collections::{BTreeMap, HashSet};
use std::time::SystemTime;

use ogive_model::name;
use ogive_protocol::body::DeadLetterQueues;
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::Command;

use super::{Admin, Broker, DeadLetterQueue};
use crate::routing::request;
use crate::{Error, Received, Result, time};

fn group_request(code: i32, group: &str) -> Result<Command> {
    name::check_group(group).map_err(Error::invalid)?;
    Ok(request(code).field("group", group))
}

/// Keeps a purge to the messages before `time`, if one is given.
fn only_before(purge: Command, time: Option<SystemTime>) -> Command {
    match time {
        Some(time) => purge.field("timestamp", time::to_ms(time)),
        None => purge,
    }
}

impl Admin {
    /// The groups that have dead letters, by the name of each broker.
    pub async fn dead_letter_queues(&self) -> Result<BTreeMap<String, Vec<DeadLetterQueue>>> {
        let mut brokers = BTreeMap::<_, Vec<_>>::new();
        for (broker, page) in self.gather_pages::<DeadLetterQueues>(&request(code::DEAD_LETTER_QUEUES), &[]).await? {
            brokers.entry(broker).or_default().extend(page.queues);
        }
        Ok(brokers)
    }

    /// The oldest `limit` of a group's dead letters.
    pub async fn dead_letters(&self, group: &str, limit: u32) -> Result<Vec<Received>> {
        let question = group_request(code::LIST_DEAD_LETTERS, group)?;
        let mut letters = Vec::new();
        // Asking for none shows which brokers have the group.
        for (broker, _) in self.ask_about_group(&question.clone().field("maxNum", 0), group).await? {
            letters.extend(self.dead_letters_on(&broker, &question, limit).await?);
        }

        // Pages overlap where a letter was lost to damage.
        let mut seen = HashSet::new();
        letters.retain(|letter| seen.insert((letter.queue().broker_name.clone(), letter.position)));
        letters.sort_by_key(Received::stored_at);
        letters.truncate(limit as usize);
        Ok(letters)
    }

    async fn dead_letters_on(&self, broker: &Broker, question: &Command, limit: u32) -> Result<Vec<Received>> {
        let mut letters = Vec::new();
        while letters.len() < limit as usize {
            let read = letters.len();
            let next_page = question.clone().field("skip", read).field("maxNum", limit as usize - read);
            let reply = self.call(broker, &next_page).await?;
            letters.extend(Received::decode_from(&broker.name, &reply.body)?);
            if letters.len() == read {
                break;
            }
        }
        Ok(letters)
    }

    /// Has the brokers give a group its dead letters back, and no other group, and returns how many. They do it by
    /// themselves from then on. `limit` and `per_second` count for each broker.
    pub async fn redrive(&self, group: &str, limit: Option<u64>, per_second: Option<u32>) -> Result<u64> {
        let mut start = group_request(code::REDRIVE, group)?;
        if let Some(limit) = limit {
            start = start.field("maxNum", limit);
        }
        if let Some(rate) = per_second {
            start = start.field("perSecond", rate);
        }
        total_count(self.ask_about_group(&start, group).await?)
    }

    /// Ends a redrive, and returns how many letters it had yet to give back.
    pub async fn stop_redrive(&self, group: &str) -> Result<u64> {
        let stop = group_request(code::STOP_REDRIVE, group)?;
        total_count(self.ask_about_group(&stop, group).await?)
    }

    /// Drops a group's dead letters, or those that died before a time, and returns how many.
    pub async fn purge_dead_letters(&self, group: &str, died_before: Option<SystemTime>) -> Result<u64> {
        let purge = only_before(group_request(code::PURGE_DEAD_LETTERS, group)?, died_before);
        total_count(self.ask_about_group(&purge, group).await?)
    }

    /// Drops a topic's messages, or those stored before a time, and returns how many. Its settings and offsets stay.
    pub async fn purge_topic(&self, topic: &str, stored_before: Option<SystemTime>) -> Result<u64> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let purge = only_before(request(code::PURGE_TOPIC).field("topic", topic), stored_before);
        let replies = self.ask_all(&purge, &[reply::NO_TOPIC]).await?;
        if replies.is_empty() { Err(Error::no_topic(topic)) } else { total_count(replies) }
    }

    /// The replies of the brokers that have the group. It fails if none has.
    async fn ask_about_group(&self, request: &Command, group: &str) -> Result<Vec<(Broker, Command)>> {
        let replies = self.ask_all(request, &[reply::NO_GROUP]).await?;
        if replies.is_empty() { Err(Error::NoGroup(group.into())) } else { Ok(replies) }
    }
}

fn total_count(replies: Vec<(Broker, Command)>) -> Result<u64> {
    let mut total = 0_u64;
    for (_, reply) in replies {
        total = total.saturating_add(reply.header.fields.required("count")?);
    }
    Ok(total)
}
