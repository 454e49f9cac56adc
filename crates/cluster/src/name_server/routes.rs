//! Which brokers are alive, and which topics each has. It does no I/O, and takes the time as an argument.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ogive_protocol::body::{BrokerData, ClusterInfo, DataVersion, QueueData, QueueMapping, Route, TopicConfig, perm};

use crate::Advertised;

/// Anyone who can connect can register, so the tables have an end.
const MAX_NODES: usize = 10_000;
const MAX_TOPICS: usize = 2_000_000;
/// Of a name or an address. Apache's longest topic has 255.
const MAX_TEXT_BYTES: usize = 512;
const MASTER: i64 = 0;
const STANDBY_SUFFIX: &str = ".standby";

/// Where a broker is reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Address {
    /// As it registered over this connection.
    Remote { text: String, replication: String, connection: u64, timeout: Duration },
    /// In this process.
    Local(Advertised),
}

#[derive(Debug)]
pub(super) struct Node {
    pub address: Address,
    pub version: DataVersion,
    pub heard_at: Instant,
    /// It passes sends on to its leader, and wants producers to know.
    pub stands_by: bool,
}

impl Node {
    pub fn is_at(&self, address: &str) -> bool {
        matches!(&self.address, Address::Remote { text, .. } if text == address)
    }
}

fn check_lengths(texts: &[&str]) -> Result<(), String> {
    match texts.iter().find(|text| text.len() > MAX_TEXT_BYTES) {
        Some(long) => Err(format!("a name or an address has at most {MAX_TEXT_BYTES} bytes, not {}", long.len())),
        None => Ok(()),
    }
}

fn check_mapping(mapping: &QueueMapping) -> Result<(), String> {
    check_lengths(&[&mapping.topic, &mapping.scope, &mapping.bname])?;
    if mapping.curr_id_map.len() > QueueMapping::MAX_QUEUES {
        return Err(format!("a broker group has at most {} queues of a static topic", QueueMapping::MAX_QUEUES));
    }
    Ok(())
}

/// A master and its slaves.
#[derive(Default)]
struct Group {
    cluster: String,
    /// An operator is draining it.
    wiped: bool,
    nodes: BTreeMap<i64, Node>,
    /// How many whole tables its masters have begun to register.
    tables: u64,
    /// Its topics, each with what `tables` was when it was last registered.
    topics: HashMap<String, u64>,
}

#[derive(Default)]
pub(super) struct Routes {
    groups: BTreeMap<String, Group>,
    topics: Queues,
}

/// By topic, then by broker group.
type Queues = HashMap<String, BTreeMap<String, Listing>>;

/// What one broker group has of a topic.
struct Listing {
    queues: QueueData,
    /// Only of a static topic.
    mapping: Option<Box<QueueMapping>>,
}

/// Takes one broker group out of a topic's route.
fn unlist(topics: &mut Queues, topic: &str, name: &str) {
    let Some(queues) = topics.get_mut(topic) else { return };
    queues.remove(name);
    if queues.is_empty() {
        topics.remove(topic);
    }
}

impl Routes {
    /// Whether this broker has registered.
    pub fn knows(&self, name: &str, address: &str) -> bool {
        self.groups.get(name).is_some_and(|group| group.nodes.values().any(|node| node.is_at(address)))
    }

    /// Adds or refreshes a broker, and returns whether it is new. It loses any other id that it had.
    pub fn register(&mut self, cluster: &str, name: &str, id: i64, node: Node) -> Result<bool, String> {
        if let Address::Remote { text, replication, .. } = &node.address {
            check_lengths(&[cluster, name, text, replication])?;
        }
        if !self.groups.get(name).is_some_and(|group| group.nodes.contains_key(&id))
            && self.nodes().count() >= MAX_NODES
        {
            return Err(format!("a name server holds at most {MAX_NODES} brokers"));
        }
        let group = self.groups.entry(name.into()).or_default();
        let text = if let Address::Remote { text, .. } = &node.address { text.as_str() } else { "" };
        match group.nodes.get(&id) {
            Some(Node { address: Address::Local(_), .. }) if !text.is_empty() => {
                return Err(format!("the broker beside this name server is {name} {id}: choose another brokerName"));
            }
            // A deposed master may still be registering.
            Some(other) if !other.is_at(text) && other.version.state_version > node.version.state_version => {
                return Err(format!("a later leader is {name} {id}"));
            }
            _ => {}
        }
        let is_new = group.nodes.get(&id).is_none_or(|known| !text.is_empty() && !known.is_at(text));
        group.nodes.retain(|_, other| !other.is_at(text));
        group.wiped &= !(is_new && id == MASTER);
        group.cluster = cluster.into();
        group.nodes.insert(id, node);
        Ok(is_new)
    }

    /// Notes that a master begins to register all its topics.
    pub fn begin_table(&mut self, name: &str) {
        if let Some(group) = self.groups.get_mut(name) {
            group.tables += 1;
        }
    }

    /// Drops a group's topics that it has not registered since [`Routes::begin_table`].
    pub fn end_table(&mut self, name: &str) {
        let Some(Group { tables, topics, .. }) = self.groups.get_mut(name) else { return };
        for (topic, _) in topics.extract_if(|_, table| table != tables) {
            unlist(&mut self.topics, &topic, name);
        }
    }

    /// Merges a master's topics into the routes, and drops those that it withdraws.
    pub fn put_topics(&mut self, name: &str, topics: impl IntoIterator<Item = TopicConfig>) -> Result<(), String> {
        let Some(group) = self.groups.get_mut(name) else { return Err(format!("broker {name} has not registered")) };
        for topic in topics {
            check_lengths(&[&topic.topic_name])?;
            let queues = topic.queues_on(name);
            if queues.is_withdrawn() {
                group.topics.remove(&topic.topic_name);
                unlist(&mut self.topics, &topic.topic_name, name);
                continue;
            }
            if self.topics.len() >= MAX_TOPICS && !self.topics.contains_key(&topic.topic_name) {
                return Err(format!("a name server holds at most {MAX_TOPICS} topics"));
            }
            if let Some(mapping) = &topic.queue_mapping {
                check_mapping(mapping)?;
            }
            group.topics.insert(topic.topic_name.clone(), group.tables);
            let listing = Listing { queues, mapping: topic.queue_mapping };
            self.topics.entry(topic.topic_name).or_default().insert(name.into(), listing);
        }
        Ok(())
    }

    /// Removes a topic from the broker groups that `leaves` picks by name and cluster.
    pub fn remove_topic(&mut self, topic: &str, leaves: impl Fn(&str, &str) -> bool) {
        let names: Vec<String> = self.topics.get(topic).into_iter().flat_map(BTreeMap::keys).cloned().collect();
        for name in names {
            if let Some(group) = self.groups.get_mut(&name).filter(|group| leaves(&name, &group.cluster)) {
                group.topics.remove(topic);
                unlist(&mut self.topics, topic, &name);
            }
        }
    }

    /// Removes the brokers that `leaves` picks, and the topics of a group that has none left.
    pub fn remove_nodes(&mut self, why: &str, leaves: impl Fn(&str, &Node) -> bool) {
        for (name, group) in &mut self.groups {
            for (id, _) in group.nodes.extract_if(.., |_, node| leaves(name, node)) {
                tracing::info!("broker {} {id} has left the routes: {why}", name.escape_debug());
            }
        }
        for (name, group) in self.groups.extract_if(.., |_, group| group.nodes.is_empty()) {
            for topic in group.topics.keys() {
                unlist(&mut self.topics, topic, &name);
            }
        }
    }

    pub fn nodes(&mut self) -> impl Iterator<Item = &mut Node> {
        self.groups.values_mut().flat_map(|group| group.nodes.values_mut())
    }

    pub fn master(&self, name: &str) -> Option<&Address> {
        Some(&self.groups.get(name)?.nodes.get(&MASTER)?.address)
    }

    /// Hides or shows a group's write permission until it has a new master, and returns how many topics it has.
    pub fn set_writable(&mut self, name: &str, writable: bool) -> usize {
        let Some(group) = self.groups.get_mut(name) else { return 0 };
        group.wiped = !writable;
        group.topics.len()
    }

    /// A group's addresses, for a client that came through `local`.
    pub fn broker(&self, name: &str, local: IpAddr) -> Option<BrokerData> {
        let group = self.groups.get(name)?;
        let addresses = group.nodes.iter().map(|(id, node)| match &node.address {
            Address::Remote { text, .. } => (*id, text.clone()),
            Address::Local(advertised) => (*id, advertised.text(local)),
        });
        Some(BrokerData { broker_addrs: addresses.collect(), broker_name: name.into(), cluster: group.cluster.clone() })
    }

    pub fn route(&self, topic: &str, local: IpAddr) -> Option<Route> {
        let listings = self.topics.get(topic)?;
        let broker_datas = listings.keys().filter_map(|name| self.broker(name, local)).collect();
        let is_static = listings.values().any(|listing| listing.mapping.is_some());
        let queue_datas = listings.iter().map(|(name, Listing { queues, mapping })| {
            // Clients that know static topics would never read what others send to a plain copy of one.
            let is_plain_copy = is_static && mapping.is_none();
            let is_closed = is_plain_copy || self.groups.get(name).is_some_and(|group| group.wiped);
            QueueData { perm: if is_closed { queues.perm & !perm::WRITE } else { queues.perm }, ..queues.clone() }
        });
        let mappings = listings.iter().filter_map(|(name, listing)| Some((name.clone(), *listing.mapping.clone()?)));
        Some(Route {
            broker_datas,
            queue_datas: queue_datas.collect(),
            topic_queue_mapping_by_broker: mappings.collect(),
            ..Route::default()
        })
    }

    /// Lists each group that asks for it a second time, for writing only and with a follower as its master. The Java
    /// client retries a failed send under another broker name, but never at another address of the same name, and
    /// nothing makes it ask for routes early.
    pub fn add_standbys(&self, route: &mut Route) {
        for queues in route.queue_datas.clone().into_iter().filter(|queues| queues.perm & perm::WRITE != 0) {
            let broker_name = format!("{}{STANDBY_SUFFIX}", queues.broker_name);
            let Some(group) = self.groups.get(&queues.broker_name) else { continue };
            // With no follower it is the leader, so that selectors keep counting the same queues.
            let standby = group.nodes.values().rfind(|node| node.stands_by).map(|node| &node.address);
            if let Some(Address::Remote { text, .. }) = standby.filter(|_| !self.groups.contains_key(&broker_name)) {
                let (broker_addrs, cluster) = ([(MASTER, text.clone())].into(), group.cluster.clone());
                route.broker_datas.push(BrokerData { broker_addrs, broker_name: broker_name.clone(), cluster });
                route.queue_datas.push(QueueData { broker_name, perm: perm::WRITE, read_queue_nums: 0, ..queues });
            }
        }
    }

    pub fn cluster_info(&self, local: IpAddr) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for broker in self.groups.keys().filter_map(|name| self.broker(name, local)) {
            info.cluster_addr_table.entry(broker.cluster.clone()).or_default().insert(broker.broker_name.clone());
            info.broker_addr_table.insert(broker.broker_name.clone(), broker);
        }
        info
    }

    /// The topics of one cluster, or of all, in order.
    pub fn topic_names(&self, cluster: Option<&str>) -> Vec<String> {
        let inside =
            |name| cluster.is_none_or(|cluster| self.groups.get(name).is_some_and(|group| group.cluster == cluster));
        let topics = self.topics.iter().filter(|(_, queues)| queues.keys().any(inside));
        let mut names: Vec<String> = topics.map(|(topic, _)| topic.clone()).collect();
        names.sort_unstable();
        names
    }
}
