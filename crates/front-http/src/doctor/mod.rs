//! The doctor: what is wrong, why, and what to do about it. Each module examines one subject.

mod clients;
mod cluster;
mod groups;
mod node;

use std::fmt::Display;
use std::sync::Arc;

use ogive_broker::{Resource, Result, Viewer};
use ogive_protocol::body::{Finding, Findings};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::Console;
use crate::operation::{Call, outputs};

/// One cause can show in thousands of queues.
const MAX_OF_A_KIND: usize = 20;

/// Where the doctor draws the line.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// How long a consumer may take over one message: a minute unless given.
    stuck_after_ms: Option<u64>,
    /// Your own clock, to compare the broker's with.
    now_ms: Option<i64>,
}

outputs! {
    pub struct Diagnosis {
        /// Errors first. A healthy broker has none.
        #[schemars(with = "Vec<Described>")]
        findings: Vec<Finding>,
    }

    /// Describes [`Finding`], whose crate knows nothing of schemas.
    #[schemars(rename = "Finding", description = "Something that is wrong.")]
    struct Described {
        kind: String,
        /// Messages are not flowing, or are about to be lost. Otherwise it is a warning.
        is_error: bool,
        /// The node that found it.
        node: String,
        cause: String,
        remedy: String,
        /// What `cause` and `remedy` name, such as `group`, `topic`, `queue` and `offset`.
        values: std::collections::BTreeMap<String, String>,
    }
}

/// A kind of finding. Its texts name values in braces, and the console has the same in Chinese.
struct Kind {
    name: &'static str,
    is_error: bool,
    cause: &'static str,
    remedy: &'static str,
}

/// Names values for a finding's texts, as `format!` does.
macro_rules! values {
    (@ $name:ident) => { &$name };
    (@ $name:ident $value:expr) => { &$value };
    ($($name:ident $(= $value:expr)?),*) => { &[$((stringify!($name), values!(@ $name $($value)?))),*] };
}
use values;

const HIDDEN: Kind = Kind {
    name: "hidden-findings",
    is_error: false,
    cause: "Findings about topics or groups that you may not see are left out: {count}.",
    remedy: "Ask as a user who may see them all, which `ogive user allow NAME --view` grants.",
};

#[derive(Default)]
struct Report {
    findings: Vec<Finding>,
    viewer: Viewer,
    /// How many findings the viewer may not see, and whether an error is among them.
    hidden: usize,
    hides_error: bool,
}

impl Report {
    /// Keeps a finding, unless the viewer may not know what it names or there are enough of its kind.
    fn keep(&mut self, finding: Finding) {
        let named = |value: &str| finding.values.get(value).map(String::as_str);
        let topics = named("topic").into_iter().chain(named("topics").into_iter().flat_map(str::split_whitespace));
        let mut resources = topics.map(Resource::Topic).chain(named("group").map(Resource::Group));
        if resources.any(|resource| !self.viewer.knows(resource)) {
            self.hidden += 1;
            self.hides_error |= finding.is_error;
        } else if self.findings.iter().filter(|known| known.kind == finding.kind).count() < MAX_OF_A_KIND {
            self.findings.push(finding);
        }
    }

    /// Errors first. Those that name no node yet are this one's.
    fn finish(mut self, console: &Console) -> Vec<Finding> {
        if self.hidden > 0 {
            let count = self.hidden;
            self.add(&Kind { is_error: self.hides_error, ..HIDDEN }, values![count]);
        }
        let node = format!("{} at {}", console.node.broker.settings().name, console.advertised());
        for finding in self.findings.iter_mut().filter(|finding| finding.node.is_empty()) {
            finding.node.clone_from(&node);
        }
        self.findings.sort_by_key(|finding| !finding.is_error);
        self.findings
    }

    fn add(&mut self, kind: &Kind, values: &[(&str, &dyn Display)]) {
        self.keep(kind.finding(values));
    }
}

impl Kind {
    /// One that names no node yet.
    fn finding(&self, values: &[(&str, &dyn Display)]) -> Finding {
        // In one pass, so that braces in a client's id stay as they are.
        let fill = |text: &str| {
            let pieces = text.split('{').map(|piece| match piece.split_once('}') {
                Some((name, rest)) => {
                    values.iter().find(|(known, _)| *known == name).map(|(_, it)| format!("{it}{rest}"))
                }
                None => Some(piece.into()),
            });
            pieces.flatten().collect()
        };
        Finding {
            kind: self.name.into(),
            is_error: self.is_error,
            node: String::new(),
            cause: fill(self.cause),
            remedy: fill(self.remedy),
            values: values.iter().map(|(name, value)| ((*name).into(), value.to_string())).collect(),
        }
    }
}

/// Such as `45 s` or `3 h`.
fn roughly(milliseconds: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let (unit, name) = units.into_iter().find(|(unit, _)| milliseconds >= 2 * unit).unwrap_or((1, "ms"));
    format!("{} {name}", milliseconds / unit)
}

/// Groups are examined only where their offsets are decided.
async fn report(console: &Arc<Console>, limits: Limits, viewer: Viewer) -> Result<Report> {
    let mut report = Report { viewer, ..Report::default() };
    node::examine(console, limits, &mut report).await?;
    cluster::examine_registration(console, &mut report).await;
    clients::examine(console, &mut report).await;
    if console.node.broker.leads() {
        groups::examine(console, limits, &mut report).await?;
    }
    Ok(report)
}

/// What this node finds, for `ogive doctor` and for a follower.
pub async fn examine(console: &Arc<Console>, limits: Limits, viewer: Viewer) -> Result<Vec<Finding>> {
    Ok(report(console, limits, viewer).await?.finish(console))
}

pub async fn findings(call: Call, limits: Limits) -> Result<Diagnosis> {
    let console = &call.console;
    let mut report = report(console, limits, call.viewer).await?;
    cluster::examine_other_groups(console, &mut report).await;
    if console.follows(true) {
        let limits = serde_urlencoded::to_string(Limits { now_ms: None, ..limits }).unwrap_or_default();
        let findings = match console.ask_leader(Command::new(request::DIAGNOSE).field("limits", limits)).await {
            Ok(answer) => json::from_slice::<Findings>(&answer.body)?.findings,
            Err(_) => node::no_leader(console),
        };
        findings.into_iter().for_each(|finding| report.keep(finding));
    }
    Ok(Diagnosis { findings: report.finish(console) })
}
