//! The contents of one file, in the cache and on the disk.

use fastrand::Rng;

/// Far smaller than a real one, so that small frames tear too.
const SECTOR_BYTES: usize = 64;

/// A change that reaches the disk whole or not at all.
enum Change {
    Sector { at: usize, bytes: Vec<u8> },
    Resize(usize),
}

impl Change {
    fn apply(&self, contents: &mut Vec<u8>) {
        match self {
            Self::Sector { at, bytes } => overwrite(contents, *at, bytes),
            Self::Resize(size) => contents.resize(*size, 0),
        }
    }
}

fn overwrite(contents: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    let end = at + bytes.len();
    contents.resize(contents.len().max(end), 0);
    contents[at..end].copy_from_slice(bytes);
}

#[derive(Default)]
pub(crate) struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Inode {
    /// What a read sees.
    pub fn contents(&self) -> &[u8] {
        &self.cached
    }

    /// What is on the disk.
    pub fn synced_contents(&self) -> &[u8] {
        &self.durable
    }

    pub fn flip(&mut self, at: usize) {
        let mut copies = vec![self.cached.get_mut(at), self.durable.get_mut(at)];
        for change in &mut self.unsynced {
            if let Change::Sector { at: start, bytes } = change
                && at >= *start
            {
                copies.push(bytes.get_mut(at - *start));
            }
        }
        for byte in copies.into_iter().flatten() {
            *byte ^= 1;
        }
    }

    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        overwrite(&mut self.cached, at, bytes);
        let first_sector = at - at % SECTOR_BYTES;
        for start in (first_sector..at + bytes.len()).step_by(SECTOR_BYTES) {
            let end = self.cached.len().min(start + SECTOR_BYTES);
            self.unsynced.push(Change::Sector { at: start, bytes: self.cached[start..end].into() });
        }
    }

    pub fn resize(&mut self, size: usize) {
        self.cached.resize(size, 0);
        self.unsynced.push(Change::Resize(size));
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            change.apply(&mut self.durable);
        }
    }

    /// Takes some sectors for written that are not, as a failed sync does.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.unsynced.retain(|change| matches!(change, Change::Resize(_)) || rng.bool());
    }

    /// Each change that was not synced survives with this `chance`.
    pub fn cut_power(&mut self, rng: &mut Rng, chance: f64) {
        self.unsynced.retain(|_| rng.f64() < chance);
        self.sync();
        self.cached.clone_from(&self.durable);
    }
}
