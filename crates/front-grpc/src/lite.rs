//! The lite topics that a consumer has chosen.

use std::time::Duration;

use ogive_protocol::attribute::{LITE_MODEL, LITE_PARENT};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::caller::Caller;
use super::client::Profile;
use super::message::check_lanes;
use super::status::{Code, Result, ensure};
use super::wire::{self, Answer, Displaced, Status, Telemetry};

/// Of one client.
pub(super) const MAX_LITE_TOPICS: usize = 2000;
const ADD: i32 = 0;
const REMOVE: i32 = 1;
/// SDKs repeat their whole set every 30 s.
const SET: i32 = 2;

/// As a request's body lists them.
pub(super) fn lines<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().flat_map(|name| [name, "\n"]).collect()
}

impl Profile {
    /// False only for a lite topic that a consumer of lite topics has not chosen.
    pub fn wants(&self, lite_topic: Option<&str>) -> bool {
        self.lite_topics.as_ref().zip(lite_topic).is_none_or(|(chosen, name)| chosen.contains(name))
    }

    /// Gives a lite topic up to another member of its group.
    pub fn displace(&mut self, lite_topic: &str) {
        if self.lite_topics.as_mut().is_some_and(|chosen| chosen.remove(lite_topic)) {
            self.displaced.insert(lite_topic.into());
            self.tell_displaced();
        }
    }

    /// Tells the client of the lite topics that it has lost, as far as its stream takes that now.
    pub fn tell_displaced(&mut self) {
        while let Some(lite_topic) = self.displaced.first() {
            let displaced = Some(Displaced { lite_topic: lite_topic.clone() });
            if !self.tell(Telemetry { displaced, ..Telemetry::default() }) {
                break;
            }
            self.displaced.pop_first();
        }
    }
}

pub(super) async fn subscribe(caller: &Caller, request: wire::LiteSubscription) -> Result<Answer> {
    let (topic, named) = (wire::name(&request.topic), request.lite_topics);
    let group = caller.group(wire::name(&request.group), topic).await?;
    let attribute = |name: &str| group.attributes.get(name).map(String::as_str);
    let is_bound = attribute(LITE_PARENT) == Some(topic);
    ensure!(is_bound, BadGroup, "group {} lacks the attribute {LITE_PARENT}={topic}", group.group_name);
    ensure!(request.start.is_none(), BadRequest, "a lite topic is read from where its group has come to");
    check_lanes(&named, Code::BadRequest)?;
    // Every member is connected to every broker of the topic, so one of them can tell all.
    if attribute(LITE_MODEL) == Some("Exclusive")
        && [ADD, SET].contains(&request.action)
        && let Some(part) = caller.layout(topic).await?.parts.first()
    {
        let claim = Command::new(request::CLAIM_LITE_TOPICS).field("consumerGroup", &group.group_name);
        caller.call(&part.place, claim.field("topic", topic).body(lines(&named)), Duration::ZERO).await?;
    }
    let mut profile = caller.client.profile.lock();
    let mut chosen = profile.lite_topics.clone().unwrap_or_default();
    match request.action {
        ADD => chosen.extend(named),
        REMOVE => named.iter().for_each(|name| _ = chosen.remove(name)),
        SET => chosen = named.into_iter().collect(),
        _ => chosen.clear(),
    }
    ensure!(
        chosen.len() <= MAX_LITE_TOPICS,
        BadRequest,
        "a client subscribes to at most {MAX_LITE_TOPICS} lite topics"
    );
    profile.displaced.retain(|name| !chosen.contains(name));
    // A client that reads no stream is not owed more notices than it can have lite topics.
    while profile.displaced.len() > MAX_LITE_TOPICS {
        profile.displaced.pop_first();
    }
    profile.lite_topics = Some(chosen);
    drop(profile);
    caller.client.pay_for_profile()?;
    Ok(Answer { status: Status::ok() })
}
