//! Replication from a fixed master. Each slave asks for the frames after its own, and each request confirms those
//! before. The master hands out only flushed frames, so that a slave is never ahead of it.

mod master;
mod slave;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::master::{Lag, Master, MasterSettings, SlaveStatus};
pub use self::slave::Slave;

/// The answer to [`Request::Follow`](crate::replication::Request::Follow).
#[derive(Serialize, Deserialize)]
enum FollowAnswer {
    /// Whole frames, or none if nothing came.
    Frames(Bytes),
    /// The next frame has been deleted.
    TooOld,
    /// The slave's log is not a beginning of the master's.
    Diverged,
}
