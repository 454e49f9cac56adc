//! Settings, waits and looks at a folder that all trials share.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use crate::harness::Home;

/// Only a trial that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// The variable `OGIVE_TRIAL_NAME`, or what the quick version takes.
pub fn setting<T: FromStr>(name: &str, quick: T) -> T {
    std::env::var(format!("OGIVE_TRIAL_{name}")).map_or(quick, |text| text.parse().ok().expect(name))
}

/// Waits until `holds`, which may take seconds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Every file in a folder or below it.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    for file in files(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(file).unwrap()).unwrap();
    }
}

/// Runs `ogive store check` on a stopped broker's folder.
#[track_caller]
pub fn assert_sound(folder: &Path) {
    let output = Home::new().bare().args(["store", "check", "--data"]).arg(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

pub fn mebibytes(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
