//! What a handler works with.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use ogive_model::cluster::ClusterStatus;
use ogive_model::{Error, Result, TopicSettings};
use ogive_protocol::frame::Command;
use ogive_service::operations::{DescribeCluster, GetClusterStatus, GetTopic, SendMessage, Sent};
use ogive_service::{Answer, Caller, Operation, Service, Session};

use super::request::ApiRequest;

/// Why a handler ends before it has an output.
pub enum EarlyEnd {
    /// The request is refused, or has failed.
    Error(Error),
    /// The leader has run the whole route, and this frame holds its reply.
    Forwarded(Box<Command>),
}

impl From<Error> for EarlyEnd {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// What a handler gives.
pub type Handled<T> = Result<T, EarlyEnd>;

/// A request that stands for the operation `O`. The API's description takes the route's permissions from that type.
pub struct Call<O> {
    pub request: ApiRequest,
    /// The parameters such as `property.NAME`, by what follows their prefix.
    pub prefixed: BTreeMap<String, String>,
    session: Session,
    caller: Caller,
    operation: PhantomData<fn(O)>,
}

impl<O> Call<O> {
    pub fn new(session: Session, caller: Caller, request: ApiRequest, prefixed: BTreeMap<String, String>) -> Self {
        Self { request, prefixed, session, caller, operation: PhantomData }
    }

    pub fn service(&self) -> &Arc<Service> {
        self.session.service()
    }

    /// The prefixed parameters as an update of attributes, in which an empty value removes one.
    pub fn attribute_update(&self) -> BTreeMap<String, String> {
        let mut update = BTreeMap::new();
        for (name, value) in &self.prefixed {
            let sign = if value.is_empty() { '-' } else { '+' };
            update.insert(format!("{sign}{name}"), value.clone());
        }
        update
    }
}

impl<O: Operation> Call<O> {
    /// Has the service carry the operation out.
    pub async fn run(&self, operation: O) -> Handled<O::Reply> {
        done(self.session.call(&self.caller, operation, || self.request.to_frame()).await?)
    }
}

impl Call<DescribeCluster> {
    /// The nodes and the shards of a joined cluster. It takes the same grant.
    pub async fn cluster_status(&self) -> Handled<ClusterStatus> {
        done(self.session.call(&self.caller, GetClusterStatus, || self.request.to_frame()).await?)
    }
}

impl Call<SendMessage<'static>> {
    /// Has the service store a message.
    pub async fn send(&self, send: SendMessage<'_>) -> Handled<Sent> {
        done(self.session.send(&self.caller, send, || self.request.to_frame()).await?)
    }

    /// The settings of a topic, from which a sender picks its queue.
    pub async fn topic_settings(&self, topic: &str) -> Handled<TopicSettings> {
        done(self.session.call(&self.caller, GetTopic { topic: topic.into() }, || self.request.to_frame()).await?)
    }
}

fn done<T>(answer: Answer<T>) -> Handled<T> {
    match answer {
        Answer::Done(reply) => Ok(reply),
        Answer::Forwarded(frame) => Err(EarlyEnd::Forwarded(Box::new(frame))),
    }
}
