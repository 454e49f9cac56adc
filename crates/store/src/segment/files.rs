//! The names of the store's files, and a bounded set of open ones.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use ogive_model::Position;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::suspects::Suspects;
use super::thinned::ThinnedHeader;
use crate::disk::{Disk, File, Space, Wait};
use crate::error::{Error, absent_is_none, io_error};
use crate::format::{FIRST_FORMAT, NEWEST_FORMAT, without_checksum};
use crate::options::Options;

/// Enough for a hundred readers in different segments, and a quarter of the smallest usual limit on open files.
const MAX_OPEN_FILES: usize = 256;

/// One of a segment's two files, by the position at which the segment starts. Nodes exchange it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum FileName {
    Segment(Position),
    Index(Position),
}

pub(super) struct OpenFile {
    pub file: Arc<dyn File>,
    /// Whether a segment is thinned, once that is known.
    pub thinned: OnceLock<Option<ThinnedHeader>>,
}

impl OpenFile {
    fn new(file: Arc<dyn File>) -> Arc<Self> {
        Arc::new(Self { file, thinned: OnceLock::new() })
    }
}

/// The folders of one store.
pub(crate) struct Files {
    pub disk: Arc<dyn Disk>,
    pub folder: PathBuf,
    pub log_folder: PathBuf,
    pub index_folder: PathBuf,
    pub suspects: Suspects,
    /// The highest format that has been met in the folders.
    format: AtomicU16,
    /// The hasher is fixed so that a simulation closes the same files in every run.
    open_files: Mutex<HashMap<FileName, Arc<OpenFile>, FixedState>>,
    /// How often a file has been replaced or removed.
    forgotten: AtomicU64,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, options: &Options) -> Self {
        Self {
            disk,
            folder: options.folder.clone(),
            log_folder: options.log_folder.clone(),
            index_folder: options.folder.join("index"),
            suspects: Suspects::default(),
            format: FIRST_FORMAT.into(),
            open_files: Mutex::default(),
            forgotten: 0.into(),
        }
    }

    /// A separate view of the same folders, in which `file` has this name.
    pub fn with_substitute(&self, name: FileName, file: Arc<dyn File>) -> Self {
        let options = Options { log_folder: self.log_folder.clone(), ..Options::new(&self.folder) };
        let files = Self::new(self.disk.clone(), &options);
        files.open_files.lock().insert(name, OpenFile::new(file));
        files
    }

    pub fn format(&self) -> u16 {
        self.format.load(Ordering::Acquire)
    }

    /// Notes that the folder holds something in this format.
    pub fn note_format(&self, format: u16) {
        assert!(format <= NEWEST_FORMAT, "format {format} was taken in");
        self.format.fetch_max(format, Ordering::AcqRel);
    }

    pub fn path(&self, name: FileName) -> PathBuf {
        match name {
            FileName::Segment(base) => self.log_folder.join(format!("{base:020}.log")),
            FileName::Index(base) => self.index_folder.join(format!("{base:020}.index")),
        }
    }

    /// The next segment, before it is needed.
    pub fn spare_path(&self) -> PathBuf {
        self.log_folder.join("spare")
    }

    /// The thinned copy of a segment, before it takes the segment's place.
    pub fn thinning_path(&self, base: Position) -> PathBuf {
        self.path(FileName::Segment(base)).with_added_extension("thinning")
    }

    pub fn lock_paths(&self) -> [PathBuf; 2] {
        [self.folder.join("lock"), self.log_folder.join("writer.lock")]
    }

    /// Where each segment on the disk starts, in order.
    pub fn segments(&self) -> Result<Vec<Position>, Error> {
        let names = self.disk.list(&self.log_folder).map_err(io_error(&self.log_folder))?;
        if names.iter().any(|name| name.len() == 20 && name.parse::<u64>().is_ok()) {
            let cause = "this is Apache RocketMQ's commit log, which `ogive import` can copy to another folder";
            return Err(Error::unusable(&self.log_folder, cause));
        }
        let mut bases: Vec<Position> = names.iter().filter_map(|name| base_in(name, ".log")).collect();
        bases.sort_unstable();
        Ok(bases)
    }

    /// Where each segment starts that has an index file. Indexes can be made again, so their folder may be missing.
    pub fn indexed_segments(&self) -> Vec<Position> {
        let names = self.disk.list(&self.index_folder).unwrap_or_default();
        names.iter().filter_map(|name| base_in(name, ".index")).collect()
    }

    /// Takes the locks of both folders, since two stores can be set up to share either.
    pub fn lock_folders(&self) -> Result<Box<dyn Send + Sync>, Error> {
        let lock = |path: &Path| {
            let folder = path.parent().unwrap_or(path);
            self.disk.lock(path).map_err(|cause| match cause.kind() {
                io::ErrorKind::WouldBlock => Error::unusable(folder, "another process is using this folder"),
                _ => io_error(folder)(cause),
            })
        };
        let [data_path, log_path] = self.lock_paths();
        let data_lock = lock(&data_path)?;
        let log_lock = lock(&log_path)?;
        Ok(Box::new((data_lock, log_lock)))
    }

    /// Removes what a crash has left behind: the spare, unfinished files, and indexes of segments not in `sealed`.
    ///
    /// They only take space, so what cannot be listed or removed is left to the next start.
    pub fn remove_leftovers(&self, sealed: &[Position]) {
        _ = self.disk.remove(&self.spare_path());
        for name in self.disk.list(&self.log_folder).unwrap_or_default() {
            if name.ends_with(".log.thinning") {
                _ = self.disk.remove(&self.log_folder.join(name));
            }
        }
        for name in self.disk.list(&self.index_folder).unwrap_or_default() {
            let has_no_segment = base_in(&name, ".index").is_some_and(|base| sealed.binary_search(&base).is_err());
            if has_no_segment || name.ends_with(".index.new") {
                _ = self.disk.remove(&self.index_folder.join(name));
            }
        }
    }

    /// Names the file in an error, at no cost while there is none.
    pub fn io_error(&self, name: FileName) -> impl FnOnce(io::Error) -> Error {
        move |cause| io_error(&self.path(name))(cause)
    }

    /// The error for damage at byte `at` of a file. A segment becomes suspect by it.
    pub fn damaged(&self, name: FileName, at: u64, cause: impl Into<String>) -> Error {
        if let FileName::Segment(base) = name {
            self.suspects.add(base);
        }
        Error::Damaged { path: self.path(name), at, cause: cause.into() }
    }

    /// The error for a position in the segment at `base` where a frame should start, and none does.
    pub fn damaged_frame(&self, base: Position, position: Position) -> Error {
        self.damaged(FileName::Segment(base), position - base, "no sound frame starts here")
    }

    /// The error for bytes from another node that do not belong at `position`.
    pub fn foreign_frame(&self, position: Position) -> Error {
        let cause = format!("the frame sent for position {position} is damaged, or of another log");
        Error::unusable(&self.log_folder, cause)
    }

    /// An open file of this name. May wait for the disk.
    pub fn get(&self, name: FileName) -> Result<Arc<dyn File>, Error> {
        Ok(self.open(name, Wait::Yes)?.file.clone())
    }

    pub(super) fn open(&self, name: FileName, wait: Wait) -> Result<Arc<OpenFile>, Error> {
        if let Some(file) = self.open_files.lock().get(&name) {
            return Ok(file.clone());
        }
        if wait == Wait::No {
            return Err(Error::WouldBlock);
        }

        let forgotten = self.forgotten.load(Ordering::Acquire);
        let file = OpenFile::new(self.disk.open(&self.path(name)).map_err(self.io_error(name))?);
        let mut open_files = self.open_files.lock();
        if forgotten != self.forgotten.load(Ordering::Acquire) {
            // It may be the one that is gone, and keeping it open would keep its space.
            return Ok(file);
        }
        // Any one will do, since opening it again is cheap.
        if open_files.len() == MAX_OPEN_FILES
            && let Some(&evicted) = open_files.keys().next()
        {
            open_files.remove(&evicted);
        }
        open_files.insert(name, file.clone());
        Ok(file)
    }

    pub fn read(&self, name: FileName, buffer: &mut [u8], at: u64, wait: Wait) -> Result<(), Error> {
        self.read_from(name, &*self.open(name, wait)?.file, buffer, at, wait)
    }

    /// For reads that must all be of the same file, though another may take its name.
    pub fn read_from(
        &self,
        name: FileName,
        file: &dyn File,
        buffer: &mut [u8],
        at: u64,
        wait: Wait,
    ) -> Result<(), Error> {
        file.read(buffer, at, wait).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged(name, at, "the file ends too early"),
            _ => self.io_error(name)(cause),
        })
    }

    /// Closes a file that has been replaced or removed.
    pub fn forget(&self, name: FileName) {
        self.forgotten.fetch_add(1, Ordering::AcqRel);
        if let FileName::Segment(base) = name {
            self.suspects.remove(base);
        }
        let _closed_outside_the_lock = self.open_files.lock().remove(&name);
    }

    /// Removes a file, if it exists.
    pub fn remove(&self, name: FileName) -> Result<(), Error> {
        let removed = absent_is_none(self.disk.remove(&self.path(name)));
        self.forget(name);
        removed.map_err(self.io_error(name))?;
        Ok(())
    }

    /// A whole file, if it exists.
    pub fn load(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        let read = || {
            let file = self.disk.open(path)?;
            let mut bytes = vec![0; file.size()? as usize];
            file.read(&mut bytes, 0, Wait::Yes)?;
            Ok(bytes)
        };
        absent_is_none(read()).map_err(io_error(path))
    }

    /// The contents of a small file in the data folder that ends with its checksum, if it exists.
    pub fn load_checksummed(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let path = self.folder.join(name);
        let Some(bytes) = self.load(&path)? else { return Ok(None) };
        match without_checksum(&bytes) {
            Some(contents) => Ok(Some(contents.into())),
            None => Err(Error::Damaged { path, at: 0, cause: "its checksum is wrong".into() }),
        }
    }

    /// Puts a file in place so that a crash leaves either the old one or the whole new one.
    pub fn replace(&self, path: &Path, fill: impl FnOnce(&dyn File) -> io::Result<()>) -> Result<(), Error> {
        let draft = path.with_added_extension("new");
        let write = || {
            let file = self.disk.create(&draft)?;
            fill(&*file)?;
            file.sync()?;
            self.disk.rename(&draft, path)?;
            self.disk.sync_folder(path.parent().unwrap_or(path))
        };
        let written = write();
        if written.is_err() {
            // If this fails too, the next try writes over the draft.
            _ = self.disk.remove(&draft);
        }
        written.map_err(io_error(path))
    }

    pub fn create_folder(&self, folder: &Path) -> Result<(), Error> {
        self.disk.create_folder(folder).map_err(io_error(folder))
    }

    pub fn sync_folder(&self, folder: &Path) -> Result<(), Error> {
        self.disk.sync_folder(folder).map_err(io_error(folder))
    }

    pub fn sync_folders(&self) -> Result<(), Error> {
        self.sync_folder(&self.log_folder)?;
        self.sync_folder(&self.index_folder)?;
        self.sync_folder(&self.folder)
    }

    /// How full the log's disk is.
    pub fn space(&self) -> Result<Space, Error> {
        self.disk.space(&self.log_folder).map_err(io_error(&self.log_folder))
    }
}

/// The position that a file is named after, if its name ends in `suffix`.
fn base_in(name: &str, suffix: &str) -> Option<Position> {
    name.strip_suffix(suffix)?.parse().ok()
}
