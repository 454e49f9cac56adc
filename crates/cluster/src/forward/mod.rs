//! Passing clients' requests on to the leader. Clients learn of a new leader only with their next route, and until then
//! go on writing to the node that they know.
//!
//! Each client's connection has a [`Relay`], with a connection of its own to the leader. So the leader sees its order,
//! its limits and its end as if the client had connected there.
//!
//! A request whose client may have given it up is never carried out, because the client may have sent it again and gone
//! on. The follower knows how long it has waited there ([`RequestDeadlines`]), and tells the leader how much time is
//! left, which the leader checks ([`ForwardedRequests`]).

mod backlog;
mod clock;
mod deadlines;
mod relay;
mod relay_task;
mod stalls;
mod tag;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ogive_remoting::Peer;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::backlog::ReplyBacklog;
pub(crate) use self::clock::ClockTime;
use self::clock::{ClockReading, DeadlineClock};
pub use self::deadlines::RequestDeadlines;
pub use self::relay::{ForwardError, Relay, WaitsFor};
use self::stalls::StallDetector;
pub use self::tag::ForwardedRequests;
use crate::replication::{Purpose, ReplicationSettings, connect};

/// Long enough for an election, and shorter than the 3 s after which a client gives a send up.
const MAX_WAIT: Duration = Duration::from_millis(2500);

/// What the relays of one replica share.
pub(crate) struct Forwarder {
    settings: Arc<ReplicationSettings>,
    /// The leader's address, while there is one.
    leader: watch::Sender<Option<String>>,
    /// The last look at the leader's clock, and the address that it was taken at.
    leader_clock: Mutex<Option<(String, ClockReading)>>,
    clock: DeadlineClock,
    stalls: Arc<StallDetector>,
}

impl Forwarder {
    pub fn new(settings: Arc<ReplicationSettings>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            settings,
            leader: watch::Sender::new(None),
            leader_clock: Mutex::default(),
            clock: DeadlineClock::new()?,
            stalls: Arc::new(StallDetector::new()),
        }))
    }

    /// The address that requests are forwarded to, if there is one.
    pub fn leader(&self) -> Option<String> {
        self.leader.borrow().clone()
    }

    pub fn watch_leader(&self) -> watch::Receiver<Option<String>> {
        self.leader.subscribe()
    }

    /// Directs the relays to this address, or has them wait.
    pub fn set_leader(&self, address: Option<&str>) {
        self.leader.send_if_modified(|known| {
            let is_change = known.as_deref() != address;
            if is_change {
                *known = address.map(str::to_owned);
            }
            is_change
        });
    }

    /// The time on this node's clock for deadlines.
    pub fn now(&self) -> ClockTime {
        self.clock.now()
    }

    /// Notes what the clock of the node at `address` has just shown, if that is the leader.
    pub fn note_clock(&self, address: &str, time: ClockTime) {
        if self.leader.borrow().as_deref() == Some(address) {
            *self.leader_clock.lock() = Some((address.to_owned(), ClockReading::taken_now(time)));
        }
    }

    pub fn request_deadlines(&self) -> RequestDeadlines {
        RequestDeadlines::new(self.stalls.clone())
    }

    pub fn forwarded_requests(&self) -> ForwardedRequests {
        ForwardedRequests::new(self.clock)
    }

    /// Notices when this process does not run. It never returns.
    pub async fn watch_for_stalls(&self) -> io::Result<()> {
        loop {
            sleep(StallDetector::TICK).await;
            self.stalls.tick();
        }
    }

    /// A deadline by the clock of the node at `leader`, if that clock has been read.
    fn deadline_at(&self, leader: &str, deadline: Instant) -> Option<ClockTime> {
        match &*self.leader_clock.lock() {
            Some((address, reading)) if address == leader => Some(reading.time_at(deadline)),
            _ => None,
        }
    }

    async fn connect(&self, address: &str, backlog: ReplyBacklog) -> io::Result<Peer> {
        let stream = connect(&self.settings, address, Purpose::Forward).await?;
        ogive_remoting::attach(stream, |_| backlog)
    }
}
