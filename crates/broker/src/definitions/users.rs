//! The records of users. A shard only stores them: who may do what is decided above it.

use std::sync::Arc;

use ogive_model::access::User;
use ogive_model::{Result, ensure};

use super::journal::revise;
use crate::engine::{Engine, Pending, Step};
use crate::state::Change;
use crate::state::catalog::Subject;

const MAX_USERS: usize = 10_000;
/// The size of a user with all its grants: about 2,000 of them, which every request of the user is compared with.
const MAX_USER_BYTES: usize = 64 << 10;

/// What is to become of a user's record.
#[derive(Debug, Clone)]
pub enum UserUpdate {
    /// It is created or replaced.
    Put(User),
    /// It is deleted, if it exists.
    Delete,
    /// It stays as it is.
    Keep,
}

/// The users that a shard's log holds.
pub struct Users {
    engine: Arc<Engine>,
}

impl Users {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// A user. The pointer stays the same until the record changes or the state is loaded anew.
    pub fn get(&self, name: &str) -> Option<Arc<User>> {
        self.engine.state().users.get(name).cloned()
    }

    /// Every user, in the order of their names.
    pub fn list(&self) -> Vec<Arc<User>> {
        self.engine.state().users.iter().cloned().collect()
    }

    /// Changes a user's record in one step. `decide` gets the newest record, if there is one. A user that it gives is
    /// stored under `name`, if it keeps within the limits.
    ///
    /// `decide` runs in the sequencer, so it must be quick and must not call the shard.
    pub fn update(
        &self,
        name: &str,
        decide: impl FnOnce(Option<&User>) -> Result<UserUpdate> + Send + 'static,
    ) -> Pending<()> {
        let name = name.to_owned();
        // Counting a job as the largest user would fill the queue with the users of a long configuration.
        self.engine.write(MAX_USER_BYTES / 16, move |step| {
            let old = step.state.users.get(&name).cloned();
            match decide(old.as_deref())? {
                UserUpdate::Put(user) => log_user(step, User { name, ..user })?,
                UserUpdate::Delete if old.is_some() => {
                    step.change(Change::UserDeleted { name });
                    revise(step, Subject::Users);
                }
                UserUpdate::Delete | UserUpdate::Keep => {}
            }
            Ok(())
        })
    }
}

pub(crate) fn log_user(step: &mut Step<'_>, user: User) -> Result<()> {
    user.check()?;
    let name = &user.name;
    let has_room = step.state.users.len() < MAX_USERS || step.state.users.get(name).is_some();
    ensure!(has_room, Invalid, "a broker holds at most {MAX_USERS} users");
    let fits = postcard::experimental::serialized_size(&user).is_ok_and(|size| size <= MAX_USER_BYTES);
    ensure!(fits, Invalid, "the grants of user {name} exceed {MAX_USER_BYTES} bytes: use prefixes");
    step.change(Change::User(user.into()));
    revise(step, Subject::Users);
    Ok(())
}
