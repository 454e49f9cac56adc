//! Carrying a call to every shard, and accounting for those that it does not reach.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use ogive_protocol::body::page;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Admin, Broker, BrokerGroup, Missing, Survey, unknown_broker};
use crate::error::absent_on;
use crate::routing::GRACE;
use crate::{Error, Result};

/// For how long the calls of a [partial](Admin::partial) `Admin` share one survey.
const SURVEY_LIFETIME: Duration = Duration::from_secs(5);

/// What the calls of a partial `Admin` and of its clones share.
#[derive(Debug, Default)]
pub(super) struct PartialState {
    missing: Mutex<BTreeMap<String, Missing>>,
    survey: tokio::sync::Mutex<Option<CachedSurvey>>,
}

#[derive(Debug)]
struct CachedSurvey {
    survey: Arc<Survey>,
    taken_at: Instant,
}

impl PartialState {
    /// What is noted as away stays so, since later calls leave it out by that note.
    fn note(&self, missing: Vec<Missing>) {
        let mut known = self.missing.lock();
        for one in missing {
            if !known.get(&one.name).is_some_and(Missing::is_away) {
                known.insert(one.name.clone(), one);
            }
        }
    }
}

impl Admin {
    /// Goes on with the broker groups that answer, where a call would fail with [`Error::Partial`]. The caller must
    /// look at [`Admin::missing`] afterwards. A group that was away once is not tried again, so use it for one task.
    #[must_use]
    pub fn partial(self) -> Self {
        Self { partial: Some(Arc::default()), ..self }
    }

    /// What the answers and changes of this [partial](Admin::partial) `Admin` and of its clones have left out.
    pub fn missing(&self) -> Vec<Missing> {
        match &self.partial {
            Some(partial) => partial.missing.lock().values().cloned().collect(),
            None => Vec::new(),
        }
    }

    /// The same `Admin` for a call of several steps, which then ask the name servers only once.
    pub(super) async fn surveyed(&self) -> Result<Self> {
        Ok(Self { survey: Some(self.recent_survey().await?), ..self.clone() })
    }

    pub(super) async fn recent_survey(&self) -> Result<Arc<Survey>> {
        if let Some(survey) = &self.survey {
            return Ok(survey.clone());
        }
        let Some(partial) = &self.partial else { return self.survey_within(GRACE).await.map(Arc::new) };
        let mut cached = partial.survey.lock().await;
        if let Some(CachedSurvey { survey, taken_at }) = &*cached
            && taken_at.elapsed() < SURVEY_LIFETIME
        {
            return Ok(survey.clone());
        }

        let survey = Arc::new(self.survey_within(GRACE).await?);
        *cached = Some(CachedSurvey { survey: survey.clone(), taken_at: Instant::now() });
        Ok(survey)
    }

    /// The broker groups that it manages, running or not, by name. There is at least one.
    pub async fn broker_groups(&self) -> Result<Vec<BrokerGroup>> {
        let survey = self.recent_survey().await?;
        let shards: Vec<_> =
            survey.groups.iter().filter(|shard| self.manages(&shard.cluster, &shard.name)).cloned().collect();
        if !shards.is_empty() {
            return Ok(shards);
        }

        let mut cause = String::from("the name server knows no broker");
        if let Some(name) = &self.broker {
            cause += &format!(" named {name}");
        }
        if let Some(name) = &self.cluster {
            cause += &format!(" in cluster {name}");
        }
        Err(Error::NotFound(cause))
    }

    /// Whether [`Admin::on_cluster`] and [`Admin::on_broker`] leave it the broker of this cluster and name.
    pub fn manages(&self, cluster: &str, broker: &str) -> bool {
        let is_in_cluster = self.cluster.as_ref().is_none_or(|only| only == cluster);
        let has_name = self.broker.as_ref().is_none_or(|only| only == broker);
        is_in_cluster && has_name
    }

    /// The masters and slaves, by name and id. There is at least one. A group with no node at all is missing.
    pub async fn brokers(&self) -> Result<Vec<Broker>> {
        let mut brokers = Vec::new();
        let mut missing = Vec::new();
        for shard in self.broker_groups().await? {
            if shard.nodes.is_empty() {
                missing.push(Missing::shard(&shard.name, Error::no_node(&shard.name)));
            }
            brokers.extend(shard.nodes);
        }
        self.begin_with(brokers, missing)
    }

    /// One for each broker group. A group that has none is missing.
    pub async fn masters(&self) -> Result<Vec<Broker>> {
        let shards = self.broker_groups().await?;
        let known_away: Vec<_> = self.missing().into_iter().filter(Missing::is_away).collect();

        let mut masters = Vec::new();
        let mut missing = Vec::new();
        for shard in shards {
            if let Some(away) = known_away.iter().find(|away| away.name == shard.name) {
                missing.push(away.clone());
                continue;
            }
            match shard.master() {
                Ok(master) => masters.push(master.clone()),
                Err(cause) => missing.push(Missing::shard(&shard.name, cause)),
            }
        }
        self.begin_with(masters, missing)
    }

    pub(super) async fn master(&self, name: &str) -> Result<Broker> {
        let mut masters = self.clone().on_broker(name).masters().await?;
        masters.pop().ok_or_else(|| unknown_broker(name))
    }

    /// Decides whether a call begins on `brokers`, although some shards are known to be away.
    fn begin_with(&self, brokers: Vec<Broker>, missing: Vec<Missing>) -> Result<Vec<Broker>> {
        if missing.is_empty() {
            return Ok(brokers);
        }
        if brokers.is_empty() {
            return Err(total_failure(missing));
        }
        self.note_or_fail(missing, Vec::new())?;
        Ok(brokers)
    }

    /// Decides whether a call counts that was carried out on the servers `reached`, and not on the others.
    pub(super) fn leave_out(&self, missing: Vec<Missing>, reached: Vec<String>) -> Result<()> {
        if missing.is_empty() {
            return Ok(());
        }
        if reached.is_empty() {
            return Err(total_failure(missing));
        }
        self.note_or_fail(missing, reached)
    }

    /// Only a partial `Admin` goes on without some servers.
    fn note_or_fail(&self, missing: Vec<Missing>, reached: Vec<String>) -> Result<()> {
        let Some(partial) = &self.partial else { return Err(Error::Partial { missing, reached }) };
        partial.note(missing);
        Ok(())
    }

    /// Runs each broker's call to its end, whatever becomes of the others, and gives the results of those that succeed.
    pub(super) async fn run_all<T>(
        &self,
        calls: Vec<(Broker, impl Future<Output = Result<T>>)>,
    ) -> Result<Vec<(Broker, T)>> {
        let (brokers, calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let mut results = Vec::new();
        let mut missing = Vec::new();
        for (broker, result) in brokers.into_iter().zip(join_all(calls).await) {
            match result {
                Ok(value) => results.push((broker, value)),
                Err(cause) => missing.push(Missing::shard(broker.name, cause)),
            }
        }

        let reached = results.iter().map(|(broker, _)| broker.name.clone()).collect();
        self.leave_out(missing, reached)?;
        Ok(results)
    }

    /// Runs a call for each master.
    pub(super) async fn on_masters<T, F>(&self, call: impl Fn(Broker) -> F) -> Result<Vec<(Broker, T)>>
    where
        F: Future<Output = Result<T>>,
    {
        let masters = self.masters().await?;
        let calls = masters.into_iter().map(|master| (master.clone(), call(master))).collect();
        self.run_all(calls).await
    }

    /// Sends each broker its own request, and gives the names of those that carried it out.
    pub(super) async fn tell_each(&self, requests: Vec<(Broker, Command)>) -> Result<Vec<String>> {
        let calls = requests.iter().map(|(broker, request)| (broker.clone(), self.call(broker, request))).collect();
        let replies = self.run_all(calls).await?;
        Ok(replies.into_iter().map(|(broker, _)| broker.name).collect())
    }

    /// Asks every master. One that refuses with one of the `absent` codes has no reply.
    pub(super) async fn ask_each(&self, request: &Command, absent: &[i32]) -> Result<Vec<(Broker, Option<Command>)>> {
        self.on_masters(|master| async move { absent_on(absent, self.call(&master, request).await) }).await
    }

    /// Asks every master, and leaves out those that refuse with one of the `absent` codes.
    pub async fn ask_all(&self, request: &Command, absent: &[i32]) -> Result<Vec<(Broker, Command)>> {
        let replies = self.ask_each(request, absent).await?.into_iter();
        Ok(replies.filter_map(|(broker, reply)| Some((broker, reply?))).collect())
    }

    /// Like [`Admin::ask_all`], with each body read, by the name of its broker.
    pub async fn gather<T: DeserializeOwned>(&self, request: &Command, absent: &[i32]) -> Result<BTreeMap<String, T>> {
        let mut bodies = BTreeMap::new();
        for (broker, reply) in self.ask_all(request, absent).await? {
            bodies.insert(broker.name, json::from_slice(&reply.body)?);
        }
        Ok(bodies)
    }

    /// Like [`Admin::gather`], for a list that may not fit a frame. It gives each page with its broker's name.
    pub(super) async fn gather_pages<T: DeserializeOwned>(
        &self,
        request: &Command,
        absent: &[i32],
    ) -> Result<Vec<(String, T)>> {
        let read = |master: Broker| async move { absent_on(absent, self.pages(&master, request).await) };
        let mut pages = Vec::new();
        for (broker, bodies) in self.on_masters(read).await? {
            // A broker that lacks the thing has no pages.
            for body in bodies.unwrap_or_default() {
                pages.push((broker.name.clone(), json::from_slice(&body)?));
            }
        }
        Ok(pages)
    }

    async fn pages(&self, broker: &Broker, request: &Command) -> Result<Vec<Bytes>> {
        let mut bodies = Vec::new();
        let mut after: Option<String> = None;
        loop {
            let mut question = request.clone().field(page::IS_PAGED, true);
            if let Some(after) = &after {
                question = question.field(page::AFTER, after);
            }
            let reply = self.call(broker, &question).await?;
            bodies.push(reply.body);

            let Some(next) = reply.header.fields.get(page::AFTER) else { return Ok(bodies) };
            if after.as_deref().is_some_and(|after| next <= after) {
                return Err(Error::Malformed("the pages of a list do not advance".into()));
            }
            after = Some(next.into());
        }
    }

    /// Notes that a broker's answer is not all there is.
    pub(super) fn cut_short(&self, broker: &str, cause: String) -> Result<()> {
        self.note_or_fail(vec![Missing::shard(broker, Error::CutShort(cause))], Vec::new())
    }
}

/// The error of a call that succeeded nowhere. If every server refused, the first speaks for all.
fn total_failure(missing: Vec<Missing>) -> Error {
    match missing.as_slice() {
        [only] => only.cause.clone(),
        [first, ..] if !missing.iter().any(Missing::is_away) => first.cause.clone(),
        _ => Error::Partial { missing, reached: Vec::new() },
    }
}
