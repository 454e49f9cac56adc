//! Looking at a node's log on its disk, and damaging it, without the node's help.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ogive_faulty_disk::FaultyDisk;
use ogive_model::Position;
use ogive_store::{split_frames, tip_after};

/// Every node's data folder.
pub const FOLDER: &str = "/data";
/// A message's body starts within this many bytes of its position.
const HEADER_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub enum Layer {
    /// What survives a kill.
    Written,
    /// What survives a power cut.
    Synced,
}

/// By the position at which each starts.
fn segments(disk: &FaultyDisk, folder: &Path) -> BTreeMap<Position, PathBuf> {
    let base = |path: &Path| Position(path.file_stem().unwrap().to_str().unwrap().parse().unwrap());
    disk.paths(".log").into_iter().filter(|path| path.starts_with(folder)).map(|path| (base(&path), path)).collect()
}

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

/// Whether the body of the message at `position` starts with `label`. That segment must not have been compacted.
pub fn holds(disk: &FaultyDisk, folder: &Path, layer: Layer, position: Position, label: &str) -> bool {
    let segments = segments(disk, folder);
    let Some((base, path)) = segments.range(..=position).next_back() else { return false };
    let contents = match layer {
        Layer::Written => disk.contents(path),
        Layer::Synced => disk.synced_contents(path),
    };
    let contents = contents.unwrap_or_default();
    let record = contents.get((position - *base) as usize..).unwrap_or_default();
    find(&record[..record.len().min(HEADER_BYTES)], label).is_some()
}

fn frames_of(disk: &FaultyDisk, base: Position, path: &Path) -> Vec<(Position, Bytes)> {
    let mut frames = Vec::new();
    let mut position = base;
    for frame in split_frames(disk.contents(path).unwrap().into()) {
        let end = position + frame.len() as u64;
        if tip_after(&frame).unwrap().end != end {
            break;
        }
        frames.push((position, frame));
        position = end;
    }
    frames
}

/// The frames of the segments that have not been compacted, by their positions.
pub fn frames(disk: &FaultyDisk, folder: impl AsRef<Path>) -> BTreeMap<Position, Bytes> {
    segments(disk, folder.as_ref()).iter().flat_map(|(base, path)| frames_of(disk, *base, path)).collect()
}

pub fn log_end(disk: &FaultyDisk, folder: impl AsRef<Path>) -> Position {
    let Some((base, path)) = segments(disk, folder.as_ref()).pop_last() else { return Position::ZERO };
    frames_of(disk, base, &path).last().map_or(base, |(position, frame)| *position + frame.len() as u64)
}

/// A flipped bit.
pub struct Flip {
    path: PathBuf,
    at: usize,
    /// The damaged byte with those after it.
    damaged: Vec<u8>,
}

impl Flip {
    /// Damages the body that starts with `label`, if the log has it at `position`.
    pub fn in_message(disk: &FaultyDisk, position: Position, label: &str) -> Option<Self> {
        let segments = segments(disk, Path::new(FOLDER));
        let (_, path) = segments.range(..=position).next_back()?;
        let at = find(&disk.contents(path)?, label)?;
        disk.flip(path, at);
        let damaged = disk.contents(path)?[at..at + label.len()].to_vec();
        Some(Self { path: path.clone(), at, damaged })
    }

    pub fn is_there(&self, disk: &FaultyDisk) -> bool {
        let contents = disk.contents(&self.path).unwrap_or_default();
        contents.get(self.at..).is_some_and(|rest| rest.starts_with(&self.damaged))
    }

    pub fn undo(&self, disk: &FaultyDisk) {
        if self.is_there(disk) {
            disk.flip(&self.path, self.at);
        }
    }
}
