//! The timers that came due while their record could not be read.

use std::collections::BTreeMap;
use std::ops::Range;

use ogive_model::Position;
use serde::{Deserialize, Serialize};

use super::change::Change;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct DamagedTimer {
    pub due_ms: i64,
    /// The size of its record.
    pub size: u32,
}

/// The timers by the positions of their records.
#[derive(Default)]
pub(crate) struct DamagedTimerTable(BTreeMap<Position, DamagedTimer>);

impl DamagedTimerTable {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, position: Position) -> bool {
        self.0.contains_key(&position)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Position, DamagedTimer)> {
        self.starting_at(Position::ZERO)
    }

    /// All of them: those from `first` on, and then those before it.
    pub fn starting_at(&self, first: Position) -> impl Iterator<Item = (Position, DamagedTimer)> {
        self.0.range(first..).chain(self.0.range(..first)).map(|(position, timer)| (*position, *timer))
    }

    pub fn within(&self, positions: Range<Position>) -> impl Iterator<Item = Position> {
        self.0.range(positions).map(|(position, _)| *position)
    }

    pub(super) fn set(&mut self, position: Position, timer: Option<DamagedTimer>) {
        match timer {
            Some(timer) => self.0.insert(position, timer),
            None => self.0.remove(&position),
        };
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.iter().map(|(position, timer)| Change::DamagedTimer { position, timer: Some(timer) })
    }
}
