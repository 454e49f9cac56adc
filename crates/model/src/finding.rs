//! What the doctor says of something that is wrong.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Something that is wrong, and what to do.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Finding {
    /// The name of its [`Kind`].
    pub kind: String,
    /// Messages are not flowing, or are about to be lost. Otherwise it is a warning.
    pub is_error: bool,
    /// Where it was found.
    pub node: String,
    /// What is wrong.
    pub cause: String,
    /// What to do.
    pub remedy: String,
    /// What the two texts name.
    pub values: BTreeMap<String, String>,
}

/// A kind of finding. Its texts name values in braces, and the console has the same texts in Chinese.
#[expect(missing_docs, reason = "the fields are those of a finding")]
pub struct Kind {
    pub name: &'static str,
    pub is_error: bool,
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// What a finding's texts name.
pub type Values<'a> = &'a [(&'static str, &'a dyn Display)];

/// Names values for a finding's texts, as `format!` does.
#[macro_export]
macro_rules! values {
    (@ $name:ident) => { &$name };
    (@ $name:ident $value:expr) => { &$value };
    ($($name:ident $(= $value:expr)?),*) => { &[$((stringify!($name), $crate::values!(@ $name $($value)?))),*] };
}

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

    /// The same, found at `node`.
    pub fn finding_at(&self, node: &str, values: Values<'_>) -> Finding {
        Finding { node: node.into(), ..self.finding(values) }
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
pub fn roughly(duration: Duration) -> String {
    let milliseconds = duration.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let (unit, name) = units.into_iter().find(|(unit, _)| milliseconds >= 2 * unit).unwrap_or((1, "ms"));
    format!("{} {name}", milliseconds / unit)
}
