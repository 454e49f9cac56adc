//! What a consumer does with a message that it holds, which it names by its receipt handle.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_service::operations::{ChangeInvisibleTime, SendToDeadLetters};

use crate::context::Context;
use crate::proto::{
    self, Ack, AckRequest, AckResponse, AckResult, ChangeInvisibleRequest, ChangeInvisibleResponse, Code,
    DeadLetterRequest, Status, StatusResponse, name_of,
};
use crate::receipt::Delivery;
use crate::requests::AcknowledgeOne;
use crate::routes::Location;
use crate::status::{Result, ensure};

/// Of one call.
const MAX_ACKS: usize = 1024;

/// A client's consumption of a topic in a group.
#[derive(Clone, Copy)]
pub(super) struct Consumer<'a> {
    pub context: &'a Context,
    pub group: &'a str,
    pub topic: &'a str,
}

impl<'a> Consumer<'a> {
    pub fn new(context: &'a Context, group: &'a Option<proto::Resource>, topic: &'a Option<proto::Resource>) -> Self {
        Self { context, group: name_of(group), topic: name_of(topic) }
    }

    fn delivery(self, handle: &str) -> Result<Delivery> {
        let Self { group, topic, .. } = self;
        let foreign =
            || Code::BadHandle.because(format!("this is no receipt handle of group {group} for topic {topic}"));
        Delivery::from_handle(handle, group, topic).ok_or_else(foreign)
    }

    async fn locate(self, delivery: &Delivery) -> Result<Arc<Location>> {
        let route = self.context.route(self.topic).await?;
        Ok(route.locate(&delivery.shard)?.clone())
    }

    async fn acknowledge(self, entry: &Ack) -> Result<()> {
        let delivery = self.delivery(&entry.receipt_handle)?;
        let request = AcknowledgeOne { group: self.group, topic: self.topic, receipt: delivery.receipt };
        self.context.call(&self.locate(&delivery).await?, &request).await?;
        self.context.client.profile().drop_handle(&entry.message_id);
        Ok(())
    }

    /// The operation that has a message return at once, as the same attempt.
    fn release_operation(self, delivery: &Delivery) -> ChangeInvisibleTime {
        ChangeInvisibleTime {
            group: self.group.into(),
            topic: self.topic.into(),
            receipt: delivery.receipt,
            invisible: Duration::ZERO,
            counts_as_failure: false,
        }
    }

    async fn release_one(self, delivery: &Delivery) -> Result<()> {
        self.context.call(&self.locate(delivery).await?, &self.release_operation(delivery)).await?;
        Ok(())
    }

    /// Has messages that never reached the client return at once, as the same attempt. Failing that, their leases end.
    pub async fn release(self, deliveries: &[Delivery]) {
        join_all(deliveries.iter().map(|delivery| self.release_one(delivery))).await;
    }

    /// Gives the handle that replaces the request's.
    async fn change_invisible_time(self, request: &ChangeInvisibleRequest) -> Result<String> {
        let mut delivery = self.delivery(&request.receipt_handle)?;
        let operation = ChangeInvisibleTime {
            invisible: invisible_time(request.invisible)?,
            counts_as_failure: !request.suspend,
            ..self.release_operation(&delivery)
        };
        let changed = self.context.call(&self.locate(&delivery).await?, &operation).await;
        delivery.receipt = changed.map_err(|error| Code::BadInvisibleTime.if_bad_request(error))?;
        Ok(delivery.to_handle(self.group, self.topic))
    }
}

/// One that is not given is zero. The shard knows the upper limit.
pub(super) fn invisible_time(given: Option<proto::Duration>) -> Result<Duration> {
    given.unwrap_or_default().to_std().ok_or_else(|| Code::BadInvisibleTime.because("the invisible time is negative"))
}

pub(super) async fn acknowledge(context: &Context, request: AckRequest) -> Result<AckResponse> {
    ensure!(request.entries.len() <= MAX_ACKS, BadRequest, "one call acknowledges at most {MAX_ACKS} messages");
    let consumer = Consumer::new(context, &request.group, &request.topic);
    let results = join_all(request.entries.iter().map(|entry| consumer.acknowledge(entry))).await;

    let mut entries = Vec::with_capacity(results.len());
    for (Ack { message_id, receipt_handle }, result) in request.entries.into_iter().zip(results) {
        let status = result.err().unwrap_or_else(Status::ok);
        entries.push(AckResult { message_id, receipt_handle, status: Some(status) });
    }
    let status = Status::of_all(entries.iter().filter_map(|entry| entry.status.as_ref()));
    Ok(AckResponse { status: Some(status), entries })
}

/// SDKs take the handle from the answer even if it is a refusal.
pub(super) async fn change_invisible_time(
    context: &Context,
    request: ChangeInvisibleRequest,
) -> Result<ChangeInvisibleResponse> {
    let consumer = Consumer::new(context, &request.group, &request.topic);
    Ok(match consumer.change_invisible_time(&request).await {
        Ok(receipt_handle) => ChangeInvisibleResponse { status: Some(Status::ok()), receipt_handle },
        Err(status) => ChangeInvisibleResponse { status: Some(status), receipt_handle: request.receipt_handle },
    })
}

pub(super) async fn dead_letter(context: &Context, request: DeadLetterRequest) -> Result<StatusResponse> {
    let consumer = Consumer::new(context, &request.group, &request.topic);
    let mut handle = request.receipt_handle;
    if handle.is_empty()
        && let Some(kept) = context.client.profile().kept_handle(&request.message_id)
    {
        handle = kept;
    }
    let delivery = consumer.delivery(&handle)?;

    let operation =
        SendToDeadLetters { group: consumer.group.into(), topic: consumer.topic.into(), receipt: delivery.receipt };
    context.call(&consumer.locate(&delivery).await?, &operation).await?;
    context.client.profile().drop_handle(&request.message_id);
    Ok(StatusResponse::ok())
}
