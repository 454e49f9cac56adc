//! openraft's requests between nodes: sending them, and answering them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Raft;
use super::log::Log;
use super::machine::Files;
use super::types::{Seat, Types, decode_membership, log_id, term_of};
use crate::copy;
use crate::link::{self, Link};
use crate::node::{PATIENCE, Role, wrong_mode};

/// A node that has not answered by then is connected to anew. It must allow for a slow sync of a large batch.
const CALL_PATIENCE: Duration = Duration::from_secs(3);
const MAX_SPARE_LINKS: usize = 32;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    /// The id of the sender's log, or zero.
    log_id: u32,
    /// Who is meant. An address may have passed to another node, which must not count twice.
    to: u64,
    call: Call,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// Answered with a [`super::join::View`].
    View,
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Fetch the files of the node at `from`. Answered with nothing while that is not done.
    Copy {
        vote: VoteOf<Types>,
        from: String,
    },
}

pub(super) struct Network {
    log: Arc<Log>,
    own_address: String,
    /// Connections between calls. openraft makes a client for each vote, and leaves it no time to connect.
    spare: Mutex<Vec<Link>>,
}

impl Network {
    pub fn new(log: Arc<Log>, own_address: String) -> Arc<Self> {
        Arc::new(Self { log, own_address, spare: Mutex::default() })
    }

    pub fn to(self: &Arc<Self>, id: u64, address: &str) -> Remote {
        Remote { network: self.clone(), id, address: address.into(), turn: Arc::default() }
    }

    async fn call<T: DeserializeOwned>(&self, address: &str, request: Request, patience: Duration) -> io::Result<T> {
        let spare = self
            .spare
            .lock()
            .extract_if(.., |link| link.address == address)
            .find_map(|mut link| link.is_open().then_some(link));
        let mut link = spare.unwrap_or_else(|| self.log.node.link(address));
        let answer = link.call(&link::Request::Raft(request), patience).await;
        let mut spare = self.spare.lock();
        match &answer {
            Ok(_) if spare.len() < MAX_SPARE_LINKS => spare.push(link),
            Ok(_) => *spare = vec![link],
            Err(error) => {
                spare.retain(|link| link.address != address);
                self.log.node.complain(format!("no answer from the node at {address}: {error}"));
            }
        }
        answer
    }
}

impl RaftNetworkFactory<Types> for Arc<Network> {
    type Network = Remote;

    async fn new_client(&mut self, id: u64, seat: &Seat) -> Remote {
        self.to(id, &seat.address)
    }
}

pub(super) struct Remote {
    network: Arc<Network>,
    id: u64,
    address: String,
    /// Held until a call has ended.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Remote {
    /// The call goes on if this is dropped, as openraft does with a heartbeat after one period. Otherwise a slow answer
    /// would cost the connection, and the next heartbeats would be spent on greetings.
    pub async fn call<T>(&self, call: Call, patience: Duration) -> Result<T, Unreachable<Types>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (turn, (done, answer)) = (self.turn.clone().lock_owned().await, oneshot::channel());
        let (network, address) = (self.network.clone(), self.address.clone());
        let request = Request { log_id: network.log.store().tip().log_id, to: self.id, call };
        self.network.log.node.spawn(async move {
            _ = done.send(network.call(&address, request, patience).await);
            drop(turn);
        });
        answer.await.map_err(io::Error::other).flatten().map_err(|error| Unreachable::new(&error))
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Remote {
    type SnapshotData = Files;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<Types>> {
        Ok(self.call(Call::Append(request), CALL_PATIENCE).await?)
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Call::Vote(request), CALL_PATIENCE).await?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Call::PreVote(request), CALL_PATIENCE).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Ok(self.call(Call::Transfer(request), CALL_PATIENCE).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        _: SnapshotOf<Types, Files>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let copy = async {
            loop {
                let call = Call::Copy { vote, from: self.network.own_address.clone() };
                if let Some(done) = self.call(call, copy::ROUND + PATIENCE).await? {
                    return Ok(done);
                }
            }
        };
        tokio::select! {
            done = copy => done,
            closed = cancel => Err(closed.into()),
        }
    }
}

impl Role for Arc<Raft> {
    async fn answer(&mut self, request: link::Request) -> Vec<u8> {
        let link::Request::Raft(Request { log_id, to, call }) = request else { return wrong_mode() };
        let ballot = self.log.ballot();
        let refuse = |cause| link::answer::<()>(Err(io::Error::other(cause)));
        let is_foreign = ballot.log_id != 0 && log_id != 0 && log_id != ballot.log_id;
        match call {
            _ if to != *self.core.node_id() => refuse("the node there has another name (dLegerSelfId)"),
            Call::View => link::answer(self.view()),
            Call::Append(_) | Call::Copy { .. } if is_foreign => {
                self.log.node.fail(
                    "this node holds another log than its group's leader, so it stops and keeps its data. To have it \
                     join this group, empty its folder",
                );
                refuse("it holds another log")
            }
            _ if is_foreign => refuse("it holds another log"),
            Call::Vote(_) | Call::PreVote(_) | Call::Transfer(_) if ballot.catching_up => {
                refuse("it does not vote until it has caught up")
            }
            Call::Append(AppendEntriesRequest { vote, .. }) | Call::Copy { vote, .. }
                if vote.leader_id.term < self.least_term.load(Ordering::Acquire) =>
            {
                refuse("it has started empty, and has not heard from the other nodes that this leader is the latest")
            }
            Call::Append(request) => link::answer(self.append(request).await),
            Call::Vote(request) => link::answer(self.core.vote(request).await.map_err(io::Error::other)),
            Call::PreVote(request) => link::answer(self.core.pre_vote(request).await.map_err(io::Error::other)),
            Call::Transfer(request) => {
                link::answer(self.core.handle_transfer_leader(request).await.map_err(io::Error::other))
            }
            Call::Copy { vote, from } => link::answer(self.copy(vote, &from).await),
        }
    }
}

impl Raft {
    async fn append(
        self: &Arc<Self>,
        request: AppendEntriesRequest<Types>,
    ) -> io::Result<AppendEntriesResponse<Types>> {
        let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
        // Only a commit in the leader's own term is sure to cover all that was ever committed.
        let has_all = request
            .leader_commit
            .is_some_and(|commit| term_of(&commit) == request.vote.leader_id.term && last >= Some(commit));
        let answer = self.core.append_entries(request).await.map_err(io::Error::other)?;
        if !matches!(answer, AppendEntriesResponse::HigherVote(_)) {
            *self.led_at.lock() = Some(tokio::time::Instant::now());
        }
        if has_all && matches!(answer, AppendEntriesResponse::Success) && self.log.ballot().catching_up {
            // On its own, because the leader drops a request that takes as long as a sync.
            let this = self.clone();
            self.log
                .node
                .spawn(async move { this.start_voting().await.unwrap_or_else(|error| this.log.node.fail(error)) });
        }
        Ok(answer)
    }

    async fn copy(&self, vote: VoteOf<Types>, from: &str) -> io::Result<Option<SnapshotResponse<Types>>> {
        let (node, mut copying) = (&self.log.node, self.copying.clone().lock_owned().await);
        let mut transfer = match copying.take().filter(|transfer| transfer.link.address == from) {
            Some(transfer) => transfer,
            None => node.begin_copy(from).await?,
        };
        let tip = transfer.manifest.tip;
        let last_log_id = tip.frames.checked_sub(1).map(|index| log_id(tip.term, index));
        if tip.term > vote.leader_id.term {
            // openraft would panic.
            return Err(io::Error::other("its checkpoint is from a later leader"));
        }
        let has_it = || last_log_id.is_some_and(|last| self.log.has(&last));
        if !has_it() && !node.copy(&mut transfer).await? {
            *copying = Some(transfer);
            return Ok(None);
        }
        // openraft expects the entries after a snapshot that matches the log to stay, and installing would drop them.
        if has_it() {
            let request = AppendEntriesRequest {
                vote,
                prev_log_id: last_log_id,
                entries: Vec::new(),
                leader_commit: last_log_id,
            };
            return Ok(match self.core.append_entries(request).await.map_err(io::Error::other)? {
                AppendEntriesResponse::Success => Some(SnapshotResponse::new(vote)),
                AppendEntriesResponse::HigherVote(higher) => Some(SnapshotResponse::new(higher)),
                _ => None,
            });
        }
        let (index, term, members) = transfer.manifest.members.clone().unwrap_or_default();
        let meta = SnapshotMetaOf::<Types> {
            last_log_id,
            last_membership: StoredMembershipOf::<Types>::new(Some(log_id(term, index)), decode_membership(&members)?),
        };
        let snapshot = SnapshotOf::<Types, Files> { meta, snapshot: Some(transfer.manifest) };
        // openraft goes on if the leader hangs up, and the copies must stay until it is done.
        let core = self.core.clone();
        let installed =
            tokio::spawn(async move { (core.install_full_snapshot(vote, snapshot).await, drop(copying)).0 });
        installed.await?.map(Some).map_err(io::Error::other)
    }
}
