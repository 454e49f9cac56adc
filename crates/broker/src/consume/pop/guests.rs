//! Connections that are members of a group at another node, and pop here under leases that are renewed.

use std::collections::BTreeSet;

use ogive_model::{Result, ensure, name};
use ogive_node::collections::HashMap;
use ogive_node::members::MAX_GROUPS_A_CONNECTION;
use ogive_node::{Connection, ConnectionId, Members};
use parking_lot::RwLock;

/// The groups of each such connection.
#[derive(Default)]
pub(super) struct Guests(RwLock<HashMap<ConnectionId, BTreeSet<String>>>);

impl Guests {
    /// Whether the leases that a connection has popped for its whole life are still renewed.
    pub fn is_member_or_guest(&self, members: &Members, group: &str, connection: ConnectionId) -> bool {
        let is_member = members.read().member(group, connection).is_some();
        is_member || self.0.read().get(&connection).is_some_and(|groups| groups.contains(group))
    }

    /// A connection that has closed has given its leases up, and must not hold any again.
    pub fn add(&self, connection: &Connection, group: &str) -> Result<()> {
        name::check_group(group)?;
        let mut guests = self.0.write();
        // It is marked as closed before it is removed, and that takes this lock.
        if connection.is_closed() {
            return Ok(());
        }
        let groups = guests.entry(connection.id()).or_default();
        ensure!(
            groups.len() < MAX_GROUPS_A_CONNECTION,
            Invalid,
            "a client joins at most {MAX_GROUPS_A_CONNECTION} groups"
        );
        groups.insert(group.into());
        Ok(())
    }

    /// Forgets a connection, and returns the groups of which it was a guest.
    pub fn remove(&self, connection: ConnectionId) -> BTreeSet<String> {
        self.0.write().remove(&connection).unwrap_or_default()
    }
}
