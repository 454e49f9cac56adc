//! One request on its way to the shards: which of them it concerns, and passing it to their leaders.

use std::str::FromStr;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use ogive_model::{ErrorKind, Result, ensure, name};
use ogive_service::Caller;
use ogive_service::cluster::{Cluster, Gateway};
use tokio::time::sleep;

use super::answer::Answers;
use crate::api::messages::Messages;
use crate::api::reply::was_cut_off;
use crate::api::{Api, ApiRequest, LAST_RECEIVE, Reply, Route};

/// How many shards one request is with at a time.
const MAX_AT_ONCE: usize = 8;
/// What the answers to one request may have together.
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub(super) struct Asking<'a> {
    pub api: &'a Api,
    pub cluster: &'a Arc<Cluster>,
    route: &'a Route,
    caller: Caller,
    /// Without the parameter `broker`.
    pub request: ApiRequest,
    /// The shard that this parameter names.
    pub named: Option<String>,
}

impl<'a> Asking<'a> {
    pub fn new(
        api: &'a Api,
        cluster: &'a Arc<Cluster>,
        route: &'a Route,
        caller: Caller,
        request: ApiRequest,
        named: Option<String>,
    ) -> Result<Self> {
        if let Some(named) = &named {
            ensure!(cluster.shard_names().contains(named), Invalid, "the cluster has no shard {named:.200}");
        }
        Ok(Self { api, cluster, route, caller, request, named })
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.request.parameters.get(name).map(String::as_str)
    }

    /// Nothing also if it is no number, which a shard then refuses.
    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.parameter(name)?.parse().ok()
    }

    /// The shards of the request's topic, or else all. Any shard may have a topic that has no route, or one of a group.
    pub fn concerned(&self) -> Result<Vec<String>> {
        let topic = self.parameter("topic").filter(|topic| name::group_of(topic).is_none());
        let route = topic.map_or_else(Vec::new, |topic| self.cluster.shards_of(topic));
        let mut shards = self.cluster.shard_names();
        if !route.is_empty() {
            shards.retain(|shard| route.iter().any(|(routed, _)| routed == shard));
        }
        ensure!(!shards.is_empty(), Unavailable, "this node has yet to join its cluster, or that is still forming");
        Ok(shards)
    }

    /// The shard that is named, or else all that are `concerned`.
    pub fn targets(&self, concerned: &[String]) -> Vec<String> {
        self.named.clone().map_or_else(|| concerned.to_vec(), |named| vec![named])
    }

    /// Puts the shards that have no leader last, since a request to one of them waits for its election.
    pub fn led_first(&self, shards: &mut [String]) {
        shards.sort_by_cached_key(|shard| !self.cluster.is_led(shard));
    }

    /// Has a random shard come first. Taking turns would let clients that alternate keep hitting the same one.
    pub fn rotate(&self, shards: &mut [String]) {
        let random = self.api.service.node().random() as usize;
        shards.rotate_left(random.checked_rem(shards.len()).unwrap_or(0));
    }

    /// Runs the route on this node's replica of the catalog, which turns to its leader if the operation takes that.
    pub async fn ask_catalog(&self, request: ApiRequest) -> Reply {
        self.api.answer_here(self.route, self.caller.clone(), request).await
    }

    /// Runs the route on a shard's leader.
    pub async fn ask(&self, shard: &str, request: ApiRequest) -> Reply {
        let gateway = self.cluster.gateway(shard);
        if let Some(service) = gateway.leading() {
            let session = self.api.sessions.open_for_client_of(service);
            return self.api.run(self.route, &session, self.caller.clone(), request).await.unwrap_or_else(Reply::from);
        }
        if gateway.is_down() && self.cluster.is_led_by_outsider(shard) {
            let text =
                format!("{shard} is led by a node that has yet to join: ask a node that has brought a copy of it");
            return ErrorKind::Unavailable.because(text).into();
        }
        let reply = if self.route.is_held {
            self.relay_receive(&gateway, &request).await
        } else {
            gateway.ask(request.to_frame()).await.map(Reply::from_frame)
        };
        reply.unwrap_or_else(|error| error.kind.because(format!("{shard}: {error}")).into())
    }

    async fn relay_receive(&self, gateway: &Gateway, request: &ApiRequest) -> Result<Reply> {
        let given_up = async {
            self.api.server.last_calls().await;
            sleep(LAST_RECEIVE).await;
        };
        let frame = tokio::select! {
            frame = gateway.ask_for_messages(request.to_frame()) => frame?,
            () = given_up => None,
        };
        let frame = frame.filter(|frame| !was_cut_off(frame));
        Ok(frame.map_or_else(|| Reply::ok(&Messages::default()), Reply::from_frame))
    }

    /// Asks each shard its own request. The answers keep that order.
    pub async fn ask_each(&self, requests: Vec<(String, ApiRequest)>) -> Answers {
        let asks = stream::iter(requests).map(|(shard, request)| async move {
            let reply = self.ask(&shard, request).await;
            (shard, reply)
        });
        let mut replies = asks.buffered(MAX_AT_ONCE);
        let mut answers = Answers::default();
        let mut room_bytes = MAX_ANSWER_BYTES;
        while let Some((shard, reply)) = replies.next().await {
            if let Some(left_bytes) = room_bytes.checked_sub(reply.json().len()) {
                room_bytes = left_bytes;
                answers.add(&shard, reply);
            } else {
                let text = "the shards' answers are too large together: ask for less, or name a broker";
                answers.add(&shard, ErrorKind::Busy.because(text).into());
            }
        }
        answers
    }

    /// Asks all these shards the same.
    pub async fn ask_all(&self, shards: Vec<String>, request: &ApiRequest) -> Answers {
        self.ask_each(shards.into_iter().map(|shard| (shard, request.clone())).collect()).await
    }
}
