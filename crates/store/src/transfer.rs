//! Copying a checkpoint and its sealed files from one store to another.
//!
//! Copies gather beside the log, and can go on after a restart. A marker then says that they replace it, and the next
//! load carries that out, again if a crash interrupts it.

use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::files::{Files, Name};
use crate::frame::HEADER_BYTES;
use crate::{Error, File, Store, Tip, Wait, at};

const CHUNK_BYTES: u64 = 2 << 20;
pub(crate) const MARKER: &str = "incoming";
const PARTLY: &str = "copying";
const WHOLLY: &str = "copied";

/// A sealed segment or its index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    name: Name,
    /// Its size in bytes.
    pub size: u64,
    /// A checksum of its first bytes, which differ when it has been thinned or rebuilt.
    version: u32,
}

impl Part {
    fn of(files: &Files, name: Name, file: &dyn File) -> Result<Self, Error> {
        let (size, mut start) = (file.size().map_err(files.error(name))?, [0; HEADER_BYTES]);
        files.read_from(name, file, &mut start, 0, Wait::Yes)?;
        Ok(Self { name, size, version: crc32fast::hash(&start) })
    }

    /// Replicas' files of one name, size and version hold the same bytes, so a copy can go on from another of them.
    fn path(&self, files: &Files, stage: &str) -> PathBuf {
        files.path(self.name).with_added_extension(format!("{}.{:08x}.{stage}", self.size, self.version))
    }
}

/// All that a store needs to go on from another's checkpoint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Where the checkpoint is.
    pub tip: Tip,
    /// The index, term and contents of the last members record before it.
    pub members: Option<(u64, u64, Vec<u8>)>,
    /// The files.
    pub parts: Vec<Part>,
    checkpoint: Bytes,
}

impl Store {
    /// Lists the checkpoint and the files before it.
    pub fn manifest(&self) -> Result<Manifest, Error> {
        let _unchanging = self.upkeep.lock();
        let checkpoint = Checkpoint::load(&self.files)?.unwrap_or_default();
        let (tip, sealed) = (checkpoint.tip, self.index.read().sealed.clone());
        let names = sealed
            .iter()
            .filter(|table| table.end() <= tip.end)
            .flat_map(|table| [Name::Log(table.base()), Name::Index(table.base())]);
        let parts = names.map(|name| Part::of(&self.files, name, &*self.files.get(name, Wait::Yes)?));
        let members = self.members_before(tip.frames).map(|(index, members)| (index, self.term_of(index), members));
        Ok(Manifest { tip, members, parts: parts.collect::<Result<_, _>>()?, checkpoint: checkpoint.encode().into() })
    }

    /// The next piece of a part.
    pub fn read_part(&self, part: Part, offset: u64) -> Result<Bytes, Error> {
        let mut bytes = vec![0; part.size.saturating_sub(offset).min(CHUNK_BYTES) as usize];
        let file = self.files.get(part.name, Wait::Yes)?;
        if Part::of(&self.files, part.name, &*file)? != part {
            let cause = "it has been thinned or rebuilt since it was listed".into();
            return Err(Error::Unusable { path: self.files.path(part.name), cause });
        }
        self.files.read_from(part.name, &*file, &mut bytes, offset, Wait::Yes).map(|()| bytes.into())
    }

    /// How much of a part has been received.
    pub fn received(&self, part: Part) -> Result<u64, Error> {
        let size = |stage| self.files.disk.open(&part.path(&self.files, stage)).and_then(|file| file.size());
        // The last piece of an unfinished copy may not have been synced.
        Ok(size(WHOLLY)
            .or_else(|_| size(PARTLY).map(|size| size.saturating_sub(1) / CHUNK_BYTES * CHUNK_BYTES))
            .unwrap_or(0))
    }

    /// Keeps a piece that [`Store::read_part`] gave.
    pub fn receive(&self, part: Part, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let (disk, path) = (&self.files.disk, part.path(&self.files, PARTLY));
        let receive = || {
            let file = if offset == 0 { disk.create(&path) } else { disk.open(&path) }?;
            file.write(bytes, offset)?;
            file.sync()?;
            let whole = offset + bytes.len() as u64 == part.size;
            if whole { disk.rename(&path, &part.path(&self.files, WHOLLY)) } else { Ok(()) }
        };
        receive().map_err(at(&path))
    }

    /// Decides that the received files replace the log.
    pub(crate) fn mark_incoming(&self, manifest: &Manifest) -> Result<(), Error> {
        if let Some(part) = manifest.parts.iter().find(|part| self.received(**part).ok() != Some(part.size)) {
            return Err(Error::Unusable { path: part.path(&self.files, WHOLLY), cause: "this copy is missing".into() });
        }
        self.files.sync_folders()?;
        self.save_aside(MARKER, postcard::to_stdvec(manifest).unwrap_or_default())
    }

    /// Carries out that decision, if it was made.
    pub(crate) fn take_incoming(&self) -> Result<(), Error> {
        let (files, marker) = (&self.files, self.files.folder.join(MARKER));
        let Some(bytes) = files.load_checked(MARKER)? else { return Ok(()) };
        let unreadable = || Error::Unusable { path: marker.clone(), cause: "it is not understood".into() };
        let manifest: Manifest = postcard::from_bytes(&bytes).map_err(|_| unreadable())?;
        let checkpoint = Checkpoint::decode(&manifest.checkpoint).and_then(Result::ok).ok_or_else(unreadable)?;
        for name in files.segments()?.into_iter().map(Name::Log) {
            if manifest.parts.iter().all(|part| part.name != name) {
                files.remove(name)?;
            }
        }
        for part in &manifest.parts {
            let copy = part.path(files, WHOLLY);
            crate::files::absent_is_none(files.disk.rename(&copy, &files.path(part.name))).map_err(at(&copy))?;
            files.forget(part.name);
        }
        for folder in [&files.log_folder, &files.index_folder] {
            let unwanted = files
                .disk
                .list(folder)
                .map_err(at(folder))?
                .into_iter()
                .filter(|name| name.ends_with(PARTLY) || name.ends_with(WHOLLY));
            unwanted.for_each(|name| drop(files.disk.remove(&folder.join(name))));
        }
        self.new_segment(manifest.tip.end)?;
        files.sync_folders()?;
        checkpoint.save(files)?;
        files.disk.remove(&marker).map_err(at(&marker))?;
        files.sync_folders()
    }
}
