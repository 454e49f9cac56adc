//! The keys that protect a server from its clients: who may connect, what they may make it hold, and the access control
//! of both Apache RocketMQ 5.x and 4.x.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_broker::{Access, Mode, User};
use ogive_protocol::signature::{Credentials, Password};
use ogive_remoting::{Budget, Networks, TrustedNetworks};

use super::keys::Keys;
use super::reading::{bare, without_comment};
use super::value::{self, Kind, flag, path};
use super::{Config, Role};
use crate::accounts::Accounts;
use crate::host;

/// Name Java classes. Apache's own do what Ogive does.
pub(super) const CLASS_KEYS: [&str; 6] = [
    "authenticationProvider",
    "authenticationMetadataProvider",
    "authenticationStrategy",
    "authorizationProvider",
    "authorizationMetadataProvider",
    "authorizationStrategy",
];

pub(super) const FOREIGN_CLASS: &str = "Ogive runs no Java classes, and does only what Apache's own do";

pub(super) fn is_apache_class(class: &str) -> bool {
    class.starts_with("org.apache.rocketmq.")
}

/// Who may connect as another node of the broker group, and so copy the log.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Nodes {
    /// Whoever is in a trusted network, as for clients.
    #[default]
    TrustedNetworks,
    /// Whoever knows the cluster's secret.
    Secret,
    /// The white addresses of the 4.x file, from which anything may be done already.
    WhiteAddresses,
    /// Access control is on, and nothing would keep a stranger from posing as a node.
    Nobody,
}

#[derive(Default)]
pub struct Protection {
    pub access: Access,
    /// The 4.x file whose accounts count while it lists them.
    pub file: Option<PathBuf>,
    pub nodes: Nodes,
    /// Who may use a port that has no authentication, and whose PROXY headers are believed.
    pub networks: TrustedNetworks,
    /// What clients may make the node hold.
    pub memory_bytes: usize,
}

impl Config {
    pub(super) fn read_access(&mut self, keys: &mut Keys) {
        keys.read("trustedNetworks", &mut self.protection.networks.clients, networks());
        keys.read("trustedProxies", &mut self.protection.networks.proxies, networks());
        self.protection.memory_bytes = default_memory_bytes();
        keys.read("memoryLimit", &mut self.protection.memory_bytes, value::size(Budget::MIN_BYTES));
        let access = &mut self.protection.access;
        keys.read("authenticationEnabled", &mut access.authenticates, flag());
        keys.read("authorizationEnabled", &mut access.authorizes, flag());
        let [_, inner] = ["initAuthenticationUser", "innerClientAuthenticationCredentials"].map(|key| {
            let credentials = credentials(keys, key)?;
            let Credentials { user: name, password } = credentials.clone();
            let user = User { name, password, is_super: true, ..User::default() };
            _ = user.check().inspect_err(|refusal| keys.contradiction(key, &refusal.text));
            access.initial.insert(user.name.clone(), Arc::new(user));
            Some(credentials)
        });
        if self.role != Role::NameServer {
            self.protection.read_broker(keys, self.file.as_deref(), &self.broker.cluster);
        }
        // A grant means nothing if anyone can claim its user.
        self.protection.access.authenticates |= self.protection.access.authorizes;
        if let Some(inner) = inner {
            if self.replication.secret.is_empty() {
                self.replication.secret = inner.password.0.clone();
            }
            self.tls.to_name_servers = self.tls.to_name_servers.clone().signing(inner);
        }

        self.protection.access.cluster_secret =
            Some(Password(self.replication.secret.clone())).filter(|secret| !secret.0.is_empty());

        let Access { authenticates, initial, .. } = &self.protection.access;
        if *authenticates && self.role == Role::NameServer && initial.is_empty() {
            keys.contradiction(
                "authenticationEnabled",
                "a name server needs innerClientAuthenticationCredentials for it",
            );
        } else if self.role == Role::Broker {
            self.choose_nodes(keys);
        }
    }

    fn choose_nodes(&mut self, keys: &mut Keys) {
        let Protection { access, file, nodes, .. } = &mut self.protection;
        *nodes = if access.cluster_secret.is_some() {
            Nodes::Secret
        } else if !access.authenticates {
            Nodes::TrustedNetworks
        } else if file.is_some() && !access.file_is_secondary {
            Nodes::WhiteAddresses
        } else {
            Nodes::Nobody
        };
        let needs_callers = self.broker.mode == Mode::Group || self.replication.master.slaves > 0;
        let why = "with access control it must be set, or anyone could copy the log and its passwords";
        match nodes {
            Nodes::Nobody if needs_callers || self.broker.mode == Mode::Slave => {
                keys.contradiction("clusterSecret", why)
            }
            Nodes::WhiteAddresses if needs_callers && access.trusted.texts().is_empty() => {
                let why = format!("{why}. Or list the other nodes in globalWhiteRemoteAddresses");
                keys.contradiction("clusterSecret", &why);
            }
            _ => {}
        }
    }
}

impl Protection {
    fn read_broker(&mut self, keys: &mut Keys, config_file: Option<&Path>, cluster: &str) {
        let access = &mut self.access;
        keys.read("authenticationWhitelist", &mut access.unauthenticated, list());
        keys.read("authorizationWhitelist", &mut access.unauthorized, list());
        for key in CLASS_KEYS {
            let mut classes = Vec::new();
            keys.read(key, &mut classes, list());
            if classes.iter().any(|class| !is_apache_class(class)) {
                keys.contradiction(key, FOREIGN_CLASS);
            }
        }
        self.read_accounts(keys, config_file, cluster);
    }

    fn read_accounts(&mut self, keys: &mut Keys, config_file: Option<&Path>, cluster: &str) {
        let access = &mut self.access;
        let (mut follows, mut migrates) = (false, false);
        let mut file = super::apache_folder(config_file).join("plain_acl.yml");
        keys.read("aclEnable", &mut follows, flag());
        keys.read("migrateAuthFromV1Enabled", &mut migrates, flag());
        keys.read("aclFile", &mut file, path());
        // Whoever has turned on the users of 5.x expects every request to be signed, as it is in Apache.
        access.file_is_secondary = access.authenticates || access.authorizes;
        if !follows && !migrates {
            return;
        }
        // Alone, aclEnable is all the protection that was asked for.
        let is_left_over = (access.file_is_secondary || !follows) && !keys.is_set("aclFile");
        if is_left_over && !Accounts::exist(&file) {
            let key = if follows { "aclEnable" } else { "migrateAuthFromV1Enabled" };
            return keys.overrule(key, "false", &format!("there is no {}, so only 5.x users count", file.display()));
        }
        access.authorizes |= follows;
        let accounts = match Accounts::read(&file, cluster) {
            Ok(accounts) => accounts,
            Err(error) if is_left_over && !migrates => {
                tracing::warn!("only 5.x users count until the file of aclEnable is mended: {error:#}");
                Accounts::default()
            }
            Err(error) => return keys.contradiction("aclFile", &format!("{error:#}")),
        };
        accounts.log_notices();
        if migrates {
            let users = accounts.users.into_iter().map(|(name, user)| {
                (name, Arc::new(User { trusted: Default::default(), ..Arc::unwrap_or_clone(user) }))
            });
            access.initial = users.chain(std::mem::take(&mut access.initial)).collect();
        } else {
            (access.listed, access.trusted, self.file) = (accounts.users, accounts.trusted, Some(file));
        }
    }
}

/// A quarter, which leaves the rest to the broker's own state and to the page cache.
fn default_memory_bytes() -> usize {
    let quarter = host::memory_bytes().and_then(|bytes| usize::try_from(bytes / 4).ok());
    (quarter.unwrap_or(1 << 30) >> 20 << 20).max(Budget::MIN_BYTES)
}

fn networks() -> Kind<Networks> {
    let expected = "addresses or networks separated by ; such as 203.0.113.7;100.64.0.0/10";
    value::kind(expected, |text| text.parse().ok(), Networks::to_string)
}

fn list() -> Kind<Vec<String>> {
    let read = |text: &str| {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        (bare(text) == text).then(|| items.map(String::from).collect())
    };
    value::kind("a list", read, |items: &Vec<String>| items.join(","))
}

/// JSON up to its last brace, if a comment follows that.
fn without_trailing_comment(json: &str) -> &str {
    let end = json.rfind('}').map_or(json.len(), |brace| brace + 1);
    let (object, rest) = json.split_at(end);
    if without_comment(rest).is_empty() { object } else { json }
}

/// Reads JSON as Apache does, or `NAME:PASSWORD`. No complaint shows the value.
fn credentials(keys: &mut Keys, key: &'static str) -> Option<Credentials> {
    let mut text = String::new();
    keys.read(key, &mut text, value::secret());
    let credentials = match text.starts_with(['{', '"', '\'']) {
        true => ogive_protocol::json::from_slice(without_trailing_comment(&text).as_bytes()).ok(),
        false => text.split_once(':').map(|(user, password)| Credentials::new(user, password)),
    };
    if credentials.is_none() && !text.is_empty() {
        keys.contradiction(key, r#"it must be NAME:PASSWORD, or {"username":"NAME","password":"PASSWORD"}"#);
    }
    credentials
}
