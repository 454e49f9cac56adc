//! Tells one name server which topics a master has, and which it has no more.
//!
//! A deleted topic is registered without queues or permissions. Ogive's name server drops it then, and also drops
//! what a whole table leaves out. Apache's only ever merges, so there a route is deleted once no shard has queues in
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use ogive_model::message;
use ogive_protocol::body::{DataVersion, Registration, Route, TopicConfig, TopicTable, table_part};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_remoting::Peer;

use super::Shared;
use super::call::{NameServerError, call, look_up};
use crate::identity::{Advertised, MASTER_ID, RouteRole};

/// Name servers merge registrations, so a long table can go in parts that each fit a frame.
const TOPICS_A_REQUEST: usize = 10_000;
/// So many queues of a static topic take the room of another topic.
const STATIC_QUEUES_A_TOPIC: usize = 16;
/// The version of a registration without topics. No table has it, so the next one is not skipped.
const NO_VERSION: i64 = -1;

/// What a name server lists of this shard.
#[derive(Default)]
pub(super) struct Listed {
    /// The version of the table that it has.
    version: Option<i64>,
    /// It drops topics by itself.
    drops_topics: bool,
    /// Otherwise, the topics that it lists for this shard. They outlive a connection, as they may do there.
    topics: BTreeSet<String>,
}

impl Listed {
    /// For when the name server may have dropped the node.
    pub fn forget_version(&mut self) {
        self.version = None;
    }
}

/// Registers a node with one name server, in one role.
pub(super) struct TableSender<'a> {
    pub shared: &'a Shared,
    pub name_server: &'a Peer,
    pub role: RouteRole,
}

impl TableSender<'_> {
    pub async fn send_table(&self, version: i64, listed: &mut Listed) -> Result<(), NameServerError> {
        if self.role.broker_id != MASTER_ID {
            // Only a master's topics count.
            *listed = Listed { version: Some(version), ..Listed::default() };
            let answer = self.register_without_topics().await?;
            if let Some(master) = answer.header.fields.get("haServerAddr") {
                *self.shared.master_replication_address.lock() = Some(master.into());
            }
            return Ok(());
        }

        let topics: Vec<TopicConfig> = (self.shared.topics)().into_iter().map(TopicConfig::from).collect();
        if topics.len() < 2 {
            // Name servers refuse a single topic from a node that they do not know yet.
            self.register_without_topics().await?;
        }
        self.send_parts(&topics, version, listed).await?;
        if listed.drops_topics {
            listed.topics.clear();
        } else {
            self.withdraw_all_but(topics, version, listed).await?;
        }
        listed.version = Some(version);
        Ok(())
    }

    pub async fn send_topic(
        &self,
        version: i64,
        topic: TopicConfig,
        listed: &mut Listed,
    ) -> Result<(), NameServerError> {
        if self.role.broker_id == MASTER_ID {
            call(self.name_server, &self.registration(version, std::slice::from_ref(&topic))).await?;
            if !listed.drops_topics {
                self.track_topic(topic, listed).await?;
            }
        }
        listed.version = Some(version);
        Ok(())
    }

    async fn send_parts(
        &self,
        topics: &[TopicConfig],
        version: i64,
        listed: &mut Listed,
    ) -> Result<(), NameServerError> {
        let parts = split_into_parts(topics);
        for (index, part) in parts.iter().enumerate() {
            let is_last = index + 1 == parts.len();
            // Apache's name server skips a part that has the version of the part before.
            let made_up_version = NO_VERSION - 1 - index as i64;
            let part_version = if is_last || listed.version == Some(version) { version } else { made_up_version };
            let registration = self.registration(part_version, part);
            let registration = registration.field(table_part::IS_FIRST, index == 0).field(table_part::IS_LAST, is_last);
            let answer = call(self.name_server, &registration).await?;
            listed.drops_topics = answer.header.fields.get(table_part::DROPS_TOPICS).is_some();
        }
        Ok(())
    }

    /// For a name server that only merges: withdraws the topics that it lists and the shard does not have.
    async fn withdraw_all_but(
        &self,
        topics: Vec<TopicConfig>,
        version: i64,
        listed: &mut Listed,
    ) -> Result<(), NameServerError> {
        let present: BTreeSet<String> = topics.into_iter().map(|topic| topic.topic_name).collect();
        let deleted: Vec<String> = listed.topics.difference(&present).cloned().collect();
        listed.topics.extend(present);
        for name in deleted {
            // It would skip a second registration in a row of the same version.
            self.register_without_topics().await?;
            self.send_topic(version, TopicConfig::withdrawn(name), listed).await?;
        }
        Ok(())
    }

    /// For a name server that only merges: notes that it has been sent `topic`, and finishes a withdrawal.
    async fn track_topic(&self, topic: TopicConfig, listed: &mut Listed) -> Result<(), NameServerError> {
        if topic.queues_on(&self.shared.identity.shard).is_withdrawn() {
            self.delete_route_if_unused(&topic.topic_name).await?;
            listed.topics.remove(&topic.topic_name);
        } else {
            listed.topics.insert(topic.topic_name);
        }
        Ok(())
    }

    async fn delete_route_if_unused(&self, topic: &str) -> Result<(), NameServerError> {
        let question = Command::new(request::ROUTE).field("topic", topic);
        let Some(answer) = look_up(self.name_server, &question, reply::NO_TOPIC).await? else { return Ok(()) };
        let route: Route = json::from_slice(&answer.body)?;
        if route.queue_datas.iter().all(|queues| queues.is_withdrawn()) {
            call(self.name_server, &Command::new(request::DELETE_ROUTE).field("topic", topic)).await?;
        }
        Ok(())
    }

    async fn register_without_topics(&self) -> Result<Command, NameServerError> {
        call(self.name_server, &self.registration(NO_VERSION, &[])).await
    }

    fn registration(&self, version: i64, topics: &[TopicConfig]) -> Command {
        let data_version =
            DataVersion { counter: version, state_version: self.role.term.0 as i64, timestamp: self.shared.started_ms };
        let mut table = TopicTable { data_version, ..TopicTable::default() };
        for topic in topics {
            // Routes hold no attributes, and with them a part of the table might not fit a frame.
            let mut routed = TopicConfig { attributes: BTreeMap::new(), ..topic.clone() };
            if let Some(mapping) = routed.queue_mapping.take() {
                table.topic_queue_mapping_info_map.insert(topic.topic_name.clone(), *mapping);
            }
            table.topic_config_table.insert(topic.topic_name.clone(), routed);
        }
        let body = json::to_vec(&Registration { topic_config_serialize_wrapper: table, ..Registration::default() });

        let identity = &self.shared.identity;
        request_about(request::REGISTER_BROKER, self.shared, self.name_server, self.role)
            .field("compressed", false)
            .field("standbyRoute", identity.is_standby)
            .field("bodyCrc32", message::checksum(&body))
            .body(body)
    }
}

/// The request that takes a node out of a name server's routes.
pub(super) fn unregistration(shared: &Shared, name_server: &Peer, role: RouteRole) -> Command {
    request_about(request::UNREGISTER_BROKER, shared, name_server, role)
}

fn request_about(code: i32, shared: &Shared, name_server: &Peer, role: RouteRole) -> Command {
    let identity = &shared.identity;
    let address = Advertised { port: shared.port.load(Ordering::Relaxed), ..identity.address.clone() };
    Command::new(code)
        .field("clusterName", &identity.cluster)
        .field("brokerName", &identity.shard)
        .field("brokerId", role.broker_id)
        .field("brokerAddr", address.text(name_server.local_address().ip()))
        .field("haServerAddr", &identity.replication_address)
}

/// The parts in which a table is registered. An empty one has one too.
fn split_into_parts(topics: &[TopicConfig]) -> Vec<&[TopicConfig]> {
    let mut parts = Vec::new();
    let mut rest = topics;
    loop {
        let (part, later) = rest.split_at(first_part_length(rest));
        parts.push(part);
        if later.is_empty() {
            return parts;
        }
        rest = later;
    }
}

/// How many of `topics` it takes to fill a request.
fn first_part_length(topics: &[TopicConfig]) -> usize {
    let mut weight = 0;
    for (index, topic) in topics.iter().enumerate() {
        weight += match &topic.queue_mapping {
            Some(mapping) => 2 + mapping.curr_id_map.len() / STATIC_QUEUES_A_TOPIC,
            None => 1,
        };
        if weight >= TOPICS_A_REQUEST {
            return index + 1;
        }
    }
    topics.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_goes_in_full_parts_and_an_empty_one_in_one() {
        for (count, lengths) in [(0, vec![0]), (10_000, vec![10_000]), (20_001, vec![10_000, 10_000, 1])] {
            let topics = vec![TopicConfig::default(); count];
            let parts = split_into_parts(&topics);
            assert_eq!(parts.iter().map(|part| part.len()).collect::<Vec<_>>(), lengths);
        }
    }
}
