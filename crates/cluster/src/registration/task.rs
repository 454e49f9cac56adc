//! The task that keeps a node registered with one name server.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ogive_remoting::Peer;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::call::{NameServerError, TIMEOUT, call};
use super::table::{Listed, TableSender, unregistration};
use super::{Contact, Shared, TopicChange};
use crate::identity::RouteRole;

/// So a name server that restarts is refilled within about this long.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a node that leaves waits to hear that it has been unregistered.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Task {
    shared: Arc<Shared>,
    address: String,
    connection: Option<Peer>,
    listed: Listed,
    /// Cancelled once the name server has been tried.
    tried: CancellationToken,
    /// The last try has failed, and the log has said so.
    is_failing: bool,
}

impl Task {
    pub fn new(shared: Arc<Shared>, address: String) -> Self {
        let tried = CancellationToken::new();
        Self { shared, address, connection: None, listed: Listed::default(), tried, is_failing: false }
    }

    /// Completes once the name server has been tried, however that ended.
    pub fn first_try(&self) -> WaitForCancellationFutureOwned {
        self.tried.clone().cancelled_owned()
    }

    /// Keeps the node registered until `leaving` is cancelled, and then unregisters it.
    pub async fn run(mut self, leaving: CancellationToken) {
        leaving.run_until_cancelled(self.keep_connecting()).await;
        self.forget_contact();

        let role = *self.shared.role.borrow();
        if let Some(name_server) = &self.connection {
            if let Some(role) = role {
                // If this is lost, the closed connection says the same.
                _ = name_server.call(&unregistration(&self.shared, name_server, role), LEAVE_TIMEOUT).await;
            }
            name_server.close();
        }
        self.shared.connections.lock().retain(|_, name_server| !name_server.is_closed());
    }

    async fn keep_connecting(&mut self) {
        let mut roles = self.shared.role.subscribe();
        while roles.wait_for(Option::is_some).await.is_ok() {
            let Err(error) = self.connect_and_stay_registered().await;
            if let Some(name_server) = self.connection.take() {
                name_server.close();
            }

            self.tried.cancel();
            if !self.is_failing {
                self.is_failing = true;
                let address = &self.address;
                tracing::warn!(address, %error, "cannot register with the name server, and will keep trying");
            }
            self.note_contact(Contact::Failed { reason: error.to_string() });
            _ = timeout(RETRY_PAUSE, roles.changed()).await;
        }
    }

    async fn connect_and_stay_registered(&mut self) -> Result<Infallible, NameServerError> {
        let name_server = self.shared.dialer.connect(&self.address, TIMEOUT, |_| ()).await?;
        self.shared.connections.lock().insert(self.address.clone(), name_server.clone());
        self.connection = Some(name_server.clone());
        self.listed.forget_version();

        let mut roles = self.shared.role.subscribe();
        let mut registered_as = None;
        loop {
            let role = *roles.borrow_and_update();
            if let Some(role) = role {
                registered_as = Some(role);
                self.register_for_a_period(&name_server, role, &mut roles).await?;
                continue;
            }

            // The connection stays, since this node still asks for other shards' routes.
            if let Some(role) = registered_as.take() {
                self.forget_contact();
                call(&name_server, &unregistration(&self.shared, &name_server, role)).await?;
                self.listed.forget_version();
            }
            tokio::select! {
                () = name_server.closed() => return Err(NameServerError::Closed),
                _ = roles.changed() => {}
            }
        }
    }

    /// Sends the whole table, and then each change, until the whole table is due again.
    async fn register_for_a_period(
        &mut self,
        name_server: &Peer,
        role: RouteRole,
        roles: &mut watch::Receiver<Option<RouteRole>>,
    ) -> Result<(), NameServerError> {
        let shared = self.shared.clone();
        let sender = TableSender { shared: &shared, name_server, role };
        // Subscribed first, so that no change falls between the table and the changes.
        let mut changes = shared.changes.subscribe();
        let version = shared.version.load(Ordering::Acquire);
        sender.send_table(version, &mut self.listed).await?;

        self.note_contact(Contact::Accepted { version });
        self.tried.cancel();
        if self.is_failing {
            self.is_failing = false;
            tracing::info!(address = self.address, "registered with the name server");
        }
        self.spawn_roster_exchange(name_server);

        let period_end = Instant::now() + shared.period;
        loop {
            let change = tokio::select! {
                () = name_server.closed() => return Err(NameServerError::Closed),
                () = sleep_until(period_end) => return Ok(()),
                _ = roles.changed() => return Ok(()),
                change = changes.recv() => change,
            };
            let TopicChange { version, topic } = match change {
                Ok(change) => change,
                // Changes have been missed, and the whole table makes up for them.
                Err(broadcast::error::RecvError::Lagged(_) | broadcast::error::RecvError::Closed) => return Ok(()),
            };
            sender.send_topic(version, topic, &mut self.listed).await?;
            self.note_contact(Contact::Accepted { version });
        }
    }

    /// A name server may wait for its disk over the roster, and routes must not wait for that.
    fn spawn_roster_exchange(&self, name_server: &Peer) {
        let shared = self.shared.clone();
        let address = self.address.clone();
        let name_server = name_server.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = shared.stopping.run_until_cancelled(shared.exchange_roster(&name_server)).await {
                tracing::warn!(address, %error, "the name server may not know every broker group");
            }
        });
    }

    fn note_contact(&self, contact: Contact) {
        self.shared.contacts.send_modify(|contacts| {
            contacts.insert(self.address.clone(), contact);
        });
    }

    fn forget_contact(&self) {
        self.shared.contacts.send_modify(|contacts| {
            contacts.remove(&self.address);
        });
    }
}
