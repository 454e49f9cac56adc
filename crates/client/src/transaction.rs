//! Messages that consumers see only if their producer's own transaction commits.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ogive_protocol::code::request as code;
use ogive_protocol::frame::{Command, Fields};
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::system_flag;
use ogive_protocol::property;
use ogive_remoting::Peer;
use tokio::sync::Semaphore;

use crate::links::request;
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

#[derive(Clone)]
pub(crate) struct Checker {
    check: Arc<Check>,
    running: Arc<Semaphore>,
}

impl Checker {
    /// Further questions go unanswered, and the broker repeats them.
    const AT_ONCE: usize = 2000;
    /// By then the broker has asked again.
    const TIMEOUT: Duration = Duration::from_secs(60);

    pub fn new(check: impl Fn(Received) -> BoxFuture<'static, Option<Verdict>> + Send + Sync + 'static) -> Self {
        Self { check: Arc::new(check), running: Arc::new(Semaphore::new(Self::AT_ONCE)) }
    }
}

/// What a broker needs to find a half message.
pub(crate) struct Half<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    pub id: &'a str,
    pub position: i64,
    pub offset: i64,
}

impl Half<'_> {
    pub fn end(&self, verdict: Verdict) -> Command {
        let verdict = if verdict == Verdict::Commit { system_flag::COMMITTED } else { system_flag::ROLLED_BACK };
        request(code::END_TRANSACTION)
            .field("topic", self.topic)
            .field("producerGroup", self.group)
            .field("commitLogOffset", self.position)
            .field("tranStateTableOffset", self.offset)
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
        let (Receipt { id, offset_id, queue, offset, .. }, client) = (&self.receipt, &self.client.0);
        let position = offset_id.parse::<OffsetId>()?.position as i64;
        let half = Half { topic: &queue.topic, group: &client.settings.group, id, position, offset: *offset as i64 };
        let route = client.routes.get_for_send(&queue.topic).await?;
        client.links.call(route.master(&queue.broker_name)?, &half.end(verdict)).await.map(drop)
    }
}

impl Client {
    /// Stores a message that stays hidden until it is committed. The client needs a
    /// [checker](crate::ClientBuilder::transaction_checker), for when this process dies before its verdict.
    pub async fn prepare(&self, message: Message) -> Result<Transaction, SendError> {
        if self.0.settings.checker.is_none() || message.is_delayed() {
            let cause =
                Error::invalid("a transaction needs a client with a transaction_checker, and a message with no delay");
            return Err(SendError::new(message, cause, false));
        }
        let marks = [(property::TRANSACTIONAL, "true"), (property::PRODUCER_GROUP, self.0.settings.group.as_str())];
        let mut parcel = self.pack(marks.iter().fold(message, |message, (name, value)| message.property(name, value)));
        parcel.system_flag |= system_flag::HALF;
        match self.send_parcel(parcel).await {
            Ok(receipt) => Ok(Transaction { client: self.clone(), receipt }),
            Err(error) => {
                // With its marks, a plain send of the message would start a transaction too.
                let (cause, may_be_stored) = (error.cause().clone(), error.may_be_stored());
                let message = marks.iter().fold(error.into_message(), |message, (name, _)| message.property(name, ""));
                Err(SendError::new(message, cause, may_be_stored))
            }
        }
    }

    pub(crate) fn check_transaction(&self, broker: &Peer, fields: &Fields, body: &[u8]) -> Result<()> {
        let checker = self.0.settings.checker.clone().ok_or_else(|| Error::invalid("this producer has no checker"))?;
        let permit = checker.running.try_acquire_owned().map_err(|_| Error::invalid("too many checks are running"))?;
        let (position, offset) = (fields.required("commitLogOffset")?, fields.required("tranStateTableOffset")?);
        let mut messages =
            Received::decode_from(fields.get("bname").unwrap_or_default(), &Bytes::copy_from_slice(body))?;
        let message = messages.next().ok_or_else(|| Error::Malformed("a check holds no message".into()))?;
        let (broker, group) = (broker.clone(), self.0.settings.group.clone());
        tokio::spawn(async move {
            let (_permit, topic, id) = (permit, message.topic().to_owned(), message.id().into_owned());
            if let Ok(Some(verdict)) = tokio::time::timeout(Checker::TIMEOUT, (checker.check)(message)).await {
                let half = Half { topic: &topic, group: &group, id: &id, position, offset };
                // If this is lost, the broker asks again.
                _ = broker.notify(&half.end(verdict).field("fromTransactionCheck", true));
            }
        });
        Ok(())
    }
}
