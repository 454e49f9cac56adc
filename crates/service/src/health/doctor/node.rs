//! What can be wrong with a node: its address, its replicas, its disk and its machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{FaultKind, Result, WriteFault};
use ogive_protocol::body::Finding;
use rustix::fs::{major, minor};
use rustix::process::{Resource, getrlimit};

use super::{Kind, Limits, Report, roughly, values};
use crate::Console;
use crate::api::Health;

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// A healthy disk, even one that spins, syncs in a few tens of milliseconds.
const SLOW_SYNC_MS: u64 = 250;
const RECENT_SYNCS: Duration = Duration::from_mins(5);
/// Each client takes a file handle or two.
const FEW_FILES: u64 = 10_000;
/// Far beyond what a slow request explains.
const MAX_SKEW_MS: u64 = 15_000;
const RECENT_JUMP: Duration = Duration::from_hours(1);

const UNREACHABLE: Kind = Kind {
    name: "unreachable-address",
    is_error: true,
    cause: "Clients are told to connect to {address}, which the broker itself cannot reach: {error}.",
    remedy: "Set --advertise (brokerIP1) to the host and port by which clients reach this broker. If that is a \
             forwarded port which answers only from outside, `ogive doctor` on a client's machine settles it.",
};
const LOOPBACK: Kind = Kind {
    name: "loopback-address",
    is_error: false,
    cause: "The broker listens on {listen}, but tells clients to connect to {address}, which works only on its own machine.",
    remedy: "Set --advertise (brokerIP1) to the address by which other machines reach it.",
};
const NO_LEADER: Kind = Kind {
    name: "no-leader",
    is_error: true,
    cause: "This node is in touch with no leader, so it can store nothing.",
    remedy: "A majority of the group's nodes must run, and reach each other at their addresses in dLegerPeers. \
             A new or restored group needs all of them once. Each node's log says what it waits for.",
};
const SILENT: Kind = Kind {
    name: "silent-replica",
    is_error: true,
    cause: "The replica {replica} does not answer, so new messages have one copy less.",
    remedy: "Start it, or see in its log why it cannot connect. Remove a node that is gone for good. A master \
             forgets such a slave when it restarts.",
};
const SPLIT: Kind = Kind {
    name: "split-group",
    is_error: true,
    cause: "The replica {replica} has been restored into another group, so two logs go by this broker's name.",
    remedy: "Stop the nodes of the group that you do not want. Their folders may hold messages that the other lacks: \
             save those with `ogive store dump`. Emptied, they can join the other.",
};
const LAGGING: Kind = Kind {
    name: "lagging-replica",
    is_error: false,
    cause: "The replica {replica} is {behind} {unit} behind.",
    remedy: "If it has just started, wait. Otherwise its disk or its network is slower than the messages come.",
};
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
const CANNOT_WRITE: Kind = Kind {
    name: "replica-cannot-write",
    is_error: true,
    cause: "The replica {replica} cannot write, so new messages have one copy less: {error}.",
    remedy: "Mend its disk. It passes its clients' writes on meanwhile, and must be restarted only after a disk's error.",
};
const DAMAGED: Kind = Kind {
    name: "damaged-log",
    is_error: true,
    cause: "{damage}, and no replica has mended it.",
    remedy: "Start a replica that has it. Failing that, empty the folder of a node whose group has a leader, or stop a \
             lone broker and run `ogive store repair`.",
};
const REMOVED: Kind = Kind {
    name: "removed-node",
    is_error: true,
    cause: "This node is no member of its broker group, and serves no client.",
    remedy: "Stop it if it has been removed. Add a new one with `ogive cluster add`.",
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
const FILES: Kind = Kind {
    name: "few-open-files",
    is_error: false,
    cause: "The broker may open {limit} files, and has {open} open. Each client's connection takes one.",
    remedy: "Raise the hard limit to 65,536 or more: LimitNOFILE in systemd, --ulimit nofile in Docker, or ulimit -Hn.",
};
const SCHEDULER: Kind = Kind {
    name: "io-scheduler",
    is_error: false,
    cause: "The log's disk uses the I/O scheduler {scheduler}, which delays syncs to be fair to other processes.",
    remedy: "Write none or mq-deadline to {file}, and make it last with a udev rule.",
};
const SKEW: Kind = Kind {
    name: "clock-skew",
    is_error: false,
    cause: "The broker's clock and yours are {time} apart. Timers that name a time fire early or late by that much.",
    remedy: "Run a time service, such as chrony, on both machines.",
};
const JUMP: Kind = Kind {
    name: "clock-jump",
    is_error: false,
    cause: "The broker's clock jumped by {time} within the last hour. Timers and retention follow it.",
    remedy: "Have the time service slew the clock rather than step it, and do not suspend the machine.",
};

pub async fn examine(console: &Arc<Console>, limits: Limits, report: &mut Report) -> Result<()> {
    clock(console, limits, report);
    address(console, report).await;
    replicas(console, report);
    write_fault(console, report);
    let mut taken = std::mem::take(report);
    let examine = move |console: &Console, _: &_| {
        disk(console, &mut taken)?;
        open_files(&mut taken);
        scheduler(console, &mut taken);
        Ok(taken)
    };
    console.blocking(examine).await.map(|taken| *report = taken)
}

async fn address(console: &Console, report: &mut Report) {
    let (node, address) = (&console.node, console.advertised());
    if let Err(error) = ogive_remoting::dial(&address, DIAL_TIMEOUT).await {
        report.add(&UNREACHABLE, values![address, error]);
    } else if node.address.ip.is_some_and(|ip| ip.is_loopback()) && !node.bound.ip().is_loopback() {
        report.add(&LOOPBACK, values![address, listen = node.bound]);
    }
}

pub fn no_leader(console: &Console) -> Vec<Finding> {
    let mut report = Report::default();
    report.add(&NO_LEADER, &[]);
    report.findings.into_iter().map(|finding| Finding { node: console.advertised(), ..finding }).collect()
}

fn replicas(console: &Console, report: &mut Report) {
    let restored_apart: Vec<String> = console.node.raft.iter().flat_map(|raft| raft.restored_apart()).collect();
    for replica in &restored_apart {
        report.add(&SPLIT, values![replica]);
    }
    if console.node.raft.as_ref().is_some_and(|raft| raft.is_removed()) {
        return report.add(&REMOVED, &[]);
    }
    if console.lacks_leader() {
        report.add(&NO_LEADER, &[]);
    }
    let unit = if console.node.raft.is_some() { "frames" } else { "bytes" };
    for replica in console.replicas().into_iter().filter(|replica| !restored_apart.contains(&replica.name)) {
        let (name, behind) = (&replica.name, replica.behind.unwrap_or(0));
        let fault = console.node.raft.as_ref().and_then(|raft| raft.write_fault_of(name));
        if let Some(fault) = fault.filter(WriteFault::stops_all_writes) {
            report.add(&CANNOT_WRITE, values![replica = name, error = fault.reason]);
            continue;
        }
        match replica.state {
            Health::Silent => report.add(&SILENT, values![replica = name]),
            Health::Lagging => report.add(&LAGGING, values![replica = name, behind, unit]),
            Health::Healthy | Health::Unknown => {}
        }
    }
}

/// Such as `512 MiB` or `3.5 GiB`.
fn size(bytes: u64) -> String {
    if bytes < 1 << 30 { format!("{} MiB", bytes >> 20) } else { format!("{:.1} GiB", (bytes >> 20) as f64 / 1024.0) }
}

fn write_fault(console: &Console, report: &mut Report) {
    match console.write_fault() {
        Some(WriteFault { kind: FaultKind::Failed, reason }) => report.add(&STOPPED, values![error = reason]),
        Some(WriteFault { kind: FaultKind::Stalled, reason }) => report.add(&STALLED, values![error = reason]),
        // `disk` says how full it is.
        Some(WriteFault { kind: FaultKind::Full | FaultKind::LowSpace, .. }) | None => {}
    }
}

fn disk(console: &Console, report: &mut Report) -> Result<()> {
    let (broker, folder) = (&console.node.broker, console.node.log_folder.display());
    let stats = broker.stats()?;
    let free_bytes = stats.space.free_bytes;
    let reserve_bytes = broker.settings().reserve_bytes(stats.space);
    if free_bytes < broker.settings().warning_bytes(stats.space) {
        let kind = if free_bytes < reserve_bytes { &FULL } else { &FILLING };
        report.add(kind, values![folder, free = size(free_bytes), reserve = size(reserve_bytes)]);
    }
    for damage in broker.damage() {
        report.add(&DAMAGED, values![damage]);
    }
    if let count @ 1.. = broker.damaged_timers() {
        report.add(&DAMAGED_TIMERS, values![count]);
    }
    let (syncs, _) = stats.activity.syncs.within(RECENT_SYNCS);
    // One slow sync, such as a new file's first, says little.
    if syncs.count >= 3 && syncs.bytes / syncs.count / 1000 >= SLOW_SYNC_MS {
        report.add(&SLOW, values![folder, time = roughly(syncs.bytes / syncs.count / 1000)]);
    }
    Ok(())
}

fn open_files(report: &mut Report) {
    let open = fs::read_dir("/dev/fd").map_or(0, Iterator::count) as u64;
    if let Some(limit) = getrlimit(Resource::Nofile).current.filter(|limit| *limit < FEW_FILES || open > limit / 5 * 4)
    {
        report.add(&FILES, values![limit, open]);
    }
}

fn scheduler(console: &Console, report: &mut Report) {
    let Ok(device) = fs::metadata(&console.node.log_folder).map(|folder| folder.dev()) else { return };
    let device = console.node.sysfs.join(format!("dev/block/{}:{}", major(device as _), minor(device as _)));
    // A partition has its disk's.
    for file in ["queue/scheduler", "../queue/scheduler"].iter().flat_map(|file| device.join(file).canonicalize()) {
        let text = fs::read_to_string(&file).unwrap_or_default();
        if let Some(scheduler) = ["cfq", "bfq"].iter().find(|name| text.contains(&format!("[{name}]"))) {
            report.add(&SCHEDULER, values![scheduler, file = file.display()]);
        }
    }
}

fn clock(console: &Console, limits: Limits, report: &mut Report) {
    let broker = &console.node.broker;
    if let Some(apart_ms) = limits.now_ms.map(|now_ms| now_ms.abs_diff(broker.now_ms())).filter(|ms| *ms > MAX_SKEW_MS)
    {
        report.add(&SKEW, values![time = roughly(apart_ms)]);
    }
    let jump = console.watch.lock().note_clock(broker);
    if let Some((_, moved_ms)) = jump.filter(|(at, _)| broker.uptime().saturating_sub(*at) < RECENT_JUMP) {
        report.add(&JUMP, values![time = roughly(moved_ms.unsigned_abs())]);
    }
}
