//! The findings of one diagnosis, as its caller may see them.

use ogive_model::access::Resource;
use ogive_model::finding::{Finding, Kind, Values};
use ogive_model::values;

use crate::Viewer;

/// One cause can show in thousands of queues.
const MAX_OF_A_KIND: usize = 20;
/// The findings that have a value of this name quote a client's request, and so any topic's or group's name.
const QUOTES_A_REQUEST: &str = "request";

const HIDDEN: Kind = Kind {
    name: "hidden-findings",
    is_error: false,
    cause: "Findings about topics or groups that you may not see are left out: {count}.",
    remedy: "Ask as a user who may see them all, which `ogive user allow NAME --view` grants.",
};

pub(super) struct Report {
    findings: Vec<Finding>,
    viewer: Viewer,
    /// How many findings the viewer may not see.
    hidden: usize,
    /// Whether an error is among those.
    hides_error: bool,
}

impl Report {
    pub fn new(viewer: Viewer) -> Self {
        Self { findings: Vec::new(), viewer, hidden: 0, hides_error: false }
    }

    /// Adds a finding of this node's.
    pub fn add(&mut self, kind: &Kind, values: Values<'_>) {
        self.keep(kind.finding(values));
    }

    /// Keeps a finding, unless the viewer may not know what it names or there are enough of its kind.
    pub fn keep(&mut self, finding: Finding) {
        if !self.may_show(&finding) {
            self.hidden += 1;
            self.hides_error |= finding.is_error;
        } else if self.findings.iter().filter(|known| known.kind == finding.kind).count() < MAX_OF_A_KIND {
            self.findings.push(finding);
        }
    }

    fn may_show(&self, finding: &Finding) -> bool {
        let mut named = Vec::new();
        for (name, value) in &finding.values {
            match name.as_str() {
                "topic" => named.push(Resource::Topic(value)),
                "topics" => named.extend(value.split_whitespace().map(Resource::Topic)),
                "group" => named.push(Resource::Group(value)),
                QUOTES_A_REQUEST => named.extend([Resource::Topic("*"), Resource::Group("*")]),
                _ => {}
            }
        }
        named.into_iter().all(|resource| self.viewer.knows(resource))
    }

    /// Gives the findings, errors first. Those that name no node yet are those of `own_node`.
    pub fn finish(mut self, own_node: &str) -> Vec<Finding> {
        if self.hidden > 0 {
            let count = self.hidden;
            self.add(&Kind { is_error: self.hides_error, ..HIDDEN }, values![count]);
        }
        for finding in &mut self.findings {
            if finding.node.is_empty() {
                finding.node = own_node.into();
            }
        }
        self.findings.sort_by_key(|finding| !finding.is_error);
        self.findings
    }
}
