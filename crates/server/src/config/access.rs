//! The keys that protect a node from its clients: who may connect, what they may make it hold, and the access control
//! of both Apache RocketMQ 5.x and 4.x.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_broker::ReplicationMode;
use ogive_model::access::{Password, Sources, User};
use ogive_protocol::signature::Credentials;
use ogive_remoting::{AddressRanges, Budget, TrustedNetworks};
use ogive_service::{AccessSettings, RequestCodes};

use super::replication::ReplicationConfig;
use super::role::Role;
use crate::files::{AccountFiles, Accounts, classes};
use crate::keys::Keys;
use crate::keys::reading::{bare, without_comment};
use crate::keys::value::{self, Kind, flag};
use crate::machine::Host;

/// Who may connect as another node of the shard, and so copy the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrustedNodes {
    /// Whoever is in a trusted network, as for clients.
    InTrustedNetworks,
    /// Whoever knows the cluster's secret.
    WithSecret,
    /// The white addresses of the 4.x file, from which anything may be done already.
    AtWhiteAddresses,
    /// Access control is on, and nothing would keep a stranger from posing as a node.
    Nobody,
}

pub struct AccessConfig {
    pub settings: AccessSettings,
    /// The 4.x file whose accounts count while it lists them.
    pub accounts_file: Option<PathBuf>,
    pub nodes: TrustedNodes,
    /// Who may use a port that has no authentication, and whose PROXY headers are believed.
    pub networks: TrustedNetworks,
    /// What clients may make the node hold.
    pub memory_bytes: usize,
}

impl AccessConfig {
    pub fn defaults(host: &dyn Host) -> Self {
        Self {
            settings: AccessSettings::default(),
            accounts_file: None,
            nodes: TrustedNodes::InTrustedNetworks,
            networks: TrustedNetworks::default(),
            memory_bytes: default_memory_bytes(host),
        }
    }

    pub fn read_connections(&mut self, keys: &mut Keys) {
        keys.read("trustedNetworks", &mut self.networks.clients, address_ranges());
        keys.read("trustedProxies", &mut self.networks.proxies, address_ranges());
        keys.read("memoryLimit", &mut self.memory_bytes, value::size(Budget::MIN_BYTES));
    }

    /// Returns the credentials with which the node itself signs.
    pub fn read_users(&mut self, keys: &mut Keys) -> Option<Credentials> {
        keys.read("authenticationEnabled", &mut self.settings.authenticates, flag());
        keys.read("authorizationEnabled", &mut self.settings.authorizes, flag());
        self.read_super_user("initAuthenticationUser", keys);
        self.read_super_user("innerClientAuthenticationCredentials", keys)
    }

    /// Reads what a name server on its own has no use for. `apache_folder` holds the accounts unless a key names their file.
    pub fn read_for_shard(&mut self, apache_folder: &Path, cluster: &str, keys: &mut Keys) {
        self.settings.unauthenticated = RequestCodes::of(&keys.value("authenticationWhitelist", Vec::new(), list()));
        self.settings.unauthorized = RequestCodes::of(&keys.value("authorizationWhitelist", Vec::new(), list()));
        for key in classes::KEYS {
            let named = keys.value(key, Vec::new(), list());
            if !named.iter().all(|class| classes::is_apaches(class)) {
                keys.contradiction(key, classes::ONLY_APACHES);
            }
        }
        self.read_accounts(apache_folder, cluster, keys);
    }

    /// Works out what follows from all these keys together.
    pub fn finish(&mut self, role: Role, replication: &ReplicationConfig, keys: &mut Keys) {
        // A grant means nothing if anyone can claim its user.
        self.settings.authenticates |= self.settings.authorizes;
        if !replication.secret.is_empty() {
            self.settings.cluster_secret = Some(Password(replication.secret.clone()));
        }
        if role == Role::NameServer && self.settings.authenticates && self.settings.initial_users.is_empty() {
            let why = "a name server needs innerClientAuthenticationCredentials for it";
            keys.contradiction("authenticationEnabled", why);
        }
        if role == Role::Broker {
            self.nodes = self.trusted_nodes();
            self.check_nodes(replication, keys);
        }
    }

    fn read_super_user(&mut self, key: &'static str, keys: &mut Keys) -> Option<Credentials> {
        let credentials = read_credentials(key, keys)?;
        let Credentials { user: name, password } = credentials.clone();
        let user = User { name, password, is_super: true, ..User::default() };
        if let Err(error) = user.check() {
            keys.contradiction(key, &error.text);
        }
        self.settings.initial_users.insert(user.name.clone(), Arc::new(user));
        Some(credentials)
    }

    fn read_accounts(&mut self, apache_folder: &Path, cluster: &str, keys: &mut Keys) {
        let follows = keys.value("aclEnable", false, flag());
        let migrates = keys.value("migrateAuthFromV1Enabled", false, flag());
        let mut file = apache_folder.join("plain_acl.yml");
        keys.read_path("aclFile", &mut file);
        // Whoever has turned on the users of 5.x expects every request to be signed, as it is in Apache.
        self.settings.file_is_secondary = self.settings.authenticates || self.settings.authorizes;
        if !follows && !migrates {
            return;
        }

        // Alone, aclEnable is all the protection that was asked for.
        let is_left_over = (self.settings.file_is_secondary || !follows) && !keys.is_set("aclFile");
        if is_left_over && !AccountFiles::exist(&file) {
            let key = if follows { "aclEnable" } else { "migrateAuthFromV1Enabled" };
            keys.overrule(key, "false", &format!("there is no {}, so only 5.x users count", file.display()));
            return;
        }
        self.settings.authorizes |= follows;
        let accounts = match Accounts::read(&file, cluster) {
            Ok(accounts) => accounts,
            Err(error) if is_left_over && !migrates => {
                tracing::warn!("only 5.x users count until the file of aclEnable is mended: {error:#}");
                Accounts::default()
            }
            Err(error) => {
                keys.contradiction("aclFile", &format!("{error:#}"));
                return;
            }
        };
        accounts.log_notices();

        if migrates {
            self.migrate(accounts);
        } else {
            self.settings.accounts = accounts.users;
            self.settings.white_addresses = accounts.white_addresses;
            self.accounts_file = Some(file);
        }
    }

    /// Makes users of 5.x of the accounts. Those have no white addresses, and one that a key names wins.
    fn migrate(&mut self, accounts: Accounts) {
        for (name, account) in accounts.users {
            let user = User { trusted: Sources::default(), ..Arc::unwrap_or_clone(account) };
            self.settings.initial_users.entry(name).or_insert(Arc::new(user));
        }
    }

    fn trusted_nodes(&self) -> TrustedNodes {
        if self.settings.cluster_secret.is_some() {
            TrustedNodes::WithSecret
        } else if !self.settings.authenticates {
            TrustedNodes::InTrustedNetworks
        } else if self.accounts_file.is_some() && !self.settings.file_is_secondary {
            TrustedNodes::AtWhiteAddresses
        } else {
            TrustedNodes::Nobody
        }
    }

    /// Refuses replication among nodes that would never trust each other.
    fn check_nodes(&self, replication: &ReplicationConfig, keys: &mut Keys) {
        let why = "with access control it must be set, or anyone could copy the log and its passwords";
        let has_white_addresses = !self.settings.white_addresses.texts().is_empty();
        match self.nodes {
            TrustedNodes::Nobody if replication.needs_callers() || replication.mode == ReplicationMode::Slave => {
                keys.contradiction("clusterSecret", why);
            }
            TrustedNodes::AtWhiteAddresses if replication.needs_callers() && !has_white_addresses => {
                let why = format!("{why}. Or list the other nodes in globalWhiteRemoteAddresses");
                keys.contradiction("clusterSecret", &why);
            }
            _ => {}
        }
    }
}

/// A quarter, in whole MiB, which leaves the rest to the shard's own state and to the page cache.
fn default_memory_bytes(host: &dyn Host) -> usize {
    let quarter = host.memory_bytes().and_then(|bytes| usize::try_from(bytes / 4).ok());
    let mebibytes = quarter.unwrap_or(1 << 30) >> 20;
    (mebibytes << 20).max(Budget::MIN_BYTES)
}

fn address_ranges() -> Kind<AddressRanges> {
    let expected = "addresses or networks separated by ; such as 203.0.113.7;100.64.0.0/10";
    Kind::new(expected, |text| text.parse().ok(), AddressRanges::to_string)
}

fn list() -> Kind<Vec<String>> {
    let parse = |text: &str| {
        // A comment or quotes must not become part of an item.
        if bare(text) != text {
            return None;
        }
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        Some(items.map(String::from).collect())
    };
    Kind::new("a list", parse, |items: &Vec<String>| items.join(","))
}

/// Reads JSON as Apache does, or `NAME:PASSWORD`. No complaint shows the value.
fn read_credentials(key: &'static str, keys: &mut Keys) -> Option<Credentials> {
    let text = keys.value(key, String::new(), value::secret());
    let credentials = if text.starts_with(['{', '"', '\'']) {
        ogive_protocol::json::from_slice(without_trailing_comment(&text).as_bytes()).ok()
    } else {
        text.split_once(':').map(|(user, password)| Credentials::new(user, password))
    };
    if credentials.is_none() && !text.is_empty() {
        keys.contradiction(key, r#"it must be NAME:PASSWORD, or {"username":"NAME","password":"PASSWORD"}"#);
    }
    credentials
}

/// JSON up to its last brace, if a comment follows that.
fn without_trailing_comment(json: &str) -> &str {
    let end = json.rfind('}').map_or(json.len(), |brace| brace + 1);
    let (object, rest) = json.split_at(end);
    if without_comment(rest).is_empty() { object } else { json }
}
