//! Repairing a stopped store. A damaged segment becomes a thinned one of its sound records, with a marker at each
//! lost offset, so no position or offset changes. An interrupted repair is finished by the next.

use std::collections::BTreeSet;
use std::path::Path;

use zerocopy::IntoBytes;

use crate::checkpoint::Checkpoint;
use crate::files::{Name, absent_is_none};
use crate::flush::Note;
use crate::record::{HEAD_BYTES, Head};
use crate::thinned::Thinned;
use crate::walk::{Folder, Piece};
use crate::{Entry, Error, Findings, Kind, QueueId, Record, Wait, at};

const BYTES_A_WRITE: u64 = 1 << 20;

fn marker(position: u64, queue: QueueId, offset: u64) -> Vec<u8> {
    let length = HEAD_BYTES as u32;
    let head = Head { length, checksum: 0, kind: Kind::Queued, key_count: 0, tag: 0, queue, value: offset };
    let checksum = Record::parse(head.as_bytes(), position).map_or(0, |record| record.computed_checksum());
    Head { checksum, ..head }.as_bytes().into()
}

impl Folder {
    /// Gives up what the check has named, after copying each damaged file into the folder `aside`. `state` is the
    /// snapshot of what the check has replayed.
    pub fn repair(self, mut findings: Findings, state: Vec<u8>, aside: &Path) -> Result<(), Error> {
        let files = &self.files;
        if findings.is_of_group && findings.is_log_damaged() {
            let cause = "the other nodes of its group have what is damaged: empty this folder, and start the node";
            return Err(Error::Unusable { path: files.folder.clone(), cause: cause.into() });
        }
        files.disk.create_folder(aside).map_err(at(aside))?;
        for path in findings.flaws.iter().map(|flaw| &flaw.path).collect::<BTreeSet<_>>() {
            self.keep(path, aside)?;
            if path.extension().is_none_or(|extension| extension != "log") {
                absent_is_none(files.disk.remove(path)).map_err(at(path))?;
            }
        }
        let end = findings.walked.values().map(|walked| walked.end).max().unwrap_or(0);
        let Some(checkpoint) = findings.checkpoint.take() else {
            return self.checkpoint.as_ref().map_or(Ok(()), |sound| sound.save(files)).and_then(|()| self.note(end));
        };

        // All is sealed first. The checkpoint then has the effect of the records, whatever becomes of their files.
        let damaged: BTreeSet<u64> =
            findings.holes.iter().filter(|hole| hole.is_damage).map(|hole| hole.base).collect();
        self.bases.iter().rev().take_while(|base| **base > end).try_for_each(|base| files.remove(Name::Log(*base)))?;
        for (&base, walked) in findings.walked.range(self.checkpointed()..end.max(self.checkpointed())) {
            if !walked.is_thinned
                && let Ok(file) = files.get(Name::Log(base), Wait::Yes)
            {
                let is_long = file.size().is_ok_and(|size| size > walked.end - base);
                let cut = if is_long { file.truncate(walked.end - base) } else { Ok(()) };
                cut.and_then(|()| file.sync()).map_err(files.error(Name::Log(base)))?;
            }
        }
        files.replace(&files.path(Name::Log(end)), |_| Ok(()))?;
        self.note(end)?;
        let time_ms = checkpoint.tip.time_ms;
        Checkpoint { state, ..checkpoint }.save(files)?;

        // No old index may outlive its segment. Those between go too, since a marker need not be where its message was.
        let indexed =
            findings.walked.keys().filter(|base| damaged.first() <= Some(base) && Some(*base) <= damaged.last());
        indexed.into_iter().try_for_each(|base| files.remove(Name::Index(*base)))?;
        files.disk.create_folder(&files.index_folder).map_err(at(&files.index_folder))?;
        files.sync_folders()?;
        damaged.range(..end).try_for_each(|base| self.rewrite(*base, &findings, time_ms))
    }

    fn note(&self, end: u64) -> Result<(), Error> {
        let last = self.bases.iter().rfind(|base| **base < end).map(|base| Name::Log(*base));
        if let Some((name, Ok(file))) = last.map(|name| (name, self.files.get(name, Wait::Yes))) {
            file.sync().map_err(self.files.error(name))?;
        }
        let mut note = Note::open(&self.files)?;
        note.write(end).and_then(|()| note.sync())
    }

    fn keep(&self, path: &Path, aside: &Path) -> Result<(), Error> {
        let Some(bytes) = self.files.load(path)? else { return Ok(()) };
        self.files.replace(&aside.join(path.file_name().unwrap_or_default()), |copy| copy.write(&bytes, 0))
    }

    fn rewrite(&self, base: u64, findings: &Findings, time_ms: i64) -> Result<(), Error> {
        let Some(walked) = findings.walked.get(&base) else { return Ok(()) };
        let markers = findings.markers.range(base..walked.end);
        let mut records: Vec<_> = markers.map(|(at, (queue, offset))| (*at, marker(*at, *queue, *offset))).collect();
        if self.bases.contains(&base) {
            self.walk(base, &mut |piece| match piece {
                Piece::Record(record, _) if record.position < walked.end && record.head.kind != Kind::State => {
                    records.push((record.position, record.bytes().into()));
                }
                _ => {}
            })?;
        }
        records.sort_unstable_by_key(|(position, _)| *position);
        let entry =
            |(position, bytes): &(u64, Vec<u8>)| Entry { position: *position, size: bytes.len() as u32, tag: 0 };
        let entries: Vec<_> = records.iter().map(entry).collect();
        let times_ms = walked.times_ms.unwrap_or((time_ms, time_ms)).into();
        self.files.replace(&self.files.path(Name::Log(base)), |file| {
            let (mut offset, mut buffer) =
                (Thinned::begin(file, base, walked.end, times_ms, &entries)?.records_at(), vec![]);
            for (_, record) in &records {
                buffer.extend_from_slice(record);
                if buffer.len() as u64 >= BYTES_A_WRITE {
                    file.write(&buffer, offset)?;
                    offset += buffer.drain(..).len() as u64;
                }
            }
            file.write(&buffer, offset)
        })
    }
}
