//! The newest folders hold every kind of record that this version knows.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use ogive_broker::Salvage;
use ogive_store::{Error, Options, OsDisk, Piece, RecordKind, State, StoppedStore};
use zerocopy::TryFromBytes;

use super::{NEWEST, copy};
use crate::support::files;

/// The change that carries an event of POP, after a group's name and a topic's number.
const POPPED: u8 = 12;
/// The one that carries an event of cohorts, after a group's name.
const COHORT: u8 = 20;
/// The one that carries an event of a catalog.
const CATALOG: u8 = 23;

/// The variants that can follow `start`. The decoder tells them from an unknown one by wanting more.
fn variants(start: &[u8]) -> Vec<u8> {
    let decode = |variant| Salvage::default().replay(&[start, &[variant]].concat());
    (0..127).filter(|variant| decode(*variant) != decode(127)).collect()
}

/// Also for a change, and for its event.
fn kinds_in(kind: RecordKind, payload: &[u8]) -> Vec<String> {
    match (kind, payload) {
        (RecordKind::Queued, []) => vec!["a lost message".into()],
        (RecordKind::State, [POPPED, length, rest @ ..]) => {
            vec![format!("change {POPPED}"), format!("event {}", rest[usize::from(*length) + 1])]
        }
        (RecordKind::State, [COHORT, length, rest @ ..]) => {
            vec![format!("change {COHORT}"), format!("cohort event {}", rest[usize::from(*length)])]
        }
        (RecordKind::State, [CATALOG, event, ..]) => {
            vec![format!("change {CATALOG}"), format!("catalog event {event}")]
        }
        (RecordKind::State, [change, ..]) => vec!["State".into(), format!("change {change}")],
        _ => vec![format!("{kind:?}")],
    }
}

#[test]
fn newest_folders_hold_every_kind_of_record() {
    let kinds = (0..=u16::MAX).filter_map(|number| RecordKind::try_read_from_bytes(&number.to_le_bytes()).ok());
    let changes = variants(&[]).into_iter().map(|change| format!("change {change}"));
    let events = variants(&[POPPED, 0, 0]).into_iter().map(|event| format!("event {event}"));
    let events = events.chain(variants(&[COHORT, 0]).into_iter().map(|event| format!("cohort event {event}")));
    let events = events.chain(variants(&[CATALOG]).into_iter().map(|event| format!("catalog event {event}")));
    let known: BTreeSet<_> =
        kinds.map(|kind| format!("{kind:?}")).chain(changes).chain(events).chain(["a lost message".into()]).collect();

    let home = copy(NEWEST);
    let mut found = BTreeSet::new();
    for name in ["plain", "mixed", "node", "joined/catalog", "joined/shards/shard-1"] {
        // Only what no checkpoint covers is replayed.
        let segments = files(&home.path(name).join("commitlog")).into_iter();
        let last = segments.filter(|path| path.extension() == Some("log".as_ref())).max().unwrap();
        let from = last.file_stem().unwrap().to_str().unwrap().parse().unwrap();
        let folder = StoppedStore::open(Arc::new(OsDisk), &Options::new(home.path(name))).unwrap();
        let note = |_: &_, piece: Piece<'_>| {
            let Piece::Record(record, _) = piece else { panic!("{name} is damaged") };
            found.extend(kinds_in(record.kind(), record.payload()));
            Ok::<_, Error>(())
        };
        folder.dump(from, note).unwrap();
    }
    assert_eq!(found, known);

    let files = files(&home.path(""));
    for name in ["checkpoint.0", "checkpoint.1", "flushed", "vote", "offsets", "kvConfig.json", ".index"] {
        assert!(files.iter().any(|file| file.to_str().unwrap().ends_with(name)), "there is no {name}");
    }
    assert!(files.iter().any(|file| fs::read(file).unwrap().starts_with(b"OGTH")), "no segment is thinned");
}
