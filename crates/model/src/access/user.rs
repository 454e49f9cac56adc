//! Someone who may connect.

use std::fmt;

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{Grant, Sources};
use crate::{Result, ensure};

const MAX_TEXT_BYTES: usize = 256;

/// A password, which no log shows. A signature can be checked only with the password itself, so no hash would do.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}

impl Password {
    /// Compares in a time that does not tell how much of `guess` is right.
    pub fn is(&self, guess: &str) -> bool {
        self.0.as_bytes().ct_eq(guess.as_bytes()).into()
    }
}

/// Someone who may connect.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Clients also call it the access key.
    pub name: String,
    /// Clients also call it the secret key. No reply may hold it.
    pub password: Password,
    /// May do anything.
    pub is_super: bool,
    /// May do nothing.
    pub is_disabled: bool,
    /// What it may do otherwise.
    pub grants: Vec<Grant>,
    /// From here its name alone is enough, for anything. Only the users of an ACL file have any.
    #[serde(skip)]
    pub trusted: Sources,
}

impl User {
    /// Refuses a name or a password that no client could use.
    pub fn check(&self) -> Result<()> {
        let name = &self.name;
        // These end the name in the headers of gRPC and HTTP.
        let is_allowed = |c: char| !c.is_control() && !c.is_whitespace() && !":,/=".contains(c);
        ensure!(
            (1..=MAX_TEXT_BYTES).contains(&name.len()) && name.chars().all(is_allowed),
            Invalid,
            "a user's name has 1 to {MAX_TEXT_BYTES} bytes and no space or any of :,/= but is {name:.300?}"
        );
        ensure!(
            (1..=MAX_TEXT_BYTES).contains(&self.password.0.len()),
            Invalid,
            "user {name} needs a password of 1 to {MAX_TEXT_BYTES} bytes"
        );
        Ok(())
    }
}
