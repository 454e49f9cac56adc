//! Creating, changing, inspecting and deleting topics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use ogive_protocol::body::{GroupNames, TopicStatus, TopicTable};
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::name;

use super::{Admin, Broker, TopicConfig, attribute_changes, by_name, unsigned};
use crate::links::request;
use crate::{Error, Queue, Result, time};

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

impl Admin {
    /// Every topic, the brokers' own too, with its settings on each broker.
    pub async fn topics(&self) -> Result<BTreeMap<String, BTreeMap<String, TopicConfig>>> {
        let tables = self.gather::<TopicTable>(&request(code::ALL_TOPICS), &[]).await?;
        Ok(by_name(tables.into_iter().map(|(broker, table)| (broker, table.topic_config_table))))
    }

    /// A topic's settings on each broker that has it.
    pub async fn topic(&self, topic: &str) -> Result<BTreeMap<String, TopicConfig>> {
        let configs = self.topic_configs(topic).await?;
        if configs.is_empty() { Err(Error::no_topic(topic)) } else { Ok(configs) }
    }

    async fn topic_configs(&self, topic: &str) -> Result<BTreeMap<String, TopicConfig>> {
        name::check_topic(topic).map_err(Error::invalid)?;
        self.gather(&request(code::TOPIC_CONFIG).field("topic", topic), &[reply::NO_TOPIC]).await
    }

    /// Creates a topic on each broker that lacks it, and returns their names. It waits a while for the name server to
    /// hear of them.
    pub async fn create_topic(&self, config: &TopicConfig) -> Result<Vec<String>> {
        let (existing, mut created) = (self.topic_configs(&config.topic_name).await?, Vec::new());
        for broker in self.masters().await?.into_iter().filter(|broker| !existing.contains_key(&broker.name)) {
            self.put_topic(&broker, &BTreeMap::new(), config).await?;
            created.push(broker.name);
        }
        let routed = async {
            let known = |route: &crate::routes::Route| created.iter().all(|name| route.brokers.contains_key(name));
            while !self.routes().fetch(&config.topic_name).await.is_ok_and(|route| known(&route)) {
                tokio::time::sleep(ROUTE_POLL).await;
            }
        };
        _ = tokio::time::timeout(self.routes().links.timeout, routed).await;
        Ok(created)
    }

    /// Changes a topic's settings on each broker that has it, and returns their names.
    pub async fn update_topic(&self, topic: &str, change: impl Fn(&mut TopicConfig)) -> Result<Vec<String>> {
        let configs = self.topic(topic).await?;
        for (broker, old) in &configs {
            let mut new = old.clone();
            change(&mut new);
            self.put_topic(&self.master(broker).await?, &old.attributes, &new).await?;
        }
        Ok(configs.into_keys().collect())
    }

    async fn put_topic(&self, broker: &Broker, old: &BTreeMap<String, String>, config: &TopicConfig) -> Result<()> {
        let changes = attribute_changes(old, &config.attributes);
        if changes.iter().any(|(name, value)| name.contains([',', '=']) || value.contains([',', '='])) {
            return Err(Error::invalid("a topic's attribute may hold neither a comma nor an equals sign"));
        }
        let pair = |(name, value): (String, String)| if value.is_empty() { name } else { format!("{name}={value}") };
        let put = request(code::PUT_TOPIC)
            .field("topic", &config.topic_name)
            .field("defaultTopic", name::TEMPLATE_TOPIC)
            .field("readQueueNums", config.read_queue_nums)
            .field("writeQueueNums", config.write_queue_nums)
            .field("perm", config.perm)
            .field("topicFilterType", &config.topic_filter_type)
            .field("topicSysFlag", config.topic_sys_flag)
            .field("order", config.order)
            .field("attributes", changes.into_iter().map(pair).collect::<Vec<_>>().join(","));
        self.call(broker, &put).await.map(drop)
    }

    /// Deletes a topic with its messages and every group's offsets in it. One that does not exist is no error.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let deleted = self.ask_all(&request(code::DELETE_TOPIC).field("topic", topic), &[]).await?;
        // A name server forgets a topic for a whole cluster. Brokers that still have it announce it again, within 30 s.
        for cluster in deleted.iter().map(|(broker, _)| &broker.cluster).collect::<BTreeSet<_>>() {
            let forget = request(code::DELETE_ROUTE).field("topic", topic).field("clusterName", cluster);
            for server in &self.routes().name_servers {
                self.routes().links.call(server, &forget).await?;
            }
        }
        self.routes().forget(topic);
        if self.broker.is_some() {
            let rest = Self { broker: None, ..self.clone() };
            // Writing the settings back makes them announce it now.
            _ = rest.update_topic(topic, |_| {}).await;
        }
        Ok(())
    }

    /// What each of a topic's queues holds.
    pub async fn extents(&self, topic: &str) -> Result<Vec<Extent>> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let brokers =
            self.gather::<TopicStatus>(&request(code::TOPIC_STATUS).field("topic", topic), &[reply::NO_TOPIC]).await?;
        if brokers.is_empty() {
            return Err(Error::no_topic(topic));
        }
        let extents = brokers.into_values().flat_map(|status| status.offset_table.0).map(|(queue, status)| Extent {
            queue,
            first: unsigned(status.min_offset),
            end: unsigned(status.max_offset),
            last_stored_at: (status.last_update_timestamp > 0).then(|| time::from_ms(status.last_update_timestamp)),
        });
        Ok(extents.collect())
    }

    /// The groups that read a topic, or have an offset in it.
    pub async fn groups_of(&self, topic: &str) -> Result<BTreeSet<String>> {
        let brokers = self.gather::<GroupNames>(&request(code::TOPIC_GROUPS).field("topic", topic), &[]).await?;
        Ok(brokers.into_values().flat_map(|names| names.group_list).collect())
    }
}
