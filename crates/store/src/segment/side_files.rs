//! Small files beside the log, for what belongs to one node and must not be replicated, such as its vote.

use std::sync::Arc;

use super::Files;
use crate::error::{Error, absent_is_none, io_error};
use crate::format::with_checksum;

/// Small checksummed files in the data folder. Every call waits for the disk.
pub struct SideFiles {
    files: Arc<Files>,
}

impl SideFiles {
    pub(crate) fn new(files: Arc<Files>) -> Self {
        Self { files }
    }

    /// Keeps a file durably, in place of any other of that name.
    pub fn save(&self, name: &str, bytes: Vec<u8>) -> Result<(), Error> {
        let bytes = with_checksum(bytes);
        self.files.replace(&self.files.folder.join(name), |file| file.write(&bytes, 0))
    }

    /// Removes a file durably, if it is there.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let path = self.files.folder.join(name);
        absent_is_none(self.files.disk.remove(&path)).map_err(io_error(&path))?;
        self.files.sync_folder(&self.files.folder)
    }

    /// What [`SideFiles::save`] was given, if anything. A damaged file is removed, and counts as lost.
    pub fn load(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        match self.files.load_checksummed(name) {
            Err(error @ Error::Damaged { .. }) => {
                tracing::warn!(%error, "a file beside the log counts as lost");
                let path = self.files.folder.join(name);
                self.files.disk.remove(&path).map_err(io_error(&path))?;
                Ok(None)
            }
            loaded => loaded,
        }
    }
}
