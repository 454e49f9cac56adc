//! Keeps the checks in step with the guarantees that the manual prints in bold.

use std::fs;
use std::path::Path;

use crate::check::Check;
use crate::{audit, client, cluster, workloads};

/// Those that only a joined cluster gives something to judge.
pub fn joined_checks() -> Vec<&'static Check> {
    [&[&audit::THROUGH_MOVES], cluster::joined::CHECKS, workloads::definitions::WORKLOAD.checks].concat()
}

pub fn general_checks() -> Vec<&'static Check> {
    let mut checks = [audit::CHECKS, client::CHECKS, cluster::CHECKS].concat();
    for workload in workloads::ALL {
        checks.extend(workload.checks);
    }
    checks
}

/// Each on one line.
fn bold_sentences() -> Vec<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/concepts");
    let mut sentences = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let page = fs::read_to_string(path).unwrap();
        for bold in page.split("**").skip(1).step_by(2) {
            sentences.push(bold.split_whitespace().collect::<Vec<_>>().join(" "));
        }
    }
    sentences
}

#[test]
fn every_bold_sentence_of_the_concepts_has_a_check() {
    let checks = [general_checks(), joined_checks()].concat();
    let phrases: Vec<_> = checks.iter().filter_map(|check| check.phrase).collect();
    let sentences = bold_sentences();

    let is_checked = |sentence: &str| phrases.iter().any(|phrase| sentence.contains(phrase));
    let unchecked: Vec<_> = sentences.iter().filter(|sentence| !is_checked(sentence)).collect();
    assert!(unchecked.is_empty(), "no check names a phrase of these: {unchecked:#?}");

    for phrase in phrases {
        let count = sentences.iter().filter(|sentence| sentence.contains(phrase)).count();
        assert_eq!(count, 1, "one bold sentence must have the words {phrase:?}");
    }
}
