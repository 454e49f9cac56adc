//! The file that says how far the log was flushed.

use std::path::PathBuf;
use std::sync::Arc;

use ogive_model::Position;

use crate::disk::File;
use crate::error::{Error, io_error};
use crate::format::{with_checksum, without_checksum};
use crate::segment::Files;

/// It lags, and is never ahead. A replay takes a bad frame above it for a torn write, and one below it for damage.
pub(crate) struct FlushNote {
    path: PathBuf,
    file: Arc<dyn File>,
    position: Position,
}

impl FlushNote {
    pub const FILE_NAME: &str = "flushed";

    /// Opens the file, or creates one that promises nothing if it is lost.
    pub fn open(files: &Files) -> Result<Self, Error> {
        let path = files.folder.join(Self::FILE_NAME);
        if let Some(position) = Self::read(files)? {
            let file = files.disk.open(&path).map_err(io_error(&path))?;
            return Ok(Self { path, file, position });
        }

        if !files.segments()?.is_empty() {
            tracing::warn!(
                ?path,
                "the file flushed is missing or damaged: recent damage may be taken for a torn write"
            );
        }
        let file = files.disk.create(&path).map_err(io_error(&path))?;
        Ok(Self { path, file, position: Position::ZERO })
    }

    /// What the file says, unless it is lost.
    pub fn read(files: &Files) -> Result<Option<Position>, Error> {
        let bytes = files.load(&files.folder.join(Self::FILE_NAME))?;
        Ok(bytes.as_deref().and_then(Self::decode))
    }

    pub fn encode(position: Position) -> Vec<u8> {
        with_checksum(position.0.to_le_bytes().into())
    }

    fn decode(bytes: &[u8]) -> Option<Position> {
        let number = without_checksum(bytes)?.try_into().ok()?;
        Some(Position(u64::from_le_bytes(number)))
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn write(&mut self, position: Position) -> Result<(), Error> {
        if position != self.position {
            self.file.write(&Self::encode(position), 0).map_err(io_error(&self.path))?;
            self.position = position;
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync().map_err(io_error(&self.path))
    }
}
