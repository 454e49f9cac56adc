//! Creating, changing, inspecting and deleting topics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use ogive_model::name;
use ogive_protocol::body::{GroupNames, QueueStatus, TopicStatus, TopicTable, table_part};
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::attribute::{EXPIRY, OWN};
use super::{Admin, Broker, Missing, TopicConfig, attribute_changes, by_name, existing};
use crate::routing::request;
use crate::{Error, Queue, Result, offset_or_zero, time};

/// How often the name server is asked whether it has heard of a new topic.
const ROUTE_POLL: Duration = Duration::from_millis(20);

/// What a queue holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The queue.
    pub queue: Queue,
    /// The offset of its oldest message.
    pub first: u64,
    /// The offset that its next message will have.
    pub end: u64,
    /// When its newest message was stored.
    pub last_stored_at: Option<SystemTime>,
}

impl Extent {
    fn new(queue: Queue, status: &QueueStatus) -> Self {
        let last_stored_at = match status.last_update_timestamp {
            ms @ 1.. => Some(time::from_ms(ms)),
            _ => None,
        };
        let first = offset_or_zero(status.min_offset).0;
        let end = offset_or_zero(status.max_offset).0;
        Self { queue, first, end, last_stored_at }
    }
}

impl Admin {
    /// Every topic, the brokers' own too, with its settings on each broker.
    pub async fn topics(&self) -> Result<BTreeMap<String, BTreeMap<String, TopicConfig>>> {
        let tables = self.gather_pages::<TopicTable>(&request(code::ALL_TOPICS), &[]).await?;
        Ok(by_name(tables.into_iter().map(|(broker, table)| (broker, table.topic_config_table))))
    }

    /// A topic's settings on each broker that has it.
    pub async fn topic(&self, topic: &str) -> Result<BTreeMap<String, TopicConfig>> {
        let configs = existing(self.topic_configs(topic).await?);
        if configs.is_empty() { Err(Error::no_topic(topic)) } else { Ok(configs) }
    }

    /// Each master that answers, with the topic's settings if it has it.
    async fn topic_configs(&self, topic: &str) -> Result<Vec<(Broker, Option<TopicConfig>)>> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let question = request(code::TOPIC_CONFIG).field("topic", topic);
        let mut configs = Vec::new();
        for (broker, reply) in self.ask_each(&question, &[reply::NO_TOPIC]).await? {
            let config = match reply {
                Some(reply) => Some(json::from_slice(&reply.body)?),
                None => None,
            };
            configs.push((broker, config));
        }
        Ok(configs)
    }

    /// The settings that a further copy of a topic should have, if any broker has it. Of several copies it is the one
    /// with every attribute that the others have, and it fails if they contradict each other or one is static.
    pub async fn topic_to_copy(&self, topic: &str) -> Result<Option<TopicConfig>> {
        to_copy(existing(self.topic_configs(topic).await?))
    }

    /// Creates a topic on each broker that lacks it, and returns their names. If another of these brokers has it, its
    /// settings are [copied](Admin::topic_to_copy), and `config` counts only otherwise.
    ///
    /// A [joined](Admin::is_joined) cluster chooses the shards, unless one is [named](Admin::on_broker). There a topic
    /// that exists is left as it is, since a further shard would move its keys.
    pub async fn create_topic(&self, config: &TopicConfig) -> Result<Vec<String>> {
        name::check_topic(&config.topic_name).map_err(Error::invalid)?;
        let admin = self.surveyed().await?;
        if admin.is_joined().await? {
            return admin.create_joined(config, None).await;
        }
        let configs = admin.topic_configs(&config.topic_name).await?;
        let lacking = lacking(&configs);
        let copy = if lacking.is_empty() { None } else { to_copy(existing(configs))? };
        self.create_on(lacking, copy.as_ref().unwrap_or(config)).await
    }

    /// Like [`Admin::create_topic`], with these settings whatever other brokers have.
    pub async fn create_topic_exactly(&self, config: &TopicConfig) -> Result<Vec<String>> {
        name::check_topic(&config.topic_name).map_err(Error::invalid)?;
        let admin = self.surveyed().await?;
        if admin.is_joined().await? {
            return admin.create_joined(config, None).await;
        }
        let configs = admin.topic_configs(&config.topic_name).await?;
        self.create_on(lacking(&configs), config).await
    }

    /// Like [`Admin::create_topic`], on this many shards of a joined cluster.
    pub async fn create_topic_on_shards(&self, config: &TopicConfig, shards: usize) -> Result<Vec<String>> {
        let admin = self.surveyed().await?;
        admin.check_width_can_be_chosen().await?;
        admin.create_joined(config, Some(shards)).await
    }

    async fn check_width_can_be_chosen(&self) -> Result<()> {
        if !self.is_joined().await? {
            return Err(Error::invalid("only a cluster whose nodes were started with --join takes a number of shards"));
        }
        if let Some(broker) = &self.broker {
            return Err(Error::invalid(format!("give either a number of shards or the one shard {broker}")));
        }
        Ok(())
    }

    async fn create_joined(&self, config: &TopicConfig, width: Option<usize>) -> Result<Vec<String>> {
        let everywhere = self.clone().on_every_broker().partial();
        if !existing(everywhere.topic_configs(&config.topic_name).await?).is_empty() {
            return Ok(Vec::new());
        }
        // The request would overwrite the settings of a topic that lies only on shards that are away.
        let missing = everywhere.missing();
        if !missing.is_empty() {
            return Err(Error::Partial { missing, reached: Vec::new() });
        }

        if self.broker.is_some() {
            return self.create_on(self.masters().await?, config).await;
        }
        let shards = self.put_joined(put_request(&BTreeMap::new(), config)?, width).await?;
        self.wait_for_route(&config.topic_name, &shards).await;
        Ok(shards)
    }

    /// Has a joined cluster carry out `put` on all of the topic's shards, and returns their names.
    async fn put_joined(&self, mut put: Command, width: Option<usize>) -> Result<Vec<String>> {
        if let Some(width) = width {
            put = put.field("shards", width as u64);
        }
        let reply = self.call_joined(&put).await?;
        Ok(reply.header.fields.text("shards")?.split(',').map(String::from).collect())
    }

    /// It waits a while for the name server to hear of them.
    async fn create_on(&self, brokers: Vec<Broker>, config: &TopicConfig) -> Result<Vec<String>> {
        let put = put_request(&BTreeMap::new(), config)?;
        let requests = brokers.into_iter().map(|broker| (broker, put.clone())).collect();
        let created = self.tell_each(requests).await?;
        self.wait_for_route(&config.topic_name, &created).await;
        Ok(created)
    }

    async fn wait_for_route(&self, topic: &str, shards: &[String]) {
        // The topic exists even if the routes are slow to show it.
        _ = tokio::time::timeout(self.routes().connections.timeout, self.until_routed(topic, shards)).await;
    }

    async fn until_routed(&self, topic: &str, shards: &[String]) {
        loop {
            if let Ok(route) = self.routes().fetch(topic).await
                && shards.iter().all(|name| route.shards.contains_key(name))
            {
                return;
            }
            tokio::time::sleep(ROUTE_POLL).await;
        }
    }

    /// Changes a topic's settings on each broker that has it, and returns their names. In a joined cluster the change
    /// holds for all of the topic's shards, whichever is [named](Admin::on_broker).
    pub async fn update_topic(&self, topic: &str, change: impl Fn(&mut TopicConfig)) -> Result<Vec<String>> {
        name::check_topic(topic).map_err(Error::invalid)?;
        self.surveyed().await?.change_topic(topic, None, change).await
    }

    /// Like [`Admin::update_topic`], and has a joined cluster add shards until the topic lies on this many. That moves
    /// its keys to other queues. Fewer shards than it has are refused.
    pub async fn widen_topic(
        &self,
        topic: &str,
        shards: usize,
        change: impl Fn(&mut TopicConfig),
    ) -> Result<Vec<String>> {
        let admin = self.surveyed().await?;
        admin.check_width_can_be_chosen().await?;
        let names = admin.change_topic(topic, Some(shards), change).await?;
        self.wait_for_route(topic, &names).await;
        Ok(names)
    }

    async fn change_topic(
        &self,
        topic: &str,
        width: Option<usize>,
        change: impl Fn(&mut TopicConfig),
    ) -> Result<Vec<String>> {
        let mut requests = Vec::new();
        for (broker, old) in self.topic_configs(topic).await? {
            let Some(old) = old else { continue };
            let mut new = old.clone();
            change(&mut new);
            requests.push((broker, put_request(&old.attributes, &new)?));
        }
        if requests.is_empty() {
            return Err(Error::no_topic(topic));
        }

        let joined = self.joined_shards().await?;
        let (on_joined, others): (Vec<_>, Vec<_>) =
            requests.into_iter().partition(|(broker, _)| joined.contains(&broker.name));
        let mut changed = match on_joined.into_iter().next() {
            Some((_, put)) => self.put_joined(put, width).await?,
            None if width.is_some() => {
                return Err(Error::invalid(format!("topic {topic} lies only on brokers outside the joined cluster")));
            }
            None => Vec::new(),
        };
        changed.extend(self.tell_each(others).await?);
        Ok(changed)
    }

    /// Deletes a topic with its messages and every group's offsets in it. One that does not exist is no error.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let deleted = self.ask_all(&request(code::DELETE_TOPIC).field("topic", topic), &[]).await;
        self.routes().forget(topic);
        let mut deleted = deleted?;

        // Ogive's brokers take it out of the routes by themselves.
        deleted.retain(|(_, reply)| reply.header.fields.get(table_part::DROPS_TOPICS).is_none());
        if deleted.is_empty() { Ok(()) } else { self.delete_routes(topic, deleted).await }
    }

    async fn delete_routes(&self, topic: &str, deleted: Vec<(Broker, Command)>) -> Result<()> {
        let mut missing = Vec::new();
        // A name server forgets a topic for a whole cluster. Brokers that still have it announce it again, within 30 s.
        let clusters: BTreeSet<_> = deleted.iter().map(|(broker, _)| &broker.cluster).collect();
        for cluster in clusters {
            let forget = request(code::DELETE_ROUTE).field("topic", topic).field("clusterName", cluster);
            for address in &self.routes().name_servers.addresses {
                if let Err(cause) = self.call_at(address, &forget).await {
                    missing.push(Missing::name_server(address, cause));
                }
            }
        }

        if self.broker.is_some() {
            // Writing the settings back makes them announce it at once. If that fails, it only takes longer.
            _ = self.clone().on_every_broker().partial().update_topic(topic, |_| {}).await;
        }
        self.leave_out(missing, deleted.into_iter().map(|(broker, _)| broker.name).collect())
    }

    /// What each of a topic's queues holds.
    pub async fn extents(&self, topic: &str) -> Result<Vec<Extent>> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let question = request(code::TOPIC_STATUS).field("topic", topic);
        let pages = self.gather_pages::<TopicStatus>(&question, &[reply::NO_TOPIC]).await?;
        if pages.is_empty() {
            return Err(Error::no_topic(topic));
        }
        let queues = pages.into_iter().flat_map(|(_, page)| page.offset_table.0);
        Ok(queues.map(|(queue, status)| Extent::new(queue, &status)).collect())
    }

    /// The groups that read a topic, or have an offset in it.
    pub async fn groups_of(&self, topic: &str) -> Result<BTreeSet<String>> {
        let brokers = self.gather::<GroupNames>(&request(code::TOPIC_GROUPS).field("topic", topic), &[]).await?;
        Ok(brokers.into_values().flat_map(|names| names.group_list).collect())
    }
}

fn lacking(configs: &[(Broker, Option<TopicConfig>)]) -> Vec<Broker> {
    configs.iter().filter(|(_, config)| config.is_none()).map(|(broker, _)| broker.clone()).collect()
}

fn to_copy(mut configs: BTreeMap<String, TopicConfig>) -> Result<Option<TopicConfig>> {
    for config in configs.values_mut() {
        if config.queue_mapping.is_some() {
            let topic = &config.topic_name;
            return Err(Error::Invalid(format!(
                "topic {topic} is static, so it cannot be copied: `mqadmin updateStaticTopic` adds queues on further brokers"
            )));
        }
        // A broker sets this by itself, when it gets its first message that expires.
        config.attributes.retain(|name, value| name != EXPIRY || value != OWN);
    }

    // The reversal makes the first broker win among equals.
    let Some((source, fullest)) = configs.iter().rev().max_by_key(|(_, config)| config.attributes.len()) else {
        return Ok(None);
    };
    for (broker, config) in &configs {
        for (name, value) in &config.attributes {
            if fullest.attributes.get(name) != Some(value) {
                let topic = &fullest.topic_name;
                return Err(Error::Invalid(format!(
                    "topic {topic} differs in {name} between {source} and {broker}, so it cannot be copied"
                )));
            }
        }
    }
    Ok(Some(fullest.clone()))
}

/// The request that gives a topic these settings, where it has the attributes `old`.
fn put_request(old: &BTreeMap<String, String>, config: &TopicConfig) -> Result<Command> {
    let mut changes = Vec::new();
    for (name, value) in attribute_changes(old, &config.attributes) {
        if name.contains([',', '=']) || value.contains([',', '=']) {
            return Err(Error::invalid("a topic's attribute may hold neither a comma nor an equals sign"));
        }
        changes.push(if value.is_empty() { name } else { format!("{name}={value}") });
    }

    Ok(request(code::PUT_TOPIC)
        .field("topic", &config.topic_name)
        .field("defaultTopic", name::TEMPLATE_TOPIC)
        .field("readQueueNums", config.read_queue_nums)
        .field("writeQueueNums", config.write_queue_nums)
        .field("perm", config.perm)
        .field("topicFilterType", &config.topic_filter_type)
        .field("topicSysFlag", config.topic_sys_flag)
        .field("order", config.order)
        .field("attributes", changes.join(",")))
}
