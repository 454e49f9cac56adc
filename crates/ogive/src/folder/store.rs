//! `ogive store`.

use anyhow::Result;
use clap::Subcommand;
use ogive_cli::output::Consent;
use ogive_model::Position;

use super::dump::Dump;
use super::place::Place;
use super::{check, failover};

#[derive(Subcommand)]
pub enum Action {
    /// Verify every checksum, and say what is damaged and what a repair would give up
    Check,
    /// Print the log's records, one on each line
    Dump {
        /// Start at this position in the log
        #[arg(long, value_name = "POSITION", default_value_t = Position::ZERO)]
        from: Position,
        /// Print only this topic's messages
        #[arg(long, value_name = "NAME")]
        topic: Option<String>,
        /// Print bodies too, as they are stored
        #[arg(long)]
        bodies: bool,
    },
    /// Give up what is damaged, so that the rest is served. The damaged files are kept
    Repair(Consent),
    /// Begin a new group with automatic failover that need not wait for all of its nodes. Run it on a majority
    Found {
        /// All of its nodes, as n0-HOST:PORT;n1-HOST:PORT;…
        #[arg(long, value_name = "NODES")]
        peers: String,
    },
}

impl Action {
    pub fn run(self, place: &Place) -> Result<()> {
        match self {
            Self::Check => check::check(place).map(drop),
            Self::Dump { from, topic, bodies } => Dump { from, topic, shows_bodies: bodies }.run(place),
            Self::Repair(consent) => check::repair(place, &consent),
            Self::Found { peers } => failover::found(place, &failover::peers(&peers)?),
        }
    }
}
