//! Asking before something that cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};

use crate::failure::Failure;
use crate::output::printable;

/// Consent to something that cannot be undone.
#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short = 'y', long)]
    pub yes: bool,
}

impl Consent {
    /// `action` completes "This will".
    pub fn ask(&self, action: String) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!(Failure::usage(format!("this would {action}, and there is no terminal to ask on")).next("add --yes"));
        }

        write!(io::stderr(), "This will {}. Go on? [y/N] ", printable(action.as_bytes()))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        if agreed { Ok(()) } else { Err(Failure::failed("nothing was changed").into()) }
    }
}
