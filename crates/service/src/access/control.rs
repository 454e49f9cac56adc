//! Turning a client's proof into a [`Caller`].

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ogive_broker::Shard;
use ogive_model::access::{Password, User};
use ogive_model::{Error, ErrorKind, Result, Source, ensure};
use ogive_node::Node;
use parking_lot::Mutex;

use super::caller::Identity;
use super::{AccessSettings, Caller};

/// A refusal is logged once in this long, since its client comes back at once.
const REFUSAL_LOG_PERIOD: Duration = Duration::from_secs(10);

/// A node's users, and the settings that say what is asked of them.
pub struct AccessControl {
    pub(super) node: Arc<Node>,
    /// It holds the messages that requests name.
    pub(super) shard: Arc<Shard>,
    /// Its log holds the users that are not in the configuration. In a joined cluster that is the catalog.
    pub(super) user_log: Arc<ArcSwap<Shard>>,
    settings: Arc<ArcSwap<AccessSettings>>,
    /// The uptime at which a refusal was last logged.
    refusal_logged_at: Mutex<Option<Duration>>,
}

impl AccessControl {
    /// Logs the configuration's users, now or whenever the shard comes to be led here.
    pub fn new(node: Arc<Node>, shard: Arc<Shard>, settings: AccessSettings) -> Arc<Self> {
        Self::with_users_of(node, shard.clone(), shard, settings)
    }

    /// The same, but the users are those of another log until [`AccessControl::use_own_users`].
    pub fn with_users_of(node: Arc<Node>, shard: Arc<Shard>, users: Arc<Shard>, settings: AccessSettings) -> Arc<Self> {
        let settings = Arc::new(ArcSwap::from_pointee(settings));
        let user_log = Arc::new(ArcSwap::new(users));
        let control = Arc::new(Self { node, shard, user_log, settings, refusal_logged_at: Mutex::default() });
        let weak = Arc::downgrade(&control);
        control.shard.observe_leadership(move || {
            if let Some(control) = weak.upgrade() {
                control.log_initial_users();
            }
        });
        control.log_initial_users();
        control
    }

    /// Goes by the users of its own shard from now on.
    pub fn use_own_users(&self) {
        self.user_log.store(self.shard.clone());
        self.log_initial_users();
    }

    /// For another shard of the node, with the same users and settings.
    pub fn for_shard(&self, shard: Arc<Shard>) -> Arc<Self> {
        let Self { node, user_log, settings, .. } = self;
        let refusal_logged_at = Mutex::default();
        Arc::new(Self {
            node: node.clone(),
            shard,
            user_log: user_log.clone(),
            settings: settings.clone(),
            refusal_logged_at,
        })
    }

    /// What the configuration says about access.
    #[inline]
    pub fn settings(&self) -> arc_swap::Guard<Arc<AccessSettings>> {
        self.settings.load()
    }

    /// Changes who may do what. Whether anything is checked must stay as it was, since connections remember that.
    pub fn reconfigure(&self, settings: AccessSettings) {
        assert_eq!(settings.authenticates, self.settings().authenticates, "access control is on or off for good");
        self.settings.store(Arc::new(settings));
        self.log_initial_users();
    }

    /// The caller at `source` who claims the user `name`, if `proves` holds for that user's password.
    pub fn authenticate(&self, name: &str, source: Source, proves: impl FnOnce(&Password) -> bool) -> Result<Caller> {
        let settings = self.settings();
        if !settings.authenticates || settings.is_white(source) {
            return Ok(Caller::unchecked(source));
        }
        ensure!(
            !name.is_empty(),
            Forbidden,
            "this broker needs a user's name and password (access key and secret key)"
        );

        let wrong =
            || ErrorKind::Forbidden.because(format!("user {name:.300?} does not exist, or has another password"));
        let Some(user) = self.user(name) else {
            // A name that does not exist takes the same time, and gets the same answer.
            std::hint::black_box(proves(&Password::default()));
            return Err(wrong());
        };
        let is_at_white_address = settings.is_among(&user.trusted, source);
        if !is_at_white_address && !proves(&user.password) {
            return Err(wrong());
        }
        ensure!(!user.is_disabled, Forbidden, "user {name} is disabled");

        let is_super = is_at_white_address || user.is_super;
        Ok(Caller::identified(Identity { is_super, ..self.identity(user) }, source))
    }

    /// The caller whose proof another node has checked, or this one earlier, as its user is now.
    pub fn recognize(&self, name: &str, source: Source) -> Result<Caller> {
        self.authenticate(name, source, |_| true)
    }

    /// A caller with no user and no grant.
    pub fn stranger(&self, source: Source) -> Caller {
        Caller::identified(self.identity(Arc::default()), source)
    }

    /// `caller` as it is now, if its user has changed since. Its proof counts only while the password is the same.
    pub(super) fn changed(&self, caller: &Caller) -> Result<Option<Caller>> {
        let Some(before) = caller.user().filter(|user| !user.name.is_empty()) else { return Ok(None) };
        if self.user(&before.name).is_some_and(|now| Arc::ptr_eq(&now, before)) {
            return Ok(None);
        }
        self.authenticate(&before.name, caller.source(), |password| *password == before.password).map(Some)
    }

    fn identity(&self, user: Arc<User>) -> Identity {
        Identity {
            user,
            cluster: self.node.settings().cluster.clone(),
            is_super: false,
            is_authorized_by_grants: self.settings().authorizes,
        }
    }

    /// Logs that `request` was refused for lack of access, unless another was a moment ago.
    pub fn log_refusal(&self, request: impl std::fmt::Display, source: Source, error: &Error) {
        if error.kind != ErrorKind::Forbidden {
            return;
        }
        let uptime = self.node.clock().uptime();
        let mut logged_at = self.refusal_logged_at.lock();
        if logged_at.is_none_or(|then| uptime >= then + REFUSAL_LOG_PERIOD) {
            *logged_at = Some(uptime);
            tracing::warn!(%request, %source, reason = %error, "refused a request");
        }
    }
}
