//! The faults that strike one node, and their end.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ogive_faulty_disk::Call;
use tracing::info;

use super::{Event, World};
use crate::machine::Process;
use crate::time::{now, pick};

const HOUR_MS: i64 = 3_600_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    /// A kill between any two calls to the disk.
    KillAtWork,
    PowerCut,
    /// SIGTERM.
    Stop,
    /// The whole process does not run.
    Freeze,
    DiskStall,
    /// One write to the log fails.
    WriteError,
    /// One sync of the log fails.
    SyncError,
    /// Calls of any kind fail now and then.
    DiskErrors,
    DiskFull,
    /// Less than the reserve is free.
    LowSpace,
    IndexDamage,
    /// No other node reaches it, but clients do.
    Isolation,
    /// Nothing passes in one direction between it and one other node.
    OneWayCut,
    SlowNetwork,
    ConnectionReset,
    /// Its clock alone is set.
    WrongClock,
}

impl World {
    /// A freeze or a stall lasts for `length`, and the others until they are healed.
    pub fn strike(&self, number: usize, fault: Fault, length: Duration) {
        info!("fault: {fault:?} on n{number}");
        self.history.borrow_mut().calm.end();
        let disk = self.disk(number);
        let mut others = Vec::from_iter(self.numbers());
        others.retain(|other| *other != number);
        match fault {
            Fault::Kill => self.kill(number),
            Fault::KillAtWork => disk.machine().calls_left = fastrand::usize(1..120),
            Fault::PowerCut => self.cut_power(number),
            Fault::Stop => self.with_process(number, Process::terminate),
            Fault::Freeze => self.with_process(number, |process| process.frozen_until = now() + length),
            Fault::DiskStall => self.with_process(number, |process| {
                process.faults.stall.begin();
                process.disk_stalled_until = Some(now() + length);
            }),
            Fault::WriteError => self.fail_log(number, Call::Write),
            Fault::SyncError => self.fail_log(number, Call::Sync),
            Fault::DiskErrors => disk.machine().failure_rate = pick(&[0.002, 0.02, 0.3]),
            Fault::DiskFull => disk.machine().is_full = true,
            Fault::LowSpace => self.set_low_space(number, true),
            Fault::IndexDamage => self.damage_index(number),
            Fault::Isolation => {
                for other in others {
                    self.network.cut(number, other);
                    self.network.cut(other, number);
                }
                self.node(number).isolated_since.get_or_insert(now());
            }
            Fault::OneWayCut if fastrand::bool() => self.network.cut(number, pick(&others)),
            Fault::OneWayCut => self.network.cut(pick(&others), number),
            Fault::SlowNetwork => self.network.delay(number, fastrand::u64(20..400)),
            Fault::ConnectionReset => self.network.reset(number),
            Fault::WrongClock => {
                self.history.borrow_mut().confused_clocks.begin();
                let step_ms = pick(&[700, 20_000, HOUR_MS, 7 * 24 * HOUR_MS]) * pick(&[1, -1]);
                self.set_clock(number, self.clock_offset_ms.get() + step_ms);
            }
        }

        let mut node = self.node(number);
        node.had_disk_errors |=
            matches!(fault, Fault::KillAtWork | Fault::WriteError | Fault::SyncError | Fault::DiskErrors);
        node.had_full_disk |= fault == Fault::DiskFull;
    }

    /// Cuts these nodes off from the others, but not from each other.
    pub fn split(&self, part: &[usize]) {
        info!("fault: {part:?} are split from the others");
        self.history.borrow_mut().calm.end();
        for outer in self.numbers().filter(|number| !part.contains(number)) {
            for inner in part {
                self.network.cut(*inner, outer);
                self.network.cut(outer, *inner);
            }
        }
    }

    pub fn with_process(&self, number: usize, act: impl FnOnce(&mut Process)) {
        if let Some(process) = &mut self.node(number).process {
            act(process);
        }
    }

    /// Kills a node, or cuts its power.
    pub fn crash(&self, number: usize) {
        self.strike(number, pick(&[Fault::Kill, Fault::PowerCut]), Duration::ZERO);
    }

    fn cut_power(&self, number: usize) {
        self.network.power_off(number);
        self.kill(number);
        self.disk(number).cut_power(pick(&[0.0, 0.5, 0.9]));
        self.note_on(number, Event::PowerCut);
    }

    fn fail_log(&self, number: usize, call: Call) {
        self.with_process(number, |process| *process.faults.failing_call.lock() = Some(call));
    }

    fn set_low_space(&self, number: usize, is_low: bool) {
        self.node(number).hardware.has_low_space = is_low;
        self.with_process(number, |process| process.faults.has_low_space.store(is_low, Ordering::Relaxed));
    }

    fn damage_index(&self, number: usize) {
        let disk = self.disk(number);
        if let Some(path) = fastrand::choice(disk.paths(".index")) {
            disk.flip(&path, fastrand::usize(..disk.contents(&path).unwrap().len()));
        }
    }

    pub fn set_clock(&self, number: usize, offset_ms: i64) {
        self.node(number).hardware.clock_offset_ms.store(offset_ms, Ordering::Relaxed);
        self.furthest_offset_ms.set(self.furthest_offset_ms.get().max(offset_ms));
    }

    pub fn set_all_clocks(&self, offset_ms: i64) {
        info!("all clocks are set to the true time and {offset_ms} ms");
        self.clock_offset_ms.set(offset_ms);
        for number in self.numbers() {
            self.set_clock(number, offset_ms);
        }
    }

    /// Ends every fault. Nodes that are down stay down.
    pub fn heal(&self) {
        info!("the network and the machines are well");
        self.network.heal();
        for number in self.numbers() {
            let disk = self.disk(number);
            disk.machine().is_full = false;
            disk.machine().failure_rate = 0.0;
            disk.machine().calls_left = usize::MAX;
            self.set_low_space(number, false);
            self.node(number).isolated_since = None;
            self.with_process(number, |process| {
                process.frozen_until = Duration::ZERO;
                if let Some(until) = &mut process.disk_stalled_until {
                    *until = Duration::ZERO;
                }
                *process.faults.failing_call.lock() = None;
            });
        }

        // No time that a confused clock has written into a log then lies in the future.
        let is_confused = self.history().confused_clocks.is_on();
        if is_confused {
            self.set_all_clocks(self.furthest_offset_ms.get());
        }
    }
}
