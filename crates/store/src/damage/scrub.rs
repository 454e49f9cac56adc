//! Reading all that is stored, slowly, to find damage before a reader does.

use std::ops::Range;
use std::sync::Arc;

use ogive_model::Position;

use super::scan::{Damage, MIN_READ_BYTES, Scanned, scan};
use crate::disk::Wait;
use crate::error::Error;
use crate::log::{Checkpoint, Log};
use crate::segment::FileName;

/// How far a call of [`Scrubber::scrub`] has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ScrubProgress {
    /// Where to go on, or nothing once all has been read.
    pub next: Option<Position>,
    /// About how much was read.
    pub bytes: u64,
}

/// Finds damage in a running store.
pub struct Scrubber {
    log: Arc<Log>,
}

impl Scrubber {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self { log }
    }

    /// Verifies about `bytes` of what is committed, from a position that an earlier call gave, or zero. A damaged index
    /// or checkpoint is made again, and a damaged segment becomes suspect. Waits for the disk.
    pub fn scrub(&self, mut position: Position, bytes: u64) -> Result<ScrubProgress, Error> {
        let files = &self.log.files;
        let mut read = 0;
        while read < bytes {
            let maintenance = self.log.lock_maintenance();
            let Some(segment) = self.committed_segment_from(position) else {
                if let Some(checkpoint) = Checkpoint::read_and_equalize(files)? {
                    read += (Checkpoint::FILE_NAMES.len() * checkpoint.state.len()) as u64;
                }
                return Ok(ScrubProgress { next: None, bytes: read });
            };
            let scanned = scan(files, &segment, position.max(segment.start));
            drop(maintenance);

            if let Ok(Scanned { sound_until, read_bytes, damage: None }) = scanned {
                read += read_bytes;
                position = sound_until;
            } else {
                // Finding the place is left to `damage`, since the other segments must have their turn.
                files.suspects.add(segment.start);
                position = segment.end;
            }
            if position >= segment.end {
                read += self.verify_index(segment.start);
            }
        }
        Ok(ScrubProgress { next: Some(position), bytes: read })
    }

    /// The committed part of the first segment that has some at `position` or later.
    fn committed_segment_from(&self, position: Position) -> Option<Range<Position>> {
        let index = self.log.index.read();
        let start = match index.sealed_from(position) {
            Some(segment) => segment.base(),
            None => index.first_unsealed().base(),
        };
        drop(index);
        self.log.reader.committed_segment_at(position.max(start))
    }

    /// Returns about how much was read.
    fn verify_index(&self, base: Position) -> u64 {
        let Some(segment) = self.log.index.sealed_at(base) else { return 0 };
        match self.log.index.read_file(&segment, Wait::Yes, |_, reader| reader.verify()) {
            Ok(_) | Err(Error::Expired) => {}
            Err(error) => tracing::error!(segment = %base, %error, "an index can be neither read nor rebuilt"),
        }
        match self.log.files.get(FileName::Index(base)) {
            Ok(file) => file.size().unwrap_or(MIN_READ_BYTES),
            Err(_) => MIN_READ_BYTES,
        }
    }

    /// The first damage in each suspect segment. Waits for the disk, unless there is none.
    pub fn damage(&self) -> Result<Vec<Damage>, Error> {
        let mut found = Vec::new();
        for base in self.log.files.suspects.bases() {
            if let Some(damage) = self.first_damage(base)? {
                found.push(damage);
            }
        }
        Ok(found)
    }

    /// Goes on with the scan of a suspect segment, which is cleared if the scan reaches its end.
    fn first_damage(&self, base: Position) -> Result<Option<Damage>, Error> {
        let suspects = &self.log.files.suspects;
        loop {
            let _maintenance = self.log.lock_maintenance();
            let Some(position) = suspects.sound_until(base) else { return Ok(None) };
            let segment = self.log.reader.committed_segment_at(position);
            let Some(segment) = segment.filter(|segment| segment.start == base) else {
                suspects.remove(base);
                return Ok(None);
            };

            let scanned = scan(&self.log.files, &segment, position)?;
            suspects.set_sound_until(base, scanned.sound_until);
            if scanned.damage.is_some() {
                return Ok(scanned.damage);
            }
        }
    }
}
