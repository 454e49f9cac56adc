//! Taking space for the log ahead of its writes, so that a full disk is met early and leaves room to drain it.

use std::path::Path;
use std::sync::Arc;

use ogive_model::Position;
use parking_lot::Mutex;

use super::{FileName, Files};
use crate::disk::File;
use crate::error::{Error, io_error};

/// Places within a segment are 32 bits, and its last frame may overshoot.
const MAX_SEGMENT_BYTES: u64 = 2 << 30;
/// With segments of at most this share of the disk, the next one fits in the reserve that sends leave free.
const SEGMENTS_PER_DISK: u64 = 32;
/// This share of a segment is always reserved for the next one, up to a limit: hours of offsets and trims.
const LAST_RESORTS_PER_SEGMENT: u64 = 16;
const MAX_LAST_RESORT_BYTES: u64 = 16 << 20;
/// The open segment is allocated ahead by this much, or by as much as it holds. So an empty store is small, and a busy
/// one has its whole segment after a few steps.
const AHEAD_BYTES: u64 = 32 << 20;

/// The segment that is being written.
pub(crate) struct OpenSegment {
    pub file: Arc<dyn File>,
    pub used_bytes: u64,
}

/// Creates segments and allocates their space. It keeps the next segment ready as a file named `spare`.
pub(crate) struct Allocator {
    files: Arc<Files>,
    segment_bytes: u64,
    spare: Mutex<Option<Arc<dyn File>>>,
}

impl Allocator {
    /// For segments of `wanted_bytes`, or smaller ones if the disk is small.
    pub fn new(files: Arc<Files>, wanted_bytes: u64) -> Result<Self, Error> {
        let mut segment_bytes = wanted_bytes.min(MAX_SEGMENT_BYTES);
        let disk_bytes = files.space()?.total_bytes();
        // A file system that does not tell its size says zero.
        if disk_bytes > 0 {
            segment_bytes = segment_bytes.min(disk_bytes / SEGMENTS_PER_DISK);
        }
        Ok(Self { files, segment_bytes, spare: Mutex::default() })
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes
    }

    fn last_resort_bytes(&self) -> u64 {
        (self.segment_bytes / LAST_RESORTS_PER_SEGMENT).min(MAX_LAST_RESORT_BYTES)
    }

    /// The size to which a segment that holds `used` bytes is allocated.
    fn allocation_bytes(&self, used: u64) -> u64 {
        self.segment_bytes.min(used + used.max(AHEAD_BYTES))
    }

    fn free_bytes(&self) -> Result<u64, Error> {
        Ok(self.files.space()?.free_bytes)
    }

    fn size_of(&self, file: &dyn File) -> Result<u64, Error> {
        file.size().map_err(io_error(&self.files.log_folder))
    }

    /// How much can be written before only half of the last resort is left, in the disk's free space and in what is
    /// allocated ahead.
    pub fn room_for_messages(&self, open: &OpenSegment) -> Result<u64, Error> {
        let size = self.size_of(&*open.file)?;
        let mut room = self.free_bytes()? + size.saturating_sub(open.used_bytes);
        // The log reaches the spare only at the end of a whole segment.
        if size >= self.segment_bytes
            && let Some(spare) = &*self.spare.lock()
        {
            room += self.size_of(&**spare)?;
        }
        Ok(room.saturating_sub(self.last_resort_bytes() / 2))
    }

    /// Grows the open segment and the spare. `unsealed_bytes` is the size of all segments that are not sealed.
    pub fn allocate_ahead(&self, open: &OpenSegment, unsealed_bytes: u64) -> Result<(), Error> {
        // On other systems, allocating may cut a file that is being written.
        let grown = if cfg!(target_os = "linux") { self.grow_open_segment(open) } else { Ok(()) };
        self.prepare_spare(unsealed_bytes)?;
        grown
    }

    /// The writer goes on meanwhile, so whatever fails, the file is not cut back.
    fn grow_open_segment(&self, open: &OpenSegment) -> Result<(), Error> {
        let size = self.size_of(&*open.file)?;
        let wanted = self.allocation_bytes(open.used_bytes);
        let ahead = size.saturating_sub(open.used_bytes);
        if size >= wanted || (wanted < self.segment_bytes && ahead >= (wanted - open.used_bytes) / 2) {
            return Ok(());
        }
        if self.free_bytes()? >= wanted - size && open.file.allocate(wanted).is_ok() {
            return Ok(());
        }
        if ahead >= self.last_resort_bytes() {
            return Ok(());
        }

        // The disk is full, and the log cannot reach the spare from the middle of a segment. So its space comes here.
        let wanted = wanted.min(size + self.last_resort_bytes());
        if self.free_bytes()? < wanted - size {
            self.shrink_spare(wanted - size)?;
        }
        // If this fails, each write finds out for itself.
        _ = open.file.allocate(wanted.min(size + self.free_bytes()?));
        Ok(())
    }

    fn shrink_spare(&self, by_bytes: u64) -> Result<(), Error> {
        let Some(spare) = &*self.spare.lock() else { return Ok(()) };
        let path = self.files.spare_path();
        let size = spare.size().map_err(io_error(&path))?;
        spare.truncate(size.saturating_sub(by_bytes)).map_err(io_error(&path))?;
        // Some file systems give space back only once that is on the disk.
        spare.sync().map_err(io_error(&path))
    }

    /// The spare gets its full size only once a segment is half full, so that a quiet broker does not take that space.
    /// Until then it holds a little, which nothing else that fills the disk can take, so that offsets and trims can
    /// still be logged.
    fn prepare_spare(&self, unsealed_bytes: u64) -> Result<(), Error> {
        let path = self.files.spare_path();
        let mut spare = self.spare.lock();
        let file = match &*spare {
            Some(file) => file,
            None => spare.insert(self.files.disk.create(&path).map_err(io_error(&path))?),
        };
        let size = file.size().map_err(io_error(&path))?;
        let grow_to = |wanted: u64| -> Result<bool, Error> {
            Ok(size >= wanted || (self.free_bytes()? >= wanted - size && try_allocate(&**file, size, wanted)))
        };

        let is_needed_soon = unsealed_bytes >= self.segment_bytes / 2;
        if is_needed_soon && grow_to(self.segment_bytes)? {
            return Ok(());
        }
        grow_to(self.last_resort_bytes())?;
        Ok(())
    }

    /// Reserves space after a segment's `used` bytes, or at least a little. Nothing else may be writing to it.
    pub fn reserve(&self, segment: &dyn File, used: u64) {
        if used < self.segment_bytes && !try_allocate(segment, used, self.allocation_bytes(used)) {
            try_allocate(segment, used, self.segment_bytes.min(used + self.last_resort_bytes()));
        }
    }

    /// Creates the segment that starts at `base`, from the spare if there is one.
    pub fn new_segment(&self, base: Position) -> Result<Arc<dyn File>, Error> {
        let path = self.files.path(FileName::Segment(base));
        // The lock is held until the rename is done, so that the next spare is not created over this one.
        let mut spare = self.spare.lock();
        if let Some(file) = spare.take() {
            self.files.disk.rename(&self.files.spare_path(), &path).map_err(io_error(&path))?;
            return Ok(file);
        }
        let file = self.files.disk.create(&path).map_err(io_error(&path))?;
        self.reserve(&*file, 0);
        Ok(file)
    }

    /// Gives the spare away under the name `path`, if it has at least `bytes`.
    pub fn take_spare(&self, path: &Path, bytes: u64) -> Result<Option<Arc<dyn File>>, Error> {
        let mut spare = self.spare.lock();
        let Some(file) = spare.take_if(|file| file.size().is_ok_and(|size| size >= bytes)) else { return Ok(None) };
        self.files.disk.rename(&self.files.spare_path(), path).map_err(io_error(path))?;
        Ok(Some(file))
    }

    /// Lets go of the spare, and leaves its file to the caller.
    pub fn forget_spare(&self) {
        *self.spare.lock() = None;
    }

    /// Gives the spare's space back.
    pub fn remove_spare(&self) {
        if self.spare.lock().take().is_some() {
            // If this fails, the next start removes it.
            _ = self.files.disk.remove(&self.files.spare_path());
        }
    }
}

/// Grows a file of `size` to `wanted`, or leaves it as it is. Returns whether it has grown.
fn try_allocate(file: &dyn File, size: u64, wanted: u64) -> bool {
    if file.allocate(wanted).is_ok() {
        return true;
    }
    // A failed allocation may have taken some of the space. If it cannot be given back, the log uses it later.
    _ = file.truncate(size);
    false
}
