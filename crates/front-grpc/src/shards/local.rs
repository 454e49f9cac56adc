//! A client's session with this node's service.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ogive_model::message::{Message, Stamp};
use ogive_model::{Position, Result};
use ogive_node::{ClientChannel, Protocol};
use ogive_protocol::recall::RecallHandle;
use ogive_service::operations::{Destination, Durability, Receipt, SendMessage, Sent};
use ogive_service::session::Queued;
use ogive_service::{Answer, Caller, Frame, Origin, Pipeline, Service, Session};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::access::Requester;
use crate::remote::Frames;
use crate::requests::{NewMessage, Request, Stored};

/// How often a request looks whether its session takes requests again.
const HANDOVER_PAUSE: Duration = Duration::from_millis(1);

/// It lasts until it is closed, or its client leaves.
pub(crate) struct LocalSession {
    session: Session,
    closing: CancellationToken,
    /// The shard's address as this client would know it.
    store_host: SocketAddr,
}

impl LocalSession {
    /// `local_ip` is the address of this node that the client has dialled.
    pub fn open(
        service: &Arc<Service>,
        channel: Arc<dyn ClientChannel>,
        local_ip: IpAddr,
        client_left: &CancellationToken,
    ) -> Self {
        let closing = client_left.child_token();
        let connection = service.node().connect(Protocol::Grpc, channel);
        let session = Session::new(service.clone(), connection, Origin::Client, closing.clone());
        tokio::spawn(close_after(closing.clone(), session.clone()));
        Self { session, closing, store_host: service.address().socket(local_ip) }
    }

    pub fn close(&self) {
        self.closing.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.closing.is_cancelled()
    }

    fn service(&self) -> &Service {
        self.session.service()
    }

    /// A node that has just become the leader takes no requests until those that it has forwarded are answered.
    /// Otherwise those of a busy client would go on being forwarded for ever.
    async fn ready(&self) {
        while !self.session.pipeline().takes_requests() {
            Box::pin(sleep(HANDOVER_PAUSE)).await;
        }
    }

    pub async fn call<R: Request + Frames<R::Reply>>(&self, requester: Requester<'_>, request: &R) -> Result<R::Reply> {
        self.ready().await;
        self.call_at_once(requester, request).await
    }

    /// The first poll of such a request changes the members. One that is refused is refused again with its client's next
    /// call, which is told why.
    pub fn notify<R: Request + Frames<R::Reply>>(&self, requester: Requester<'_>, request: &R) {
        _ = self.call_at_once(requester, request).now_or_never();
    }

    async fn call_at_once<R: Request + Frames<R::Reply>>(
        &self,
        requester: Requester<'_>,
        request: &R,
    ) -> Result<R::Reply> {
        let caller = requester.caller_for(self.service().access(), R::CODE)?;
        let operation = request.to_operation(self.service().node())?;
        match self.session.call(&caller, operation, || request.encode()).await? {
            Answer::Done(done) => R::reply_of(done),
            Answer::Forwarded(reply) => request.decode(reply),
        }
    }

    /// The messages are one read of a pipeline, so they are one write of the shard.
    pub async fn send(&self, requester: Requester<'_>, messages: &[NewMessage]) -> Vec<Result<Stored>> {
        self.ready().await;
        let caller = match requester.caller_for(self.service().access(), NewMessage::CODE) {
            Ok(caller) => caller,
            Err(error) => return vec![Err(error); messages.len()],
        };

        let mut queued = Vec::with_capacity(messages.len());
        let submitted = {
            let mut pipeline = self.session.pipeline();
            for message in messages {
                queued.push(self.queue(&mut pipeline, &caller, message));
            }
            pipeline.submit_sends()
        };
        let stored_here = match submitted {
            Some(submitted) => self.results_of(submitted.sent.await, messages.len()),
            None => Vec::new(),
        };

        let mut stored_here = stored_here.into_iter();
        let mut results = Vec::with_capacity(messages.len());
        for (message, queued) in messages.iter().zip(queued) {
            results.push(match queued {
                #[expect(clippy::expect_used, reason = "the pipeline gives a receipt for each send that it has queued")]
                Ok(Queued::Here) => stored_here.next().expect("each send has a receipt"),
                Ok(Queued::Forwarded(reply)) => reply.await.and_then(|reply| message.decode(reply)),
                Err(error) => Err(error),
            });
        }
        results
    }

    fn queue(&self, pipeline: &mut Pipeline, caller: &Caller, new: &NewMessage) -> Result<Queued> {
        let message = Message {
            topic: &new.topic,
            stamp: Stamp::default(),
            flag: 0,
            system_flag: 0,
            born_ms: new.born_ms,
            born_host: self.session.connection().address(),
            store_host: self.store_host,
            reconsume_times: 0,
            half_position: Position::ZERO,
            body: &new.body,
            properties: &new.properties,
        };
        let destination = Destination {
            queue: Some(new.queue),
            create_queues: new.create_queues,
            message_type: Some(new.message_type),
            ..Destination::default()
        };
        let send = SendMessage { message, is_batch: false, destination, producer_group: None };
        pipeline.send(caller, &send, Frame::Encoded(&|| new.encode()))
    }

    /// The results of a write of at most `count` messages.
    fn results_of(&self, sent: Result<Sent>, count: usize) -> Vec<Result<Stored>> {
        let sent = match sent {
            Ok(sent) => sent,
            Err(error) => return vec![Err(error); count],
        };
        let results = sent.receipts().map(|receipt| match receipt {
            Ok((receipt, durability)) => Ok(self.stored(&receipt, durability)),
            Err(error) => Err(error.clone()),
        });
        results.collect()
    }

    fn stored(&self, receipt: &Receipt<'_>, durability: Durability) -> Stored {
        let [stored] = receipt.stored else { unreachable!("a send that is no batch stores one message") };
        let mut recall_handle = None;
        if let Some(due_ms) = receipt.recall_before_ms
            && let Some(unique_id) = receipt.unique_id
        {
            let shard = self.service().shard_name().into();
            let handle = RecallHandle { topic: receipt.topic.into(), shard, due_ms, unique_id: unique_id.into() };
            recall_handle = Some(handle.to_string());
        }
        Stored { offset: stored.offset, position: stored.position, recall_handle, durability }
    }
}

async fn close_after(closing: CancellationToken, session: Session) {
    closing.cancelled().await;
    session.close();
}
