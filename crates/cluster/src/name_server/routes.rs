//! Which nodes are alive, and which topics each shard has. It does no I/O, and takes the time as an argument.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use ogive_model::StaticQueues;
use ogive_protocol::body::{BrokerData, ClusterInfo, DataVersion, QueueData, QueueMapping, Route, TopicConfig, perm};
use tokio::time::Instant;

use crate::identity::{Advertised, MASTER_ID};

/// Anyone who can connect can register, so the tables have an end.
const MAX_NODES: usize = 10_000;
const MAX_TOPICS: usize = 2_000_000;
/// Of a name or an address. Apache's longest topic has 255.
const MAX_TEXT_BYTES: usize = 512;
const STANDBY_SUFFIX: &str = ".standby";

/// Why a registration is refused.
#[derive(Debug, thiserror::Error)]
pub(super) enum RegisterError {
    #[error("a name or an address has at most {MAX_TEXT_BYTES} bytes, not {0}")]
    TextTooLong(usize),
    #[error("a broker group has at most {} queues of a static topic", StaticQueues::MAX_QUEUES)]
    TooManyStaticQueues,
    #[error("a name server holds at most {MAX_NODES} brokers")]
    TooManyNodes,
    #[error("a name server holds at most {MAX_TOPICS} topics")]
    TooManyTopics,
    #[error("the broker beside this name server is {shard} {broker_id}: choose another brokerName")]
    TakenLocally { shard: String, broker_id: i64 },
    #[error("a later leader is {shard} {broker_id}")]
    Deposed { shard: String, broker_id: i64 },
    #[error("a broker must register all its topics before it adds one")]
    TableMissing,
}

/// Where a node is reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Address {
    /// As it registered over this connection.
    Remote { text: String, replication: String, connection: u64, timeout: Duration },
    /// In this process.
    Local(Advertised),
}

#[derive(Debug)]
pub(super) struct RegisteredNode {
    pub address: Address,
    pub version: DataVersion,
    pub heard_at: Instant,
    /// It passes sends on to its leader, and wants producers to know.
    pub is_standby: bool,
}

impl RegisteredNode {
    /// The address that it has registered, unless it runs in this process.
    fn remote_address(&self) -> Option<&str> {
        match &self.address {
            Address::Remote { text, .. } => Some(text),
            Address::Local(_) => None,
        }
    }

    pub fn is_at(&self, address: &str) -> bool {
        self.remote_address() == Some(address)
    }

    pub fn is_on_connection(&self, number: u64) -> bool {
        matches!(self.address, Address::Remote { connection, .. } if connection == number)
    }

    pub fn is_local(&self) -> bool {
        self.remote_address().is_none()
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        matches!(self.address, Address::Remote { timeout, .. } if now.duration_since(self.heard_at) > timeout)
    }
}

/// A master and its slaves.
#[derive(Default)]
struct Shard {
    cluster: String,
    /// An operator is draining it, so routes show none of its queues as writable.
    is_drained: bool,
    /// By broker id.
    nodes: BTreeMap<i64, RegisteredNode>,
    /// How many whole tables its masters have begun to register.
    tables: u64,
    /// Its topics, each with what `tables` was when it was last registered.
    topics: HashMap<String, u64>,
}

/// What one shard has of a topic.
struct Listing {
    queues: QueueData,
    /// Only of a static topic.
    mapping: Option<Box<QueueMapping>>,
}

/// By topic, then by shard.
type Listings = HashMap<String, BTreeMap<String, Listing>>;

/// A topic is listed for a shard if and only if that shard is here and has it among its own.
#[derive(Default)]
pub(super) struct Routes {
    shards: BTreeMap<String, Shard>,
    topics: Listings,
}

impl Routes {
    /// Whether this node has registered.
    pub fn knows(&self, name: &str, address: &str) -> bool {
        self.shards.get(name).is_some_and(|shard| shard.nodes.values().any(|node| node.is_at(address)))
    }

    /// Adds or refreshes a node of the shard `name`, and returns whether it is new. It loses any other id that it had.
    pub fn register(
        &mut self,
        cluster: &str,
        name: &str,
        broker_id: i64,
        node: RegisteredNode,
    ) -> Result<bool, RegisterError> {
        if let Address::Remote { text, replication, .. } = &node.address {
            check_lengths(&[cluster, name, text, replication])?;
        }
        let is_new = self.check_place(name, broker_id, &node)?;

        let shard = self.shards.entry(name.into()).or_default();
        if let Some(address) = node.remote_address() {
            shard.nodes.retain(|_, other| !other.is_at(address));
        }
        if is_new && broker_id == MASTER_ID {
            shard.is_drained = false;
        }
        shard.cluster = cluster.into();
        shard.nodes.insert(broker_id, node);
        Ok(is_new)
    }

    /// Fails unless `node` may have this id. Returns whether it is new there.
    fn check_place(&self, name: &str, broker_id: i64, node: &RegisteredNode) -> Result<bool, RegisterError> {
        let Some(holder) = self.shards.get(name).and_then(|shard| shard.nodes.get(&broker_id)) else {
            let count: usize = self.shards.values().map(|shard| shard.nodes.len()).sum();
            return if count < MAX_NODES { Ok(true) } else { Err(RegisterError::TooManyNodes) };
        };
        if holder.remote_address() == node.remote_address() {
            return Ok(false);
        }
        if holder.remote_address().is_none() {
            return Err(RegisterError::TakenLocally { shard: name.into(), broker_id });
        }
        // A deposed master may still be registering.
        if node.remote_address().is_some() && holder.version.state_version > node.version.state_version {
            return Err(RegisterError::Deposed { shard: name.into(), broker_id });
        }
        Ok(true)
    }

    /// Notes that the master of a registered shard begins to register all its topics.
    pub fn begin_table(&mut self, name: &str) {
        registered(&mut self.shards, name).tables += 1;
    }

    /// Drops the topics that a registered shard has not named since [`Routes::begin_table`].
    pub fn end_table(&mut self, name: &str) {
        let Shard { tables, topics, .. } = registered(&mut self.shards, name);
        for (topic, _) in topics.extract_if(|_, table| table != tables) {
            unlist(&mut self.topics, &topic, name);
        }
    }

    /// Merges the topics of a registered shard into the routes, and drops those that it withdraws.
    pub fn put_topics(
        &mut self,
        name: &str,
        topics: impl IntoIterator<Item = TopicConfig>,
    ) -> Result<(), RegisterError> {
        let shard = registered(&mut self.shards, name);
        for topic in topics {
            check_lengths(&[&topic.topic_name])?;
            let queues = topic.queues_on(name);
            if queues.is_withdrawn() {
                shard.topics.remove(&topic.topic_name);
                unlist(&mut self.topics, &topic.topic_name, name);
                continue;
            }

            if self.topics.len() >= MAX_TOPICS && !self.topics.contains_key(&topic.topic_name) {
                return Err(RegisterError::TooManyTopics);
            }
            if let Some(mapping) = &topic.queue_mapping {
                check_mapping(mapping)?;
            }
            shard.topics.insert(topic.topic_name.clone(), shard.tables);
            let listing = Listing { queues, mapping: topic.queue_mapping };
            self.topics.entry(topic.topic_name).or_default().insert(name.into(), listing);
        }
        Ok(())
    }

    /// Removes a topic from the shards that `is_picked` picks by name and cluster.
    pub fn remove_topic(&mut self, topic: &str, is_picked: impl Fn(&str, &str) -> bool) {
        let Some(listings) = self.topics.get(topic) else { return };
        let names: Vec<String> = listings.keys().cloned().collect();
        for name in names {
            let shard = registered(&mut self.shards, &name);
            if is_picked(&name, &shard.cluster) {
                shard.topics.remove(topic);
                unlist(&mut self.topics, topic, &name);
            }
        }
    }

    /// Removes the nodes that `is_picked` picks, and the topics of a shard that has none left.
    pub fn remove_nodes(&mut self, reason: &str, is_picked: impl Fn(&str, &RegisteredNode) -> bool) {
        for (name, shard) in &mut self.shards {
            for (broker_id, _) in shard.nodes.extract_if(.., |_, node| is_picked(name, node)) {
                tracing::info!(shard = name, broker_id, reason, "a broker has left the routes");
            }
        }
        for (name, shard) in self.shards.extract_if(.., |_, shard| shard.nodes.is_empty()) {
            for topic in shard.topics.keys() {
                unlist(&mut self.topics, topic, &name);
            }
        }
    }

    /// Notes that the node at `address` is alive, and returns the version of its last registration.
    pub fn note_heartbeat(&mut self, address: &str, now: Instant) -> Option<DataVersion> {
        let mut nodes = self.shards.values_mut().flat_map(|shard| shard.nodes.values_mut());
        let node = nodes.find(|node| node.is_at(address))?;
        node.heard_at = now;
        Some(node.version.clone())
    }

    pub fn master(&self, name: &str) -> Option<&Address> {
        Some(&self.shards.get(name)?.nodes.get(&MASTER_ID)?.address)
    }

    /// Hides or shows a shard's write permission until it has a new master, and returns how many topics it has.
    pub fn set_drained(&mut self, name: &str, is_drained: bool) -> usize {
        let Some(shard) = self.shards.get_mut(name) else { return 0 };
        shard.is_drained = is_drained;
        shard.topics.len()
    }

    /// A shard's addresses, for a client that came through `local`.
    pub fn addresses(&self, name: &str, local: IpAddr) -> Option<BrokerData> {
        Some(self.shards.get(name)?.addresses(name, local))
    }

    pub fn route(&self, topic: &str, local: IpAddr) -> Option<Route> {
        let listings = self.topics.get(topic)?;
        let is_static = listings.values().any(|listing| listing.mapping.is_some());
        let mut route = Route::default();
        for (name, listing) in listings {
            let shard = self.listed(name);
            route.broker_datas.push(shard.addresses(name, local));

            let mut queues = listing.queues.clone();
            // Clients that know static topics would never read what others send to a plain copy of one.
            let is_plain_copy = is_static && listing.mapping.is_none();
            if is_plain_copy || shard.is_drained {
                queues.perm &= !perm::WRITE;
            }
            route.queue_datas.push(queues);

            if let Some(mapping) = &listing.mapping {
                route.topic_queue_mapping_by_broker.insert(name.clone(), (**mapping).clone());
            }
        }
        Some(route)
    }

    /// Lists each shard that asks for it a second time, for writing only and with a follower as its master. The Java
    /// client retries a failed send under another broker name, but never at another address of the same name, and
    /// nothing makes it ask for routes early.
    pub fn add_standbys(&self, route: &mut Route) {
        for queues in route.queue_datas.clone() {
            let shard = self.listed(&queues.broker_name);
            // With no follower it is the leader, so that selectors keep counting the same queues.
            let standby = shard.nodes.values().rfind(|node| node.is_standby);
            let Some(address) = standby.and_then(RegisteredNode::remote_address) else { continue };
            let broker_name = format!("{}{STANDBY_SUFFIX}", queues.broker_name);
            if queues.perm & perm::WRITE == 0 || self.shards.contains_key(&broker_name) {
                continue;
            }

            route.broker_datas.push(BrokerData {
                broker_addrs: [(MASTER_ID, address.to_owned())].into(),
                broker_name: broker_name.clone(),
                cluster: shard.cluster.clone(),
            });
            route.queue_datas.push(QueueData { broker_name, perm: perm::WRITE, read_queue_nums: 0, ..queues });
        }
    }

    pub fn cluster_info(&self, local: IpAddr) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for (name, shard) in &self.shards {
            info.cluster_addr_table.entry(shard.cluster.clone()).or_default().insert(name.clone());
            info.broker_addr_table.insert(name.clone(), shard.addresses(name, local));
        }
        info
    }

    /// The topics of one cluster, or of all, in order.
    pub fn topic_names(&self, cluster: Option<&str>) -> Vec<String> {
        let is_inside = |name: &String| cluster.is_none_or(|cluster| self.listed(name).cluster == cluster);
        let topics = self.topics.iter().filter(|(_, listings)| listings.keys().any(is_inside));
        let mut names: Vec<String> = topics.map(|(topic, _)| topic.clone()).collect();
        names.sort_unstable();
        names
    }

    #[expect(clippy::indexing_slicing, reason = "a shard's listings are removed with it")]
    fn listed(&self, name: &str) -> &Shard {
        &self.shards[name]
    }
}

impl Shard {
    fn addresses(&self, name: &str, local: IpAddr) -> BrokerData {
        let addresses = self.nodes.iter().map(|(broker_id, node)| match &node.address {
            Address::Remote { text, .. } => (*broker_id, text.clone()),
            Address::Local(advertised) => (*broker_id, advertised.text(local)),
        });
        BrokerData { broker_addrs: addresses.collect(), broker_name: name.into(), cluster: self.cluster.clone() }
    }
}

#[expect(clippy::expect_used, reason = "callers name a shard that is listed, or has registered under the same lock")]
fn registered<'a>(shards: &'a mut BTreeMap<String, Shard>, name: &str) -> &'a mut Shard {
    shards.get_mut(name).expect("the shard has registered")
}

/// Takes one shard out of a topic's route, if it is there.
fn unlist(topics: &mut Listings, topic: &str, shard: &str) {
    let Some(listings) = topics.get_mut(topic) else { return };
    listings.remove(shard);
    if listings.is_empty() {
        topics.remove(topic);
    }
}

fn check_lengths(texts: &[&str]) -> Result<(), RegisterError> {
    match texts.iter().find(|text| text.len() > MAX_TEXT_BYTES) {
        Some(long) => Err(RegisterError::TextTooLong(long.len())),
        None => Ok(()),
    }
}

fn check_mapping(mapping: &QueueMapping) -> Result<(), RegisterError> {
    check_lengths(&[&mapping.topic, &mapping.scope, &mapping.bname])?;
    if mapping.curr_id_map.len() > StaticQueues::MAX_QUEUES {
        return Err(RegisterError::TooManyStaticQueues);
    }
    Ok(())
}
