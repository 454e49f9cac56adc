//! The store's errors.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why the store could not do something.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Asked with [`Wait::No`](crate::Wait::No), and the disk would have been waited for.
    #[error("the data is not in memory")]
    WouldBlock,
    /// The operating system refused.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// A file does not hold what was written to it.
    #[error("{} is damaged at byte {at}: {cause}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// The place in that file.
        at: u64,
        /// What is wrong there.
        cause: String,
    },
    /// The folder cannot be used as it is.
    #[error("{}: {cause}", path.display())]
    Unusable {
        /// The folder or file.
        path: PathBuf,
        /// Why, and what to do.
        cause: String,
    },
    /// The segment was deleted or thinned while it was being read.
    #[error("the message has expired")]
    Expired,
    /// Closed segments are piling up. Writing can go on after [`Store::maintain`](crate::Store::maintain).
    #[error("the disk is not keeping up with the log")]
    Behind,
    /// A write or a sync failed, so what is on the disk is unknown.
    #[error("the store has stopped writing until it is restarted, after {0}")]
    Stopped(Box<Error>),
}

impl Error {
    /// Whether the same write can succeed once the disk has caught up, or has space again.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Behind => true,
            Self::Io { cause, .. } => is_full(cause),
            _ => false,
        }
    }

    #[cold]
    pub(crate) fn unusable(path: &Path, cause: impl ToString) -> Self {
        Self::Unusable { path: path.into(), cause: cause.to_string() }
    }
}

impl From<Error> for ogive_model::Error {
    fn from(error: Error) -> Self {
        ogive_model::ErrorKind::Failed.because(error)
    }
}

/// Names the file in an I/O error.
pub(crate) fn io_error(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| match cause.kind() {
        io::ErrorKind::WouldBlock => Error::WouldBlock,
        _ => Error::Io { path: path.into(), cause: cause.into() },
    }
}

/// Whether trying again can succeed once there is space.
pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// For a file that need not exist.
pub(crate) fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
