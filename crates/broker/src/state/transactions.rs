//! The half messages that wait for a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ogive_model::{Position, Result, TopicId, ensure};
use ogive_node::collections::HashMap;
use serde::{Deserialize, Serialize};

use super::change::Change;

/// Each takes about 200 bytes of memory. A producer group may hold as many as are still free, and so at most half:
/// however long it stays dead, it leaves the others as much room as it takes.
pub(crate) const MAX_UNDECIDED: usize = 1_000_000;
/// The time of the next check of one that has run out of checks.
pub(crate) const NEVER: i64 = i64::MAX;

/// What is known of a half message without reading it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HalfMessage {
    pub topic: TopicId,
    pub producer_group: Arc<str>,
    /// How often a producer has been asked about it.
    pub checks: u32,
    pub next_check_ms: i64,
}

impl HalfMessage {
    pub fn is_given_up(&self) -> bool {
        self.next_check_ms == NEVER
    }
}

#[derive(Default)]
pub(crate) struct TransactionTable {
    by_position: BTreeMap<Position, HalfMessage>,
    by_next_check: BTreeSet<(i64, Position)>,
    by_topic: BTreeSet<(TopicId, Position)>,
    /// How many each producer group has, if it has any.
    counts: HashMap<Arc<str>, usize>,
}

impl TransactionTable {
    pub fn get(&self, position: Position) -> Option<&HalfMessage> {
        self.by_position.get(&position)
    }

    pub fn len(&self) -> usize {
        self.by_position.len()
    }

    /// The oldest comes first.
    pub fn iter(&self) -> impl Iterator<Item = (Position, &HalfMessage)> {
        self.by_position.iter().map(|(position, half)| (*position, half))
    }

    pub fn within(&self, positions: Range<Position>) -> impl Iterator<Item = Position> {
        self.by_position.range(positions).map(|(position, _)| *position)
    }

    /// When the earliest check is due.
    pub fn next_check_ms(&self) -> i64 {
        self.by_next_check.first().map_or(NEVER, |(next_ms, _)| *next_ms)
    }

    /// Those whose check is due, the most overdue first.
    #[expect(clippy::indexing_slicing, reason = "both indexes hold the same positions")]
    pub fn due(&self, now_ms: i64) -> impl Iterator<Item = (Position, &HalfMessage)> {
        let due = self.by_next_check.range(..=(now_ms, Position::MAX));
        due.map(|(_, position)| (*position, &self.by_position[position]))
    }

    /// Refuses a further half message of a producer group that has its share.
    pub fn check_room(&self, group: &str) -> Result<()> {
        let own = self.counts.get(group).copied().unwrap_or(0);
        let free = MAX_UNDECIDED.saturating_sub(self.len());
        ensure!(
            own < free,
            Busy,
            "{own} transactions of producer group {group} are undecided, and it may have only as many as the broker \
             still has room for ({free})"
        );
        Ok(())
    }

    /// Volatile: puts a check off. A replay only looks again sooner.
    pub fn postpone_check(&mut self, position: Position, next_check_ms: i64) {
        if let Some(half) = self.by_position.get_mut(&position) {
            self.by_next_check.remove(&(half.next_check_ms, position));
            self.by_next_check.insert((next_check_ms, position));
            half.next_check_ms = next_check_ms;
        }
    }

    pub(super) fn put(&mut self, position: Position, half: HalfMessage) {
        self.remove(position);
        self.by_next_check.insert((half.next_check_ms, position));
        self.by_topic.insert((half.topic, position));
        *self.counts.entry(half.producer_group.clone()).or_default() += 1;
        self.by_position.insert(position, half);
    }

    pub(super) fn remove(&mut self, position: Position) {
        let Some(half) = self.by_position.remove(&position) else { return };
        self.by_next_check.remove(&(half.next_check_ms, position));
        self.by_topic.remove(&(half.topic, position));
        if let Some(count @ 2..) = self.counts.get_mut(&half.producer_group) {
            *count -= 1;
        } else {
            self.counts.remove(&half.producer_group);
        }
    }

    /// Follows a jump of the clock.
    pub(super) fn shift(&mut self, by_ms: i64) {
        for half in self.by_position.values_mut().filter(|half| !half.is_given_up()) {
            half.next_check_ms = half.next_check_ms.saturating_add(by_ms).min(NEVER - 1);
        }
        self.by_next_check = self.iter().map(|(position, half)| (half.next_check_ms, position)).collect();
    }

    pub(super) fn drop_topic(&mut self, id: TopicId) {
        while let Some(&(_, position)) = self.by_topic.range((id, Position::ZERO)..=(id, Position::MAX)).next() {
            self.remove(position);
        }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.iter().map(|(position, half)| Change::Undecided { position, half: half.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds half messages of a producer group until one is refused, and returns how many.
    fn fill(table: &mut TransactionTable, group: &str, topic: TopicId) -> usize {
        let half = HalfMessage { topic, producer_group: group.into(), checks: 0, next_check_ms: 0 };
        let before = table.len();
        while table.check_room(group).is_ok() {
            table.put(Position(table.len() as u64), half.clone());
        }
        table.len() - before
    }

    #[test]
    fn each_dead_group_leaves_as_much_room_as_it_takes() {
        let mut table = TransactionTable::default();
        assert_eq!(fill(&mut table, "first", TopicId(1)), 500_000);
        assert_eq!(fill(&mut table, "second", TopicId(2)), 250_000);
        assert_eq!(table.check_room("third"), Ok(()));
        table.drop_topic(TopicId(2));
        assert_eq!(table.counts.len(), 1);
        assert!(table.check_room("first").is_err());
        table.remove(Position::ZERO);
        assert_eq!(table.check_room("first"), Ok(()));
    }
}
