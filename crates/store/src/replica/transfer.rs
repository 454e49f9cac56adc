//! Copying a checkpoint and its sealed files from one store to another.
//!
//! Copies gather beside the log, and can go on after a restart. Each is verified once it is whole. A file named
//! `incoming` then says that they replace the log. That is carried out at once, and again at the next start if a crash
//! interrupts it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::{Manifest, SealedFile};
use crate::disk::Wait;
use crate::error::{Error, absent_is_none, io_error};
use crate::format::with_checksum;
use crate::index::SealedSegment;
use crate::log::{Checkpoint, Log};
use crate::segment::{self, FileName, Files};
use crate::state::State;

const CHUNK_BYTES: u64 = 2 << 20;
const INCOMING: &str = "incoming";
/// The extensions of a copy while it gathers, and once it is whole and verified.
const PARTIAL: &str = "copying";
const COMPLETE: &str = "copied";

/// Both ends of such a copy. Every call waits for the disk.
pub struct Transfer {
    log: Arc<Log>,
}

impl Transfer {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self { log }
    }

    /// On the source: lists the checkpoint and the files before it.
    pub fn manifest(&self) -> Result<Manifest, Error> {
        let files = &self.log.files;
        let _maintenance = self.log.lock_maintenance();
        // A log that has sealed no segment yet has the checkpoint of its very start.
        let checkpoint = Checkpoint::read_and_equalize(files)?.unwrap_or_default();
        let tip = checkpoint.tip;

        let describe = |name| SealedFile::describe(files, name, &*files.get(name)?);
        let mut listed = Vec::new();
        for segment in self.log.index.sealed().iter().filter(|segment| segment.end() <= tip.end) {
            let file = describe(FileName::Segment(segment.base()))?;
            // If it were cut between two frames, its copy would look sound.
            if file.size < segment.bytes() {
                return Err(files.damaged(file.name, file.size, "the file ends too early"));
            }
            listed.push(file);
            listed.push(describe(FileName::Index(segment.base()))?);
        }

        let members = self.log.index.read().frames().members_before(tip.frames);
        Ok(Manifest { tip, members, files: listed, checkpoint: checkpoint.encode().into() })
    }

    /// On the source: the chunk of a file that starts at byte `at`.
    pub fn read_chunk(&self, listed: SealedFile, at: u64) -> Result<Bytes, Error> {
        let files = &self.log.files;
        let file = files.get(listed.name)?;
        if SealedFile::describe(files, listed.name, &*file)? != listed {
            return Err(Error::unusable(
                &files.path(listed.name),
                "it has been thinned or rebuilt since it was listed",
            ));
        }
        let mut bytes = vec![0; chunk_bytes(listed, at) as usize];
        files.read_from(listed.name, &*file, &mut bytes, at, Wait::Yes)?;
        Ok(bytes.into())
    }

    /// On the source: reads all of a file whose copy was damaged. An index is rebuilt if need be, and a segment becomes
    /// suspect, so that it is patched.
    pub fn verify_source(&self, listed: SealedFile) -> Result<(), Error> {
        if let FileName::Index(base) = listed.name
            && let Some(segment) = self.log.index.sealed_at(base)
        {
            self.log.index.read_file(&segment, Wait::Yes, |_, reader| reader.verify())?;
            return Ok(());
        }
        verify(&self.log.files, listed)
    }

    /// How much of a file has been received. A copy that cannot be opened is begun anew.
    pub fn received_bytes(&self, listed: SealedFile) -> u64 {
        let files = &self.log.files;
        let size_of_copy = |extension| files.disk.open(&listed.copy_path(files, extension))?.size();
        if let Ok(size) = size_of_copy(COMPLETE) {
            return size;
        }
        match size_of_copy(PARTIAL) {
            // Its last chunk may not have been synced.
            Ok(size) => size.saturating_sub(1) / CHUNK_BYTES * CHUNK_BYTES,
            Err(_) => 0,
        }
    }

    /// Keeps what [`Transfer::read_chunk`] gave. After the last chunk, a copy that is [`Error::Damaged`] is dropped.
    pub fn receive_chunk(&self, listed: SealedFile, at: u64, bytes: &[u8]) -> Result<(), Error> {
        let files = &self.log.files;
        let path = listed.copy_path(files, PARTIAL);
        let size = bytes.len() as u64;
        if size == 0 || size != chunk_bytes(listed, at) {
            return Err(Error::unusable(&path, format!("a piece of {size} bytes does not fit at {at}")));
        }

        let file = if at == 0 { files.disk.create(&path) } else { files.disk.open(&path) };
        let file = file.map_err(io_error(&path))?;
        file.write(bytes, at).map_err(io_error(&path))?;
        file.sync().map_err(io_error(&path))?;
        if at + size < listed.size {
            return Ok(());
        }

        match verify(&files.with_substitute(listed.name, file), listed) {
            Ok(()) => files.disk.rename(&path, &listed.copy_path(files, COMPLETE)).map_err(io_error(&path)),
            Err(Error::Damaged { at, cause, .. }) => {
                // If it stays, its last chunk is received and it is verified again.
                _ = files.disk.remove(&path);
                Err(Error::Damaged { path, at, cause })
            }
            Err(error) => Err(error),
        }
    }

    /// Deletes all that has been received, wholly or partly, but for the copies of `wanted`.
    pub fn remove_copies_except(&self, wanted: &[SealedFile]) -> Result<(), Error> {
        // They must not go while they are being installed, nor after that has failed halfway.
        let _maintenance = self.log.lock_maintenance();
        self.log.health.check()?;
        self.remove_copies(wanted)
    }

    fn remove_copies(&self, wanted: &[SealedFile]) -> Result<(), Error> {
        let files = &self.log.files;
        let mut wanted_paths = BTreeSet::new();
        for listed in wanted {
            wanted_paths.insert(listed.copy_path(files, PARTIAL));
            wanted_paths.insert(listed.copy_path(files, COMPLETE));
        }

        for folder in [&files.log_folder, &files.index_folder] {
            for name in files.disk.list(folder).map_err(io_error(folder))? {
                let is_copy = name.ends_with(PARTIAL) || name.ends_with(COMPLETE);
                let path = folder.join(name);
                if is_copy && !wanted_paths.contains(&path) {
                    // One that stays only takes space, until the next transfer.
                    _ = files.disk.remove(&path);
                }
            }
        }
        Ok(())
    }

    /// Decides that the received files replace the log. There is no way back, so their checkpoint must suit `state`.
    #[expect(clippy::expect_used, reason = "an empty file must never be written in place of the manifest")]
    pub(super) fn decide_install(&self, manifest: &Manifest, state: &mut impl State) -> Result<(), Error> {
        let files = &self.log.files;
        if let Some(missing) = manifest.files.iter().find(|listed| self.received_bytes(**listed) != listed.size) {
            return Err(Error::unusable(&missing.copy_path(files, COMPLETE), "this copy is missing"));
        }
        if let Err(cause) = manifest.decode_checkpoint().and_then(|checkpoint| state.restore(&checkpoint.state)) {
            return Err(Error::unusable(&files.folder, format!("the other node's checkpoint cannot be used: {cause}")));
        }

        files.sync_folders()?;
        let bytes = with_checksum(postcard::to_stdvec(manifest).expect("numbers and lists can be encoded"));
        files.replace(&files.folder.join(INCOMING), |file| file.write(&bytes, 0))
    }

    /// Carries out that decision, if it was made. The log must be loaded afterwards.
    pub(crate) fn finish_install(&self) -> Result<(), Error> {
        let files = &self.log.files;
        let Some(bytes) = files.load_checksummed(INCOMING)? else { return Ok(()) };
        let path = files.folder.join(INCOMING);
        let not_understood = || Error::unusable(&path, "it is not understood");
        let manifest: Manifest = postcard::from_bytes(&bytes).map_err(|_| not_understood())?;
        let checkpoint = manifest.decode_checkpoint().map_err(|_| not_understood())?;
        tracing::info!(end = %manifest.tip.end, "replacing the log with the files that were copied");

        for name in files.segments()?.into_iter().map(FileName::Segment) {
            if manifest.files.iter().all(|listed| listed.name != name) {
                files.remove(name)?;
            }
        }
        for listed in &manifest.files {
            // An earlier try may have renamed it.
            let copy = listed.copy_path(files, COMPLETE);
            absent_is_none(files.disk.rename(&copy, &files.path(listed.name))).map_err(io_error(&copy))?;
            files.forget(listed.name);
        }
        self.remove_copies(&[])?;
        self.log.allocator.new_segment(manifest.tip.end)?;
        files.sync_folders()?;

        checkpoint.save(files)?;
        files.disk.remove(&path).map_err(io_error(&path))?;
        files.sync_folders()
    }
}

/// The size of the chunk that starts at byte `at`.
fn chunk_bytes(listed: SealedFile, at: u64) -> u64 {
    listed.size.saturating_sub(at).min(CHUNK_BYTES)
}

/// Reads all of a file, and fails at the first damage.
fn verify(files: &Files, listed: SealedFile) -> Result<(), Error> {
    match listed.name {
        FileName::Segment(base) => segment::verify(files, base, listed.size),
        FileName::Index(base) => {
            SealedSegment::open(files, base)?.reader(files, Wait::Yes).verify()?;
            Ok(())
        }
    }
}

/// Fails while the folder has part of one log and part of another.
pub(crate) fn refuse_during_install(files: &Files) -> Result<(), Error> {
    if files.load(&files.folder.join(INCOMING))?.is_some() {
        let cause = "it is taking over another node's files: let its broker finish, or start and stop it once";
        return Err(Error::unusable(&files.folder, cause));
    }
    Ok(())
}
