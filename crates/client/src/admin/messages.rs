//! Finding stored messages.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::Command;
use ogive_protocol::id::OffsetId;
use ogive_protocol::name;

use super::Admin;
use crate::error::absent_on;
use crate::links::request;
use crate::{Received, Result, time};

/// Apache's brokers give no more for one question.
const MAX_FOUND: u32 = 64;

impl Admin {
    /// The message with this [offset id](Received::offset_id). Only brokers that the name server lists are asked,
    /// whatever address the id holds.
    pub async fn message_at(&self, offset_id: &str) -> Result<Option<Received>> {
        let Ok(OffsetId { store_host, position }) = offset_id.parse() else { return Ok(None) };
        // Apache answers with whatever lies at a position, so a broker that the id cannot be from is not asked.
        let mut brokers = self.masters().await?;
        brokers.retain(|broker| {
            broker.address.rsplit(':').next().and_then(|own| own.parse().ok()) == Some(store_host.port())
        });
        if let Some(index) = brokers.iter().position(|broker| broker.address.parse() == Ok(store_host)) {
            brokers = vec![brokers.swap_remove(index)];
        }
        // It also wants a topic, which it does not compare.
        let question = request(code::FIND_BY_POSITION).field("offset", position).field("topic", name::TEMPLATE_TOPIC);
        for broker in brokers {
            let reply = absent_on(&[reply::ERROR], self.call(&broker, &question).await)?;
            let message = reply.and_then(|reply| Received::decode_from(&broker.name, &reply.body).ok()?.next());
            if message.as_ref().is_some_and(|message| message.offset_id().eq_ignore_ascii_case(offset_id)) {
                return Ok(message);
            }
        }
        Ok(None)
    }

    /// The messages of a topic with this [id](Received::id), oldest first. There are several if a send was repeated.
    pub async fn messages_with_id(&self, topic: &str, id: &str) -> Result<Vec<Received>> {
        let question = by_key(topic, id, 0..=i64::MAX).field("_UNIQUE_KEY_QUERY", true).field("indexType", "U");
        let mut found = self.search(&question).await?;
        found.retain(|message| message.id() == id);
        Ok(found)
    }

    /// The messages of a topic with this key that were stored in a span of time, oldest first. Each broker gives at
    /// most 64.
    pub async fn messages_with_key(
        &self,
        topic: &str,
        key: &str,
        span: RangeInclusive<SystemTime>,
    ) -> Result<Vec<Received>> {
        let question =
            by_key(topic, key, time::to_ms(*span.start())..=time::to_ms(*span.end())).field("indexType", "K");
        let mut found = self.search(&question).await?;
        // Apache compares only hashes.
        found.retain(|message| message.keys().any(|own| own == key));
        Ok(found)
    }

    async fn search(&self, question: &Command) -> Result<Vec<Received>> {
        let mut found = Vec::new();
        for (broker, reply) in self.ask_all(question, &[reply::NOT_FOUND, reply::NO_TOPIC]).await? {
            found.extend(Received::decode_from(&broker.name, &reply.body)?);
        }
        found.sort_by_key(|message| (message.stored_at(), message.position));
        Ok(found)
    }
}

fn by_key(topic: &str, key: &str, span_ms: RangeInclusive<i64>) -> Command {
    let question = request(code::FIND_BY_KEY).field("topic", topic).field("key", key).field("maxNum", MAX_FOUND);
    question.field("beginTimestamp", span_ms.start()).field("endTimestamp", span_ms.end())
}
