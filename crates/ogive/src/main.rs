//! The `ogive` command. It runs a server, talks to one, or works on a data folder.

mod folder;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::serve::{BrokerCommand, BrokerFlags, NameServerCommand};

const FIRST_STEPS: &str = "First steps:
  ogive                             starts a server; then, in another terminal:
  ogive send orders '2 apples'
  ogive tail orders --from start";

/// A message broker for RocketMQ's clients.
///
/// With no command it is a name server and a broker in one process, on loopback, and flushes every message before it
/// acknowledges it.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Run a name server, in place of mqnamesrv
    Namesrv(NameServerCommand),
    /// Run a broker, in place of mqbroker
    Broker(BrokerCommand),
    #[command(flatten)]
    Client(ogive_cli::Command),
    #[command(flatten)]
    Folder(folder::Command),
    /// Measure a running broker, Ogive's or Apache's
    Bench(ogive_bench::Bench),
}

/// A broker that went on without one of its threads would hang. The release profile aborts too, but a packaged crate is
/// built without it.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn main() -> ExitCode {
    abort_on_panic();
    let cli = Cli::parse_from(serve::with_long_names(ogive_cli::arguments()));
    let result = match cli.command {
        None => cli.broker.serve(),
        Some(Command::Namesrv(command)) => command.serve(),
        Some(Command::Broker(command)) => command.serve(),
        Some(Command::Client(command)) => return command.run(Cli::command()),
        Some(Command::Folder(command)) => return command.run(),
        Some(Command::Bench(bench)) => bench.run(),
    };
    if let Err(error) = result {
        eprintln!("ogive: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
