//! Consumer groups with their figures.

use std::cmp::Reverse;
use std::time::Duration;

use ogive_broker::Backlog;
use ogive_model::access::Resource;
use ogive_model::{GroupSettings, Result, name};
use ogive_node::Member;

use super::listing::{Listing, Page, SortKey};
use super::progress::{TopicProgress, age_or_zero, delivery_rate, read_times};
use crate::operations::members::visible_members;
use crate::{Call, Operation, Service, Viewer};

/// A group's description has no more of its topics than this, those with the most lag.
const MAX_TOPICS: usize = 200;

/// A group with its main figures.
#[derive(Debug, Clone)]
pub struct GroupSummary {
    /// Its name.
    pub name: String,
    /// Whether it is given no messages.
    pub is_paused: bool,
    /// How many members it has.
    pub members: usize,
    /// How many topics it reads.
    pub topics: usize,
    /// Messages a second that it was given over the last ten seconds.
    pub rate: f64,
    /// The messages that it has not consumed.
    pub lag: u64,
    /// The age of the oldest of them.
    pub lag_age: Duration,
    /// How many dead letters it has.
    pub dead_letters: u64,
}

impl GroupSummary {
    /// Its `lag_age` is zero unless the backlogs' times have been read.
    fn of(service: &Service, group: String, backlogs: &[Backlog]) -> Self {
        Self {
            is_paused: service.shard().groups().is_paused(&group),
            members: service.members().consumers(&group).len(),
            topics: backlogs.iter().filter(|backlog| !backlog.topic.starts_with(name::RETRY_PREFIX)).count(),
            // The sum of no floats is minus zero, which would be shown as such.
            rate: backlogs.iter().fold(0.0, |sum, backlog| sum + delivery_rate(service, backlog)),
            lag: backlogs.iter().map(Backlog::lag).sum(),
            lag_age: lag_age(service, backlogs),
            dead_letters: count_dead_letters(service, &group),
            name: group,
        }
    }
}

fn lag_age(service: &Service, backlogs: &[Backlog]) -> Duration {
    age_or_zero(service, backlogs.iter().filter_map(Backlog::oldest_ms).min())
}

pub(super) fn count_dead_letters(service: &Service, group: &str) -> u64 {
    let held = service.shard().lookup().bounds(&name::dead_letter_topic(group), 0);
    held.end - held.start
}

/// A group's backlogs in the topics that the viewer may know.
fn visible_backlogs(service: &Service, group: &str, viewer: &Viewer) -> Vec<Backlog> {
    let mut backlogs = service.shard().backlogs().list(Some(group), None);
    backlogs.retain(|backlog| viewer.knows(Resource::Topic(&backlog.topic)));
    backlogs
}

/// Gives a page of groups, each with its main figures.
#[derive(Debug, Clone)]
pub struct SummarizeGroups(pub Listing);

impl SummarizeGroups {
    fn gather(&self, service: &Service, viewer: &Viewer) -> Page<GroupSummary> {
        let listing = &self.0;
        let mut groups = Vec::new();
        for group in service.shard().groups().names() {
            let is_wanted = (listing.with_system || !name::is_of_tools(&group)) && listing.matches(&group);
            if is_wanted && viewer.lists(Resource::Group(&group)) {
                let backlogs = visible_backlogs(service, &group, viewer);
                groups.push((GroupSummary::of(service, group, &backlogs), backlogs));
            }
        }
        let page = listing.page(groups, |(group, _)| SortKey { name: &group.name, rate: group.rate, lag: group.lag });

        // The age of a lag takes reading, so only the groups of the page get theirs.
        let mut items = Vec::new();
        for (summary, mut backlogs) in page.items {
            read_times(service, &mut backlogs);
            items.push(GroupSummary { lag_age: lag_age(service, &backlogs), ..summary });
        }
        Page { total: page.total, items }
    }
}

impl Operation for SummarizeGroups {
    type Reply = Page<GroupSummary>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let viewer = call.viewer();
        call.service().inspect(move |service| Ok(self.gather(service, &viewer))).await
    }
}

/// Gives a group with its members and its lag.
#[derive(Debug, Clone)]
pub struct DescribeGroup {
    /// The consumer group.
    pub group: String,
}

/// A group with its members and its lag.
pub struct GroupDescription {
    /// Its main figures.
    pub summary: GroupSummary,
    /// Its settings.
    pub settings: GroupSettings,
    /// Its members, the refused ones too, longest-standing first.
    pub members: Vec<Member>,
    /// Up to 200 of its topics, by lag.
    pub topics: Vec<TopicProgress>,
}

impl DescribeGroup {
    fn gather(self, service: &Service, viewer: &Viewer) -> Result<GroupDescription> {
        let settings = service.shard().groups().get(&self.group)?;
        let mut backlogs = visible_backlogs(service, &self.group, viewer);
        backlogs.sort_by_cached_key(|backlog| (Reverse(backlog.lag()), backlog.topic.clone()));
        read_times(service, &mut backlogs);
        Ok(GroupDescription {
            settings,
            members: visible_members(service, &self.group, viewer),
            topics: backlogs.iter().take(MAX_TOPICS).map(|backlog| TopicProgress::of(service, backlog)).collect(),
            summary: GroupSummary::of(service, self.group, &backlogs),
        })
    }
}

impl Operation for DescribeGroup {
    type Reply = GroupDescription;

    async fn run(self, call: &Call) -> Result<GroupDescription> {
        let viewer = call.viewer();
        call.service().inspect(move |service| self.gather(service, &viewer)).await
    }
}
