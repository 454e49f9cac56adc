//! A running server's configuration, as operators' tools see and change it.

use ogive_model::Result;

/// Implemented where the configuration is read.
pub trait Configuration: Send + Sync {
    /// Every key with the value that counts, a `key=value` on each line.
    fn shown(&self) -> String;

    /// Carries out all of these `key=value` lines, or none and says why. It may wait for the disk.
    fn change(&self, lines: &[u8]) -> Result<()>;
}
