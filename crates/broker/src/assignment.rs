//! Dividing a topic's queues for consumers that leave it to the broker.

use ogive_protocol::body::{AssignmentRequest, MessageModel, Queue, QueueData, perm};

use crate::topic::MAX_QUEUES;
use crate::{Broker, Client, Result};

impl Broker {
    /// Which of a route's queues a member reads, and whether it pops them. Under POP every member gets every broker,
    /// as queue -1. Otherwise it gets its share, as it would work out itself.
    pub fn assign(
        &self,
        client: &Client,
        asked: &AssignmentRequest,
        route: &[QueueData],
    ) -> Result<(Vec<Queue>, bool)> {
        let AssignmentRequest { topic, consumer_group, client_id, message_model, strategy_name } = asked;
        let clustering = *message_model == MessageModel::Clustering;
        let pops = clustering && self.is_popping(consumer_group, topic);
        let queues = route.iter().filter(|queues| queues.perm & perm::READ != 0).flat_map(|queues| {
            let ids = if pops { -1..0 } else { 0..queues.read_queue_nums.min(MAX_QUEUES) as i32 };
            ids.map(|queue_id| Queue { broker_name: queues.broker_name.clone(), queue_id, topic: topic.clone() })
        });
        let queues: Vec<Queue> = queues.collect();
        if pops || !clustering {
            return Ok((queues, pops));
        }
        let members = self.member_ids(client, consumer_group)?;
        let (own, count) = (members.iter().position(|id| id == client_id), members.len().max(1));
        let (each, extra) = (queues.len() / count, queues.len() % count);
        let owner = |nth: usize| match strategy_name.as_str() {
            "AVG_BY_CIRCLE" => nth % count,
            _ if nth < extra * (each + 1) => nth / (each + 1),
            _ => (nth - extra) / each.max(1),
        };
        let share = queues.into_iter().enumerate().filter(|(nth, _)| Some(owner(*nth)) == own);
        Ok((share.map(|(_, queue)| queue).collect(), false))
    }
}
