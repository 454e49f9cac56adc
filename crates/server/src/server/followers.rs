//! The connections over which followers forward their clients' requests.
//!
//! The service needs replication, and the fronts need the service. So a follower can connect a moment before there is a
//! front to serve it, and then has to wait.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ogive_front_remoting::RemotingFront;
use ogive_remoting::Stream;
use ogive_service::Origin;
use tokio::sync::watch;
use tokio::time::timeout;

/// Far longer than the rest of a start takes. A follower whose connection is dropped makes another.
const MAX_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Followers {
    connections: ogive_remoting::Server,
    /// It is held weakly, because it holds replication, which holds this.
    front: watch::Sender<Weak<RemotingFront>>,
}

impl Followers {
    pub fn new(connections: ogive_remoting::Server) -> Self {
        Self { connections, front: watch::Sender::default() }
    }

    /// Serves the connections that wait, and all later ones.
    pub fn serve_with(&self, front: &Arc<RemotingFront>) {
        self.front.send_replace(Arc::downgrade(front));
    }

    pub fn accept(&self, stream: Stream) {
        tokio::spawn(self.clone().serve(stream));
    }

    async fn serve(self, stream: Stream) {
        let Ok(Some(front)) = timeout(MAX_WAIT, self.await_front()).await else {
            tracing::debug!("a follower's connection is dropped, since this node does not serve requests");
            return;
        };
        if let Err(error) = self.connections.adopt(stream, |peer| front.session(peer, Origin::Follower)) {
            tracing::debug!(%error, "a follower's connection ended before it was served");
        }
    }

    async fn await_front(&self) -> Option<Arc<RemotingFront>> {
        let mut changes = self.front.subscribe();
        changes.wait_for(|front| front.strong_count() > 0).await.ok()?.upgrade()
    }
}
