//! An open file of the faulty disk.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ogive_store::{File, Wait};

use crate::disk::FaultyDisk;
use crate::machine::Call;

pub(crate) struct OpenFile {
    disk: FaultyDisk,
    /// The name under which it was opened.
    path: PathBuf,
    inode: usize,
}

impl OpenFile {
    pub fn new(disk: FaultyDisk, path: &Path, inode: usize) -> Self {
        Self { disk, path: path.into(), inode }
    }

    /// `new_size` is given the present size.
    fn resize(&self, new_size: impl FnOnce(usize) -> usize) -> io::Result<()> {
        let mut machine = self.disk.begin(Call::Resize, &self.path)?;
        let size = new_size(machine.inodes[self.inode].contents().len());
        machine.check_room(self.inode, size)?;
        machine.inodes[self.inode].resize(size);
        Ok(())
    }

    /// A write that fails leaves any beginning of its bytes, unless the process is dead.
    fn fail_write(&self, bytes: &[u8], at: usize) {
        let mut machine = self.disk.machine();
        if !machine.is_dead() && !bytes.is_empty() {
            let length = machine.rng.usize(..bytes.len());
            machine.inodes[self.inode].write(at, &bytes[..length]);
        }
    }

    fn fail_sync(&self) {
        let machine = &mut *self.disk.machine();
        if !machine.is_dead() {
            machine.inodes[self.inode].fail_sync(&mut machine.rng);
        }
    }
}

impl File for OpenFile {
    fn read(&self, buffer: &mut [u8], offset: u64, _: Wait) -> io::Result<()> {
        let machine = self.disk.begin(Call::Read, &self.path)?;
        // The file has nothing beyond its end.
        let from_offset = machine.inodes[self.inode].contents().get(offset as usize..).unwrap_or_default();
        buffer.copy_from_slice(from_offset.get(..buffer.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let at = offset as usize;
        match self.disk.begin(Call::Write, &self.path) {
            Ok(mut machine) => {
                machine.check_room(self.inode, at + bytes.len())?;
                machine.inodes[self.inode].write(at, bytes);
                Ok(())
            }
            Err(error) => {
                self.fail_write(bytes, at);
                Err(error)
            }
        }
    }

    fn sync(&self) -> io::Result<()> {
        match self.disk.begin(Call::Sync, &self.path) {
            Ok(mut machine) => {
                machine.inodes[self.inode].sync();
                Ok(())
            }
            Err(error) => {
                self.fail_sync();
                Err(error)
            }
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.machine().inodes[self.inode].contents().len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.resize(|_| size as usize)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.resize(|present| present.max(size as usize))
    }
}
