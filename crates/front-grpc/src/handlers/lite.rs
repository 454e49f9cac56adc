//! A consumer chooses its lite topics.

use ogive_model::attribute::{LITE_MODEL, LITE_PARENT};
use ogive_service::operations::ClaimLiteTopics;

use crate::clients::{Client, MAX_LITE_TOPICS};
use crate::context::Context;
use crate::message::check_ordering_key;
use crate::proto::{Code, LiteAction, LiteSubscriptionRequest, StatusResponse, name_of};
use crate::status::{Result, ensure};

pub(super) async fn subscribe(context: &Context, request: LiteSubscriptionRequest) -> Result<StatusResponse> {
    let topic = name_of(&request.topic);
    let group = context.group_settings(name_of(&request.group), topic).await?;
    let attribute = |name: &str| group.attributes.get(name).map(String::as_str);
    let is_bound = attribute(LITE_PARENT) == Some(topic);
    ensure!(is_bound, BadGroup, "group {} lacks the attribute {LITE_PARENT}={topic}", group.name);
    ensure!(request.start.is_none(), BadRequest, "a lite topic is read from where its group has come to");
    let action = LiteAction::try_from(request.action).map_err(|error| Code::BadRequest.because(error))?;
    for name in &request.lite_topics {
        check_ordering_key(name, Code::BadRequest)?;
    }

    if attribute(LITE_MODEL) == Some("Exclusive") && matches!(action, LiteAction::Add | LiteAction::Replace) {
        let lite_topics = request.lite_topics.clone();
        let claim = ClaimLiteTopics { group: group.name.clone(), topic: topic.into(), lite_topics };
        // Every member is connected to every shard of the topic, so one of them can tell all.
        let route = context.route(topic).await?;
        context.call(route.first_location(), &claim).await?;
    }
    apply(&context.client, action, request.lite_topics)?;
    context.client.pay_for_profile()?;
    Ok(StatusResponse::ok())
}

fn apply(client: &Client, action: LiteAction, named: Vec<String>) -> Result<()> {
    let mut profile = client.profile();
    let mut chosen = profile.lite_topics().cloned().unwrap_or_default();
    match action {
        LiteAction::Add => chosen.extend(named),
        LiteAction::Remove => {
            for name in &named {
                chosen.remove(name);
            }
        }
        LiteAction::Replace => chosen = named.into_iter().collect(),
        LiteAction::Clear => chosen.clear(),
    }
    let count = chosen.len();
    ensure!(count <= MAX_LITE_TOPICS, BadRequest, "a client subscribes to at most {MAX_LITE_TOPICS} lite topics");
    profile.choose_lite_topics(chosen);
    Ok(())
}
