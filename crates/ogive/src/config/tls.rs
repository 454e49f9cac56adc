//! The keys for TLS. Apache takes them as properties of its JVM; here they are keys like the others.

use std::path::PathBuf;

use ogive_remoting::{Certificate, ClientTls, Dialer, ServerTls, Tls, TlsMode};

use super::keys::Keys;
use super::value::{choice, flag, path, secret};
use super::{Assignment, Source};

const MODES: &[(&str, TlsMode)] =
    &[("disabled", TlsMode::Disabled), ("permissive", TlsMode::Permissive), ("enforcing", TlsMode::Enforcing)];
/// Whether a client that is asked for a certificate must show one.
const CLIENT_AUTH: &[(&str, Option<bool>)] = &[("none", None), ("optional", Some(false)), ("require", Some(true))];

#[derive(Default)]
pub struct Security {
    pub server: Tls,
    pub to_name_servers: Dialer,
    pub to_nodes: Dialer,
}

impl Security {
    pub(super) fn read(&mut self, keys: &mut Keys) {
        match file(keys, "tls.config.file").map(|file| Assignment::read_file(&file)).transpose() {
            Ok(more) => {
                let more = more.into_iter().flatten().filter(|set| set.key.starts_with("tls."));
                keys.underlay(more.map(|set| Assignment { source: Source::Pair, ..set }));
            }
            Err(error) => keys.contradiction("tls.config.file", &format!("{error:#}")),
        }
        let server = read_server(keys);
        let client = Client::read(keys);
        let mut enabled = false;
        let mut uses_tls = false;
        keys.read("tls.enable", &mut enabled, flag());
        keys.read("useTLS", &mut uses_tls, flag());
        if enabled || uses_tls {
            self.to_name_servers = client.dialer(keys, &server, None);
        }
        // The other nodes of its group are set up like this one, so they would refuse anything else.
        if enabled || uses_tls || server.mode == TlsMode::Enforcing {
            // Nodes that show each other their server certificates have them from these authorities.
            let shows_server_certificate = client.certificate.is_none() && requires_certificate(&server);
            let authorities = server.trusted.clone().filter(|_| shows_server_certificate);
            self.to_nodes = client.dialer(keys, &server, authorities);
        }
        match Tls::new(server) {
            Ok(tls) => self.server = tls,
            Err(error) => keys.contradiction("a file for TLS", &error.to_string()),
        }
    }
}

fn read_server(keys: &mut Keys) -> ServerTls {
    let (mut mode, mut testing, mut required, mut verifies) = (TlsMode::default(), true, None, false);
    keys.read("tls.server.mode", &mut mode, choice(MODES));
    keys.read("tls.test.mode.enable", &mut testing, flag());
    keys.read("tls.server.need.client.auth", &mut required, choice(CLIENT_AUTH));
    keys.read("tls.server.authClient", &mut verifies, flag());
    let trusted = file(keys, "tls.server.trustCertPath").filter(|_| required.is_some());
    let certificate = certificate(keys, ["tls.server.certPath", "tls.server.keyPath", "tls.server.keyPassword"]);
    if !testing && certificate.is_none() && mode != TlsMode::Disabled {
        keys.contradiction("tls.test.mode.enable", "false needs tls.server.certPath");
    }
    if required.is_some() && trusted.is_none() {
        keys.contradiction("tls.server.need.client.auth", "it needs tls.server.trustCertPath");
    } else if verifies && required.is_none() {
        tracing::warn!("tls.server.authClient has no effect while tls.server.need.client.auth is none");
    } else if required == Some(true) && mode != TlsMode::Enforcing {
        tracing::warn!("clients without TLS need no certificate, because tls.server.mode is not enforcing");
    }
    ServerTls { mode, certificate, trusted, certificate_is_optional: required == Some(false) }
}

fn requires_certificate(server: &ServerTls) -> bool {
    server.trusted.is_some() && !server.certificate_is_optional
}

/// The keys for the connections that a broker makes.
struct Client {
    /// Unless this is given, a server is verified if there are authorities to verify it by.
    verifies: Option<bool>,
    verifies_name: bool,
    trusted: Option<PathBuf>,
    certificate: Option<Certificate>,
}

impl Client {
    fn read(keys: &mut Keys) -> Self {
        let mut verifies = None;
        let mut verifies_name = false;
        keys.read("tls.client.authServer", &mut verifies, choice(&[("true", Some(true)), ("false", Some(false))]));
        keys.read("tls.client.verifyHostname", &mut verifies_name, flag());
        if verifies_name && verifies == Some(false) {
            keys.contradiction("tls.client.verifyHostname", "it needs tls.client.authServer=true");
        }
        Self {
            verifies: verifies.or(verifies_name.then_some(true)),
            verifies_name,
            trusted: file(keys, "tls.client.trustCertPath"),
            certificate: certificate(keys, ["tls.client.certPath", "tls.client.keyPath", "tls.client.keyPassword"]),
        }
    }

    /// `authorities` count unless `tls.client.trustCertPath` names others.
    fn dialer(&self, keys: &mut Keys, server: &ServerTls, authorities: Option<PathBuf>) -> Dialer {
        let own = server.certificate.clone().filter(|_| requires_certificate(server));
        let certificate = self.certificate.clone().or(own);
        let trusted = self.trusted.clone().or(authorities);
        let dialer = if self.verifies.unwrap_or(trusted.is_some()) {
            Dialer::tls(ClientTls { any_name: trusted.is_some() && !self.verifies_name, trusted, certificate })
        } else {
            Dialer::tls_unverified(certificate)
        };
        dialer.unwrap_or_else(|error| {
            keys.contradiction("a file for TLS", &error.to_string());
            Dialer::default()
        })
    }
}

fn file(keys: &mut Keys, key: &'static str) -> Option<PathBuf> {
    let mut file = PathBuf::new();
    keys.read(key, &mut file, path());
    Some(file).filter(|file| !file.as_os_str().is_empty())
}

fn certificate(keys: &mut Keys, [chain_key, key_key, password_key]: [&'static str; 3]) -> Option<Certificate> {
    let (chain, key, mut password) = (file(keys, chain_key), file(keys, key_key), String::new());
    keys.read(password_key, &mut password, secret());
    if chain.is_none() && key.is_some() {
        keys.contradiction(key_key, &format!("it needs {chain_key}"));
    }
    chain.map(|chain| Certificate { key: key.unwrap_or_else(|| chain.clone()), chain, password })
}
