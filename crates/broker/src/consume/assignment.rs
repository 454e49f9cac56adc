//! Dividing a topic's queues for consumers that leave it to the shard. A member gets the share that it would work out
//! itself.

use ogive_model::Permission;

use crate::state::topics::MAX_QUEUES;

/// How queues are divided among members.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Allocation {
    /// Each gets queues that follow each other, and the first members get one more.
    Average,
    /// The queues are dealt out one by one.
    Circle,
}

/// One shard's part of a topic's route.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RoutedQueues {
    /// The shard's name.
    pub shard: String,
    /// How many queues consumers read there.
    pub read_queues: u32,
    /// Whether they may.
    pub permission: Permission,
}

/// A member's question for its queues.
#[derive(Debug, Clone, Copy)]
pub struct AssignmentRequest<'a> {
    /// The member's group.
    pub group: &'a str,
    /// The topic.
    pub topic: &'a str,
    /// The member's id.
    pub client_id: &'a str,
    /// It reads every queue.
    pub is_broadcasting: bool,
    /// How its group divides queues.
    pub allocation: Allocation,
    /// The topic's queues on all shards.
    pub route: &'a [RoutedQueues],
}

/// What a member is to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Assignment {
    /// It pulls these queues, each named by its shard and its number.
    Pull(Vec<(String, u32)>),
    /// It pops from all queues of these shards.
    Pop(Vec<String>),
}

fn readable<'a>(request: &AssignmentRequest<'a>) -> impl Iterator<Item = &'a RoutedQueues> {
    request.route.iter().filter(|queues| queues.permission.allows(Permission::READ))
}

pub(super) fn readable_shards(request: &AssignmentRequest<'_>) -> Vec<String> {
    readable(request).map(|queues| queues.shard.clone()).collect()
}

pub(super) fn readable_queues(request: &AssignmentRequest<'_>) -> Vec<(String, u32)> {
    let mut all = Vec::new();
    for queues in readable(request) {
        all.extend((0..queues.read_queues.min(MAX_QUEUES)).map(|queue| (queues.shard.clone(), queue)));
    }
    all
}

/// The asking member's queues, if it is among the `members`.
pub(super) fn share(request: &AssignmentRequest<'_>, members: &[String]) -> Vec<(String, u32)> {
    let Some(own) = members.iter().position(|id| id == request.client_id) else { return Vec::new() };
    let queues = readable_queues(request);
    let each = queues.len() / members.len();
    let with_one_more = queues.len() % members.len();
    let owner = |nth: usize| match request.allocation {
        Allocation::Circle => nth % members.len(),
        Allocation::Average if nth < with_one_more * (each + 1) => nth / (each + 1),
        Allocation::Average => (nth - with_one_more) / each,
    };
    queues.into_iter().enumerate().filter(|(nth, _)| owner(*nth) == own).map(|(_, queue)| queue).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(allocation: Allocation, read_queues: u32) -> [Vec<u32>; 3] {
        let route = [
            RoutedQueues { shard: "east".into(), read_queues, permission: Permission::READ_WRITE },
            RoutedQueues { shard: "west".into(), read_queues, permission: Permission::WRITE },
        ];
        let ids = ["a", "b", "c"];
        ids.map(|client_id| {
            let request = AssignmentRequest {
                group: "g",
                topic: "t",
                client_id,
                is_broadcasting: false,
                allocation,
                route: &route,
            };
            share(&request, &ids.map(String::from)).into_iter().map(|(_, queue)| queue).collect()
        })
    }

    #[test]
    fn each_readable_queue_goes_to_one_member() {
        assert_eq!(shares(Allocation::Average, 8), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(shares(Allocation::Average, 2), [vec![0], vec![1], vec![]]);
        assert_eq!(shares(Allocation::Circle, 5), [vec![0, 3], vec![1, 4], vec![2]]);
    }
}
