//! Stopping the store for good, once what is on the disk is unknown.

use std::sync::OnceLock;

use crate::error::Error;

/// Remembers the first failure that stopped the store.
#[derive(Default)]
pub(crate) struct Health {
    failure: OnceLock<Error>,
}

impl Health {
    /// Fails once the store has stopped writing.
    pub fn check(&self) -> Result<(), Error> {
        match self.failure.get() {
            Some(cause) => Err(Error::Stopped(Box::new(cause.clone()))),
            None => Ok(()),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Stops the store, and returns the error that says so.
    pub fn stop(&self, cause: Error) -> Error {
        let is_first = self.failure.set(cause.clone()).is_ok();
        if is_first {
            tracing::error!(%cause, "the store has stopped writing until it is restarted");
        }
        Error::Stopped(Box::new(cause))
    }
}
