//! Sending openraft's requests to other nodes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, Stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex as AsyncMutex, oneshot};

use super::call::{Call, RaftRequest};
use super::commit_delay::with_commits_delayed;
use super::state_machine::{Snapshot, SnapshotFiles};
use super::types::{MemberInfo, NodeId, Types, Vote, decode_membership};
use crate::replication::{COPY_ROUND, DISK_CALL_TIMEOUT, NodeClient, Replicator, warn_rarely};

/// A node that has not answered by then is connected to anew. It must allow for a slow sync of a large batch.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_IDLE_CLIENTS: usize = 32;

/// A pool of connections to the other members.
pub(super) struct RaftNetwork {
    replicator: Arc<Replicator>,
    own_address: String,
    /// Connections between calls. openraft makes a client for each vote, and leaves it no time to connect.
    idle: Mutex<Vec<NodeClient>>,
    /// A leader that cannot write sends nothing, so that the others elect one that can.
    is_silent: AtomicBool,
}

impl RaftNetwork {
    pub fn new(replicator: Arc<Replicator>, own_address: String) -> Arc<Self> {
        Arc::new(Self { replicator, own_address, idle: Mutex::default(), is_silent: AtomicBool::new(false) })
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Ordering::Relaxed)
    }

    pub fn set_silent(&self, is_silent: bool) {
        self.is_silent.store(is_silent, Ordering::Relaxed);
    }

    pub fn client(self: &Arc<Self>, id: NodeId, address: &str) -> RaftClient {
        RaftClient { network: self.clone(), id, address: address.into(), calling: Arc::default(), slow_until: 0 }
    }

    async fn call<T: DeserializeOwned>(&self, address: &str, request: RaftRequest, limit: Duration) -> io::Result<T> {
        if self.is_silent() {
            return Err(io::Error::other("this node cannot write"));
        }
        let mut client = self.take_idle(address).unwrap_or_else(|| self.replicator.client(address));
        let answer = client.call_raft(request, limit).await;

        let mut idle = self.idle.lock();
        if let Err(error) = &answer {
            idle.retain(|client| client.address() != address);
            // In a joined cluster the pulses say which nodes are down, once for all shards.
            if self.replicator.settings().directory.is_none() {
                warn_rarely!(self.replicator, "no answer from another node", address = address, error = error);
            } else {
                tracing::debug!(address, %error, "no answer from another replica");
            }
            return answer;
        }
        if idle.len() >= MAX_IDLE_CLIENTS {
            idle.clear();
        }
        idle.push(client);
        answer
    }

    /// An open connection to `address`, if there is one. Those that turn out to be closed are dropped.
    fn take_idle(&self, address: &str) -> Option<NodeClient> {
        for mut client in self.idle.lock().extract_if(.., |client| client.address() == address) {
            if client.is_connected() {
                return Some(client);
            }
        }
        None
    }
}

impl RaftNetworkFactory<Types> for Arc<RaftNetwork> {
    type Network = RaftClient;

    async fn new_client(&mut self, id: NodeId, member: &MemberInfo) -> RaftClient {
        let store = self.replicator.store();
        let frames = store.tip().frames;
        let members = store.history().members_before(frames).and_then(|own| decode_membership(&own.encoded).ok());
        let votes = members.is_none_or(|members| members.voter_ids().any(|voter| voter == id));
        RaftClient { slow_until: if votes { 0 } else { frames }, ..self.client(id, &member.address) }
    }
}

/// Makes calls to one member, one at a time.
pub(super) struct RaftClient {
    network: Arc<RaftNetwork>,
    id: NodeId,
    address: String,
    /// Held until a call has ended.
    calling: Arc<AsyncMutex<()>>,
    /// Entries before this one are old ones for a new copy, which get no more than the speed of a copy of files.
    slow_until: u64,
}

impl RaftClient {
    /// The call goes on if this is dropped, as openraft does with a heartbeat after one period. Otherwise a slow answer
    /// would cost the connection, and the next heartbeats would be spent on greetings.
    pub async fn call<T>(&self, call: Call, limit: Duration) -> Result<T, Unreachable<Types>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let calling = self.calling.clone().lock_owned().await;
        let network = self.network.clone();
        let address = self.address.clone();
        let request = self.request(call);
        let (answered, answer) = oneshot::channel();
        self.network.replicator.spawn(async move {
            _ = answered.send(network.call(&address, request, limit).await);
            drop(calling);
        });

        match answer.await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) => Err(Unreachable::new(&error)),
            Err(stopped) => Err(Unreachable::new(&stopped)),
        }
    }

    fn request(&self, call: Call) -> RaftRequest {
        RaftRequest { log_id: self.network.replicator.store().tip().log_id, to: self.id, call }
    }

    /// Has the member copy this node's files, round after round.
    async fn have_files_copied(&self, vote: Vote) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        loop {
            let call = Call::Copy { vote, from: self.network.own_address.clone() };
            if let Some(response) = self.call(call, COPY_ROUND + DISK_CALL_TIMEOUT).await? {
                return Ok(response);
            }
        }
    }
}

type RpcResult<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = SnapshotFiles;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendEntriesResponse<Types>> {
        let old = request.entries.iter().take_while(|entry| entry.log_id.index < self.slow_until);
        let old_bytes: usize = old.filter_map(|entry| entry.payload.frame.as_ref()).map(|frame| frame.len()).sum();
        if old_bytes > 0 {
            let speed = self.network.replicator.settings().copy_bytes_a_second;
            tokio::time::sleep(Duration::from_secs_f64(old_bytes as f64 / speed as f64)).await;
        }
        if request.entries.is_empty() {
            return Ok(self.call(Call::Append(request), CALL_TIMEOUT).await?);
        }
        // openraft waits for the answer to entries, so they need no task of their own.
        let answer = self.network.call(&self.address, self.request(Call::Append(request)), CALL_TIMEOUT).await;
        Ok(answer.map_err(|error| Unreachable::new(&error))?)
    }

    fn stream_append<'s, S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<StreamAppendResult<Types>>>>> {
        stream_append_sequential(self, Box::pin(with_commits_delayed(requests)), option)
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        Ok(self.call(Call::Vote(request), CALL_TIMEOUT).await?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        Ok(self.call(Call::PreVote(request), CALL_TIMEOUT).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        Ok(self.call(Call::Transfer(request), CALL_TIMEOUT).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            response = self.have_files_copied(vote) => response,
            closed = cancel => Err(closed.into()),
        }
    }
}
