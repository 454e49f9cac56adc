//! A topic and a consumer group that exist for one workload.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ogive_model::Offset;
use ogive_model::name::TEMPLATE_TOPIC;
use ogive_protocol::body::{ClusterInfo, GroupConfig, perm};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::clock;
use crate::connection::{Connection, STALL_LIMIT};

/// The producer and consumer group of every run. It is always the same, because Apache brings a deleted group back when
/// a pull that it still holds runs out.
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
    /// The name server that must be told of its end.
    namesrv_address: Option<String>,
}

impl Topic {
    pub fn create(name_servers: &str, queues: u32) -> Result<Self> {
        let master = find_master(name_servers)?;
        let run = clock::now_us();
        let name = format!("bench-{:08x}", run as u32);
        let mut admin = Connection::connect(&master.address)?;

        // From here on, a failure removes what has been created.
        let names = Names { run, topic: name.clone(), broker: master.shard, queues };
        let topic = Self { names, broker_address: master.address, namesrv_address: master.namesrv_address };
        admin.call(&creation(&name, queues)).context("cannot create a topic")?;
        let put_group = Command::new(request::PUT_GROUP).json(&GroupConfig::new(GROUP));
        admin.call(&put_group).context("cannot create a consumer group")?;
        Ok(topic)
    }

    /// A new connection to its broker.
    pub fn connect(&self) -> Result<Connection> {
        Connection::connect(&self.broker_address)
    }

    /// Each queue's end, once they add up to `expected` messages or have stopped moving.
    pub fn ends(&self, expected: u32) -> Result<Vec<Offset>> {
        let mut connection = self.connect()?;
        let mut highest_total = 0;
        let mut moved_at = Instant::now();
        loop {
            let mut ends = Vec::new();
            for queue in 0..self.names.queues {
                ends.push(self.end(&mut connection, queue)?);
            }

            let total = count_messages(&ends);
            if total > highest_total {
                highest_total = total;
                moved_at = Instant::now();
            }
            if total >= expected.into() || moved_at.elapsed() > STALL_LIMIT {
                return Ok(ends);
            }
            sleep(Duration::from_millis(20));
        }
    }

    fn end(&self, connection: &mut Connection, queue: u32) -> Result<Offset> {
        let request = Command::new(request::MAX_OFFSET).field("topic", &self.names.topic).field("queueId", queue);
        Ok(connection.call(&request)?.header.fields.required("offset")?)
    }

    fn remove(&self) -> Result<()> {
        let name = &self.names.topic;
        let mut broker = self.connect()?;
        broker.call(&Command::new(request::DELETE_TOPIC).field("topic", name))?;
        broker.call(&Command::new(request::DELETE_GROUP).field("groupName", GROUP).field("cleanOffset", true))?;
        if let Some(address) = &self.namesrv_address {
            Connection::connect(address)?.call(&Command::new(request::DELETE_ROUTE).field("topic", name))?;
        }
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

/// The request that creates a topic. In a joined cluster too, it lies only on the shard that is asked.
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

/// How many messages a topic's queues hold, all of which start at zero.
pub fn count_messages(ends: &[Offset]) -> u64 {
    ends.iter().map(|end| *end - Offset::ZERO).fold(0, u64::saturating_add)
}

struct Master {
    shard: String,
    address: String,
    /// The name server that knows it, unless that is a joined node's, whose routes follow from the catalog.
    namesrv_address: Option<String>,
}

/// The first master that any of the name servers knows.
fn find_master(name_servers: &str) -> Result<Master> {
    let mut last_error = anyhow!("no name server is given");
    for address in name_servers.split(';').map(str::trim).filter(|address| !address.is_empty()) {
        match first_master(address) {
            Ok(master) => return Ok(master),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn first_master(namesrv: &str) -> Result<Master> {
    const MASTER_ID: i64 = 0;
    let reply = Connection::connect(namesrv)?.call(&Command::new(request::CLUSTER_INFO))?;
    let is_joined = reply.header.fields.get("joined") == Some("true");
    for (shard, mut replicas) in json::from_slice::<ClusterInfo>(&reply.body)?.broker_addr_table {
        if let Some(address) = replicas.broker_addrs.remove(&MASTER_ID) {
            let namesrv_address = if is_joined { None } else { Some(namesrv.into()) };
            return Ok(Master { shard, address, namesrv_address });
        }
    }
    bail!("the name server at {namesrv} knows no master broker")
}
