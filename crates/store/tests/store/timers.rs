//! Each timer fires once, in order, wherever its index is.

use crate::rig::{A, Folder, label};

const NONE: [&str; 0] = [];

#[test]
fn timers_fire_by_time_then_send_order_across_segments_and_restarts() {
    let folder = Folder::new();
    let mut log = folder.open();
    let mut sent: Vec<_> = (0..200).map(|number| (100 + number * 7 % 13, format!("{number:03}"))).collect();
    for (due_ms, body) in &sent {
        log.schedule(*due_ms, body);
    }
    sent.sort();
    assert_eq!(log.fire(99, 9), NONE);
    assert_eq!(log.store.due_timers(99, 9).unwrap().next_due_ms, 100);
    for (round, expected) in sent.chunks(17).enumerate() {
        assert!(log.fire(200, 17).iter().eq(expected.iter().map(|(_, body)| body)), "round {round}");
        if round % 3 == 0 {
            drop(log);
            log = folder.open();
        }
    }
    assert_eq!(log.fire(200, 9), NONE);
    assert_eq!(log.store.due_timers(200, 9).unwrap().next_due_ms, i64::MAX);
}

#[test]
fn a_long_run_of_fired_timers_in_one_index_hides_no_pending_one() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.frame(|batch| {
        for due_ms in 0..2000 {
            batch.schedule(label(A), due_ms, due_ms.to_string().as_bytes(), |_, _| {});
        }
    });
    log.seal();
    assert_eq!(log.fire(1997, 5000).len(), 1998);
    drop(log);
    assert_eq!(folder.open().fire(5000, 9), ["1998", "1999"]);
}

#[test]
fn asking_for_no_timers_hides_none() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.schedule(10, "sealed");
    log.seal();
    assert_eq!(log.fire(99, 0), NONE);
    assert_eq!(log.fire(99, 9), ["sealed"]);
}

#[test]
fn a_recalled_timer_never_fires() {
    let folder = Folder::new();
    let mut log = folder.open();
    let sealed = log.schedule(10, "sealed");
    let kept = log.schedule(20, "kept");
    log.seal();
    let open = log.schedule(30, "open");
    log.frame(|batch| assert!(batch.recall(sealed) && batch.recall(open)));
    log.seal();
    drop(log);

    let mut log = folder.open();
    let states = |log: &mut crate::rig::Log| {
        log.frame(|batch| [sealed, kept, open].map(|timer| (batch.is_pending(timer), batch.is_recalled(timer))))
    };
    assert_eq!(states(&mut log), [(false, true), (true, false), (false, true)]);
    assert_eq!(log.fire(99, 9), ["kept"]);
    assert_eq!(states(&mut log), [(false, false), (false, false), (false, true)]);
}

#[test]
fn timers_work_again_after_the_clock_is_put_back() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.schedule(9000, "under the wrong clock");
    assert_eq!(log.fire(9000, 9).len(), 1);
    log.schedule(100, "first");
    log.schedule(200, "second");
    log.seal();
    assert_eq!(log.fire(99, 9), NONE);
    assert_eq!(log.fire(100, 9), ["first"]);
    log.seal();
    drop(log);
    let mut log = folder.open();
    assert_eq!(log.fire(10_000, 9), ["second"]);
    assert_eq!(log.fire(10_000, 9), NONE);
}

#[test]
fn a_timer_that_arrives_while_later_ones_are_being_fired_is_not_passed_over() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.schedule(50, "chosen");
    let due = log.store.due_timers(50, 9).unwrap();
    log.schedule(40, "late");
    log.frame(|batch| batch.mark_fired(due.timers[0], due.horizon));
    assert_eq!(log.fire(50, 9), ["late"]);
}
