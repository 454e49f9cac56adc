//! Checkpoints: all that a replay would have learnt by the start of a segment.
//!
//! Once the head of the log is deleted a checkpoint is primary data, so it is kept twice.

use std::path::PathBuf;

use ogive_model::{Malformed, Position};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::format::frame::Tip;
use crate::format::{FIRST_FORMAT, NEWEST_FORMAT, too_new, with_checksum, without_checksum};
use crate::index::IndexSnapshot;
use crate::segment::Files;

const MAGIC: [u8; 4] = *b"OGCP";

/// The default is the checkpoint of a log's very start.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// It stands before the rest. In every format a checkpoint starts with its magic and this, and ends with a
    /// checksum.
    #[serde(skip)]
    pub format: u16,
    pub tip: Tip,
    pub index: IndexSnapshot,
    /// The owner's snapshot, which follows the rest as it is.
    #[serde(skip)]
    pub state: Vec<u8>,
}

impl Checkpoint {
    pub const FILE_NAMES: [&str; 2] = ["checkpoint.0", "checkpoint.1"];

    pub fn paths(files: &Files) -> [PathBuf; 2] {
        Self::FILE_NAMES.map(|name| files.folder.join(name))
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_in(self.format.max(FIRST_FORMAT))
    }

    #[expect(clippy::expect_used, reason = "an empty checkpoint must never be written in place of a real one")]
    fn encode_in(&self, format: u16) -> Vec<u8> {
        assert!((FIRST_FORMAT..=NEWEST_FORMAT).contains(&format), "this Ogive cannot write format {format}");
        let mut bytes = postcard::to_stdvec(&(MAGIC, format, self)).expect("numbers and lists can be encoded");
        bytes.extend_from_slice(&self.state);
        with_checksum(bytes)
    }

    /// Gives nothing if the bytes are damaged, and fails if they are sound but not understood.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some(bytes) = without_checksum(bytes) else { return Ok(None) };
        let Ok(((MAGIC, format), rest)) = postcard::take_from_bytes::<([u8; 4], u16)>(bytes) else { return Ok(None) };
        if format > NEWEST_FORMAT {
            return Err(Malformed::new(too_new(format.into())));
        }
        match postcard::take_from_bytes::<Self>(rest) {
            Ok((checkpoint, state)) => Ok(Some(Self { format, state: state.into(), ..checkpoint })),
            Err(error) => Err(Malformed::new(format!("it is no checkpoint of format {format}: {error}"))),
        }
    }

    /// Writes both copies.
    pub fn save(&self, files: &Files) -> Result<(), Error> {
        // The format may have been raised while this waited for its commit.
        let bytes = self.encode_in(self.format.max(files.format()));
        for path in Self::paths(files) {
            files.replace(&path, |file| file.write(&bytes, 0))?;
        }
        Ok(())
    }

    /// The newest sound copy. Nothing is written.
    pub fn read_newest(files: &Files) -> Result<Option<Self>, Error> {
        Ok(Self::read_copies(files)?.into_iter().max_by_key(Self::recency))
    }

    /// The newest sound copy. The other is made equal to it.
    pub fn read_and_equalize(files: &Files) -> Result<Option<Self>, Error> {
        let copies = Self::read_copies(files)?;
        let agree = matches!(&copies[..], [first, second] if first.tip == second.tip && first.format == second.format);
        let Some(newest) = copies.into_iter().max_by_key(Self::recency) else { return Ok(None) };
        if !agree && let Err(error) = newest.save(files) {
            tracing::warn!(%error, "the checkpoint has no second copy");
        }
        Ok(Some(newest))
    }

    fn recency(&self) -> (Position, u16) {
        (self.tip.end, self.format)
    }

    /// The sound copies. One that the disk cannot read is an error only if there is no other.
    fn read_copies(files: &Files) -> Result<Vec<Self>, Error> {
        let mut copies = Vec::new();
        let mut read_error = None;
        for path in Self::paths(files) {
            let bytes = match files.load(&path) {
                Ok(Some(bytes)) => bytes,
                Ok(None) => continue,
                Err(error) => {
                    tracing::warn!(%error, "a checkpoint cannot be read");
                    read_error = Some(error);
                    continue;
                }
            };
            match Self::decode(&bytes).map_err(|cause| Error::unusable(&path, cause))? {
                Some(copy) => {
                    files.note_format(copy.format);
                    copies.push(copy);
                }
                None => tracing::warn!(?path, "a checkpoint is damaged, and is not used"),
            }
        }

        match read_error {
            Some(error) if copies.is_empty() => Err(error),
            _ => Ok(copies),
        }
    }
}
