//! What can be wrong with a node's disk, and with the log on it.

use std::time::Duration;

use ogive_broker::{FaultKind, Stats};
use ogive_model::Result;
use ogive_model::finding::{Kind, roughly};
use ogive_model::values;

use super::report::Report;
use crate::Service;

/// A healthy disk, even one that spins, syncs in a few tens of milliseconds.
const SLOW_SYNC: Duration = Duration::from_millis(250);
const RECENT_SYNCS: Duration = Duration::from_mins(5);
/// One slow sync, such as a new file's first, says little.
const MIN_SYNCS: u64 = 3;

const FILLING: Kind = Kind {
    name: "filling-disk",
    is_error: false,
    cause: "The disk of {folder} has {free} free. Below {reserve} sends are refused.",
    remedy: "Keep messages for less time (fileReservedTime), delete or purge topics, or grow the disk.",
};
const FULL: Kind = Kind {
    name: "full-disk",
    is_error: true,
    cause: "The disk of {folder} has {free} free, less than its reserve of {reserve}, so sends are refused.",
    remedy: FILLING.remedy,
};
const STOPPED: Kind = Kind {
    name: "failed-disk",
    is_error: true,
    cause: "Nothing can be stored: {error}.",
    remedy: "See the system's log for the disk's error, mend that, and restart the broker.",
};
const STALLED: Kind = Kind {
    name: "stalled-disk",
    is_error: true,
    cause: "Nothing can be stored: {error}.",
    remedy: "See whether its file system is frozen, and the system's log for the disk's trouble. The broker goes on by \
             itself once the disk answers.",
};
const DAMAGED: Kind = Kind {
    name: "damaged-log",
    is_error: true,
    cause: "{damage}, and no replica has mended it.",
    remedy: "Start a replica that has it. Failing that, empty the folder of a node whose group has a leader, or stop a \
             lone broker and run `ogive store repair`.",
};
const DAMAGED_TIMERS: Kind = Kind {
    name: "damaged-timers",
    is_error: true,
    cause: "Timers are due, but their records are damaged, so they wait: {count}.",
    remedy: "They fire once a replica has mended them. Without one, stop the broker, and `ogive store repair` gives \
             them up.",
};
const SLOW: Kind = Kind {
    name: "slow-syncs",
    is_error: false,
    cause: "Syncs of {folder} took {time} on average in the last 5 minutes. With synchronous flush or failover, each \
            send waits for one.",
    remedy: "Give the log a disk of its own, or a faster one. Cloud volumes slow down when their burst credit is spent.",
};

/// It may wait for the disk.
pub(super) fn examine(service: &Service, report: &mut Report) -> Result<()> {
    if let Some(fault) = service.write_fault() {
        match fault.kind {
            FaultKind::Failed => report.add(&STOPPED, values![error = fault.reason]),
            FaultKind::Stalled => report.add(&STALLED, values![error = fault.reason]),
            // The finding about its space says how full it is.
            FaultKind::Full | FaultKind::LowSpace => {}
        }
    }

    let shard = service.shard();
    let stats = shard.stats().get()?;
    examine_space(service, &stats, report);
    for damage in shard.damage() {
        report.add(&DAMAGED, values![damage]);
    }
    let count = shard.timers().damaged_count();
    if count > 0 {
        report.add(&DAMAGED_TIMERS, values![count]);
    }
    examine_syncs(service, &stats, report);
    Ok(())
}

fn examine_space(service: &Service, stats: &Stats, report: &mut Report) {
    let settings = service.node().settings();
    let disk_bytes = stats.space.total_bytes();
    let free_bytes = stats.space.free_bytes;
    if free_bytes >= settings.warning_bytes(disk_bytes) {
        return;
    }
    let reserve_bytes = settings.reserve_bytes(disk_bytes);
    let kind = if free_bytes < reserve_bytes { &FULL } else { &FILLING };
    let folder = service.parts.log_folder.display();
    report.add(kind, values![folder, free = size(free_bytes), reserve = size(reserve_bytes)]);
}

fn examine_syncs(service: &Service, stats: &Stats, report: &mut Report) {
    let (syncs, _) = stats.activity.syncs.within(RECENT_SYNCS);
    if syncs.count < MIN_SYNCS {
        return;
    }
    // This counter has microseconds in place of bytes.
    let average = Duration::from_micros(syncs.bytes / syncs.count);
    if average >= SLOW_SYNC {
        report.add(&SLOW, values![folder = service.parts.log_folder.display(), time = roughly(average)]);
    }
}

/// Such as `512 MiB` or `3.5 GiB`.
fn size(bytes: u64) -> String {
    if bytes < 1 << 30 { format!("{} MiB", bytes >> 20) } else { format!("{:.1} GiB", (bytes >> 20) as f64 / 1024.0) }
}
