//! A client's settings, and connecting with them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ogive_model::name;
use ogive_protocol::body::{Heartbeat, ProducerData};
use ogive_protocol::code::request as code;
use ogive_protocol::frame::Command;
use ogive_protocol::signature::Credentials;
use ogive_remoting::{Certificate, ClientTls, Dialer};

use super::health::Health;
use super::request::PendingRequests;
use super::transaction::Checker;
use super::{Client, Shared, refresh_periodically};
use crate::id::{self, MessageIds};
use crate::routing::{Connections, Routes, request};
use crate::{Compression, Error, Received, Result, Verdict, time};

/// A [`Client`]'s settings.
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    name_servers: String,
    pub(crate) timeout: Duration,
    pub(crate) retries: u32,
    pub(crate) group: String,
    pub(crate) compression: Option<Compression>,
    pub(crate) compress_from_bytes: usize,
    pub(crate) refresh_every: Duration,
    pub(super) checker: Option<Checker>,
    credentials: Option<Credentials>,
    tls: Option<Tls>,
}

#[derive(Clone)]
enum Tls {
    Verified(ClientTls),
    /// It holds the client's own certificate, if there is one.
    Unverified(Option<Certificate>),
}

impl Client {
    /// Connects with the default settings. `name_servers` is `HOST:PORT`, or several of them separated by `;`.
    pub async fn connect(name_servers: impl Into<String>) -> Result<Self> {
        Self::builder(name_servers).connect().await
    }

    /// Starts from the default settings.
    pub fn builder(name_servers: impl Into<String>) -> ClientBuilder {
        ClientBuilder {
            name_servers: name_servers.into(),
            timeout: Duration::from_secs(3),
            retries: 2,
            group: "ogive-client".into(),
            compression: Some(Compression::Zlib),
            compress_from_bytes: 4096,
            refresh_every: Duration::from_secs(30),
            checker: None,
            credentials: None,
            tls: None,
        }
    }
}

impl ClientBuilder {
    /// How long to wait for a connection, and for each answer. The default is 3 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: time::bounded(timeout), ..self }
    }

    /// Signs every request as this user. RocketMQ also calls the two the access key and the secret key.
    pub fn credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { credentials: Some(Credentials::new(user, password)), ..self }
    }

    /// Speaks TLS to name servers and brokers, and verifies them: by the system's roots, unless `tls` names others.
    pub fn tls(self, tls: ClientTls) -> Self {
        Self { tls: Some(Tls::Verified(tls)), ..self }
    }

    /// Speaks TLS, and takes any server's word for who it is, so whoever can intercept a connection can read and change
    /// it. `certificate` is for a server that asks for one.
    pub fn tls_unverified(self, certificate: Option<Certificate>) -> Self {
        Self { tls: Some(Tls::Unverified(certificate)), ..self }
    }

    /// How often a send that failed is tried again, on another broker if it may move. The default is 2. With 0 the
    /// client itself never duplicates a message.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// The name under which brokers list this producer. The default is `ogive-client`.
    pub fn producer_group(self, group: impl Into<String>) -> Self {
        Self { group: group.into(), ..self }
    }

    /// How to compress bodies of at least `from_bytes`. The default is zlib from 4,096.
    pub fn compression(self, compression: Option<Compression>, from_bytes: usize) -> Self {
        Self { compression, compress_from_bytes: from_bytes, ..self }
    }

    /// How often routes are fetched again, and brokers hear from this producer. The default is 30 s.
    pub fn refresh_every(self, period: Duration) -> Self {
        Self { refresh_every: period.clamp(Duration::from_millis(10), Duration::from_secs(60)), ..self }
    }

    /// Joins a producer group, and answers brokers that ask about its undecided transactions. Any member may be asked
    /// about any of them, so `check` must look the outcome up where all can see it. `None` says "ask again later".
    pub fn transaction_checker<F>(
        self,
        group: impl Into<String>,
        check: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Verdict>> + Send + 'static,
    {
        let checker = Checker::new(move |message| check(message).boxed());
        Self { checker: Some(checker), ..self.producer_group(group) }
    }

    /// Connects to a name server. Brokers are connected to when they are first needed.
    pub async fn connect(self) -> Result<Client> {
        name::check_group(&self.group).map_err(Error::invalid)?;
        let dialer = self.dialer().map_err(|cause| Error::local("TLS", cause))?;
        let routes = Routes::new(&self.name_servers, self.timeout, dialer.clone());
        let host = routes.name_servers.local_host(&routes.connections).await?;

        let id = id::client_id(host);
        let heartbeat = self.heartbeat(&id);
        let client = Client(Arc::new_cyclic(|shared| Shared {
            connections: Connections::new(self.timeout, dialer.clone(), Some(heartbeat), Arc::new(shared.clone())),
            settings: self,
            host,
            id,
            dialer,
            routes,
            message_ids: MessageIds::new(),
            health: Health::default(),
            requests: PendingRequests::default(),
        }));

        client.connect_for_checks().await?;
        tokio::spawn(refresh_periodically(Arc::downgrade(&client.0), client.0.settings.refresh_every));
        Ok(client)
    }

    fn dialer(&self) -> std::io::Result<Dialer> {
        let dialer = match self.tls.clone() {
            None => Dialer::default(),
            Some(Tls::Verified(settings)) => Dialer::tls(settings)?,
            Some(Tls::Unverified(certificate)) => Dialer::tls_unverified(certificate)?,
        };
        match &self.credentials {
            Some(credentials) => Ok(dialer.signing(credentials.clone())),
            None => Ok(dialer),
        }
    }

    fn heartbeat(&self, client_id: &str) -> Command {
        let producer_data_set = vec![ProducerData { group_name: self.group.clone() }];
        let heartbeat = Heartbeat { client_id: client_id.into(), producer_data_set, ..Heartbeat::default() };
        request(code::HEARTBEAT).json(&heartbeat)
    }
}
