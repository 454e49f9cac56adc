//! Taking a backup while the store's broker runs. Restored, it is the folder that a kill would have left at the moment
//! when the backup ended, but without the node's vote.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use ogive_model::Position;

use super::archive::{CHECKSUM_ENTRY, CHUNK_BYTES, OWNERS_FILES, UNFINISHED, checksum_line, entry_name};
use super::inventory::existing_segments;
use crate::disk::{Disk, File, Wait};
use crate::error::{Error, absent_is_none, io_error};
use crate::format::frame::Tip;
use crate::log::{Checkpoint, FlushNote};
use crate::options::Options;
use crate::replica::refuse_during_install;
use crate::segment::{self, FileName, Files, FrameReader};

/// The last sealed segments are held open together with the unsealed ones, so that none can go meanwhile.
const MAX_HELD_OPEN: usize = 64;
/// A try fails if a segment is sealed during it.
const TRIES: usize = 50;
/// A tar archive is made of blocks of this size, and ends with two empty ones.
const BLOCK_BYTES: usize = 512;

/// Writes a backup to `out`, and returns the first damage of each segment in it that has any. `progress` hears of every
/// piece's size.
pub fn back_up(
    disk: Arc<dyn Disk>,
    options: &Options,
    out: impl Write,
    progress: &mut dyn FnMut(u64),
) -> Result<Vec<Error>, Error> {
    let files = Files::new(disk.clone(), options);
    if files.load(&files.folder.join(UNFINISHED))?.is_some() {
        return Err(Error::unusable(&files.folder, "its import or restore is unfinished"));
    }
    refuse_during_install(&files)?;

    let mut archive = Archive { out, checksum: crc32fast::Hasher::new(), progress, damage: Vec::new() };
    let copied = copy_old_segments(&files, &mut archive)?;
    let rest = Rest::capture(&disk, options, &copied)?;
    archive.add_files(&files, rest.files)?;

    if let Some(checkpoint) = rest.checkpoint {
        let bytes = checkpoint.encode();
        for name in Checkpoint::FILE_NAMES {
            archive.add_bytes(name, &bytes)?;
        }
    }
    archive.add_bytes(FlushNote::FILE_NAME, &FlushNote::encode(rest.end))?;
    for name in OWNERS_FILES {
        if let Some(bytes) = files.load(&files.folder.join(name))? {
            archive.add_bytes(name, &bytes)?;
        }
    }
    archive.finish()
}

/// Copies sealed segments one by one until the rest can be held open, and returns where they start.
fn copy_old_segments(files: &Files, archive: &mut Archive<'_, impl Write>) -> Result<BTreeSet<Position>, Error> {
    let mut copied = BTreeSet::new();
    loop {
        let checkpointed = tip_of(Checkpoint::read_newest(files)?.as_ref()).end;
        let mut sealed = existing_segments(files)?;
        sealed.retain(|base| *base < checkpointed && !copied.contains(base));
        if sealed.len() <= MAX_HELD_OPEN {
            return Ok(copied);
        }
        for base in sealed {
            archive.add_files(files, open_sealed(files, base)?)?;
            copied.insert(base);
        }
    }
}

/// A log that has no checkpoint yet is replayed from its very start.
fn tip_of(checkpoint: Option<&Checkpoint>) -> Tip {
    checkpoint.map_or_else(Tip::default, |checkpoint| checkpoint.tip)
}

/// An open file, which stays readable when the broker deletes or replaces it.
struct HeldFile {
    name: FileName,
    file: Arc<dyn File>,
    /// How much of it counts.
    size: u64,
}

/// The files of a sealed segment, unless it has been deleted. Thinning replaces the index first, and a new index is
/// right for both forms of the segment, so the index is opened last.
fn open_sealed(files: &Files, base: Position) -> Result<Vec<HeldFile>, Error> {
    let mut held = Vec::new();
    for name in [FileName::Segment(base), FileName::Index(base)] {
        let Some(file) = absent_is_none(files.disk.open(&files.path(name))).map_err(files.io_error(name))? else {
            break;
        };
        let size = file.size().map_err(files.io_error(name))?;
        held.push(HeldFile { name, file, size });
    }
    Ok(held)
}

/// All of a store at one moment, but for the segments that were copied before.
struct Rest {
    checkpoint: Option<Checkpoint>,
    /// The end of the log.
    end: Position,
    files: Vec<HeldFile>,
}

impl Rest {
    fn capture(disk: &Arc<dyn Disk>, options: &Options, copied: &BTreeSet<Position>) -> Result<Self, Error> {
        // Each try opens the files anew.
        let attempt = || Self::try_capture(&Files::new(disk.clone(), options), copied);
        for _ in 1..TRIES {
            if let Ok(rest) = attempt() {
                return Ok(rest);
            }
        }
        attempt()
    }

    fn try_capture(files: &Files, copied: &BTreeSet<Position>) -> Result<Self, Error> {
        // Without the note, any bad frame is taken for the end of the log, as a start would take it.
        let flushed = FlushNote::read(files)?.unwrap_or(Position::ZERO);
        let checkpoint = Checkpoint::read_newest(files)?;
        let checkpointed = tip_of(checkpoint.as_ref());
        let mut held = Vec::new();
        for base in files.segments()? {
            if base < checkpointed.end && !copied.contains(&base) {
                held.extend(open_sealed(files, base)?);
            }
        }

        // The unsealed segments are read last, so they have the records by which any other was deleted or thinned.
        let mut tip = checkpointed;
        let last_base = loop {
            let base = tip.end;
            let name = FileName::Segment(base);
            tip = end_of_segment(files, tip, flushed)?;
            held.push(HeldFile { name, file: files.get(name)?, size: tip.end - base });
            if tip.end == base || !files.segments()?.contains(&tip.end) {
                break base;
            }
        };

        // An install that has ended before this line has changed the checkpoint.
        refuse_during_install(files)?;
        if tip.end < flushed || tip_of(Checkpoint::read_newest(files)?.as_ref()) != checkpointed {
            let cause = "no sound frame starts here, or segments fill too fast";
            return Err(files.damaged(FileName::Segment(last_base), tip.end - last_base, cause));
        }
        Ok(Self { checkpoint, end: tip.end, files: held })
    }
}

/// The tip after the last frame that a replay would take of the segment that starts at `tip`.
fn end_of_segment(files: &Files, mut tip: Tip, flushed: Position) -> Result<Tip, Error> {
    let mut frames = FrameReader::new(files, tip.end)?;
    while let Some(frame) = frames.next()?
        && frame.follows(tip)
        && (tip.end < flushed || frame.is_intact())
    {
        tip = frame.tip();
    }
    frames.refuse_newer()?;
    Ok(tip)
}

struct Archive<'a, W> {
    out: W,
    checksum: crc32fast::Hasher,
    progress: &'a mut dyn FnMut(u64),
    damage: Vec<Error>,
}

fn output_error(cause: io::Error) -> Error {
    io_error(Path::new("the backup"))(cause)
}

impl<W: Write> Archive<'_, W> {
    /// Adds an entry of `size` bytes. `read` fills a buffer from a byte of it.
    fn add(&mut self, name: &str, size: u64, read: impl Fn(&mut [u8], u64) -> Result<(), Error>) -> Result<(), Error> {
        let mut header = tar::Header::new_gnu();
        header.set_path(name).map_err(output_error)?;
        header.set_size(size);
        header.set_mode(0o600);
        header.set_cksum();
        self.out.write_all(header.as_bytes()).map_err(output_error)?;
        self.checksum.update(name.as_bytes());

        let mut chunk = Vec::new();
        for at in (0..size).step_by(CHUNK_BYTES) {
            chunk.resize(CHUNK_BYTES.min((size - at) as usize), 0);
            read(&mut chunk, at)?;
            self.checksum.update(&chunk);
            self.out.write_all(&chunk).map_err(output_error)?;
            (self.progress)(chunk.len() as u64);
        }

        let padding = size.next_multiple_of(BLOCK_BYTES as u64) - size;
        self.out.write_all(&vec![0; padding as usize]).map_err(output_error)
    }

    fn add_files(&mut self, files: &Files, held: Vec<HeldFile>) -> Result<(), Error> {
        for HeldFile { name, file, size } in held {
            self.add(&entry_name(name), size, |chunk, at| {
                file.read(chunk, at, Wait::Yes).map_err(files.io_error(name))
            })?;
            // Only segments are verified, since a damaged index is made again.
            if let FileName::Segment(base) = name
                && let Err(error) = segment::verify(&files.with_substitute(name, file), base, size)
            {
                self.damage.push(error);
            }
        }
        Ok(())
    }

    #[expect(clippy::indexing_slicing, reason = "the chunks lie within the size that is given")]
    fn add_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        self.add(name, bytes.len() as u64, |chunk, at| {
            chunk.copy_from_slice(&bytes[at as usize..][..chunk.len()]);
            Ok(())
        })
    }

    /// Ends the archive, and returns the damage that was met.
    fn finish(mut self) -> Result<Vec<Error>, Error> {
        self.add_bytes(CHECKSUM_ENTRY, checksum_line(&self.checksum).as_bytes())?;
        self.out.write_all(&[0; 2 * BLOCK_BYTES]).map_err(output_error)?;
        self.out.flush().map_err(output_error)?;
        Ok(self.damage)
    }
}
