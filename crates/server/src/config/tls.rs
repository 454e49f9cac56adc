//! The keys for TLS. Apache takes them as properties of its JVM; here they are keys like the others.

use std::path::{Path, PathBuf};

use ogive_remoting::{Certificate, ClientTls, Dialer, ServerTls, Tls, TlsMode};

use crate::files::{Assignment, Origin};
use crate::keys::Keys;
use crate::keys::value::{choice, flag, secret};

const MODES: &[(&str, TlsMode)] =
    &[("disabled", TlsMode::Disabled), ("permissive", TlsMode::Permissive), ("enforcing", TlsMode::Enforcing)];
const CLIENT_AUTH: &[(&str, ClientAuth)] =
    &[("none", ClientAuth::NotAsked), ("optional", ClientAuth::Optional), ("require", ClientAuth::Required)];

const SERVER_CERTIFICATE: CertificateKeys =
    CertificateKeys { chain: "tls.server.certPath", key: "tls.server.keyPath", password: "tls.server.keyPassword" };
const CLIENT_CERTIFICATE: CertificateKeys =
    CertificateKeys { chain: "tls.client.certPath", key: "tls.client.keyPath", password: "tls.client.keyPassword" };

/// Whether clients show a certificate.
#[derive(Clone, Copy, PartialEq)]
enum ClientAuth {
    NotAsked,
    Optional,
    Required,
}

/// The dialers are on the operating system's network until the node moves them to its own.
#[derive(Default)]
pub struct TlsConfig {
    pub server: Tls,
    pub to_name_servers: Dialer,
    pub to_nodes: Dialer,
}

impl TlsConfig {
    pub fn read(&mut self, keys: &mut Keys) {
        if let Some(file) = read_file_name("tls.config.file", keys) {
            add_keys_of(&file, keys);
        }
        let server = read_server(keys);
        let client = Client::read(keys);
        let is_enabled = keys.value("tls.enable", false, flag());
        let is_used = keys.value("useTLS", false, flag());

        if is_enabled || is_used {
            self.to_name_servers = client.dialer(&server, None, keys);
        }
        // The shard's other nodes are set up like this one, so they would refuse anything else.
        if is_enabled || is_used || server.mode == TlsMode::Enforcing {
            // Nodes that show each other their server certificates have them from these authorities.
            let shows_server_certificate = client.certificate.is_none() && requires_certificate(&server);
            let authorities = if shows_server_certificate { server.trusted.clone() } else { None };
            self.to_nodes = client.dialer(&server, authorities, keys);
        }
        match Tls::new(server) {
            Ok(tls) => self.server = tls,
            Err(error) => keys.contradiction("a file for TLS", &error.to_string()),
        }
    }
}

/// Takes the keys for TLS from a further file. They count less than all others.
fn add_keys_of(file: &Path, keys: &mut Keys) {
    match Assignment::read_file(file) {
        Ok(all) => {
            let for_tls = all.into_iter().filter(|set| set.key.starts_with("tls."));
            keys.add_weakest(for_tls.map(|set| set.with_origin(Origin::Pair)));
        }
        Err(error) => keys.contradiction("tls.config.file", &format!("{error:#}")),
    }
}

fn read_server(keys: &mut Keys) -> ServerTls {
    let mode = keys.value("tls.server.mode", TlsMode::default(), choice(MODES));
    let is_test_mode = keys.value("tls.test.mode.enable", true, flag());
    let client_auth = keys.value("tls.server.need.client.auth", ClientAuth::NotAsked, choice(CLIENT_AUTH));
    let verifies_clients = keys.value("tls.server.authClient", false, flag());
    let authorities = read_file_name("tls.server.trustCertPath", keys);
    let certificate = SERVER_CERTIFICATE.read(keys);

    if !is_test_mode && certificate.is_none() && mode != TlsMode::Disabled {
        keys.contradiction("tls.test.mode.enable", "false needs tls.server.certPath");
    }
    let asks_clients = client_auth != ClientAuth::NotAsked;
    if asks_clients && authorities.is_none() {
        keys.contradiction("tls.server.need.client.auth", "it needs tls.server.trustCertPath");
    } else if verifies_clients && !asks_clients {
        tracing::warn!("tls.server.authClient has no effect while tls.server.need.client.auth is none");
    } else if client_auth == ClientAuth::Required && mode != TlsMode::Enforcing {
        tracing::warn!("clients without TLS need no certificate, because tls.server.mode is not enforcing");
    }

    let trusted = if asks_clients { authorities } else { None };
    ServerTls { mode, certificate, trusted, certificate_is_optional: client_auth == ClientAuth::Optional }
}

fn requires_certificate(server: &ServerTls) -> bool {
    server.trusted.is_some() && !server.certificate_is_optional
}

/// The keys for the connections that a node makes.
struct Client {
    /// Unless this is given, a server is verified if there are authorities to verify it by.
    verifies: Option<bool>,
    verifies_name: bool,
    trusted: Option<PathBuf>,
    certificate: Option<Certificate>,
}

impl Client {
    fn read(keys: &mut Keys) -> Self {
        let optional_flag = choice(&[("true", Some(true)), ("false", Some(false))]);
        let mut verifies = keys.value("tls.client.authServer", None, optional_flag);
        let verifies_name = keys.value("tls.client.verifyHostname", false, flag());
        match verifies {
            Some(false) if verifies_name => {
                keys.contradiction("tls.client.verifyHostname", "it needs tls.client.authServer=true");
            }
            None if verifies_name => verifies = Some(true),
            _ => {}
        }
        let trusted = read_file_name("tls.client.trustCertPath", keys);
        Self { verifies, verifies_name, trusted, certificate: CLIENT_CERTIFICATE.read(keys) }
    }

    /// `authorities` count unless `tls.client.trustCertPath` names others.
    fn dialer(&self, server: &ServerTls, authorities: Option<PathBuf>, keys: &mut Keys) -> Dialer {
        let mut certificate = self.certificate.clone();
        if certificate.is_none() && requires_certificate(server) {
            certificate.clone_from(&server.certificate);
        }
        let trusted = self.trusted.clone().or(authorities);
        let dialer = if self.verifies.unwrap_or(trusted.is_some()) {
            Dialer::tls(ClientTls { any_name: trusted.is_some() && !self.verifies_name, trusted, certificate })
        } else {
            Dialer::tls_unverified(certificate)
        };
        match dialer {
            Ok(dialer) => dialer,
            Err(error) => {
                // The configuration is refused, so this dialer is never used.
                keys.contradiction("a file for TLS", &error.to_string());
                Dialer::default()
            }
        }
    }
}

/// The keys that name one certificate.
struct CertificateKeys {
    chain: &'static str,
    key: &'static str,
    password: &'static str,
}

impl CertificateKeys {
    fn read(&self, keys: &mut Keys) -> Option<Certificate> {
        let chain = read_file_name(self.chain, keys);
        let key = read_file_name(self.key, keys);
        let password = keys.value(self.password, String::new(), secret());
        if chain.is_none() && key.is_some() {
            keys.contradiction(self.key, &format!("it needs {}", self.chain));
        }
        let chain = chain?;
        // One file may hold both.
        let key = key.unwrap_or_else(|| chain.clone());
        Some(Certificate { chain, key, password })
    }
}

fn read_file_name(key: &'static str, keys: &mut Keys) -> Option<PathBuf> {
    let mut file = PathBuf::new();
    keys.read_path(key, &mut file);
    if file.as_os_str().is_empty() { None } else { Some(file) }
}
