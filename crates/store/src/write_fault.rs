//! Why a store takes no writes, in terms that probes show and that nodes tell each other.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, is_full};

/// What kind of thing keeps a store from being written. Nodes exchange it: add kinds at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// Only the reserve is left. Sends are refused, and all else is written.
    LowSpace,
    /// The disk has no space at all.
    Full,
    /// The disk does not answer, or does not keep up.
    Stalled,
    /// The disk has given an error.
    Failed,
}

/// What keeps a store from being written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteFault {
    /// For programs.
    pub kind: FaultKind,
    /// For people.
    pub reason: String,
}

impl WriteFault {
    /// The fault of a write that failed.
    pub fn of(error: &Error) -> Self {
        let kind = match error {
            Error::Behind => FaultKind::Stalled,
            Error::Io { cause, .. } if is_full(cause) => FaultKind::Full,
            _ => FaultKind::Failed,
        };
        Self { kind, reason: error.to_string() }
    }

    /// The fault of a write to `log_folder` that has not returned.
    pub fn stalled(log_folder: &Path, waited: Duration) -> Self {
        let folder = log_folder.display();
        let reason = format!("the disk of {folder} has not finished a write for {} s", waited.as_secs());
        Self { kind: FaultKind::Stalled, reason }
    }

    /// Whether nothing at all can be written.
    pub fn stops_all_writes(&self) -> bool {
        self.kind != FaultKind::LowSpace
    }
}
