//! The commands that work on a data folder, and not through a broker.

mod backup;
mod cells;
mod check;
mod cluster;
mod dump;
mod failover;
mod import;
mod place;
mod restore;
mod store;

use std::process::ExitCode;

use clap::Subcommand;
use ogive_cli::failure;

use self::place::Place;

#[derive(Subcommand)]
pub enum Command {
    /// Write a data folder to one file, while its broker runs or not
    Backup(backup::Backup),
    /// Unpack a backup into an empty data folder and check it, or make a cluster or a failover group anew
    Restore(restore::Restore),
    /// Check, print or repair the data folder of a stopped broker
    Store {
        #[command(subcommand)]
        action: store::Action,
        #[command(flatten)]
        place: Place,
    },
    /// Read the store of a stopped Apache RocketMQ broker into a new data folder
    Import(import::Import),
}

impl Command {
    pub fn run(self) -> ExitCode {
        let result = match self {
            Self::Backup(backup) => backup.run(),
            Self::Restore(restore) => restore.run(),
            Self::Store { action, place } => place.refuse_joined_without_log().and_then(|()| action.run(&place)),
            Self::Import(import) => import.run(),
        };
        match result {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => failure::report(error),
        }
    }
}
