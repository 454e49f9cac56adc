//! Topics with their figures.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use ogive_broker::{Backlog, TopicReport};
use ogive_model::access::Resource;
use ogive_model::{ErrorKind, Offset, Result, TopicSettings, name};

use super::listing::{Listing, Page, SortKey};
use super::progress::{TopicProgress, read_times};
use crate::{Call, Operation, Service, Viewer};

/// A topic with its main figures.
#[derive(Debug, Clone)]
pub struct TopicSummary {
    /// Its settings.
    pub settings: TopicSettings,
    /// How many messages its queues hold.
    pub messages: u64,
    /// Messages a second that were sent over the last ten seconds.
    pub rate: f64,
    /// How many groups read it.
    pub groups: usize,
    /// The lag of the group that is furthest behind.
    pub lag: u64,
}

impl TopicSummary {
    fn of(report: TopicReport, backlogs: &[Backlog]) -> Self {
        Self {
            settings: report.settings,
            messages: report.messages,
            rate: report.rate,
            groups: backlogs.len(),
            lag: backlogs.iter().map(Backlog::lag).max().unwrap_or(0),
        }
    }

    fn sort_key(&self) -> SortKey<'_> {
        SortKey { name: &self.settings.name, rate: self.rate, lag: self.lag }
    }
}

/// The backlogs of the groups that the viewer may know, in one topic or in all.
fn visible_backlogs(service: &Service, topic: Option<&str>, viewer: &Viewer) -> Vec<Backlog> {
    let mut backlogs = service.shard().backlogs().list(None, topic);
    backlogs.retain(|backlog| viewer.knows(Resource::Group(&backlog.group)));
    backlogs
}

/// Gives a page of topics, each with its main figures.
#[derive(Debug, Clone)]
pub struct SummarizeTopics(pub Listing);

impl SummarizeTopics {
    fn gather(&self, service: &Service, viewer: &Viewer) -> Page<TopicSummary> {
        let listing = &self.0;
        let mut by_topic = HashMap::<_, Vec<_>>::new();
        for backlog in visible_backlogs(service, None, viewer) {
            by_topic.entry(backlog.topic.clone()).or_default().push(backlog);
        }

        let system_names = service.shard().topics().system_names();
        let mut summaries = Vec::new();
        for report in service.shard().stats().topic_reports(None) {
            let topic = &report.settings.name;
            let is_system = name::group_of(topic).is_some() || system_names.contains(topic);
            if (listing.with_system || !is_system) && listing.matches(topic) && viewer.lists(Resource::Topic(topic)) {
                let backlogs = by_topic.remove(topic).unwrap_or_default();
                summaries.push(TopicSummary::of(report, &backlogs));
            }
        }
        listing.page(summaries, TopicSummary::sort_key)
    }
}

impl Operation for SummarizeTopics {
    type Reply = Page<TopicSummary>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let viewer = call.viewer();
        call.service().inspect(move |service| Ok(self.gather(service, &viewer))).await
    }
}

/// Gives a topic with its queues and its groups.
#[derive(Debug, Clone)]
pub struct DescribeTopic {
    /// The topic.
    pub topic: String,
}

/// A topic with its queues and its groups.
pub struct TopicDescription {
    /// Its settings and its main figures.
    pub summary: TopicSummary,
    /// For how long messages are kept, if their age is what removes them.
    pub lifetime: Option<Duration>,
    /// The offsets that each queue holds, in the order of the queues' numbers.
    pub queues: Vec<Range<Offset>>,
    /// The groups that read it, by name.
    pub groups: Vec<TopicProgress>,
}

impl DescribeTopic {
    fn gather(&self, service: &Service, viewer: &Viewer) -> Result<TopicDescription> {
        let topic = &self.topic;
        let shard = service.shard();
        let Some(report) = shard.stats().topic_reports(Some(topic)).pop() else {
            return Err(ErrorKind::NoTopic.because(format!("topic {topic} does not exist on this broker")));
        };

        let mut backlogs = visible_backlogs(service, Some(topic), viewer);
        backlogs.sort_by(|one, other| one.group.cmp(&other.group));
        read_times(service, &mut backlogs);
        Ok(TopicDescription {
            lifetime: shard.retention().lifetime_of(topic),
            queues: (0..report.settings.queue_count()).map(|queue| shard.lookup().bounds(topic, queue)).collect(),
            groups: backlogs.iter().map(|backlog| TopicProgress::of(service, backlog)).collect(),
            summary: TopicSummary::of(report, &backlogs),
        })
    }
}

impl Operation for DescribeTopic {
    type Reply = TopicDescription;

    async fn run(self, call: &Call) -> Result<TopicDescription> {
        let viewer = call.viewer();
        call.service().inspect(move |service| self.gather(service, &viewer)).await
    }
}
