//! Finding stored messages.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use ogive_model::message::OffsetId;
use ogive_model::name;
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::Command;

use super::{Admin, Broker};
use crate::error::absent_on;
use crate::routing::request;
use crate::{Received, Result, time};

/// Apache's brokers give no more for one question.
const MAX_FOUND: u32 = 64;

impl Admin {
    /// The message with this [offset id](Received::offset_id). Only brokers that the name server lists are asked,
    /// whatever address the id holds.
    pub async fn message_at(&self, offset_id: &str) -> Result<Option<Received>> {
        let Ok(OffsetId { store_host, position }) = offset_id.parse() else { return Ok(None) };
        // Apache wants a topic, which it does not compare.
        let question = request(code::FIND_BY_POSITION).field("offset", position).field("topic", name::TEMPLATE_TOPIC);
        for broker in self.hosts_to_ask(store_host).await? {
            let Some(reply) = absent_on(&[reply::ERROR], self.call(&broker, &question).await)? else { continue };
            // What lies at that position on another broker may be no message at all, or another one.
            if let Ok(mut messages) = Received::decode_from(&broker.name, &reply.body)
                && let Some(message) = messages.next()
                && message.offset_id().eq_ignore_ascii_case(offset_id)
            {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// A shard of a joined cluster may have had any address, before it moved or was adopted.
    async fn hosts_to_ask(&self, store_host: SocketAddr) -> Result<Vec<Broker>> {
        let admin = self.surveyed().await?;
        let masters = admin.masters().await?;
        let joined = admin.joined_shards().await?;
        let mut hosts = possible_hosts(masters.clone(), store_host);
        for master in masters {
            if joined.contains(&master.name) && !hosts.contains(&master) {
                hosts.push(master);
            }
        }
        Ok(hosts)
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
        let span_ms = time::to_ms(*span.start())..=time::to_ms(*span.end());
        let question = by_key(topic, key, span_ms).field("indexType", "K");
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

/// The brokers that an offset id can be from. Apache answers with whatever lies at a position, so no other is asked.
fn possible_hosts(mut brokers: Vec<Broker>, store_host: SocketAddr) -> Vec<Broker> {
    if let Some(exact) = brokers.iter().find(|broker| broker.address.parse() == Ok(store_host)) {
        return vec![exact.clone()];
    }
    // A broker may be registered under a host's name, while its ids hold an address.
    brokers.retain(|broker| port_of(&broker.address) == Some(store_host.port()));
    brokers
}

fn port_of(address: &str) -> Option<u16> {
    address.rsplit(':').next()?.parse().ok()
}

fn by_key(topic: &str, key: &str, span_ms: RangeInclusive<i64>) -> Command {
    request(code::FIND_BY_KEY)
        .field("topic", topic)
        .field("key", key)
        .field("maxNum", MAX_FOUND)
        .field("beginTimestamp", span_ms.start())
        .field("endTimestamp", span_ms.end())
}
