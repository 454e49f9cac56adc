//! What a store's folder has, or should have, as its names and its small files tell.

use ogive_model::Position;

use crate::error::Error;
use crate::log::{Checkpoint, FlushNote};
use crate::replica::refuse_during_install;
use crate::segment::Files;

/// The folder of a stopped store, which is locked while this lives.
pub(super) struct Inventory {
    pub files: Files,
    pub checkpoint: Option<Checkpoint>,
    /// What the flush note says, unless it is lost.
    pub flushed: Option<Position>,
    /// Where each segment starts that is there, or should be.
    pub bases: Vec<Position>,
    _folder_locks: Box<dyn Send + Sync>,
}

impl Inventory {
    pub fn take(files: Files) -> Result<Self, Error> {
        let mut bases = existing_segments(&files)?;
        let folder_locks = files.lock_folders()?;
        refuse_during_install(&files)?;

        let checkpoint = Checkpoint::read_newest(&files)?;
        if let Some(checkpoint) = &checkpoint {
            bases.extend(files.indexed_segments().into_iter().filter(|base| *base < checkpoint.tip.end));
            bases.push(checkpoint.tip.end);
        }
        bases.sort_unstable();
        bases.dedup();

        let flushed = FlushNote::read(&files)?;
        Ok(Self { files, checkpoint, flushed, bases, _folder_locks: folder_locks })
    }

    /// The position below which the checkpoint has the effect of every record.
    pub fn checkpointed(&self) -> Position {
        self.checkpoint.as_ref().map_or(Position::ZERO, |checkpoint| checkpoint.tip.end)
    }
}

/// Where each segment starts, in a folder that must hold a store.
pub(super) fn existing_segments(files: &Files) -> Result<Vec<Position>, Error> {
    let no_store = || Error::unusable(&files.log_folder, "there is no log of an Ogive broker here");
    if files.disk.list(&files.log_folder).is_err() {
        return Err(no_store());
    }
    let bases = files.segments()?;
    if bases.is_empty() && Checkpoint::paths(files).iter().all(|path| files.disk.open(path).is_err()) {
        return Err(no_store());
    }
    Ok(bases)
}
