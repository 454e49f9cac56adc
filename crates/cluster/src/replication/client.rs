//! The calling end of a connection between two replicas.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ogive_remoting::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::greeting::{Purpose, connect};
use super::settings::ReplicationSettings;
use super::wire::{self, MAX_MANIFEST_BYTES, MAX_MESSAGE_BYTES, Request};

/// Calls one other node. It connects when it has to, so also after a call that failed or was dropped.
pub(crate) struct NodeClient {
    address: String,
    settings: Arc<ReplicationSettings>,
    stream: Option<Stream>,
}

impl NodeClient {
    pub fn new(address: String, settings: Arc<ReplicationSettings>) -> Self {
        Self { address, settings, stream: None }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether it has a connection that the other end has not closed.
    pub fn is_connected(&mut self) -> bool {
        self.stream.as_mut().is_some_and(|stream| stream.read_u8().now_or_never().is_none())
    }

    pub async fn call<T: DeserializeOwned>(&mut self, request: &Request, limit: Duration) -> io::Result<T> {
        timeout(limit, self.exchange(request)).await?
    }

    pub async fn call_raft<T: DeserializeOwned>(
        &mut self,
        request: impl Serialize + Sync,
        limit: Duration,
    ) -> io::Result<T> {
        timeout(limit, self.exchange(&Request::Raft(request))).await?
    }

    async fn exchange<T: DeserializeOwned>(&mut self, request: &Request<impl Serialize + Sync>) -> io::Result<T> {
        // The connection is put back only after a whole exchange, so that no call reads the answer to another.
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => connect(&self.settings, &self.address, Purpose::Replicate).await?,
        };
        wire::send(&mut stream, request).await?;
        let limit_bytes = if matches!(request, Request::Manifest) { MAX_MANIFEST_BYTES } else { MAX_MESSAGE_BYTES };
        let answer = wire::read_answer(&mut stream, limit_bytes).await?;
        self.stream = Some(stream);
        Ok(answer)
    }
}
