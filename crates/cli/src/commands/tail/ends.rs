//! Where `ogive tail --no-follow` ends, and what it could not read on the way there.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use ogive_client::admin::{Admin, Extent};
use ogive_client::{Consumer, Queue};

use crate::failure::Failure;

/// How often the brokers are asked whether they are still there, since a queue of a dead one never reaches its end.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// The queues that the routes offer for reading, and those of them that this consumer reads.
#[derive(Default)]
pub struct Assignment {
    all: BTreeSet<Queue>,
    mine: BTreeSet<Queue>,
}

impl Assignment {
    pub fn new(all: &[Queue], mine: &[Queue]) -> Self {
        Self { all: all.iter().cloned().collect(), mine: mine.iter().cloned().collect() }
    }
}

pub struct Ends<'a> {
    admin: &'a Admin,
    topic: &'a str,
    /// The queues that held messages at the start, and have not been read to where they ended then.
    unread: Vec<Extent>,
    /// The brokers that hold messages in queues which the routes did not offer in the end.
    unrouted: BTreeSet<String>,
    looked_at: Instant,
}

impl<'a> Ends<'a> {
    pub async fn new(admin: &'a Admin, topic: &'a str) -> Result<Self> {
        let mut unread = admin.extents(topic).await?;
        unread.retain(|extent| extent.first < extent.end);
        Ok(Self { admin, topic, unread, unrouted: BTreeSet::new(), looked_at: Instant::now() })
    }

    /// Gives up on the queues of brokers that have gone meanwhile. The `Admin` remembers them as missing.
    pub async fn look_for_missing(&mut self) -> Result<()> {
        if self.looked_at.elapsed() >= LOOK_EVERY {
            // Any call to all brokers shows which of them are away.
            self.admin.topic(self.topic).await?;
            let missing = self.admin.missing();
            self.unread.retain(|extent| missing.iter().all(|one| one.name != extent.queue.broker_name));
            self.looked_at = Instant::now();
        }
        Ok(())
    }

    /// Whether nothing is left that this consumer can read. Queues of the group's other members are theirs.
    pub fn are_reached(&mut self, consumer: &Consumer, assignment: &Assignment) -> bool {
        self.unread.retain(|extent| consumer.position(&extent.queue) < Some(extent.end));
        if self.unread.iter().any(|extent| assignment.mine.contains(&extent.queue)) {
            return false;
        }
        let unrouted = self.unread.iter().filter(|extent| !assignment.all.contains(&extent.queue));
        self.unrouted = unrouted.map(|extent| extent.queue.broker_name.clone()).collect();
        true
    }

    /// Fails if messages were left out because no route led to them.
    pub fn check(self) -> Result<()> {
        if self.unrouted.is_empty() {
            return Ok(());
        }
        let brokers = Vec::from_iter(self.unrouted).join(", ");
        let cause =
            format!("this leaves out messages on {brokers}, in queues that the routes do not offer for reading");
        let next = format!("see `ogive cluster show` and `ogive topic show {}`", self.topic);
        Err(Failure::unreachable(cause).next(next).into())
    }
}
