//! The handle from which everything starts. It is also the producer.

mod attempt;
mod builder;
mod health;
mod receipt;
mod request;
mod send;
mod transaction;

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ogive_protocol::code::request as code;
use ogive_protocol::frame::Header;
use ogive_remoting::{Dialer, Peer, Replies};

pub use self::builder::ClientBuilder;
use self::health::Health;
pub use self::receipt::{Durability, Receipt};
use self::request::PendingRequests;
pub use self::send::Sending;
pub(crate) use self::transaction::HalfMessage;
pub use self::transaction::{Transaction, Verdict};
use crate::id::MessageIds;
use crate::routing::{Connections, Listener, MASTER, Routes, reply_for};
use crate::{Queue, Result};

/// A connection to a cluster. It sends messages itself, and starts consumers. Clones share everything, and the
/// connections close with the last.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub settings: ClientBuilder,
    pub host: IpAddr,
    pub dialer: Dialer,
    pub routes: Routes,
    id: String,
    /// They go to brokers, which know this client on them as a producer.
    connections: Connections,
    message_ids: MessageIds,
    health: Health,
    requests: PendingRequests,
}

impl Client {
    /// The queues from which a topic can be read now.
    pub async fn queues(&self, topic: &str) -> Result<Vec<Queue>> {
        Ok(self.0.routes.fetch(topic).await?.readable.clone())
    }

    /// Connects to every master, if this client checks transactions. A broker asks only producers that are connected
    /// to it, even about what an earlier process left undecided.
    async fn connect_for_checks(&self) -> Result<()> {
        let Shared { settings, routes, connections, .. } = &*self.0;
        if settings.checker.is_none() {
            return Ok(());
        }

        let shards = routes.name_servers.shards(&routes.connections).await?;
        let masters = shards.values().filter_map(|shard| shard.broker_addrs.get(&MASTER)).map(String::as_str).collect();
        for connected in connections.peers(masters).await {
            if let Err(error) = connected {
                tracing::warn!(error = ?error.to_string(), "a broker cannot ask about transactions");
            }
        }
        Ok(())
    }
}

/// Ends once the client has been dropped.
async fn refresh_periodically(shared: Weak<Shared>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        let Some(client) = shared.upgrade().map(Client) else { return };
        // What fails is tried again in the next period.
        _ = tokio::join!(
            client.0.routes.refresh(),
            client.0.connections.send_heartbeats(),
            client.connect_for_checks()
        );
    }
}

impl Listener for Weak<Shared> {
    fn request(&self, from: &Peer, header: &Header, body: &[u8], replies: &mut Replies) {
        let Some(client) = self.upgrade().map(Client) else { return };
        let result = match header.code {
            code::CHECK_TRANSACTION => client.check_transaction(from, &header.fields, body),
            code::PUSH_REPLY => client.0.requests.take_reply(from, &header.fields, body),
            _ => return replies.unsupported(header),
        };
        replies.now(header.reply_to(), &reply_for(result));
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("id", &self.0.id).finish_non_exhaustive()
    }
}
