//! A replica's port for the other replicas of its shard.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Source;
use ogive_remoting::{Listener, Socket, Stream};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::greeting::{self, GREETING_TIMEOUT, Purpose};
use super::wire::{self, Answer, MAX_MESSAGE_BYTES, Request};
use super::{DISK_CALL_TIMEOUT, RETRY_PAUSE, Replicator, warn_rarely};

/// A node keeps about six to each other one.
const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Serves what belongs to one mode of replication, on one connection.
pub(crate) trait RequestHandler: Send + 'static {
    /// What [`Request::Raft`] holds, or `()` in a mode that does not read it.
    type RaftRequest: DeserializeOwned + Send;

    /// Answers a request that is not common to all modes.
    fn answer(&mut self, request: Request<Self::RaftRequest>) -> impl Future<Output = Answer> + Send;

    /// Takes over a connection that carries clients' requests.
    fn serve_forwarded(self, stream: Stream);
}

/// The answer to a request that belongs to another mode.
pub(crate) fn wrong_mode() -> Answer {
    Answer::refusal("the two nodes are set to different modes of replication")
}

impl Replicator {
    /// Gives each node that connects a handler, until this stops.
    pub(crate) fn listen<H: RequestHandler>(
        self: &Arc<Self>,
        listener: Listener,
        new_handler: impl FnMut() -> H + Send + 'static,
    ) {
        self.spawn(self.clone().keep_accepting(listener, new_handler));
    }

    async fn keep_accepting<H: RequestHandler>(
        self: Arc<Self>,
        mut listener: Listener,
        mut new_handler: impl FnMut() -> H,
    ) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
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

            let replicator = self.clone();
            let handler = new_handler();
            self.spawn(async move {
                // A connection that breaks is made again by its caller, and a refusal has been logged.
                _ = replicator.serve_connection(socket, handler).await;
                drop(permit);
            });
        }
    }

    async fn serve_connection(&self, mut socket: Socket, handler: impl RequestHandler) -> io::Result<()> {
        let trusted = &self.settings.trusted_networks;
        let from = timeout(GREETING_TIMEOUT, trusted.identify(&mut socket)).await??;
        if !trusted.admits(from) || !self.white_list_admits(from) {
            return Ok(());
        }

        let mut stream = timeout(GREETING_TIMEOUT, self.settings.tls.accept(socket, &[])).await??;
        match greeting::accept(&mut stream, &self.settings).await {
            Ok(Purpose::Replicate) => self.serve_requests(stream, handler).await?,
            Ok(Purpose::Forward) => handler.serve_forwarded(stream),
            Err(error) if error.is_broken_connection() => {}
            Err(error) => warn_rarely!(self, "refused a node", from = from, error = error),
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

    async fn serve_requests(&self, mut stream: Stream, mut handler: impl RequestHandler) -> io::Result<()> {
        loop {
            let request = timeout(IDLE_TIMEOUT, wire::read(&mut stream, MAX_MESSAGE_BYTES)).await??;
            let answer = match request {
                Request::Manifest => Answer::of(self.with_store(|store| store.transfer().manifest()).await),
                Request::ReadChunk { file, at } => {
                    Answer::of(self.with_store(move |store| store.transfer().read_chunk(file, at)).await)
                }
                Request::VerifySource(file) => {
                    Answer::of(self.with_store(move |store| store.transfer().verify_source(file)).await)
                }
                Request::ReadPatch { position } => Answer::of(self.read_patch(position).await),
                Request::Report(report) => Answer::of(self.replica.take_report(&report).await),
                // A caller says nothing while it waits, so anything from it means that it has gone.
                request => tokio::select! {
                    biased;
                    answer = handler.answer(request) => answer,
                    _ = stream.read_u8() => return Ok(()),
                },
            };
            timeout(DISK_CALL_TIMEOUT, answer.send(&mut stream)).await??;
        }
    }
}
