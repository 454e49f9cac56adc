//! The libFuzzer program. `OGIVE_FUZZ` names its target, and without that it lists them.

use std::path::Path;
use std::sync::LazyLock;

use crate::TARGETS;

pub struct Target {
    pub name: &'static str,
    pub samples: fn() -> Vec<Vec<u8>>,
    pub feed: fn(&[u8]) -> bool,
}

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = std::env::var("OGIVE_FUZZ") else {
        for target in TARGETS {
            println!("{}", target.name);
        }
        std::process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("OGIVE_FUZZ names a target")
});

/// The last argument is the folder of the corpus, or an input to replay.
fn plant_samples() {
    let samples = (TARGET.samples)();
    let last = std::env::args().next_back().unwrap();
    if !Path::new(&last).is_dir() {
        return;
    }
    for (nth, sample) in samples.iter().enumerate() {
        std::fs::write(format!("{last}/sample-{nth}"), sample).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: plant_samples(), |input: &[u8]| {
    (TARGET.feed)(input);
});
