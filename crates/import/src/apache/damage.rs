//! What becomes of messages that cannot be read.

use anyhow::{Result, ensure};

/// Beyond this many, they are only counted.
const MAX_NAMED: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum OnDamage {
    Fail,
    Skip,
}

pub struct Damage {
    policy: OnDamage,
    causes: Vec<String>,
    unnamed: u64,
}

impl Damage {
    pub fn new(policy: OnDamage) -> Self {
        Self { policy, causes: Vec::new(), unnamed: 0 }
    }

    /// Fails unless such messages are to be skipped.
    pub fn note(&mut self, cause: String) -> Result<()> {
        ensure!(
            self.policy == OnDamage::Skip,
            "{cause}. Mend the store from a replica, or go on without the message: --skip-damaged"
        );
        if self.causes.len() < MAX_NAMED {
            self.causes.push(cause);
        } else {
            self.unnamed += 1;
        }
        Ok(())
    }

    pub fn into_omissions(self) -> Vec<String> {
        let mut omissions = self.causes;
        if self.unnamed > 0 {
            omissions.push(format!("{} more messages that cannot be read", self.unnamed));
        }
        omissions
    }
}
