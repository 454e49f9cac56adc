//! One Remoting connection: the task that reads and writes it, and the handles through which others use it.

mod peer;
mod received;
mod replies;
mod session;
mod task;

use std::time::Duration;

pub use self::peer::{CallError, Peer};
pub use self::replies::Replies;
pub use self::session::Session;
pub(crate) use self::task::run;

/// For connections that this process made. Their owners send something far more often.
pub(crate) const OUTGOING_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
