//! The users that the log holds, each with its grants.

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_model::access::User;

use super::change::Change;

#[derive(Default)]
pub(crate) struct UserTable(BTreeMap<String, Arc<User>>);

impl UserTable {
    pub fn get(&self, name: &str) -> Option<&Arc<User>> {
        self.0.get(name)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<User>> {
        self.0.values()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn put(&mut self, user: User) {
        self.0.insert(user.name.clone(), Arc::new(user));
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.iter().map(|user| Change::User(User::clone(user).into()))
    }
}
