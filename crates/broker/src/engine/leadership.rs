//! Whether this node decides a shard's writes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use ogive_model::{Error, Result, Term};
use parking_lot::{Mutex, MutexGuard, RwLock};

/// Stands for the term of a node that does not lead.
const FOLLOWING: Term = Term::MAX;

/// Who decides a shard's writes. It is set by `brokerRole` and `enableDLegerCommitLog`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplicationMode {
    /// This node does, with or without slaves.
    Master,
    /// Its master does.
    Slave,
    /// The replica that the others have elected does, and a majority commits them.
    Elected,
}

type Observer = Box<dyn Fn() + Send + Sync>;

pub(super) struct Leadership {
    term: AtomicU64,
    /// It rises before and after the state is loaded anew.
    generation: AtomicU64,
    reloading: Mutex<()>,
    progress_observer: OnceLock<Observer>,
    lead_observers: RwLock<Vec<Observer>>,
}

impl Leadership {
    pub fn new(mode: ReplicationMode) -> Self {
        let term = if mode == ReplicationMode::Master { Term::ZERO } else { FOLLOWING };
        Self {
            term: AtomicU64::new(term.0),
            generation: AtomicU64::new(0),
            reloading: Mutex::default(),
            progress_observer: OnceLock::new(),
            lead_observers: RwLock::default(),
        }
    }

    /// The term in which this node leads, if it does.
    #[inline]
    pub fn term(&self) -> Option<Term> {
        let term = Term(self.term.load(Ordering::Acquire));
        (term != FOLLOWING).then_some(term)
    }

    pub fn set_term(&self, term: Option<Term>) {
        self.term.store(term.unwrap_or(FOLLOWING).0, Ordering::Release);
    }

    /// Refuses a write unless this node leads in the term of the log's last frame.
    pub fn check_leads_in(&self, log_term: Option<Term>) -> Result<()> {
        if log_term.is_some() && log_term == self.term() { Ok(()) } else { Err(Error::not_leader()) }
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub fn next_generation(&self) {
        self.generation.fetch_add(1, Ordering::AcqRel);
    }

    pub fn forbid_reload(&self) -> MutexGuard<'_, ()> {
        self.reloading.lock()
    }

    /// Only the first observer counts.
    pub fn observe_progress(&self, observer: Observer) {
        self.progress_observer.get_or_init(|| observer);
    }

    /// More of the log is written or flushed.
    pub fn announce_progress(&self) {
        if let Some(observer) = self.progress_observer.get() {
            observer();
        }
    }

    pub fn observe_lead(&self, observer: Observer) {
        self.lead_observers.write().push(observer);
    }

    pub fn announce_lead(&self) {
        for observer in self.lead_observers.read().iter() {
            observer();
        }
    }
}
