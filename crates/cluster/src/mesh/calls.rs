//! Calls from one node to another. What they mean is decided above this crate, and they go as JSON.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ogive_model::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Mesh;
use crate::replication::{NodeClient, Request};

/// A few for each node of a large cluster.
const MAX_IDLE_CLIENTS: usize = 512;

/// Answers the calls of other nodes.
pub trait NodeCalls: Send + Sync {
    /// Gives the JSON of a call's result, for the JSON of that call.
    fn answer(&self, call: Bytes) -> BoxFuture<'static, Result<serde_json::Value>>;
}

/// Why a call has no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallFailure {
    /// The other node has refused it.
    #[error("{0}")]
    Refused(Error),
    /// The other node knows another secret.
    #[error("the node at {0} has another secret (OGIVE_CLUSTER_SECRET, clusterSecret)")]
    OtherSecret(String),
    /// No answer has come. It may have been carried out.
    #[error("no answer from {address}: {cause}")]
    Unanswered {
        /// Where it went.
        address: String,
        /// What went wrong.
        cause: String,
    },
}

impl From<CallFailure> for Error {
    fn from(failure: CallFailure) -> Self {
        match failure {
            CallFailure::Refused(error) => error,
            CallFailure::OtherSecret(_) | CallFailure::Unanswered { .. } => ErrorKind::Failed.because(failure),
        }
    }
}

impl Mesh {
    /// Calls the node at `address`, which may be this one, and waits for `limit` at most.
    pub async fn call<T: DeserializeOwned>(
        &self,
        address: &str,
        call: &(impl Serialize + Sync),
        limit: Duration,
    ) -> Result<T, CallFailure> {
        match self.exchange::<Result<T>>(address, call, limit).await {
            Ok(result) => result.map_err(CallFailure::Refused),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(CallFailure::OtherSecret(address.into()))
            }
            Err(error) => Err(CallFailure::Unanswered { address: address.into(), cause: error.to_string() }),
        }
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        address: &str,
        call: &(impl Serialize + Sync),
        limit: Duration,
    ) -> io::Result<T> {
        let mut client =
            self.take_idle(address).unwrap_or_else(|| NodeClient::new(address.into(), self.settings.clone()));
        let answer: Bytes = client.call(&Request::Node(serde_json::to_vec(call)?.into()), limit).await?;
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_IDLE_CLIENTS {
            idle.clear();
        }
        idle.push(client);
        Ok(serde_json::from_slice(&answer)?)
    }

    fn take_idle(&self, address: &str) -> Option<NodeClient> {
        let mut idle = self.idle.lock();
        idle.extract_if(.., |client| client.address() == address)
            .find_map(|mut client| client.is_connected().then_some(client))
    }
}
