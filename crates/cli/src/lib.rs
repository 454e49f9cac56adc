//! The commands of `ogive` that talk to a running cluster, Ogive's or Apache RocketMQ's, through `ogive-client`.

mod commands;
mod common;
mod consent;
#[doc(hidden)]
pub mod failure;
mod input;
mod joined;
mod limits;
mod login;
#[doc(hidden)]
pub mod output;
mod progress;
mod when;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use ogive_client::Error;
use ogive_client::admin::Admin;

use crate::commands::{cluster, dlq, doctor, filter, group, message, pending, send, tail, topic, user};
use crate::common::Common;
use crate::failure::Failure;
use crate::output::Output;

/// A command, with its arguments.
#[derive(Subcommand)]
pub enum Command {
    /// Send a message, or one for each line of standard input
    Send(send::Send),
    /// Print a topic's messages as they come
    Tail(tail::Tail),
    /// Create, inspect, change and delete topics
    Topic(Manage<topic::Action>),
    /// Inspect, change, move and delete consumer groups
    Group(Manage<group::Action>),
    /// List, redrive and purge dead letters (Ogive only)
    Dlq(Manage<dlq::Action>),
    /// Look a message up by its id or its key
    Message(Manage<message::Action>),
    /// List and cancel delayed messages (Ogive only)
    Timer(Manage<pending::TimerAction>),
    /// List and decide open transactions (Ogive only)
    Transaction(Manage<pending::TransactionAction>),
    /// Set, list and remove function filters (Ogive only)
    Filter(Manage<filter::Action>),
    /// Add users, and say what each may do
    User(Manage<user::Action>),
    /// Inspect the cluster, change or drain its nodes, back it up, or start one to try
    Cluster(Manage<cluster::Action>),
    /// Say what is wrong, why, and what to do about it
    Doctor(doctor::Doctor),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// One of the things that can be done to some kind of thing, and on which brokers.
#[derive(Args)]
pub struct Manage<A: Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    common: Common,
    /// Keep to the broker of this name
    #[arg(short = 'b', long, global = true, value_name = "NAME")]
    broker: Option<String>,
    /// Keep to the brokers of this cluster
    #[arg(short = 'c', long, global = true, value_name = "NAME")]
    cluster: Option<String>,
}

impl<A: Subcommand> Manage<A> {
    async fn connect(&self) -> Result<Admin> {
        let mut admin = self.common.connect().await?.admin().partial();
        if let Some(cluster) = &self.cluster {
            admin = admin.on_cluster(cluster);
        }
        if let Some(broker) = &self.broker {
            admin = admin.on_broker(broker);
        }
        Ok(admin)
    }

    async fn run(self, run: impl AsyncFnOnce(A, &Admin, Output) -> Result<()>) -> Result<()> {
        let admin = self.connect().await?;
        admin.broker_groups().await.map_err(no_brokers)?;

        let result = run(self.action, &admin, self.common.output()).await;
        failure::unless_partial(result, &admin.missing())
    }
}

impl Manage<cluster::Action> {
    /// A joined cluster has nodes to show and to change even while it has no shard.
    async fn run_on_cluster(self) -> Result<()> {
        let admin = self.connect().await?;
        let output = self.common.output();
        let result = if admin.is_joined().await.map_err(no_brokers)? {
            self.action.run_joined(&admin, output).await
        } else {
            admin.broker_groups().await.map_err(no_brokers)?;
            self.action.run(&admin, output).await
        };
        failure::unless_partial(result, &admin.missing())
    }
}

/// The failure of a command that cannot even learn which brokers there are.
fn no_brokers(error: Error) -> Failure {
    match error {
        Error::Refused { .. } => Failure::from(error),
        Error::Unsupported { server } => {
            Failure::usage(format!("{server} is no name server")).next("a name server's port is usually 9876")
        }
        error => Failure::from(error).next("`ogive cluster show` shows the brokers that have registered"),
    }
}

impl Command {
    /// Runs it, and reports any failure on standard error. `root` describes the whole program, for completions.
    pub fn run(self, root: clap::Command) -> ExitCode {
        match self.run_in_runtime(root) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => failure::report(error),
        }
    }

    fn run_in_runtime(self, root: clap::Command) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(self.dispatch(root));
        // A look-up of a host's name may still hang.
        runtime.shutdown_background();
        result
    }

    async fn dispatch(self, mut root: clap::Command) -> Result<()> {
        match self {
            Self::Send(send) => send.run().await,
            Self::Tail(tail) => tail.run().await,
            Self::Topic(manage) => manage.run(topic::Action::run).await,
            Self::Group(manage) => manage.run(group::Action::run).await,
            Self::Dlq(manage) => manage.run(dlq::Action::run).await,
            Self::Message(manage) => manage.run(message::Action::run).await,
            Self::Timer(manage) => manage.run(pending::TimerAction::run).await,
            Self::Transaction(manage) => manage.run(pending::TransactionAction::run).await,
            Self::Filter(manage) => manage.run(filter::Action::run).await,
            Self::User(manage) => manage.run(user::Action::run).await,
            Self::Cluster(Manage { action: cluster::Action::Dev(dev), .. }) => dev.run().await,
            Self::Cluster(manage) => manage.run_on_cluster().await,
            Self::Doctor(doctor) => doctor.run().await,
            Self::Completions { shell } => {
                let name = root.get_name().to_owned();
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut root, name, &mut script);
                output::write(&script)
            }
        }
    }
}

/// The program's arguments, with `ogive -n ADDRESS COMMAND` turned into `ogive COMMAND -n ADDRESS`.
pub fn arguments() -> Vec<std::ffi::OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if let Some(first) = arguments.get_mut(1..4)
        && first.first().is_some_and(|flag| flag == "-n" || flag == "--namesrv")
    {
        first.rotate_right(1);
    }
    arguments
}
