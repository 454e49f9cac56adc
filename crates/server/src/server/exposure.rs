//! Warnings at the start about access that is wider or narrower than its operator may think.

use std::sync::Arc;

use ogive_service::{AccessSettings, Service};

use crate::config::Config;

/// `service` is that of the node's shard, if it has one.
pub fn warn(config: &Config, service: Option<&Arc<Service>>) {
    let settings = &config.access.settings;
    if !settings.authenticates && !config.listen.is_loopback() {
        tracing::warn!(
            listen = %config.listen,
            "other machines can connect, and nothing authenticates: anyone on a private network or in trustedNetworks \
             has full access, and others are refused. To change that, set authorizationEnabled=true and \
             initAuthenticationUser=NAME:PASSWORD"
        );
    }
    if settings.file_is_secondary && has_white_addresses(settings) {
        tracing::warn!(
            "the white addresses of aclFile are ignored: with authenticationEnabled or authorizationEnabled, every \
             request is signed"
        );
    }
    if let Some(service) = service {
        warn_of_users(settings, service);
    }
}

fn has_white_addresses(settings: &AccessSettings) -> bool {
    let of_accounts = settings.accounts.values().map(|account| &account.trusted);
    of_accounts.chain([&settings.white_addresses]).any(|sources| !sources.texts().is_empty())
}

fn warn_of_users(settings: &AccessSettings, service: &Service) {
    let access = service.access();
    if settings.authenticates && service.leads() && access.users().is_empty() {
        tracing::warn!(
            "access control is on, and there is no user: initAuthenticationUser=NAME:PASSWORD makes the first"
        );
    }
    for configured in settings.initial_users.values() {
        if access.user(&configured.name).is_some_and(|user| user.password != configured.password) {
            tracing::warn!(
                user = ?configured.name,
                "a user exists already, and keeps its password: `ogive user password` changes it"
            );
        }
    }
}
