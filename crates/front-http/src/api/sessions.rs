//! The sessions through which requests reach the service.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ogive_node::{Connection, NoChannel, Protocol};
use ogive_service::{Origin, Service, Session};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// On a follower, each session has a connection to the leader. This many are kept between requests.
const MAX_IDLE_SESSIONS: usize = 64;

/// Each request has a session to itself, so that it waits for no other on its way to the leader.
pub struct Sessions {
    service: Arc<Service>,
    /// HTTP clients join no group, so one connection stands for them all. They thus share its few reads from the disk.
    connection: Arc<Connection>,
    idle: Mutex<Vec<Session>>,
}

impl Sessions {
    pub fn new(service: Arc<Service>) -> Self {
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let connection = service.node().connect(Protocol::Http, Arc::new(NoChannel(nowhere)));
        Self { service, connection, idle: Mutex::default() }
    }

    /// A session for a client, which no other request is using.
    pub fn take(&self) -> Session {
        let idle = self.idle.lock().pop();
        idle.unwrap_or_else(|| self.open_for_client())
    }

    /// Keeps a session whose request has been answered, if there is room.
    pub fn put_back(&self, session: Session) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_SESSIONS {
            idle.push(session);
        }
    }

    fn open_for_client(&self) -> Session {
        self.open_for_client_of(self.service.clone())
    }

    /// `service` is that of any replica on this node.
    pub fn open_for_client_of(&self, service: Arc<Service>) -> Session {
        self.open(service, Origin::Client)
    }

    pub fn open_for_follower(&self) -> Session {
        self.open(self.service.clone(), Origin::Follower)
    }

    fn open(&self, service: Arc<Service>, origin: Origin) -> Session {
        Session::new(service, self.connection.clone(), origin, CancellationToken::new())
    }
}
