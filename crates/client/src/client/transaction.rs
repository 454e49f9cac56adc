//! Messages that consumers see only if their producer's own transaction commits.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ogive_model::message::{OffsetId, property, system_flag};
use ogive_model::{Offset, Position};
use ogive_protocol::code::request as code;
use ogive_protocol::frame::{Command, Fields};
use ogive_remoting::Peer;
use tokio::sync::Semaphore;

use crate::routing::request;
use crate::{Client, Error, Message, Receipt, Received, Result, SendError};

/// How a transaction ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver the message.
    Commit,
    /// Discard it.
    Rollback,
}

type Check = dyn Fn(Received) -> BoxFuture<'static, Option<Verdict>> + Send + Sync;

/// The user's answer to a broker that asks about a transaction.
#[derive(Clone)]
pub(super) struct Checker {
    check: Arc<Check>,
    running: Arc<Semaphore>,
}

impl Checker {
    /// Further questions go unanswered, and the broker repeats them.
    const MAX_RUNNING: usize = 2000;
    /// By then the broker has asked again.
    const TIMEOUT: Duration = Duration::from_secs(60);

    pub fn new(check: impl Fn(Received) -> BoxFuture<'static, Option<Verdict>> + Send + Sync + 'static) -> Self {
        Self { check: Arc::new(check), running: Arc::new(Semaphore::new(Self::MAX_RUNNING)) }
    }
}

/// What a broker needs to find a half message.
pub(crate) struct HalfMessage<'a> {
    pub topic: &'a str,
    pub producer_group: &'a str,
    pub id: &'a str,
    pub position: Position,
    pub offset: Offset,
}

impl HalfMessage<'_> {
    /// The request that ends its transaction.
    pub fn end_request(&self, verdict: Verdict) -> Command {
        let verdict = match verdict {
            Verdict::Commit => system_flag::COMMITTED,
            Verdict::Rollback => system_flag::ROLLED_BACK,
        };
        // Both numbers are Java's signed ones, and a broker gets back exactly what it gave.
        request(code::END_TRANSACTION)
            .field("topic", self.topic)
            .field("producerGroup", self.producer_group)
            .field("commitLogOffset", self.position.0 as i64)
            .field("tranStateTableOffset", self.offset.0 as i64)
            .field("commitOrRollback", verdict)
            .field("msgId", self.id)
            .field("transactionId", self.id)
    }
}

/// A message that is stored but hidden. If this is dropped, or its verdict is lost, the broker asks the producer group's
/// [checker](crate::ClientBuilder::transaction_checker).
#[derive(Debug)]
#[must_use = "the message stays hidden until it is committed"]
pub struct Transaction {
    client: Client,
    receipt: Receipt,
}

impl Transaction {
    /// The receipt, whose id the checker is asked about. Save that id in the local transaction.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Has the message delivered.
    pub async fn commit(self) -> Result<()> {
        self.end(Verdict::Commit).await
    }

    /// Has the message discarded.
    pub async fn rollback(self) -> Result<()> {
        self.end(Verdict::Rollback).await
    }

    async fn end(self, verdict: Verdict) -> Result<()> {
        let client = &self.client.0;
        let Receipt { id, offset_id, queue, offset, .. } = &self.receipt;
        let half = HalfMessage {
            topic: &queue.topic,
            producer_group: &client.settings.group,
            id,
            position: offset_id.parse::<OffsetId>()?.position,
            offset: Offset(*offset),
        };

        let route = client.routes.get_for_send(&queue.topic).await?;
        client.connections.call(route.master(&queue.broker_name)?, &half.end_request(verdict)).await?;
        Ok(())
    }
}

impl Client {
    /// Stores a message that stays hidden until it is committed. The client needs a
    /// [checker](crate::ClientBuilder::transaction_checker), for when this process dies before its verdict.
    pub async fn prepare(&self, message: Message) -> Result<Transaction, SendError> {
        if self.0.settings.checker.is_none() || message.is_delayed() {
            let cause =
                Error::invalid("a transaction needs a client with a transaction_checker, and a message with no delay");
            return Err(SendError::not_stored(message, cause));
        }

        let message = message
            .property(property::TRANSACTIONAL, "true")
            .property(property::PRODUCER_GROUP, &self.0.settings.group);
        let mut outgoing = self.outgoing(message);
        outgoing.system_flag |= system_flag::HALF;
        match self.send_outgoing(outgoing).await {
            Ok(receipt) => Ok(Transaction { client: self.clone(), receipt }),
            Err(error) => Err(error.map_message(without_transaction)),
        }
    }

    /// Takes a broker's question about a transaction, and answers it in the background.
    pub(super) fn check_transaction(&self, broker: &Peer, fields: &Fields, body: &[u8]) -> Result<()> {
        let checker = self.0.settings.checker.clone().ok_or_else(|| Error::invalid("this producer has no checker"))?;
        let permit = checker.running.try_acquire_owned().map_err(|_| Error::invalid("too many checks are running"))?;

        let position = Position(fields.required::<i64>("commitLogOffset")? as u64);
        let offset = Offset(fields.required::<i64>("tranStateTableOffset")? as u64);
        // Not every broker names itself.
        let shard = fields.get("bname").unwrap_or_default();
        let mut messages = Received::decode_from(shard, &Bytes::copy_from_slice(body))?;
        let message = messages.next().ok_or_else(|| Error::Malformed("a check holds no message".into()))?;

        let broker = broker.clone();
        let producer_group = self.0.settings.group.clone();
        tokio::spawn(async move {
            let _permit = permit;
            let topic = message.topic().to_owned();
            let id = message.id().into_owned();
            if let Ok(Some(verdict)) = tokio::time::timeout(Checker::TIMEOUT, (checker.check)(message)).await {
                let half = HalfMessage { topic: &topic, producer_group: &producer_group, id: &id, position, offset };
                // If this is lost, the broker asks again.
                _ = broker.notify(&half.end_request(verdict).field("fromTransactionCheck", true));
            }
        });
        Ok(())
    }
}

/// With these properties left on it, a plain send of the message would start a transaction too.
fn without_transaction(message: Message) -> Message {
    message.property(property::TRANSACTIONAL, "").property(property::PRODUCER_GROUP, "")
}
