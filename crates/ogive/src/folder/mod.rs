//! The commands that work on a data folder, and not through a broker.

mod import;

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::Subcommand;
use ogive_cli::failure;
use ogive_cli::output::Cell;

#[derive(Subcommand)]
pub enum Command {
    /// Read the store of a stopped Apache RocketMQ broker into a new data folder
    Import(import::Import),
}

impl Command {
    pub fn run(self) -> ExitCode {
        let result = match self {
            Self::Import(import) => import.run(),
        };
        result.map_or_else(failure::report, |()| ExitCode::SUCCESS)
    }
}

fn time(time_ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms.max(0).unsigned_abs())
}

fn size(bytes: u64) -> Cell {
    Cell::new(indicatif::HumanBytes(bytes).to_string(), bytes)
}
