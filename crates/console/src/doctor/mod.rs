//! The doctor: what is wrong, why, and what to do about it. `groups` and `node` hold the examinations.

mod groups;
mod node;

use std::fmt::Display;
use std::sync::Arc;

use ogive_broker::Result;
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

#[derive(Default)]
struct Report(Vec<Finding>);

impl Report {
    fn is_full_of(&self, kind: &Kind) -> bool {
        self.0.iter().filter(|finding| finding.kind == kind.name).count() >= MAX_OF_A_KIND
    }

    fn add(&mut self, kind: &Kind, values: &[(&str, &dyn Display)]) {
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
        if !self.is_full_of(kind) {
            self.0.push(Finding {
                kind: kind.name.into(),
                is_error: kind.is_error,
                node: String::new(),
                cause: fill(kind.cause),
                remedy: fill(kind.remedy),
                values: values.iter().map(|(name, value)| ((*name).into(), value.to_string())).collect(),
            });
        }
    }
}

/// Such as `45 s` or `3 h`.
fn roughly(milliseconds: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let (unit, name) = units.into_iter().find(|(unit, _)| milliseconds >= 2 * unit).unwrap_or((1, "ms"));
    format!("{} {name}", milliseconds / unit)
}

/// What this node finds. Groups are examined only where their offsets are decided.
pub async fn examine(console: &Arc<Console>, limits: Limits) -> Result<Vec<Finding>> {
    let mut report = Report::default();
    node::examine(console, limits, &mut report).await?;
    if console.node.broker.leads() {
        groups::examine(console, limits, &mut report).await?;
    }
    let node = format!("{} at {}", console.node.broker.settings().name, console.advertised());
    report.0.iter_mut().for_each(|finding| finding.node.clone_from(&node));
    report.0.sort_by_key(|finding| !finding.is_error);
    Ok(report.0)
}

pub async fn findings(call: Call, limits: Limits) -> Result<Diagnosis> {
    let mut findings = examine(&call.console, limits).await?;
    if call.console.follows(true) {
        let limits = serde_urlencoded::to_string(Limits { now_ms: None, ..limits }).unwrap_or_default();
        let answer = call.console.ask_leader(Command::new(request::DIAGNOSE).field("limits", limits)).await;
        match answer {
            Ok(answer) => findings.extend(json::from_slice::<Findings>(&answer.body)?.findings),
            Err(_) => findings.extend(node::no_leader(&call.console)),
        }
        findings.sort_by_key(|finding| !finding.is_error);
    }
    Ok(Diagnosis { findings })
}
