//! Whether writes are carried out on this node. A handover stops admitting them, and waits for those that it has
//! admitted.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

#[derive(Default)]
pub(super) struct Admission {
    leads: AtomicBool,
    is_handing_over: AtomicBool,
    /// How many [`WritePermit`]s there are.
    permits: AtomicUsize,
}

/// Permission to queue writes on this node. Drop it as soon as they are queued.
pub struct WritePermit(Arc<Admission>);

/// No write is admitted until it is dropped.
pub(super) struct HandoverGuard<'a>(&'a Admission);

impl Admission {
    pub fn admit(self: &Arc<Self>) -> Option<WritePermit> {
        // Counted first, so that a handover which sees no permit is seen here.
        self.permits.fetch_add(1, SeqCst);
        let permit = WritePermit(self.clone());
        if self.is_open() { Some(permit) } else { None }
    }

    pub fn is_open(&self) -> bool {
        self.leads() && !self.is_handing_over()
    }

    /// Whether this node is elected, can write, and hears from a majority.
    pub fn leads(&self) -> bool {
        self.leads.load(SeqCst)
    }

    pub fn begin_leading(&self) {
        self.leads.store(true, SeqCst);
    }

    pub fn stop_leading(&self) {
        self.leads.store(false, SeqCst);
    }

    pub fn is_handing_over(&self) -> bool {
        self.is_handing_over.load(SeqCst)
    }

    pub fn begin_handover(&self) -> HandoverGuard<'_> {
        let was_handing_over = self.is_handing_over.swap(true, SeqCst);
        assert!(!was_handing_over, "two handovers are under way");
        HandoverGuard(self)
    }

    pub fn has_permits(&self) -> bool {
        self.permits.load(SeqCst) > 0
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        self.0.permits.fetch_sub(1, SeqCst);
    }
}

impl Drop for HandoverGuard<'_> {
    fn drop(&mut self) {
        self.0.is_handing_over.store(false, SeqCst);
    }
}
