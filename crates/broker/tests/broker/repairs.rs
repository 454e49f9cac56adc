//! What consumers get after a repair has given records up.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ogive_broker::{Pop, Salvage};
use ogive_model::{Offset, Position};
use ogive_store::{Options, OsDisk, Piece, Record, State, StoppedStore};

use crate::pops::{acknowledge, bodies, pop, request};
use crate::rig::Rig;

/// Flips the last byte of the first record that `is_victim`, repairs the folder, and returns what that gave up.
fn damage_and_repair(folder: &Path, is_victim: impl Fn(&Record<'_>) -> bool) -> String {
    let stopped = StoppedStore::open(Arc::new(OsDisk), &Options::new(folder)).unwrap();
    let mut victim = None;
    let find = |path: &Path, piece: Piece<'_>| {
        if let Piece::Record(record, _) = piece
            && is_victim(&record)
        {
            victim.get_or_insert((path.to_owned(), record.position().0 as usize, record.payload().to_vec()));
        }
        Ok::<_, ogive_store::Error>(())
    };
    stopped.dump(Position::ZERO, find).unwrap();
    let (path, position, payload) = victim.unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let start = position + bytes[position..].windows(payload.len()).position(|window| window == payload).unwrap();
    bytes[start + payload.len() - 1] ^= 1;
    fs::write(path, bytes).unwrap();

    let mut state = Salvage::default();
    let findings = stopped.check(&mut state, Salvage::see).unwrap();
    let said = state.reconcile(&findings).unwrap();
    stopped.repair(findings, state.snapshot(), &folder.join("damaged")).unwrap();
    said.join("\n")
}

#[tokio::test]
async fn popping_groups_pass_over_a_lost_message() {
    let mut rig = Rig::new().await;
    rig.send_many(0, 3, &[]).await;
    let first = pop(&rig, Pop { max_messages: 1, ..request() }).await;
    rig.while_stopped(|folder| damage_and_repair(folder, |record| record.offset() == Some(Offset(1))));

    let rest = pop(&rig, request()).await;
    assert_eq!(rest.iter().map(|(_, handle)| handle.offset).collect::<Vec<_>>(), [Offset(2)]);
    let other = pop(&rig, Pop { group: "other".into(), ..request() }).await;
    assert_eq!(bodies(&other), [bodies(&first), bodies(&rest)].concat());
    for (_, handle) in first.into_iter().chain(rest) {
        acknowledge(&rig, handle).await.unwrap();
    }
    assert_eq!(rig.committed()[0], Some(3));
}

#[tokio::test]
async fn popping_group_goes_back_when_a_record_of_its_leases_is_lost() {
    let mut rig = Rig::new().await;
    for _ in 0..2 {
        rig.send_many(0, 2, &[]).await;
        pop(&rig, request()).await;
    }
    let admits =
        |record: &Record<'_>| !record.is_message() && Salvage::describe(record.payload()).contains("cursor: 2");
    let said = rig.while_stopped(|folder| damage_and_repair(folder, admits));

    assert!(said.contains("which goes back to offset 0"), "{said}");
    assert_eq!(pop(&rig, request()).await.len(), 4);
}
