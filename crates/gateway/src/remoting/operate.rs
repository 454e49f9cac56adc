//! An operator's requests to the broker as a whole: its configuration, its cleaning, and what waits in it.

use ogive_broker::Cause;
use ogive_protocol::body::{PendingTimers, SystemTopics, UndecidedTransactions};
use ogive_protocol::frame::Command;

use super::{Answer, Context};

pub(super) async fn config(context: &Context, _: &Command) -> Answer {
    Ok(Command::success().field("version", "{}").body(context.gateway.configuration.shown()))
}

pub(super) async fn change_config(context: &Context, request: &Command) -> Answer {
    let (configuration, lines) = (context.gateway.configuration.clone(), request.body.clone());
    let changed = tokio::task::spawn_blocking(move || configuration.change(&lines)).await;
    changed.map_err(|error| Cause::Failed.because(error))?.map_err(|cause| Cause::Forbidden.because(cause))?;
    Ok(Command::success())
}

/// An index is deleted with its segment and a queue with its topic, so all three of Apache's cleanings come to this.
pub(super) async fn clean(context: &Context, _: &Command) -> Answer {
    context.broker.delete_expired(&context.client).await?;
    Ok(Command::success())
}

pub(super) async fn system_topics(context: &Context, _: &Command) -> Answer {
    Ok(Command::success().json(&SystemTopics { topic_list: context.broker.system_topics(), broker_addr: None }))
}

pub(super) async fn timers(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let timers = context.broker.timers(&context.client, fields.get("topic"), fields.required("maxNum")?).await?;
    Ok(Command::success().json(&PendingTimers { timers }))
}

pub(super) async fn cancel_timer(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    context.broker.cancel_timer(&context.client, fields.text("topic")?, fields.text("msgId")?).await?;
    Ok(Command::success())
}

pub(super) async fn transactions(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let transactions =
        context.broker.transactions(&context.client, fields.get("topic"), fields.required("maxNum")?).await?;
    Ok(Command::success().json(&UndecidedTransactions { transactions }))
}
