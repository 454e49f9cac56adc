//! Who makes a request.

use std::fmt::Display;
use std::sync::Arc;

use ogive_model::access::{Actions, Password, Resource, User, grants_allow};
use ogive_model::{Result, Source, ensure};

/// Who makes a request, and from where. It does not follow changes to the user, so keep it only briefly.
#[derive(Debug, Clone)]
pub struct Caller {
    source: Source,
    /// Nothing while no proof is asked of it. It may then do anything.
    identity: Option<Arc<Identity>>,
}

#[derive(Debug)]
pub(super) struct Identity {
    pub user: Arc<User>,
    /// The cluster's name, by which grants name the cluster.
    pub cluster: String,
    pub is_super: bool,
    /// Whether the node checks grants at all.
    pub is_authorized_by_grants: bool,
}

impl Caller {
    /// One that may do anything: access control is off, or its address is white, or another node has checked it.
    #[inline]
    pub fn unchecked(source: Source) -> Self {
        Self { source, identity: None }
    }

    pub(super) fn identified(identity: Identity, source: Source) -> Self {
        Self { source, identity: Some(Arc::new(identity)) }
    }

    /// The user's name, or nothing where none was needed.
    pub fn name(&self) -> &str {
        self.user().map_or("", |user| &user.name)
    }

    /// Whether a proof was asked of it.
    pub(crate) fn is_checked(&self) -> bool {
        self.identity.is_some()
    }

    /// Where it is.
    pub fn source(&self) -> Source {
        self.source
    }

    /// Whether it is the user `name`, for whose password `proves` holds.
    pub fn is(&self, name: &str, proves: impl FnOnce(&Password) -> bool) -> bool {
        self.user().is_some_and(|user| !name.is_empty() && user.name == name && proves(&user.password))
    }

    #[inline]
    pub(super) fn user(&self) -> Option<&Arc<User>> {
        self.identity.as_ref().map(|identity| &identity.user)
    }

    /// Its identity, if grants limit what it may do.
    #[inline]
    fn limited(&self) -> Option<&Identity> {
        self.identity.as_deref().filter(|identity| identity.is_authorized_by_grants && !identity.is_super)
    }

    /// Whether grants limit what it may do.
    #[inline]
    pub fn needs_grants(&self) -> bool {
        self.limited().is_some()
    }

    /// Whether one of `actions` is allowed.
    pub fn can(&self, actions: Actions, resource: Resource<'_>) -> bool {
        let Some(identity) = self.limited() else { return true };
        let resource = resource.name_in(&identity.cluster);
        self.source.satisfies(|address| grants_allow(&identity.user.grants, actions, resource, address))
    }

    /// Refuses unless one of `actions` is allowed.
    pub fn require(&self, actions: Actions, resource: Resource<'_>) -> Result<()> {
        let Some(identity) = self.limited() else { return Ok(()) };
        ensure!(
            self.can(actions, resource),
            Forbidden,
            "user {:?} at {} lacks the permission {} on {}",
            self.name(),
            self.source,
            actions.names().join(" or "),
            resource.name_in(&identity.cluster)
        );
        Ok(())
    }

    /// Refuses anyone but a super user, saying `what` takes one.
    pub(super) fn require_super(&self, what: impl Display) -> Result<()> {
        let is_super = self.identity.as_ref().is_none_or(|identity| identity.is_super);
        ensure!(is_super, Forbidden, "{what} takes a super user, and {:?} is none", self.name());
        Ok(())
    }
}
