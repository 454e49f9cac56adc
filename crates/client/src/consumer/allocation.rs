//! How a group's members divide a topic's queues. Each works out its own share, so these must agree with Java's to
//! the last queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use md5::{Digest, Md5};

use crate::Queue;

type Strategy = dyn Fn(&str, &[String], &[Queue]) -> Vec<Queue> + Send + Sync;

/// A way to divide queues. Every member of a group must use the same one.
#[derive(Clone)]
pub struct Allocation(Arc<Strategy>);

/// The place of a member among all members, or of a queue among all queues.
#[derive(Clone, Copy)]
struct Place {
    index: usize,
    count: usize,
}

impl Allocation {
    /// `share` is given this member's id, every member's id, and one topic's queues, both sorted.
    pub fn custom(share: impl Fn(&str, &[String], &[Queue]) -> Vec<Queue> + Send + Sync + 'static) -> Self {
        Self(Arc::new(share))
    }

    /// A strategy that goes only by the places of members and queues in their sorted lists.
    fn by_index(takes: fn(Place, Place) -> bool) -> Self {
        Self::custom(move |me, members, queues| {
            let Some(index) = members.iter().position(|member| member == me) else { return Vec::new() };
            let member = Place { index, count: members.len() };
            let mut mine = Vec::new();
            for (index, queue) in queues.iter().enumerate() {
                if takes(member, Place { index, count: queues.len() }) {
                    mine.push(queue.clone());
                }
            }
            mine
        })
    }

    /// A run of queues for each member, the longer runs first. It is the default, and Java's
    /// `AllocateMessageQueueAveragely`.
    pub fn average() -> Self {
        Self::by_index(|member, queue| {
            let short_run = queue.count / member.count;
            let long_runs = queue.count % member.count;
            let start_of_run = |index: usize| index * short_run + index.min(long_runs);
            (start_of_run(member.index)..start_of_run(member.index + 1)).contains(&queue.index)
        })
    }

    /// Dealt out in turn, as by `AllocateMessageQueueAveragelyByCircle`.
    pub fn circle() -> Self {
        Self::by_index(|member, queue| queue.index % member.count == member.index)
    }

    /// Uneven, but few queues move when a member comes or goes, as with `AllocateMessageQueueConsistentHash`. Java's
    /// default is 10 `virtual_nodes`.
    pub fn consistent_hash(virtual_nodes: u16) -> Self {
        Self::custom(move |me, members, queues| {
            let ring = HashRing::new(members, virtual_nodes);
            queues.iter().filter(|queue| ring.owner(queue) == Some(me)).cloned().collect()
        })
    }

    /// These queues, whoever else is there, as with `AllocateMessageQueueByConfig`.
    pub fn fixed(mine: Vec<Queue>) -> Self {
        Self::custom(move |_, _, queues| queues.iter().filter(|queue| mine.contains(queue)).cloned().collect())
    }

    /// Only the queues of brokers named `ROOM@NAME` for these rooms, as with `AllocateMessageQueueByMachineRoom`.
    pub fn machine_rooms(rooms: Vec<String>) -> Self {
        // Each member takes a run of the same length, and the queues that are left over are dealt out.
        let runs_then_rest = Self::by_index(|member, queue| {
            let run = queue.count / member.count;
            let in_runs = run * member.count;
            let owner = if queue.index < in_runs { queue.index / run } else { queue.index - in_runs };
            owner == member.index
        });
        Self::custom(move |me, members, queues| {
            let is_in_rooms = |queue: &&Queue| room_of(queue).is_some_and(|room| rooms.iter().any(|own| own == room));
            let in_rooms: Vec<_> = queues.iter().filter(is_in_rooms).cloned().collect();
            runs_then_rest.share(me, members, &in_rooms)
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
            let mut queues_by_room = BTreeMap::<_, Vec<_>>::new();
            for queue in queues {
                queues_by_room.entry(room_of_queue(queue)).or_default().push(queue.clone());
            }

            let mut mine = Vec::new();
            for (room, queues) in queues_by_room {
                let near: Vec<_> = members.iter().filter(|member| room_of_member(member) == room).cloned().collect();
                let candidates = if near.is_empty() { members } else { &near };
                mine.extend(self.share(me, candidates, &queues));
            }
            mine
        })
    }

    /// The queues that `me` takes.
    pub fn share(&self, me: &str, members: &[String], queues: &[Queue]) -> Vec<Queue> {
        (self.0)(me, members, queues)
    }
}

/// The room in a broker's name of the form `ROOM@NAME`.
fn room_of(queue: &Queue) -> Option<&str> {
    let (room, name) = queue.broker_name.split_once('@')?;
    if name.is_empty() || name.contains('@') { None } else { Some(room) }
}

/// Members at points on a circle. A queue belongs to the member at or after its own point.
struct HashRing<'a> {
    members_by_point: BTreeMap<u32, &'a str>,
}

impl<'a> HashRing<'a> {
    fn new(members: &'a [String], virtual_nodes: u16) -> Self {
        let mut members_by_point = BTreeMap::new();
        for member in members {
            for node in 0..virtual_nodes {
                members_by_point.insert(point_of(&format!("{member}-{node}")), member.as_str());
            }
        }
        Self { members_by_point }
    }

    fn owner(&self, Queue { topic, broker_name, queue_id }: &Queue) -> Option<&'a str> {
        // Java hashes what its `MessageQueue.toString` gives.
        let point = point_of(&format!("MessageQueue [topic={topic}, brokerName={broker_name}, queueId={queue_id}]"));
        let (_, owner) = self.members_by_point.range(point..).chain(&self.members_by_point).next()?;
        Some(owner)
    }
}

fn point_of(text: &str) -> u32 {
    let [a, b, c, d, ..]: [u8; 16] = Md5::digest(text).into();
    u32::from_be_bytes([a, b, c, d])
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
