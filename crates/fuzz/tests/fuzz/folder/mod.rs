//! The files of a data folder. One is replaced, and then the folder is served, checked, repaired and served again.
//!
//! An input's first byte picks the file. Unless its top bit is set, the file is [forged](forge). Only libFuzzer forges.
//! No two folders that a shard writes are alike, so a test that did would not be the same at every run.

mod forge;
mod rig;
mod serve;
mod sound;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_broker::Salvage;
use ogive_faulty_disk::FaultyDisk;
use ogive_store::{Disk, State, StoppedStore};

use self::forge::Checksums;
use self::serve::serve;
use self::sound::FILES;
use crate::panics;

/// The bit of an input's first byte that keeps its checksums as they are.
const NOT_FORGED: u8 = 0x80;

/// Makes a file from an input and from the sound file that it replaces.
type Unpack = fn(&[u8], &[u8], Checksums) -> Vec<u8>;

pub fn segments() -> Vec<Vec<u8>> {
    samples(forge::SEGMENT, <[u8]>::to_vec)
}

pub fn log(input: &[u8]) -> bool {
    feed(input, forge::SEGMENT, forge::segment)
}

pub fn indexes() -> Vec<Vec<u8>> {
    samples(forge::INDEX, forge::pack_index)
}

pub fn index(input: &[u8]) -> bool {
    feed(input, forge::INDEX, forge::index)
}

pub fn thinned_segments() -> Vec<Vec<u8>> {
    samples(forge::THINNED, forge::pack_thinned)
}

pub fn thinned(input: &[u8]) -> bool {
    feed(input, forge::THINNED, forge::thinned)
}

pub fn checkpoints() -> Vec<Vec<u8>> {
    samples(forge::CHECKPOINT, <[u8]>::to_vec)
}

pub fn checkpoint(input: &[u8]) -> bool {
    feed(input, forge::CHECKPOINT, forge::checkpoint)
}

/// The sound files that start like this.
fn of_kind(magic: &[u8]) -> Vec<(&'static PathBuf, &'static Vec<u8>)> {
    FILES.iter().filter(|(_, bytes)| bytes.starts_with(magic)).collect()
}

fn samples(magic: &[u8], pack: fn(&[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
    let mut samples = Vec::new();
    for (number, (_, bytes)) in (0..).zip(of_kind(magic)) {
        samples.push([vec![number], pack(bytes)].concat());
        samples.push([vec![number | NOT_FORGED], pack(bytes)].concat());
    }
    samples
}

fn feed(input: &[u8], magic: &[u8], unpack: Unpack) -> bool {
    let Some((pick, input)) = input.split_first() else { return false };
    let files = of_kind(magic);
    let (path, sound) = files[usize::from(pick & !NOT_FORGED) % files.len()];
    let is_forged = cfg!(feature = "libfuzzer") && pick & NOT_FORGED == 0;
    let checksums = if is_forged { Checksums::Forged } else { Checksums::AsGiven };
    let replacement = unpack(input, sound, checksums);

    let served = serve(&disk_with(path, &replacement, checksums), checksums);

    let stopped = disk_with(path, &replacement, checksums);
    let flaws = repair(&stopped);
    match &flaws {
        Ok(0) => {}
        Ok(_) => {
            let served = serve(&stopped, checksums);
            assert!(served.is_ok() || is_forged, "after a repair: {served:?}");
        }
        Err(error) => {
            let claims_to_be_newer = error.to_string().contains("a newer Ogive wrote this");
            assert!(is_forged || claims_to_be_newer, "it cannot be repaired: {error:#}");
        }
    }
    panics::assert_none();
    served == Ok(true) && matches!(flaws, Ok(0))
}

/// The sound folder, with `replacement` in place of one file.
fn disk_with(replaced: &Path, replacement: &[u8], checksums: Checksums) -> FaultyDisk {
    let disk = FaultyDisk::new(0);
    for (path, bytes) in FILES.iter() {
        // Both copies of a checkpoint are forged.
        let is_replaced = path == replaced || (checksums == Checksums::Forged && *bytes == FILES[replaced]);
        disk.create(path).unwrap().write(if is_replaced { replacement } else { bytes }, 0).unwrap();
    }
    disk
}

/// Returns the number of flaws.
fn repair(disk: &FaultyDisk) -> anyhow::Result<usize> {
    let store = StoppedStore::open(Arc::new(disk.clone()), &rig::options())?;
    let mut state = Salvage::default();
    let findings = store.check(&mut state, Salvage::see)?;
    let flaws = findings.flaws.len();
    if findings.is_log_damaged() {
        state.reconcile(&findings)?;
    }
    store.repair(findings, state.snapshot(), Path::new("/data/damaged"))?;
    Ok(flaws)
}
