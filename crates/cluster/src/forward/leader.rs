//! Where a shard's requests are forwarded to.

use std::time::Duration;

use ogive_model::Term;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// Who has said which node leads.
#[derive(Clone, Copy)]
pub(crate) enum Informant {
    /// This node's own replica of the shard.
    Replica,
    /// The pulses of a joined cluster, which a node has even without a replica.
    Pulses,
}

/// The leader of the latest term that an informant knows of.
pub(super) struct KnownLeader {
    claims: Mutex<Claims>,
    address: watch::Sender<Option<String>>,
}

struct Claims {
    of_replica: Option<(Term, String)>,
    of_pulses: Option<(Term, String)>,
    changed_at: Instant,
}

impl KnownLeader {
    pub fn new() -> Self {
        let claims = Claims { of_replica: None, of_pulses: None, changed_at: Instant::now() };
        Self { claims: Mutex::new(claims), address: watch::Sender::new(None) }
    }

    pub fn address(&self) -> Option<String> {
        self.address.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Option<String>> {
        self.address.subscribe()
    }

    /// For how long there has been none.
    pub fn missing_for(&self) -> Duration {
        let claims = self.claims.lock();
        if claims.of_replica.is_some() || claims.of_pulses.is_some() {
            Duration::ZERO
        } else {
            claims.changed_at.elapsed()
        }
    }

    pub fn set(&self, informant: Informant, leader: Option<(Term, String)>) {
        let claims = &mut *self.claims.lock();
        match informant {
            Informant::Replica => claims.of_replica = leader,
            Informant::Pulses => claims.of_pulses = leader,
        }
        let latest = claims.of_replica.iter().chain(&claims.of_pulses).max_by_key(|(term, _)| *term);
        let latest = latest.map(|(_, address)| address);
        self.address.send_if_modified(|known| {
            let is_change = known.as_ref() != latest;
            if is_change {
                *known = latest.cloned();
                claims.changed_at = Instant::now();
            }
            is_change
        });
    }
}
