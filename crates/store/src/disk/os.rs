//! The real disk.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use super::{Disk, File, Space, Wait, permissions};

/// The operating system's files.
#[derive(Debug, Clone, Copy)]
pub struct OsDisk;

fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Arc<dyn File>> {
    let file = options.read(true).write(true).mode(permissions::FILE_MODE).open(path)?;
    // Noting the time of a read waits for the file system's journal, even under `Wait::No`. Only the owner may forgo
    // it.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::NOATIME);
    Ok(Arc::new(file))
}

impl Disk for OsDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|folder| !folder.is_dir()).count();
        DirBuilder::new().recursive(true).mode(permissions::FOLDER_MODE).create(&path)?;
        for parent in path.ancestors().skip(1).take(missing) {
            self.sync_folder(parent)?;
        }
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = OpenOptions::new().create(true).append(true).mode(permissions::FILE_MODE).open(path)?;
        file.try_lock()?;
        if let Some(folder) = std::path::absolute(path)?.parent() {
            permissions::tighten(folder);
        }
        Ok(Box::new(file))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        open(path, &mut OpenOptions::new())
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        open(path, OpenOptions::new().create(true).truncate(true))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_empty_folder(&self, path: &Path) {
        _ = fs::remove_dir(path);
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        fs::File::open(folder)?.sync_all()
    }

    fn space(&self, folder: &Path) -> io::Result<Space> {
        let disk = rustix::fs::statvfs(folder)?;
        let used_blocks = disk.f_blocks.saturating_sub(disk.f_bfree);
        Ok(Space { used_bytes: used_blocks * disk.f_frsize, free_bytes: disk.f_bavail * disk.f_frsize })
    }
}

impl File for fs::File {
    fn read(&self, buffer: &mut [u8], offset: u64, wait: Wait) -> io::Result<()> {
        match wait {
            Wait::Yes => self.read_exact_at(buffer, offset),
            Wait::No if read_from_memory(self, buffer, offset) => Ok(()),
            // Whatever is short of success is left to a read that may wait, which also gives the real error.
            Wait::No => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, size) {
            // Setting the length instead would reserve nothing, and could cut off what another thread has just written.
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
            result => Ok(result?),
        }
    }
}

/// Returns whether the page cache had all of the bytes.
#[cfg(target_os = "linux")]
fn read_from_memory(file: &fs::File, buffer: &mut [u8], offset: u64) -> bool {
    let wanted = buffer.len();
    let read =
        rustix::io::preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, rustix::io::ReadWriteFlags::NOWAIT);
    read == Ok(wanted)
}

/// Other systems have no read that is sure not to wait.
#[cfg(not(target_os = "linux"))]
fn read_from_memory(_: &fs::File, _: &mut [u8], _: u64) -> bool {
    false
}
