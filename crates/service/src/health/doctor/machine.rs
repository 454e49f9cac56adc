//! What can be wrong with a node's machine: its clock, its limits and its I/O scheduler.
//!
//! What a system does not tell is no finding.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::fs::{major, minor};
use rustix::process::{Resource, getrlimit};

use super::limits::Limits;
use ogive_model::finding::{Kind, roughly};
use ogive_model::values;

use super::report::Report;
use crate::Service;

/// Each client takes a file handle or two.
const FEW_FILES: u64 = 10_000;
/// Far beyond what a slow request explains.
const MAX_SKEW: Duration = Duration::from_secs(15);
const RECENT_JUMP: Duration = Duration::from_hours(1);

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

pub(super) fn examine_clock(service: &Service, limits: Limits, report: &mut Report) {
    let clock = &**service.node().clock();
    if let Some(caller_now_ms) = limits.caller_now_ms {
        let skew = Duration::from_millis(caller_now_ms.abs_diff(clock.wall_ms()));
        if skew > MAX_SKEW {
            report.add(&SKEW, values![time = roughly(skew)]);
        }
    }

    let last_jump = service.watch.lock().note_clock(clock);
    if let Some(jump) = last_jump
        && clock.uptime().saturating_sub(jump.seen_at) < RECENT_JUMP
    {
        report.add(&JUMP, values![time = roughly(Duration::from_millis(jump.length_ms))]);
    }
}

pub(super) fn examine_open_files(report: &mut Report) {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return };
    let open = fs::read_dir("/dev/fd").map_or(0, Iterator::count) as u64;
    if limit < FEW_FILES || open > limit / 5 * 4 {
        report.add(&FILES, values![limit, open]);
    }
}

pub(super) fn examine_scheduler(service: &Service, report: &mut Report) {
    let Ok(folder) = fs::metadata(&service.parts.log_folder) else { return };
    let number = folder.dev();
    let device = service.parts.sysfs.join(format!("dev/block/{}:{}", major(number as _), minor(number as _)));

    // A partition has the scheduler of its disk.
    for place in ["queue/scheduler", "../queue/scheduler"] {
        let Ok(file) = device.join(place).canonicalize() else { continue };
        let Ok(text) = fs::read_to_string(&file) else { continue };
        for scheduler in ["cfq", "bfq"] {
            if text.contains(&format!("[{scheduler}]")) {
                report.add(&SCHEDULER, values![scheduler, file = file.display()]);
            }
        }
    }
}
