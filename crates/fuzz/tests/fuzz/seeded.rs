//! The quick form of fuzzing, which is the same at every run.

use std::panic::catch_unwind;

use fastrand::Rng;

const EDGES: [&[u8]; 8] =
    [&[0; 4], &[0xFF; 4], &[0xFF; 8], &[0x7F, 0xFF, 0xFF, 0xFF], b"-1", b"9223372036854775807", b"\\u", b"\xE4\xB8"];

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=input.len());
    let some = at..input.len().min(at + rng.usize(1..16));
    let edge = EDGES[rng.usize(..EDGES.len())];
    let (replaced, new) = match rng.u8(..8) {
        0 => (at..input.len(), Vec::new()),
        1 => (some, Vec::new()),
        2 => (at..at, input[some].repeat(rng.usize(1..200))),
        3 => (at..at, edge.into()),
        4 | 5 => (at..input.len().min(at + edge.len()), edge.into()),
        _ => (at..input.len().min(at + 1), vec![rng.u8(..)]),
    };
    input.splice(replaced, new);
}

pub fn run(samples: fn() -> Vec<Vec<u8>>, feed: fn(&[u8]) -> bool, rounds: usize) {
    let samples = samples();
    for sample in &samples {
        assert!(feed(sample), "the sample is refused: {}", sample.escape_ascii());
    }

    let mut rng = Rng::with_seed(0);
    let mut refused = 0;
    for sample in samples.iter().cycle().take(rounds) {
        let mut input = sample.clone();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut input, &mut rng);
        }
        let accepted = catch_unwind(|| feed(&input)).unwrap_or_else(|_| panic!("the input: {}", input.escape_ascii()));
        refused += usize::from(!accepted);
    }
    assert!(refused > 0, "no mutation was refused");
}
