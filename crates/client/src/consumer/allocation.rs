//! How a group's members divide a topic's queues. Each works out its own share, so these must agree with Java's to
//! the last queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use md5::{Digest, Md5};

use crate::Queue;

type Share = dyn Fn(&str, &[String], &[Queue]) -> Vec<Queue> + Send + Sync;

/// A way to divide queues. Every member of a group must use the same one.
#[derive(Clone)]
pub struct Allocation(Arc<Share>);

impl Allocation {
    /// `share` is given this member's id, every member's id, and one topic's queues, both sorted.
    pub fn custom(share: impl Fn(&str, &[String], &[Queue]) -> Vec<Queue> + Send + Sync + 'static) -> Self {
        Self(Arc::new(share))
    }

    /// `takes` is given this member's index, the number of members, a queue's index and the number of queues.
    fn by_index(takes: fn(usize, usize, usize, usize) -> bool) -> Self {
        Self::custom(move |me, members, queues| {
            let me = members.iter().position(|member| member == me);
            let mine = |(index, _): &(usize, _)| me.is_some_and(|me| takes(me, members.len(), *index, queues.len()));
            queues.iter().enumerate().filter(mine).map(|(_, queue)| queue.clone()).collect()
        })
    }

    /// A run of queues for each member, the longer runs first. It is the default, and Java's
    /// `AllocateMessageQueueAveragely`.
    pub fn average() -> Self {
        Self::by_index(|me, members, queue, queues| {
            let start = |member: usize| member * (queues / members) + member.min(queues % members);
            (start(me)..start(me + 1)).contains(&queue)
        })
    }

    /// Dealt out in turn, as by `AllocateMessageQueueAveragelyByCircle`.
    pub fn circle() -> Self {
        Self::by_index(|me, members, queue, _| queue % members == me)
    }

    /// Uneven, but few queues move when a member comes or goes, as with `AllocateMessageQueueConsistentHash`. Java's
    /// default is 10 `virtual_nodes`.
    pub fn consistent_hash(virtual_nodes: u16) -> Self {
        fn hash(text: String) -> u32 {
            let [a, b, c, d, ..]: [u8; 16] = Md5::digest(text).into();
            u32::from_be_bytes([a, b, c, d])
        }
        Self::custom(move |me, members, queues| {
            let nodes =
                members.iter().flat_map(|id| (0..virtual_nodes).map(move |node| (hash(format!("{id}-{node}")), id)));
            let ring: BTreeMap<_, _> = nodes.collect();
            let mine = |Queue { topic, broker_name, queue_id }: &&Queue| {
                let point = hash(format!("MessageQueue [topic={topic}, brokerName={broker_name}, queueId={queue_id}]"));
                ring.range(point..).chain(&ring).next().is_some_and(|(_, owner)| *owner == me)
            };
            queues.iter().filter(mine).cloned().collect()
        })
    }

    /// These queues, whoever else is there, as with `AllocateMessageQueueByConfig`.
    pub fn fixed(mine: Vec<Queue>) -> Self {
        Self::custom(move |_, _, queues| queues.iter().filter(|queue| mine.contains(queue)).cloned().collect())
    }

    /// Only the queues of brokers named `ROOM@NAME` for these rooms, as with `AllocateMessageQueueByMachineRoom`.
    pub fn machine_rooms(rooms: Vec<String>) -> Self {
        let runs_then_rest = Self::by_index(|me, members, queue, queues| {
            let run = queues / members;
            me == queue.checked_sub(run * members).unwrap_or_else(|| queue / run)
        });
        Self::custom(move |me, members, queues| {
            let in_rooms = |queue: &&Queue| {
                let parts =
                    queue.broker_name.split_once('@').filter(|(_, name)| !name.is_empty() && !name.contains('@'));
                parts.is_some_and(|(room, _)| rooms.iter().any(|wanted| wanted == room))
            };
            runs_then_rest.share(me, members, &queues.iter().filter(in_rooms).cloned().collect::<Vec<_>>())
        })
    }

    /// Divides each room's queues in this way among the members in that room, or among all if it has none, as
    /// `AllocateMachineRoomNearby` does.
    pub fn nearby(
        self,
        room_of_queue: impl Fn(&Queue) -> String + Send + Sync + 'static,
        room_of_member: impl Fn(&str) -> String + Send + Sync + 'static,
    ) -> Self {
        Self::custom(move |me, members, queues| {
            let mut rooms = BTreeMap::<_, Vec<_>>::new();
            queues.iter().for_each(|queue| rooms.entry(room_of_queue(queue)).or_default().push(queue.clone()));
            let share = |(room, queues): (String, Vec<Queue>)| {
                let near: Vec<_> = members.iter().filter(|member| room_of_member(member) == room).cloned().collect();
                self.share(me, if near.is_empty() { members } else { &near }, &queues)
            };
            rooms.into_iter().flat_map(share).collect()
        })
    }

    /// The queues that `me` takes.
    pub fn share(&self, me: &str, members: &[String], queues: &[Queue]) -> Vec<Queue> {
        (self.0)(me, members, queues)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(allocation: &Allocation, members: usize, queues: i32) -> Vec<Vec<i32>> {
        let members: Vec<_> = (0..members).map(|member| format!("m{member}")).collect();
        let queue = |queue_id| Queue { broker_name: "east@a".into(), queue_id, topic: "T".into() };
        let queues: Vec<_> = (0..queues).map(queue).collect();
        members
            .iter()
            .map(|me| allocation.share(me, &members, &queues).iter().map(|queue| queue.queue_id).collect())
            .collect()
    }

    #[test]
    fn divides_as_java_does() {
        assert_eq!(shares(&Allocation::average(), 3, 8), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(shares(&Allocation::circle(), 3, 8), [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5]]);
        assert_eq!(
            shares(&Allocation::machine_rooms(vec!["east".into()]), 3, 8),
            [vec![0, 1, 6], vec![2, 3, 7], vec![4, 5]]
        );
        assert_eq!(shares(&Allocation::machine_rooms(vec!["west".into()]), 1, 8), [[0; 0]]);
    }

    #[test]
    fn every_queue_has_one_owner() {
        let nearby = Allocation::average().nearby(|queue| format!("m{}", queue.queue_id % 4), str::to_owned);
        let rooms = Allocation::machine_rooms(vec!["east".into()]);
        for allocation in [Allocation::average(), Allocation::circle(), Allocation::consistent_hash(10), rooms, nearby]
        {
            for (members, queues) in (1..8).flat_map(|members| (0..20).map(move |queues| (members, queues))) {
                let mut owned = shares(&allocation, members, queues).concat();
                owned.sort();
                assert_eq!(owned, Vec::from_iter(0..queues));
            }
        }
    }
}
