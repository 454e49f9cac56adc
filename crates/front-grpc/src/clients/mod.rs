//! The table of an endpoint's clients, whichever connections their calls come by.

mod channel;
mod client;
mod presence;
mod profile;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_remoting::Budget;
use parking_lot::RwLock;
use tokio::time::{Instant, sleep};

pub(crate) use self::client::{Client, Identity};
pub(crate) use self::presence::{CallEnd, SILENCE};
pub(crate) use self::profile::{MAX_LITE_TOPICS, Notice};
use crate::status::{Result, ensure};

/// The part of `memoryLimit` that makes room for one client. Each pays 16 KiB, so together they take at most a third.
const LIMIT_BYTES_PER_CLIENT: usize = 48 << 10;
/// How often clients that are gone are looked for.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

type Table = BTreeMap<Identity, Arc<Client>>;

pub(crate) struct Clients {
    table: RwLock<Table>,
    max_clients: usize,
}

impl Clients {
    pub fn new(budget: &Budget) -> Self {
        Self { table: RwLock::default(), max_clients: budget.usage().limit_bytes / LIMIT_BYTES_PER_CLIENT }
    }

    /// Notes that a call has begun on the connection of this number, and gives its client. `new_client` makes one that is
    /// not known.
    pub fn begin_call(
        &self,
        identity: Identity,
        connection: u64,
        new_client: impl FnOnce(Identity) -> Client,
    ) -> Result<Arc<Client>> {
        if let Some(client) = begin_call_of_known(&self.table.read(), &identity, connection) {
            return Ok(client);
        }
        let mut table = self.table.write();
        if let Some(client) = begin_call_of_known(&table, &identity, connection) {
            return Ok(client);
        }

        ensure!(
            table.len() < self.max_clients,
            Throttled,
            "this node has {} gRPC clients, the most that memoryLimit allows",
            self.max_clients
        );
        let client = Arc::new(new_client(identity.clone()));
        assert!(client.begin_call(connection), "a new client has not left");
        table.insert(identity, client.clone());
        Ok(client)
    }

    /// Keeps removing the clients that have left or are gone.
    pub async fn keep_sweeping(&self) {
        loop {
            sleep(SWEEP_PERIOD).await;
            self.sweep(Instant::now());
        }
    }

    fn sweep(&self, now: Instant) {
        let mut table = self.table.write();
        let is_full = table.len() >= self.max_clients;
        for client in table.values().filter(|client| !client.has_left()) {
            if client.is_gone(now) {
                client.forget("it has made no new call");
            } else if is_full && client.is_dispensable() {
                client.forget("it is idle, and others need its room");
            }
        }
        table.retain(|_, client| !client.has_left());
    }
}

fn begin_call_of_known(table: &Table, identity: &Identity, connection: u64) -> Option<Arc<Client>> {
    let client = table.get(identity)?;
    if client.begin_call(connection) { Some(client.clone()) } else { None }
}

impl Drop for Clients {
    fn drop(&mut self) {
        for client in self.table.get_mut().values() {
            client.leave();
        }
    }
}
