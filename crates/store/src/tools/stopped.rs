//! The commands on a store that no broker is running.

use std::path::Path;
use std::sync::Arc;

use ogive_model::Position;

use super::inventory::Inventory;
use super::{Findings, Piece, check, repair, walk};
use crate::disk::Disk;
use crate::error::Error;
use crate::format::record::Record;
use crate::options::Options;
use crate::segment::{FileName, Files};
use crate::state::State;

/// A store's folder, locked, that need not be fit to open.
pub struct StoppedStore {
    inventory: Inventory,
}

impl StoppedStore {
    /// Fails if a broker is using it, or if it is no store.
    pub fn open(disk: Arc<dyn Disk>, options: &Options) -> Result<Self, Error> {
        Ok(Self { inventory: Inventory::take(Files::new(disk, options))? })
    }

    /// Hands `each` all that lies at `from` or later, with the file that it is in, until it fails.
    pub fn dump<E: From<Error>>(
        &self,
        from: Position,
        mut each: impl FnMut(&Path, Piece<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let bases = &self.inventory.bases;
        let earlier_segments = bases.partition_point(|base| *base <= from).saturating_sub(1);
        for &base in bases.iter().skip(earlier_segments) {
            let path = self.inventory.files.path(FileName::Segment(base));
            let mut result = Ok(());
            let walked = walk::walk(&self.inventory, base, &mut |piece| {
                let position = match &piece {
                    Piece::Record(record, _) => record.position(),
                    Piece::Hole(hole) => hole.positions.end,
                };
                if position >= from && result.is_ok() {
                    result = each(&path, piece);
                }
            })?;
            result?;
            if walked.is_last {
                break;
            }
        }
        Ok(())
    }

    /// Reads every file. `state` must be new, and takes in all that is sound. `each` sees every sound message.
    pub fn check<S: State>(&self, state: &mut S, mut each: impl FnMut(&mut S, &Record<'_>)) -> Result<Findings, Error> {
        check::check(&self.inventory, state, &mut each)
    }

    /// Gives up what the check has named, after copying each damaged file into the folder `aside`. `state` is the
    /// snapshot of what the check has replayed.
    pub fn repair(self, findings: Findings, state: Vec<u8>, aside: &Path) -> Result<(), Error> {
        repair::repair(&self.inventory, findings, state, aside)
    }
}
