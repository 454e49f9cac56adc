//! A port for other nodes: who may connect to it, and their greeting.

use std::io;
use std::sync::Arc;

use ogive_model::Source;
use ogive_remoting::{Listener, Socket, Stream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::greeting::{self, GREETING_TIMEOUT, Greeted, GreetingError};
use super::settings::ReplicationSettings;
use super::warnings::RecentWarnings;
use super::{RETRY_PAUSE, warn_rarely};

/// What lies behind a port.
pub(crate) trait Served: Send + Sync + 'static {
    /// How many connections it serves at once. Those that carry clients' requests count only until their greeting.
    const MAX_CONNECTIONS: usize;

    /// Refuses a caller that wants a shard which is not here.
    fn check_label(&self, label: &str) -> Result<(), GreetingError>;

    /// Serves a connection whose caller has proven that it knows the secret.
    fn serve(&self, stream: Stream, greeted: Greeted) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Port<S> {
    served: S,
    settings: Arc<ReplicationSettings>,
    warnings: RecentWarnings,
}

impl<S: Served> Port<S> {
    /// Serves `listener` until `stopping` is cancelled.
    pub fn open(listener: Listener, served: S, settings: Arc<ReplicationSettings>, stopping: CancellationToken) {
        let port = Arc::new(Self { served, settings, warnings: RecentWarnings::default() });
        let accepting = port.keep_accepting(listener, stopping.clone());
        tokio::spawn(stopping.run_until_cancelled_owned(accepting).in_current_span());
    }

    fn warnings(&self) -> &RecentWarnings {
        &self.warnings
    }

    async fn keep_accepting(self: Arc<Self>, mut listener: Listener, stopping: CancellationToken) {
        let room = Arc::new(Semaphore::new(S::MAX_CONNECTIONS));
        while let Ok(permit) = room.clone().acquire_owned().await {
            let (socket, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    warn_rarely!(self, "cannot accept other nodes' connections", error = error);
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
            };
            let trusted = &self.settings.trusted_networks;
            if !trusted.is_proxy(from) && !trusted.admits(from.into()) {
                continue;
            }
            let port = self.clone();
            let connection = async move {
                // A connection that breaks is made again by its caller, and a refusal has been logged.
                _ = port.serve_connection(socket).await;
                drop(permit);
            };
            tokio::spawn(stopping.clone().run_until_cancelled_owned(connection).in_current_span());
        }
    }

    async fn serve_connection(&self, mut socket: Socket) -> io::Result<()> {
        let trusted = &self.settings.trusted_networks;
        let from = timeout(GREETING_TIMEOUT, trusted.identify(&mut socket)).await??;
        if !trusted.admits(from) || !self.white_list_admits(from) {
            return Ok(());
        }
        let mut stream = timeout(GREETING_TIMEOUT, self.settings.tls.accept(socket, &[])).await??;
        match greeting::accept(&mut stream, &self.settings.secret, |label| self.served.check_label(label)).await {
            Ok(greeted) => self.served.serve(stream, greeted).await,
            Err(error) if error.needs_no_operator() => {}
            Err(error) => warn_rarely!(self, "refused a node", from = from.address().ip(), error = error),
        }
        Ok(())
    }

    /// Whether the white list, if there is one, holds a node. If not, the log says so.
    fn white_list_admits(&self, from: Source) -> bool {
        let is_admitted = self.settings.white_list.as_ref().is_none_or(|is_white| is_white(from));
        if !is_admitted {
            warn_rarely!(
                self,
                "refused a node: under aclEnable it must be in globalWhiteRemoteAddresses, or all nodes need a \
                 clusterSecret",
                from = from,
            );
        }
        is_admitted
    }
}
