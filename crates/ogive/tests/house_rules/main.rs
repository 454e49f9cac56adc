//! The rules about the source's shape that ARCHITECTURE.md states, so that it stays true.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// The Ogive crates that a crate needs outside its tests, by their folders' names.
fn dependencies(name: &str) -> BTreeSet<String> {
    let manifest = fs::read_to_string(crates().join(name).join("Cargo.toml")).unwrap();
    let after_heading = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
    let lines = after_heading.take_while(|line| !line.starts_with('['));
    lines.filter_map(|line| Some(line.strip_prefix("ogive-")?.split(['.', ' ']).next()?.to_owned())).collect()
}

#[test]
fn the_table_of_crates_lists_each_above_those_that_it_needs() {
    let architecture = fs::read_to_string(crates().join("../ARCHITECTURE.md")).unwrap();
    let section = architecture.split("## ").find(|section| section.starts_with("Crates")).unwrap();
    let listed: Vec<_> = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let folders = fs::read_dir(crates()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(listed.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>(), folders.collect());

    for (index, name) in listed.iter().enumerate() {
        for needed in dependencies(name) {
            assert!(listed[index + 1..].contains(&needed.as_str()), "{name} needs {needed}, which is not below it");
        }
    }
}

#[test]
fn the_rules_know_no_protocol_and_the_fronts_no_shard() {
    for (name, forbidden) in [
        ("model", ["protocol", "store"]),
        ("store", ["protocol", "node"]),
        ("node", ["protocol", "remoting"]),
        ("broker", ["protocol", "remoting"]),
        ("front-remoting", ["broker", "store"]),
        ("front-grpc", ["broker", "store"]),
        ("front-http", ["broker", "store"]),
    ] {
        let needed = dependencies(name);
        assert!(forbidden.iter().all(|other| !needed.contains(*other)), "{name} needs {needed:?}");
    }
}

/// A path from `start` back to itself, if there is one.
fn circle<'a>(uses: &'a BTreeMap<String, BTreeSet<String>>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut paths = vec![vec![start]];
    let mut seen = BTreeSet::new();
    while let Some(path) = paths.pop() {
        for next in uses.get(*path.last().unwrap()).into_iter().flatten() {
            let longer = [path.as_slice(), &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                paths.push(longer);
            }
        }
    }
    None
}

#[test]
fn no_folders_import_each_other_in_a_circle() {
    for name in ["broker", "store", "cluster", "service"] {
        let source = crates().join(name).join("src");
        let uses = imports::between_modules(&source);
        assert!(uses.values().flatten().count() > 5, "too few imports were found in {name}: {uses:?}");
        for folder in uses.keys().filter(|module| source.join(module).is_dir()) {
            assert_eq!(circle(&uses, folder), None, "in {name}");
        }
    }
}

#[test]
fn a_circle_is_found_through_any_number_of_modules() {
    let uses =
        |pairs: &[(&str, &str)]| pairs.iter().map(|(from, to)| (from.to_string(), [to.to_string()].into())).collect();
    assert_eq!(circle(&uses(&[("a", "b"), ("b", "c"), ("c", "a")]), "a"), Some(vec!["a", "b", "c", "a"]));
    assert_eq!(circle(&uses(&[("a", "b"), ("b", "c"), ("c", "b")]), "a"), None);
}
