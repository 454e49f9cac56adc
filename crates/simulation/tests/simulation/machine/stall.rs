//! A disk whose writes do not return.
//!
//! A node notices a stall by timing its calls, and a call may hold locks meanwhile. So the call must really block.
//! While a stall is due, work for the log runs on a real thread, and the simulation waits until that has ended or is
//! stuck in the disk. Only one thread ever runs, so the seed still decides everything. A task that then asks for a lock
//! which the stuck work holds makes the run hang, as it would make a worker hang.

use std::cell::Cell;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Sound,
    /// The next write to the log will be stuck.
    Due,
    Stuck,
}

/// The stuck thread's ends of two channels.
struct Trap {
    is_stuck: mpsc::Sender<()>,
    released: mpsc::Receiver<()>,
}

thread_local! {
    static TRAP: Cell<Option<Trap>> = const { Cell::new(None) };
}

struct StuckWork {
    /// Dropping it lets the work go on.
    release: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
pub struct Stall {
    phase: watch::Sender<Phase>,
    stuck: Mutex<Option<StuckWork>>,
}

impl Stall {
    pub fn begin(&self) {
        if self.is_sound() {
            self.phase.send_replace(Phase::Due);
        }
    }

    /// Lets the stuck work finish, and waits for that.
    pub fn end(&self) {
        let stuck = self.stuck.lock().take();
        if let Some(StuckWork { release, thread }) = stuck {
            drop(release);
            thread.join().unwrap();
        }
        self.phase.send_replace(Phase::Sound);
    }

    fn is_sound(&self) -> bool {
        *self.phase.borrow() == Phase::Sound
    }

    /// Runs work that may be the one to get stuck. While another is, it waits, since it may need the same locks.
    pub(super) async fn run_into(&self, work: impl FnOnce() + Send + 'static) {
        self.wait_for(|phase| phase != Phase::Stuck).await;
        if self.is_sound() {
            return work();
        }
        self.run_apart(work);
        self.wait_for(|phase| phase != Phase::Stuck).await;
    }

    /// Runs work once the disk is sound.
    pub(super) async fn run_after(&self, work: impl FnOnce()) {
        self.wait_for(|phase| phase == Phase::Sound).await;
        work();
    }

    async fn wait_for(&self, is_reached: fn(Phase) -> bool) {
        if !is_reached(*self.phase.borrow()) {
            self.phase.subscribe().wait_for(|phase| is_reached(*phase)).await.unwrap();
        }
    }

    fn run_apart(&self, work: impl FnOnce() + Send + 'static) {
        let (is_stuck, got_stuck) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let runtime = Handle::current();
        let thread = thread::spawn(move || {
            let _inside = runtime.enter();
            TRAP.set(Some(Trap { is_stuck, released }));
            work();
            TRAP.take();
        });

        if got_stuck.recv().is_ok() {
            *self.stuck.lock() = Some(StuckWork { release, thread });
            self.phase.send_replace(Phase::Stuck);
        } else {
            thread.join().unwrap();
        }
    }
}

/// Called by the disk. It blocks if this is the work that gets stuck.
pub(super) fn block_if_due() {
    if let Some(Trap { is_stuck, released }) = TRAP.take() {
        is_stuck.send(()).unwrap();
        released.recv().unwrap_err();
    }
}
