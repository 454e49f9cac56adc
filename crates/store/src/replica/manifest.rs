//! The list of what one store copies from another. Nodes exchange it, so its encoding is fixed.

use std::path::PathBuf;

use bytes::Bytes;
use ogive_model::Malformed;
use serde::{Deserialize, Serialize};

use crate::disk::{File, Wait};
use crate::error::Error;
use crate::format::frame::{HEADER_BYTES, Tip};
use crate::index::Members;
use crate::log::Checkpoint;
use crate::segment::{FileName, Files};

/// A sealed segment or its index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedFile {
    pub(super) name: FileName,
    /// Its size in bytes.
    pub size: u64,
    /// A checksum of its first bytes, which differ when it has been thinned or rebuilt.
    version: u32,
}

impl SealedFile {
    pub(super) fn describe(files: &Files, name: FileName, file: &dyn File) -> Result<Self, Error> {
        let size = file.size().map_err(files.io_error(name))?;
        let mut first_bytes = [0; HEADER_BYTES];
        files.read_from(name, file, &mut first_bytes, 0, Wait::Yes)?;
        Ok(Self { name, size, version: crc32fast::hash(&first_bytes) })
    }

    /// Where its copy gathers. Replicas' files of one name, size and version hold the same bytes, so a copy can go on
    /// from another of them.
    pub(super) fn copy_path(&self, files: &Files, extension: &str) -> PathBuf {
        files.path(self.name).with_added_extension(format!("{}.{:08x}.{extension}", self.size, self.version))
    }
}

/// All that a store needs to go on from another's checkpoint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Where the checkpoint is.
    pub tip: Tip,
    /// The last members record before it.
    pub members: Option<Members>,
    /// The files before it.
    pub files: Vec<SealedFile>,
    pub(super) checkpoint: Bytes,
}

impl Manifest {
    pub(super) fn decode_checkpoint(&self) -> Result<Checkpoint, Malformed> {
        match Checkpoint::decode(&self.checkpoint)? {
            Some(checkpoint) if checkpoint.tip == self.tip => Ok(checkpoint),
            _ => Err(Malformed::new("it is damaged")),
        }
    }
}
