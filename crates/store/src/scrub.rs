//! Finding damage.
//!
//! Whatever meets damage in a segment marks it as suspect: a reader, or the pass that reads everything in turn. A scan
//! then finds the first place in it that is not sound, and goes on from there once that is mended.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use crate::checkpoint::Checkpoint;
use crate::files::Name;
use crate::frame::{self, Frame, Frames, HEADER_BYTES, MAX_FRAME_BYTES};
use crate::thinned::Thinned;
use crate::{Error, File, Record, Store, Wait};

/// Sealing and deleting wait while about this much is checked.
const BYTES_A_STEP: u64 = 1 << 20;
/// What a read is taken to cost at least.
const PAGE_BYTES: u64 = 4096;

/// The first place in a segment that is not as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// The segment's file.
    pub path: PathBuf,
    /// Where the damaged frame starts, unless the segment is thinned and has none.
    pub frame: Option<u64>,
    /// Where the damaged record starts, unless the damage is in a frame's header or a thinned segment's table.
    pub record: Option<u64>,
}

impl Damage {
    /// The positions at which another replica's bytes would mend it, the better first.
    pub fn positions(&self) -> impl Iterator<Item = u64> + use<> {
        self.frame.into_iter().chain(self.record)
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.record.or(self.frame) {
            Some(position) => write!(f, "{} is damaged at position {position} of the log", self.path.display()),
            None => write!(f, "{} is damaged in the table at its start", self.path.display()),
        }
    }
}

/// How far a call of [`Store::scrub`] has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scrubbed {
    /// Where to go on, or nothing once all has been read.
    pub next: Option<u64>,
    /// About how much was read.
    pub bytes: u64,
}

/// One step through a segment.
struct Step {
    /// All before this is sound.
    until: u64,
    bytes: u64,
    damage: Option<Damage>,
}

impl Store {
    /// Verifies about `bytes` of what is committed, from a position that an earlier call gave, or 0. A damaged index or
    /// checkpoint is made again, and a damaged segment becomes suspect. Waits for the disk.
    pub fn scrub(&self, mut position: u64, bytes: u64) -> Result<Scrubbed, Error> {
        let mut read = 0;
        while read < bytes {
            let unchanging = self.upkeep.lock();
            let Some(segment) = self.committed_segment_from(position) else {
                read += Checkpoint::load(&self.files)?.map_or(0, |checkpoint| 2 * checkpoint.state.len() as u64);
                return Ok(Scrubbed { next: None, bytes: read });
            };
            let step = self.check(&segment, position.max(segment.start));
            drop(unchanging);
            position = match step {
                Ok(Step { until, bytes, damage: None }) => {
                    read += bytes;
                    until
                }
                // `damage` says more, and the other segments must have their turn.
                Ok(_) | Err(_) => {
                    self.files.suspects.lock().entry(segment.start).or_insert(segment.start);
                    segment.end
                }
            };
            if position >= segment.end {
                read += self.check_index(segment.start);
            }
        }
        Ok(Scrubbed { next: Some(position), bytes: read })
    }

    /// The committed part of the first segment that has some at `position` or later.
    fn committed_segment_from(&self, position: u64) -> Option<Range<u64>> {
        let index = self.index.read();
        let later = index.sealed.partition_point(|table| table.end() <= position);
        let start = match index.sealed.get(later) {
            Some(table) => table.base(),
            None => index.unsealed().next()?.base,
        };
        drop(index);
        self.committed_segment_at(position.max(start))
    }

    /// The committed part of the segment at `position`. Only that is the same on every replica.
    pub(crate) fn committed_segment_at(&self, position: u64) -> Option<Range<u64>> {
        let segment = self.index.read().segment_at(position)?;
        Some(segment.start..segment.end.min(self.committed())).filter(|segment| segment.contains(&position))
    }

    /// Returns about how much was read.
    fn check_index(&self, base: u64) -> u64 {
        let sealed = self.index.read().sealed.clone();
        let Some(table) = sealed.binary_search_by_key(&base, |table| table.base()).ok().and_then(|at| sealed.get(at))
        else {
            return 0;
        };
        match self.with_table(table, Wait::Yes, |_, reader| reader.verify()) {
            Ok(_) | Err(Error::Expired) => {}
            Err(error) => tracing::error!("an index can be neither read nor rebuilt: {error}"),
        }
        let file = self.files.get(Name::Index(base), Wait::Yes).ok();
        file.and_then(|file| file.size().ok()).unwrap_or(PAGE_BYTES)
    }

    /// The first damage in each suspect segment. Waits for the disk, unless there is none.
    pub fn damage(&self) -> Result<Vec<Damage>, Error> {
        let suspects: Vec<u64> = self.files.suspects.lock().keys().copied().collect();
        suspects.into_iter().filter_map(|base| self.first_damage(base).transpose()).collect()
    }

    fn first_damage(&self, base: u64) -> Result<Option<Damage>, Error> {
        loop {
            let _unchanging = self.upkeep.lock();
            let Some(position) = self.files.suspects.lock().get(&base).copied() else { return Ok(None) };
            let Some(segment) = self.committed_segment_at(position).filter(|segment| segment.start == base) else {
                self.files.suspects.lock().remove(&base);
                return Ok(None);
            };
            let Step { until, damage, .. } = self.check(&segment, position)?;
            self.files.suspects.lock().insert(base, until);
            if damage.is_some() {
                return Ok(damage);
            }
        }
    }

    /// The damage at which the scan of a suspect segment stands. The caller holds the upkeep's lock.
    pub(crate) fn known_damage(&self, segment: &Range<u64>) -> Result<Option<Damage>, Error> {
        let position = self.files.suspects.lock().get(&segment.start).copied();
        position.map_or(Ok(None), |position| Ok(self.check(segment, position)?.damage))
    }

    /// A sector that cannot be read is damage like any other: writing it anew is what mends it.
    fn check(&self, segment: &Range<u64>, position: u64) -> Result<Step, Error> {
        let mut step = Step { until: position, bytes: 0, damage: None };
        let path = self.files.path(Name::Log(segment.start));
        match self.files.segment(segment.start, Wait::Yes) {
            Ok((opened, Some(thinned))) => match self.check_records(&thinned, &*opened.file, segment, &mut step) {
                Ok(true) => {}
                Ok(false) => step.damage = Some(Damage { path, frame: None, record: Some(step.until) }),
                Err(_) => step.damage = Some(Damage { path, frame: None, record: None }),
            },
            Ok((_, None)) => {
                if !self.check_frames(segment, &mut step)? {
                    let record = self.damaged_record_in(segment, step.until);
                    step.damage = Some(Damage { path, frame: Some(step.until), record });
                }
            }
            Err(Error::Damaged { .. }) => step.damage = Some(Damage { path, frame: None, record: None }),
            Err(error) => return Err(error),
        }
        Ok(step)
    }

    /// Returns whether all that it has read is sound.
    fn check_frames(&self, segment: &Range<u64>, step: &mut Step) -> Result<bool, Error> {
        let mut frames = Frames::new(&self.files, segment.start)?.starting_at(step.until);
        while step.until < segment.end && step.bytes < BYTES_A_STEP {
            let Some(frame) = frames.next().ok().flatten().filter(Frame::is_intact) else { return Ok(false) };
            step.bytes += frame.tip().end - step.until;
            step.until = frame.tip().end;
        }
        Ok(true)
    }

    /// The same for a thinned segment. It fails if the table of runs is damaged.
    fn check_records(
        &self,
        thinned: &Thinned,
        file: &dyn File,
        segment: &Range<u64>,
        step: &mut Step,
    ) -> Result<bool, Error> {
        let runs = thinned.places_from(&self.files, file, step.until)?;
        if runs.is_empty() {
            step.until = segment.end;
        }
        for (run, byte) in runs {
            step.until = run.start;
            let mut wanted = BYTES_A_STEP;
            while step.until < run.end {
                let mut bytes = vec![0; wanted.min(run.end - step.until) as usize];
                if file.read(&mut bytes, byte + step.until - run.start, Wait::Yes).is_err() {
                    return Ok(false);
                }
                let sound = sound_records(&bytes, step.until);
                let may_be_longer = (bytes.len() as u64) < run.end - step.until && bytes.len() < MAX_FRAME_BYTES;
                match sound {
                    0 if may_be_longer => wanted *= 4,
                    0 => return Ok(false),
                    _ => step.bytes += sound.max(PAGE_BYTES),
                }
                step.until += sound;
                if step.bytes >= BYTES_A_STEP {
                    return Ok(true);
                }
            }
        }
        Ok(true)
    }

    /// The first record that is not sound in the frame at `position`, if that frame's header says where it ends.
    fn damaged_record_in(&self, segment: &Range<u64>, position: u64) -> Option<u64> {
        let read = |positions: Range<u64>| {
            let mut bytes = vec![0; (positions.end - positions.start) as usize];
            let at = positions.start - segment.start;
            self.files.read(Name::Log(segment.start), &mut bytes, at, Wait::Yes).ok().map(|()| bytes)
        };
        let first = position + HEADER_BYTES as u64;
        let (_, after) = frame::peek(&read(position..first)?, position)?;
        let damaged = first + sound_records(&read(first..after.end)?, first);
        (damaged < after.end).then_some(damaged)
    }
}

/// The size of the sound records with which `bytes` start, at `position`.
fn sound_records(bytes: &[u8], position: u64) -> u64 {
    let mut size = 0;
    while let Some(rest) = bytes.get(size..)
        && let Some(record) = Record::parse(rest, position + size as u64).filter(Record::is_intact)
    {
        size += record.bytes().len();
    }
    size as u64
}
