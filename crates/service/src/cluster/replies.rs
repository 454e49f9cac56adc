//! Bringing the reply to a request to a requester that is a client of another shard.
//!
//! A producer is known only to the shards of its own topics, and a responder sends to any shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ogive_model::cluster::NodeId;
use ogive_model::message::{Message, property};
use ogive_model::{ErrorKind, Result};
use ogive_node::Connection;
use ogive_node::channel::{REPLY_TIMEOUT, Reply};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Cluster, NodeCall};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);
/// Beyond it, all are forgotten and looked for anew.
const MAX_REMEMBERED: usize = 10_000;

/// By its id, the node at which a requester was found last.
#[derive(Default)]
pub(super) struct Requesters(Mutex<BTreeMap<String, NodeId>>);

/// A [`Reply`] between two nodes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PassedReply {
    /// As it is stored, in base 64.
    message: String,
    producer_group: String,
    create_queues: Option<u32>,
}

impl Cluster {
    /// Hands `reply` to the producer `id`, and returns whether any shard's leader knows that.
    pub(crate) async fn push_reply(&self, id: &str, reply: Reply<'_>) -> Result<bool> {
        let mut message = Vec::new();
        reply.message.encode(&mut message);
        let call = NodeCall::PushReply(PassedReply {
            message: STANDARD.encode(message),
            producer_group: reply.producer_group.into(),
            create_queues: reply.create_queues,
        });
        let push = async |node| self.call_node::<bool>(node, &call, REPLY_TIMEOUT + SEARCH_TIMEOUT).await;

        let last = self.requesters.0.lock().get(id).copied();
        if let Some(node) = last.filter(|node| self.live_nodes().contains(node))
            && push(node).await?
        {
            return Ok(true);
        }
        let Some(node) = self.find_requester(id).await else { return Ok(false) };
        {
            let mut remembered = self.requesters.0.lock();
            if remembered.len() >= MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(id.into(), node);
        }
        push(node).await
    }

    async fn find_requester(&self, id: &str) -> Option<NodeId> {
        let call = NodeCall::HasProducer { id: id.into() };
        let ask = async |node| self.call_node(node, &call, SEARCH_TIMEOUT).await.unwrap_or(false).then_some(node);
        let mut answers: FuturesUnordered<_> = self.live_nodes().into_iter().map(ask).collect();
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    /// The producer of this id, if a shard that this node leads has it.
    pub(super) fn local_producer(&self, id: &str) -> Option<Arc<Connection>> {
        self.local_shards()
            .into_iter()
            .filter(|service| service.leads())
            .find_map(|service| service.members().producer(id))
    }

    /// Returns whether its requester is here.
    pub(super) async fn take_reply(&self, passed: PassedReply) -> Result<bool> {
        let bytes = STANDARD.decode(&passed.message).map_err(|error| ErrorKind::Invalid.because(error))?;
        let message = Message::decode(&mut &bytes[..]).map_err(|error| ErrorKind::Invalid.because(error))?;
        let Some(requester) = message.property(property::REPLY_TO).and_then(|id| self.local_producer(id)) else {
            return Ok(false);
        };
        let reply = Reply { message, producer_group: &passed.producer_group, create_queues: passed.create_queues };
        requester.channel().push_reply(reply, REPLY_TIMEOUT).await?;
        Ok(true)
    }
}
