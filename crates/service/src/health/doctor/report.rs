//! The findings of one diagnosis, as its caller may see them.

use std::fmt::Display;
use std::time::Duration;

use ogive_model::access::Resource;
use ogive_protocol::body::Finding;

use crate::Viewer;

/// One cause can show in thousands of queues.
const MAX_OF_A_KIND: usize = 20;
/// The findings that have a value of this name quote a client's request, and so any topic's or group's name.
const QUOTES_A_REQUEST: &str = "request";

/// A kind of finding. Its texts name values in braces, and the console has the same texts in Chinese.
pub(super) struct Kind {
    pub name: &'static str,
    pub is_error: bool,
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// What a finding's texts name.
type Values<'a> = &'a [(&'static str, &'a dyn Display)];

/// Names values for a finding's texts, as `format!` does.
macro_rules! values {
    (@ $name:ident) => { &$name };
    (@ $name:ident $value:expr) => { &$value };
    ($($name:ident $(= $value:expr)?),*) => { &[$((stringify!($name), values!(@ $name $($value)?))),*] };
}
pub(super) use values;

const HIDDEN: Kind = Kind {
    name: "hidden-findings",
    is_error: false,
    cause: "Findings about topics or groups that you may not see are left out: {count}.",
    remedy: "Ask as a user who may see them all, which `ogive user allow NAME --view` grants.",
};

impl Kind {
    /// A finding of this kind that names no node yet.
    pub fn finding(&self, values: Values<'_>) -> Finding {
        Finding {
            kind: self.name.into(),
            is_error: self.is_error,
            node: String::new(),
            cause: fill(self.cause, values),
            remedy: fill(self.remedy, values),
            values: values.iter().map(|(name, value)| ((*name).into(), value.to_string())).collect(),
        }
    }
}

/// Puts values into a text in one pass, so that braces in a client's id stay as they are.
#[expect(clippy::expect_used, reason = "the texts are constants, and each is given the values that it names")]
fn fill(text: &str, values: Values<'_>) -> String {
    let mut filled = String::new();
    for piece in text.split('{') {
        let Some((name, rest)) = piece.split_once('}') else {
            filled.push_str(piece);
            continue;
        };
        let (_, value) = values.iter().find(|(known, _)| *known == name).expect("a finding has each of its values");
        filled.push_str(&value.to_string());
        filled.push_str(rest);
    }
    filled
}

/// Such as `45 s` or `3 h`.
pub(super) fn roughly(duration: Duration) -> String {
    let milliseconds = duration.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let (unit, name) = units.into_iter().find(|(unit, _)| milliseconds >= 2 * unit).unwrap_or((1, "ms"));
    format!("{} {name}", milliseconds / unit)
}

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
