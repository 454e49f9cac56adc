//! Serving the other replicas of a shard.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ogive_remoting::{Listener, Stream};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tracing::Instrument;

use super::greeting::{Greeted, GreetingError, Purpose};
use super::port::{Port, Served};
use super::wire::{self, Answer, MAX_MESSAGE_BYTES, Request};
use super::{DISK_CALL_TIMEOUT, Replicator};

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

/// Reads a connection's requests and answers each, until it breaks or is idle for long.
pub(crate) async fn answer_requests<F: Future<Output = Answer>>(
    mut stream: Stream,
    answer: impl Fn(Request) -> F,
) -> io::Result<()> {
    loop {
        let request = timeout(IDLE_TIMEOUT, wire::read(&mut stream, MAX_MESSAGE_BYTES)).await??;
        let answer = answer(request).await;
        timeout(DISK_CALL_TIMEOUT, answer.send(&mut stream)).await??;
    }
}

/// A port that serves one replica only.
struct OwnPort<F> {
    replicator: Arc<Replicator>,
    new_handler: F,
}

impl<H: RequestHandler, F: Fn() -> H + Send + Sync + 'static> Served for OwnPort<F> {
    /// A node keeps about six to each other one.
    const MAX_CONNECTIONS: usize = 256;

    fn check_label(&self, label: &str) -> Result<(), GreetingError> {
        let own = &self.replicator.settings.shard;
        if label == own { Ok(()) } else { Err(GreetingError::OtherShard { theirs: label.into(), own: own.clone() }) }
    }

    async fn serve(&self, stream: Stream, greeted: Greeted) {
        self.replicator.serve(stream, greeted.purpose, (self.new_handler)()).await;
    }
}

impl Replicator {
    /// Gives each node that connects a handler, until this stops.
    pub(crate) fn listen<H: RequestHandler>(
        self: &Arc<Self>,
        listener: Listener,
        new_handler: impl Fn() -> H + Send + Sync + 'static,
    ) {
        let served = OwnPort { replicator: self.clone(), new_handler };
        Port::open(listener, served, self.settings.clone(), self.stopping.clone());
    }

    /// Serves a connection that has been greeted, until it ends or this stops.
    pub(crate) async fn serve(&self, stream: Stream, purpose: Purpose, handler: impl RequestHandler) {
        match purpose {
            Purpose::Replicate => {
                let serving = self.serve_requests(stream, handler).instrument(self.span.clone());
                // A connection that breaks is made again by its caller.
                _ = self.stopping.run_until_cancelled(serving).await;
            }
            Purpose::Forward => handler.serve_forwarded(stream),
        }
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
