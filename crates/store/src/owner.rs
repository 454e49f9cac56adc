//! The seam between a store's owner and replication, so that neither depends on the other.

use std::pin::Pin;
use std::time::Duration;

use ogive_model::{Position, Term};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::replica::Edit;
use crate::store::Store;
use crate::write_fault::WriteFault;

/// The time by the clock that a log's leader stamps its frames with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogTime {
    /// Milliseconds since 1970.
    pub now_ms: i64,
    /// Where the log last says that this clock was set.
    pub last_jump: Option<Position>,
}

/// A store's owner, as replication sees it.
pub trait Replica: Send + Sync {
    /// Its store.
    fn store(&self) -> &Store;
    /// Changes the log and the state that follows from it. Waits for the disk. It can be repeated after an error that
    /// [is transient](Error::is_transient).
    fn edit(&self, edit: Edit) -> Result<(), Error>;
    /// Lets it decide writes while the log's last frame is of this term, or stops it.
    fn lead(&self, term: Option<Term>);
    /// Keeps writes waiting, or lets them go on. Returns whether none is under way.
    fn hold(&self, held: bool) -> bool;
    /// Whether writes are waiting to be decided.
    fn has_queued_writes(&self) -> bool;
    /// Why it cannot write, if it cannot. A call to the disk may take `patience`. Never blocks.
    fn write_fault(&self, patience: Duration) -> Option<WriteFault>;
    /// Tells it that a majority has the log up to `position`.
    fn commit(&self, position: Position);
    /// Asks for what is written to be flushed.
    fn flush_within(&self, wait: Duration);
    /// Has `moved` called whenever more of the log is written or flushed.
    fn observe_progress(&self, moved: Box<dyn Fn() + Send + Sync>);
    /// The time, if it leads. It does not wait for the disk.
    fn log_time(&self) -> Option<LogTime>;
    /// Tells it the leader's time, which it believes rather than its own clock. It does not wait for the disk.
    fn note_log_time(&self, time: LogTime);
    /// What it has accepted and cannot log, for the leader.
    fn report(&self) -> Option<Vec<u8>>;
    /// Tells it that the leader has logged this report.
    fn reported(&self, report: &[u8]);
    /// Logs another replica's report, and completes once that is committed.
    fn take_report<'a>(
        &'a self,
        report: &'a [u8],
    ) -> Pin<Box<dyn Future<Output = ogive_model::Result<()>> + Send + 'a>>;
}
