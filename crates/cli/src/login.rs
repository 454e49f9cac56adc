//! The options that say who a command is, and whether it speaks TLS.

use std::path::PathBuf;

use ogive_client::{Certificate, ClientBuilder, ClientTls};

#[derive(clap::Args)]
pub struct Login {
    /// Sign requests as this user (the access key)
    #[arg(long, global = true, env = "OGIVE_USER", value_name = "NAME")]
    user: Option<String>,
    /// That user's password (the secret key); the variable keeps it out of the list of processes
    #[arg(long, global = true, env = "OGIVE_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Speak TLS, and verify the servers by the system's root certificates
    #[arg(long, global = true, env = "OGIVE_TLS", value_parser = clap::builder::FalseyValueParser::new())]
    tls: bool,
    /// Speak TLS, to servers whose certificates are in this PEM file or come from an authority in it
    #[arg(long, global = true, env = "OGIVE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Speak TLS, and take any server's word for who it is unless --tls-ca is given
    #[arg(long, global = true, env = "OGIVE_TLS_INSECURE", value_parser = clap::builder::FalseyValueParser::new())]
    tls_insecure: bool,
    /// With --tls-ca, do not ask that a server's certificate names the host
    #[arg(long, global = true)]
    tls_any_name: bool,
    /// Speak TLS, and show this certificate
    #[arg(long, global = true, env = "OGIVE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its key, unless that is in the same file
    #[arg(long, global = true, env = "OGIVE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl Login {
    /// Whether it speaks TLS, and verifies the servers.
    pub fn verifies(&self) -> bool {
        let speaks_tls = self.tls || self.tls_cert.is_some();
        self.tls_ca.is_some() || (speaks_tls && !self.tls_insecure)
    }

    pub fn apply(&self, mut client: ClientBuilder) -> ClientBuilder {
        // An empty variable is no setting.
        if let Some(user) = &self.user
            && !user.is_empty()
        {
            // A user that is trusted by its address needs no password.
            client = client.credentials(user, self.password.clone().unwrap_or_default());
        }

        let certificate = self.tls_cert.clone().map(|chain| Certificate {
            key: self.tls_key.clone().unwrap_or_else(|| chain.clone()),
            chain,
            password: String::new(),
        });
        if self.verifies() {
            client = client.tls(ClientTls { trusted: self.tls_ca.clone(), any_name: self.tls_any_name, certificate });
        } else if self.tls_insecure {
            client = client.tls_unverified(certificate);
        }
        client
    }
}
