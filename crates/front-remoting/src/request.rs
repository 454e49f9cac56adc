//! What a handler works with.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use futures_util::FutureExt;
use ogive_model::Result;
use ogive_protocol::body::Queue;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::{error, json};
use ogive_remoting::{Peer, Replies};
use ogive_service::{Answer, Caller, Frame, Operation, Origin, Pipeline, Service, Session};
use serde::de::DeserializeOwned;

use crate::{ForwardedHttp, exchange};

/// What stays the same for all requests of a connection.
pub(crate) struct Client {
    pub session: Session,
    pub peer: Peer,
    pub origin: Origin,
    /// The shard's address as this client knows it.
    pub store_host: SocketAddr,
    /// It is not set where only clients connect.
    pub forwarded_http: Option<Arc<ForwardedHttp>>,
}

impl Client {
    #[inline]
    pub fn service(&self) -> &Arc<Service> {
        self.session.service()
    }

    /// One of the shard's queues, as bodies name it.
    pub fn queue(&self, topic: &str, queue: u32) -> Queue {
        Queue { broker_name: self.service().shard_name().into(), queue_id: queue as i32, topic: topic.into() }
    }
}

/// A request whose sender is known. A handler decodes it into an operation, and passes that to [`Request::call`].
pub(crate) struct Request<'a> {
    pub header: &'a Header,
    pub body: &'a [u8],
    pub caller: &'a Caller,
    pub client: &'a Arc<Client>,
    pub pipeline: &'a mut Pipeline,
    pub replies: &'a mut Replies,
}

impl<'a> Request<'a> {
    /// A field that may be absent.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.header.fields.get(name)
    }

    /// A text that must be there.
    pub fn text(&self, name: &str) -> Result<String> {
        Ok(self.header.fields.text(name)?.into())
    }

    /// A text that may be absent.
    pub fn optional_text(&self, name: &str) -> Option<String> {
        self.get(name).map(Into::into)
    }

    /// A number, a flag or an id that must be there.
    pub fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        Ok(self.header.fields.required(name)?)
    }

    /// A number or a flag that may be absent.
    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.header.fields.optional(name)?)
    }

    /// A flag that is false unless it is given.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name)? == Some(true))
    }

    /// A number that clients set below zero to mean "none".
    pub fn unsigned(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.optional::<i64>(name)?.and_then(|number| number.try_into().ok()))
    }

    /// The same for a queue. One beyond all queues is left for the shard to refuse.
    pub fn optional_queue(&self) -> Result<Option<u32>> {
        Ok(self.unsigned("queueId")?.map(|queue| queue.try_into().unwrap_or(u32::MAX)))
    }

    /// The body.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(json::from_slice(self.body)?)
    }

    pub fn frame(&self) -> Frame<'a> {
        Frame::Received(self.header, self.body)
    }

    /// Has the service carry `operation` out, and answers with its encoded reply.
    pub fn call<O: Operation>(
        &mut self,
        operation: O,
        encode: impl FnOnce(O::Reply) -> Command + Send + 'static,
    ) -> Result<()> {
        self.try_call(operation, |reply| Ok(encode(reply)))
    }

    /// The same, for an operation whose reply says only that it is done.
    pub fn command<O: Operation<Reply = ()>>(&mut self, operation: O) -> Result<()> {
        self.call(operation, |()| Command::success())
    }

    /// The same, where the protocol tells some replies as errors.
    pub fn try_call<O: Operation>(
        &mut self,
        operation: O,
        encode: impl FnOnce(O::Reply) -> Result<Command> + Send + 'static,
    ) -> Result<()> {
        let answer = self.pipeline.call(self.caller, operation, self.frame())?;
        self.answer_later(answer.map(|answer| match answer? {
            Answer::Done(reply) => encode(reply),
            Answer::Forwarded(reply) => Ok(reply),
        }));
        Ok(())
    }

    /// The same, where making the reply takes time of its own.
    pub fn call_then<O: Operation, F: Future<Output = Result<Command>> + Send>(
        &mut self,
        operation: O,
        then: impl FnOnce(O::Reply) -> F + Send + 'static,
    ) -> Result<()> {
        let answer = self.pipeline.call(self.caller, operation, self.frame())?;
        self.answer_later(async move {
            match answer.await? {
                Answer::Done(reply) => then(reply).await,
                Answer::Forwarded(reply) => Ok(reply),
            }
        });
        Ok(())
    }

    /// Answers once `reply` is ready.
    pub fn answer_later(&mut self, reply: impl Future<Output = Result<Command>> + Send + 'static) {
        let client = self.client.clone();
        let began = client.service().meter().begin();
        let code = self.header.code;
        let to = self.header.reply_to();
        let is_one_way = to.is_none();
        let reply = reply.map(move |reply| {
            let reply = reply.unwrap_or_else(error::to_reply);
            client.service().meter().end(began, 1, || exchange::answered(code, is_one_way, &reply.header));
            reply
        });
        self.replies.later(to, self.header.fields.size() + self.body.len(), reply);
    }
}
