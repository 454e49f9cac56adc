//! Repairing a stopped store. A damaged segment becomes a thinned one of its sound records, with a placeholder at each
//! lost offset, so no position or offset changes. An interrupted repair is finished by the next.

use std::collections::BTreeSet;
use std::path::Path;

use ogive_model::Position;

use super::inventory::Inventory;
use super::walk::{Piece, Walked, walk};
use super::{Findings, placeholders};
use crate::error::{Error, absent_is_none, io_error};
use crate::format::TimeSpan;
use crate::format::record::{Entry, RecordKind};
use crate::log::{Checkpoint, FlushNote};
use crate::segment::{FileName, Files, ThinnedWriter};

/// Gives up what the check has named, after copying each damaged file into the folder `aside`.
pub(super) fn repair(inventory: &Inventory, mut findings: Findings, state: Vec<u8>, aside: &Path) -> Result<(), Error> {
    let files = &inventory.files;
    if findings.has_failover && findings.is_log_damaged() {
        let cause = "the other nodes of its group have what is damaged: empty this folder, and start the node";
        return Err(Error::unusable(&files.folder, cause));
    }
    set_aside(files, &findings, aside)?;

    let checkpoint = findings.checkpoint.take();
    let end = findings.walked.values().map(|walked| walked.end).max().unwrap_or(Position::ZERO);
    let repair = Repair { inventory, files, findings: &findings, end };
    let Some(checkpoint) = checkpoint else {
        // The log is sound, so only the small files need to be made again.
        if let Some(sound) = &inventory.checkpoint {
            sound.save(files)?;
        }
        return repair.note_flushed();
    };

    // All is sealed first. The checkpoint then has the effect of the records, whatever becomes of their files.
    let time_ms = checkpoint.tip.time_ms;
    repair.close_all_segments()?;
    repair.note_flushed()?;
    Checkpoint { state, ..checkpoint }.save(files)?;
    repair.rewrite_damaged_segments(time_ms)
}

/// Copies each file that has a flaw into `aside`, and removes it unless it is a segment.
fn set_aside(files: &Files, findings: &Findings, aside: &Path) -> Result<(), Error> {
    files.create_folder(aside)?;
    let paths: BTreeSet<&Path> = findings.flaws.iter().map(|flaw| flaw.path.as_path()).collect();
    for path in paths {
        if let Some(bytes) = files.load(path)? {
            let name = path.file_name().ok_or_else(|| Error::unusable(path, "it is no file"))?;
            files.replace(&aside.join(name), |copy| copy.write(&bytes, 0))?;
        }
        if path.extension().is_none_or(|extension| extension != "log") {
            absent_is_none(files.disk.remove(path)).map_err(io_error(path))?;
        }
    }
    Ok(())
}

struct Repair<'a> {
    inventory: &'a Inventory,
    files: &'a Files,
    findings: &'a Findings,
    /// The end of the log.
    end: Position,
}

impl Repair<'_> {
    /// Cuts off all that lies behind the end of the log or of a segment, and opens an empty segment at the end.
    fn close_all_segments(&self) -> Result<(), Error> {
        for &base in self.inventory.bases.iter().rev().take_while(|base| **base > self.end) {
            self.files.remove(FileName::Segment(base))?;
        }

        for (&base, walked) in self.findings.walked.range(self.inventory.checkpointed()..) {
            let name = FileName::Segment(base);
            // A file that is missing is written anew later.
            if base < self.end
                && !walked.is_thinned
                && let Ok(file) = self.files.get(name)
            {
                if file.size().is_ok_and(|size| size > walked.end - base) {
                    file.truncate(walked.end - base).map_err(self.files.io_error(name))?;
                }
                file.sync().map_err(self.files.io_error(name))?;
            }
        }

        self.files.replace(&self.files.path(FileName::Segment(self.end)), |_| Ok(()))
    }

    /// Syncs the last segment, and notes that the whole log is flushed.
    fn note_flushed(&self) -> Result<(), Error> {
        if let Some(&base) = self.inventory.bases.iter().rfind(|base| **base < self.end)
            && let Ok(file) = self.files.get(FileName::Segment(base))
        {
            file.sync().map_err(self.files.io_error(FileName::Segment(base)))?;
        }
        let mut note = FlushNote::open(self.files)?;
        note.write(self.end)?;
        note.sync()
    }

    /// `time_ms` is the store time for a segment of which none is known.
    fn rewrite_damaged_segments(&self, time_ms: i64) -> Result<(), Error> {
        let damage = self.findings.gaps.iter().filter(|gap| gap.is_damage);
        let damaged: BTreeSet<Position> = damage.map(|gap| gap.base).collect();

        // No old index may outlive its segment. Those between go too, since a placeholder need not be where its message
        // was.
        if let Some(first) = damaged.first()
            && let Some(last) = damaged.last()
        {
            for (&base, _) in self.findings.walked.range(first..=last) {
                self.files.remove(FileName::Index(base))?;
            }
        }
        self.files.create_folder(&self.files.index_folder)?;
        self.files.sync_folders()?;

        for (&base, walked) in self.findings.walked.range(..self.end) {
            if damaged.contains(&base) {
                self.rewrite(base, walked, walked.times.unwrap_or(TimeSpan::at(time_ms)))?;
            }
        }
        Ok(())
    }

    fn rewrite(&self, base: Position, walked: &Walked, times: TimeSpan) -> Result<(), Error> {
        let records = self.records_to_keep(base, walked.end)?;
        let mut entries = Vec::with_capacity(records.len());
        for (position, bytes) in &records {
            entries.push(Entry { position: *position, size: bytes.len() as u32, tag: 0 });
        }

        self.files.replace(&self.files.path(FileName::Segment(base)), |file| {
            let mut writer = ThinnedWriter::begin(file, base..walked.end, times, &entries)?;
            for (_, bytes) in &records {
                writer.push(bytes);
                if writer.is_buffer_full() {
                    writer.write_buffer()?;
                }
            }
            writer.finish()?;
            Ok(())
        })
    }

    /// A segment's placeholders and sound records, in order. Changes of state are left out, since the checkpoint has
    /// their effect.
    fn records_to_keep(&self, base: Position, end: Position) -> Result<Vec<(Position, Vec<u8>)>, Error> {
        let mut records = Vec::new();
        for (&position, &(queue, offset)) in self.findings.placeholders.range(base..end) {
            records.push((position, placeholders::encode(position, queue, offset)));
        }
        if self.inventory.bases.contains(&base) {
            walk(self.inventory, base, &mut |piece| {
                if let Piece::Record(record, _) = piece
                    && record.position() < end
                    && record.kind() != RecordKind::State
                {
                    records.push((record.position(), record.bytes().into()));
                }
            })?;
        }
        records.sort_unstable_by_key(|(position, _)| *position);
        Ok(records)
    }
}
