//! The segments in which damage was met.

use std::collections::BTreeMap;

use ogive_model::Position;
use parking_lot::Mutex;

/// The start of each such segment, and the position up to which it has since been found sound.
#[derive(Default)]
pub(crate) struct Suspects(Mutex<BTreeMap<Position, Position>>);

impl Suspects {
    /// Adds a segment, unless it is suspect already.
    pub fn add(&self, base: Position) {
        self.0.lock().entry(base).or_insert(base);
    }

    pub fn remove(&self, base: Position) {
        self.0.lock().remove(&base);
    }

    pub fn bases(&self) -> Vec<Position> {
        self.0.lock().keys().copied().collect()
    }

    /// How far a segment is known to be sound, if it is suspect.
    pub fn sound_until(&self, base: Position) -> Option<Position> {
        self.0.lock().get(&base).copied()
    }

    pub fn set_sound_until(&self, base: Position, position: Position) {
        self.0.lock().insert(base, position);
    }
}
