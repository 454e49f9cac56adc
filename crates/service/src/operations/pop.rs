//! What consumers do that take messages under leases, and telling a consumer which queues are its own.

use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{Allocation, Assignment, AssignmentRequest, Attempt, Pop, Popped, ReceiptHandle, RoutedQueues};
use ogive_model::{Result, ensure, name};
use ogive_node::ConsumeMode;

use super::route_of;
use crate::{Call, Operation};

/// Leases a group's next messages, and may wait for them.
#[derive(Debug, Clone)]
pub struct PopMessages(pub Pop);

impl Operation for PopMessages {
    type Reply = Popped;

    async fn run(self, call: &Call) -> Result<Popped> {
        let pops = call.shard().pops();
        if self.0.renew && call.is_from_follower() {
            pops.renew_leases_of(call.connection(), &self.0.group)?;
        }
        pops.pop(call.connection(), self.0, call.closing()).await
    }

    fn without_messages() -> Option<Popped> {
        Some(Popped::default())
    }

    fn takes_renewed_leases(&self) -> bool {
        self.0.renew
    }
}

/// The receipts of some messages that a group has popped from a topic.
#[derive(Debug, Clone)]
pub struct Receipts {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// One for each message.
    pub receipts: Vec<ReceiptHandle>,
}

/// Ends leases for good. It gives a result for each receipt, in their order, and all that can be acknowledged is.
#[derive(Debug, Clone)]
pub struct Acknowledge(pub Vec<Receipts>);

impl Acknowledge {
    pub(crate) fn groups(&self) -> Vec<&str> {
        self.0.iter().map(|receipts| receipts.group.as_str()).collect()
    }

    pub(crate) fn topics(&self) -> Vec<&str> {
        self.0.iter().map(|receipts| receipts.topic.as_str()).collect()
    }
}

impl Operation for Acknowledge {
    type Reply = Vec<Result<()>>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let mut writes = Vec::with_capacity(self.0.len());
        for Receipts { group, topic, receipts } in self.0 {
            writes.push(call.shard().pops().acknowledge(group, topic, receipts));
        }
        let mut results = Vec::new();
        for write in writes {
            results.extend(write.await?);
        }
        Ok(results)
    }
}

/// Has a popped message return after another time. It gives the receipt that replaces the old one.
#[derive(Debug, Clone)]
pub struct ChangeInvisibleTime {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The message's receipt.
    pub receipt: ReceiptHandle,
    /// How long from now it returns.
    pub invisible: Duration,
    /// Whether its return counts as a failure.
    pub counts_as_failure: bool,
}

impl Operation for ChangeInvisibleTime {
    type Reply = ReceiptHandle;

    async fn run(self, call: &Call) -> Result<ReceiptHandle> {
        let Self { group, topic, receipt, invisible, counts_as_failure } = self;
        let attempt = if counts_as_failure { Attempt::Counted } else { Attempt::NotCounted };
        call.shard().pops().change_invisible_time(group, topic, receipt, invisible, attempt).await
    }
}

/// Makes a popped message a dead letter.
#[derive(Debug, Clone)]
pub struct SendToDeadLetters {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The message's receipt.
    pub receipt: ReceiptHandle,
}

impl Operation for SendToDeadLetters {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.shard().pops().dead_letter(call.connection(), &self.group, &self.topic, self.receipt).await
    }
}

/// Tells the other members of a group to give up some lite topics.
#[derive(Debug, Clone)]
pub struct ClaimLiteTopics {
    /// The consumer group.
    pub group: String,
    /// The topic that holds them.
    pub topic: String,
    /// The lite topics.
    pub lite_topics: Vec<String>,
}

impl Operation for ClaimLiteTopics {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        for member in call.shard().members().consumers(&self.group) {
            let pops = member.consumer.is_some_and(|consumer| consumer.mode == ConsumeMode::Pop);
            if pops && !Arc::ptr_eq(&member.connection, call.connection()) {
                // One that cannot be told is on its way out of the group.
                _ = member.connection.channel().give_up_lite_topics(&self.group, &self.lite_topics);
            }
        }
        Ok(())
    }
}

/// Says whether the push consumers of a group pop a topic, or pull it.
#[derive(Debug, Clone)]
pub struct SetPopping {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// Whether they pop.
    pub pops: bool,
}

impl Operation for SetPopping {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        ensure!(!self.topic.starts_with(name::RETRY_PREFIX), Invalid, "a retry topic is always pulled");
        call.shard().pops().set_popping(self.group, self.topic, self.pops).await
    }
}

/// Divides a topic's queues for a member that leaves that to the broker.
#[derive(Debug, Clone)]
pub struct AssignQueues {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The member's id.
    pub client_id: String,
    /// Whether the member reads every queue.
    pub is_broadcasting: bool,
    /// How the queues are divided.
    pub allocation: Allocation,
}

impl Operation for AssignQueues {
    type Reply = Assignment;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let route = route_of(call.service(), &self.topic).await?;
        let route: Vec<_> = route
            .into_iter()
            .map(|queues| RoutedQueues {
                shard: queues.shard,
                read_queues: queues.read_queues,
                permission: queues.permission,
            })
            .collect();
        let request = AssignmentRequest {
            group: &self.group,
            topic: &self.topic,
            client_id: &self.client_id,
            is_broadcasting: self.is_broadcasting,
            allocation: self.allocation,
            route: &route,
        };
        call.shard().membership().assign(call.connection(), &request)
    }
}
