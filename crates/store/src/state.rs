//! The state that a store's owner keeps in the log.

use ogive_model::Malformed;

/// What the store's owner derives from [`RecordKind::State`](crate::RecordKind::State) records.
pub trait State {
    /// Becomes what [`State::snapshot`] saved.
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Malformed>;
    /// Takes in one record's payload.
    fn replay(&mut self, payload: &[u8]) -> Result<(), Malformed>;
    /// Saves all that was taken in.
    fn snapshot(&self) -> Vec<u8>;
}
