//! The table of an endpoint's clients, whichever connections their calls come by.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_remoting::Budget;
use parking_lot::RwLock;
use tokio::time::{Instant, sleep};

use super::client::Client;
use super::connection::Connection;
use super::sdk::Sdk;
use super::status::{Result, ensure};

/// The part of `memoryLimit` that makes room for one client. Each pays 16 KiB, so together they take at most a third.
const LIMIT_BYTES_PER_CLIENT: usize = 48 << 10;
/// How often clients that are gone are looked for.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// Anyone can name an id, so the same id of two users is two clients.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    /// Set while access control is on.
    pub user: Option<String>,
    pub id: String,
}

pub(super) struct Clients {
    table: RwLock<HashMap<Identity, Arc<Client>>>,
    budget: Budget,
    max_clients: usize,
}

impl Clients {
    pub fn new(budget: &Budget) -> Self {
        let max_clients = budget.usage().limit_bytes / LIMIT_BYTES_PER_CLIENT;
        Self { table: RwLock::default(), budget: budget.clone(), max_clients }
    }

    /// Notes that a call has begun, and gives its client. `sdk` is asked only for a new one.
    pub fn begin_call(
        &self,
        identity: Identity,
        connection: &Connection,
        sdk: impl FnOnce() -> Sdk,
    ) -> Result<Arc<Client>> {
        let known = |table: &HashMap<Identity, Arc<Client>>| {
            table.get(&identity).filter(|client| client.begin_call(connection)).cloned()
        };
        if let Some(client) = known(&self.table.read()) {
            return Ok(client);
        }
        let mut table = self.table.write();
        if let Some(client) = known(&table) {
            return Ok(client);
        }
        ensure!(
            table.len() < self.max_clients,
            Throttled,
            "this node has {} gRPC clients, the most that memoryLimit allows",
            self.max_clients
        );
        let client = Arc::new(Client::new(identity.clone(), sdk(), connection, &self.budget));
        table.insert(identity, client.clone());
        Ok(client)
    }

    /// Keeps removing the clients that have left or are gone.
    pub async fn sweep(&self) {
        loop {
            sleep(SWEEP_PERIOD).await;
            let now = Instant::now();
            let mut table = self.table.write();
            let is_full = table.len() >= self.max_clients;
            for client in table.values().filter(|client| !client.has_left()) {
                if client.is_gone(now) || (is_full && client.is_dispensable()) {
                    client.forget();
                }
            }
            table.retain(|_, client| !client.has_left());
        }
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.table.get_mut().values().for_each(|client| client.leave());
    }
}
