//! A topic and a consumer group that exist for one workload.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ogive_protocol::body::{ClusterInfo, GroupConfig, perm};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_protocol::name::TEMPLATE_TOPIC;

use crate::clock;
use crate::link::{Link, PATIENCE};

/// The producer and consumer group of every run. One name, because Apache brings a deleted group back when a pull that
/// it still holds runs out.
pub const GROUP: &str = "ogive-bench";

/// What requests need to know of the topic.
#[derive(Debug, Clone)]
pub struct Names {
    /// The first half of every unique key: it differs from run to run.
    pub run: u64,
    pub topic: String,
    pub broker: String,
    pub queues: u32,
}

/// Removes the topic and its group when dropped.
pub struct Topic {
    pub names: Names,
    broker_address: String,
    namesrv_address: String,
}

impl Topic {
    pub fn create(name_servers: &str, queues: u32) -> Result<Self> {
        let mut found = Err(anyhow!("no name server is given"));
        for address in name_servers.split(';').map(str::trim).filter(|address| !address.is_empty()) {
            found = found.or_else(|_| first_master(address).map(|master| (address.to_owned(), master)));
        }
        let (namesrv_address, (broker, broker_address)) = found?;
        let run = clock::now_us();
        let name = format!("bench-{:08x}", run as u32);
        let mut admin = Link::connect(&broker_address)?;
        let names = Names { run, topic: name.clone(), broker, queues };
        let topic = Self { names, broker_address, namesrv_address };
        admin.call(&creation(&name, queues)).context("cannot create a topic")?;
        let put_group = Command::new(request::PUT_GROUP).json(&GroupConfig::new(GROUP));
        admin.call(&put_group).context("cannot create a consumer group")?;
        Ok(topic)
    }

    /// A new connection to its broker.
    pub fn connect(&self) -> Result<Link> {
        Link::connect(&self.broker_address)
    }

    /// Each queue's end, once they add up to `expected` messages or have stopped moving.
    pub fn ends(&self, expected: u32) -> Result<Vec<u64>> {
        let (mut link, mut most, mut moved) = (self.connect()?, 0, Instant::now());
        loop {
            let ends: Vec<u64> =
                (0..self.names.queues).map(|queue| self.end(&mut link, queue)).collect::<Result<_>>()?;
            let total = ends.iter().copied().fold(0, u64::saturating_add);
            if total > most {
                (most, moved) = (total, Instant::now());
            }
            if total >= expected.into() || moved.elapsed() > PATIENCE {
                return Ok(ends);
            }
            sleep(Duration::from_millis(20));
        }
    }

    fn end(&self, link: &mut Link, queue: u32) -> Result<u64> {
        let request = Command::new(request::MAX_OFFSET).field("topic", &self.names.topic).field("queueId", queue);
        Ok(link.call(&request)?.header.fields.required("offset")?)
    }

    fn remove(&self) -> Result<()> {
        let (name, mut broker) = (&self.names.topic, self.connect()?);
        broker.call(&Command::new(request::DELETE_TOPIC).field("topic", name))?;
        broker.call(&Command::new(request::DELETE_GROUP).field("groupName", GROUP).field("cleanOffset", true))?;
        Link::connect(&self.namesrv_address)?.call(&Command::new(request::DELETE_ROUTE).field("topic", name))?;
        Ok(())
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("the topic {} may be left behind: {error:#}", self.names.topic);
        }
    }
}

/// The request that creates a topic.
pub fn creation(name: &str, queues: u32) -> Command {
    Command::new(request::PUT_TOPIC)
        .field("topic", name)
        .field("defaultTopic", TEMPLATE_TOPIC)
        .field("readQueueNums", queues)
        .field("writeQueueNums", queues)
        .field("perm", perm::READ_WRITE)
        .field("topicFilterType", "SINGLE_TAG")
        .field("order", false)
}

/// A broker's name and address.
fn first_master(namesrv: &str) -> Result<(String, String)> {
    let reply = Link::connect(namesrv)?.call(&Command::new(request::CLUSTER_INFO))?;
    let mut brokers = json::from_slice::<ClusterInfo>(&reply.body)?.broker_addr_table.into_iter();
    let master = brokers.find_map(|(name, mut broker)| Some((name, broker.broker_addrs.remove(&0)?)));
    master.with_context(|| format!("the name server at {namesrv} knows no master broker"))
}
