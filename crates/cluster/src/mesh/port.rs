//! The node's port for other nodes. A caller's greeting says whether it wants the node, or one of its replicas.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ogive_remoting::{Listener, Stream};

use super::{Mesh, NODE_LABEL, NodeCalls};
use crate::replication::{Answer, Greeted, GreetingError, Port, Purpose, Request, Served, answer_requests};

/// Serves one connection to a replica.
pub(super) type ReplicaHandler = Arc<dyn Fn(Stream, Purpose) -> BoxFuture<'static, ()> + Send + Sync>;

/// What a caller names in its greeting when it wants a replica of `shard`.
pub(super) fn shard_label(cluster: u64, shard: &str) -> String {
    format!("@{cluster:x}/{shard}")
}

struct NodePort {
    mesh: Arc<Mesh>,
    calls: Arc<dyn NodeCalls>,
}

impl Mesh {
    /// Serves the other nodes until it stops.
    pub fn listen(self: &Arc<Self>, listener: Listener, calls: Arc<dyn NodeCalls>) {
        Port::open(listener, NodePort { mesh: self.clone(), calls }, self.settings.clone(), self.stopping.clone());
    }
}

impl NodePort {
    fn replica(&self, label: &str) -> Result<ReplicaHandler, GreetingError> {
        let prefix = shard_label(self.mesh.map().ok_or(GreetingError::NoReplica)?.id, "");
        let shard = label.strip_prefix(&prefix).ok_or(GreetingError::OtherCluster)?;
        self.mesh.replicas.lock().get(shard).cloned().ok_or(GreetingError::NoReplica)
    }

    async fn answer(&self, request: Request) -> io::Result<Bytes> {
        let answer = match request {
            Request::Pulse(pulse) => serde_json::to_vec(&self.mesh.answer_pulse(serde_json::from_slice(&pulse)?))?,
            Request::Node(call) => serde_json::to_vec(&self.calls.answer(call).await)?,
            _ => return Err(io::Error::other("that is a request to a replica")),
        };
        Ok(answer.into())
    }
}

impl Served for NodePort {
    /// About six for each replica and each other node that has one too.
    const MAX_CONNECTIONS: usize = 8192;

    fn check_label(&self, label: &str) -> Result<(), GreetingError> {
        if label == NODE_LABEL { Ok(()) } else { self.replica(label).map(drop) }
    }

    async fn serve(&self, stream: Stream, Greeted { label, purpose }: Greeted) {
        if label == NODE_LABEL {
            // A connection that breaks is made again by its caller.
            _ = answer_requests(stream, async |request| Answer::of(self.answer(request).await)).await;
        } else if let Ok(replica) = self.replica(&label) {
            replica(stream, purpose).await;
        }
    }
}
