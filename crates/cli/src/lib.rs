//! The commands of `ogive` that talk to a running cluster, Ogive's or Apache RocketMQ's, through `ogive-client`.

mod cluster;
mod dev;
mod dlq;
mod doctor;
#[doc(hidden)]
pub mod failure;
mod filter;
mod group;
mod limits;
mod login;
mod message;
#[doc(hidden)]
pub mod output;
mod pending;
mod send;
mod tail;
mod topic;
mod user;
mod when;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use ogive_client::admin::Admin;
use ogive_client::{Client, ClientBuilder};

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
    /// Inspect the cluster, change its nodes, or start one to try
    Cluster(Manage<cluster::Action>),
    /// Say what is wrong, why, and what to do about it
    Doctor(doctor::Doctor),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The options that every command has.
#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The name servers, separated by `;`
    #[arg(
        short = 'n',
        long,
        global = true,
        env = "NAMESRV_ADDR",
        default_value = "127.0.0.1:9876",
        value_name = "ADDRESSES"
    )]
    namesrv: String,
    /// How long to wait for a connection, and for each answer
    #[arg(long, global = true, default_value = "10s", value_name = "DURATION", value_parser = when::duration)]
    timeout: Duration,
    /// Print JSON, for programs
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    login: login::Login,
}

impl Common {
    fn client(&self) -> ClientBuilder {
        self.login.apply(Client::builder(&self.namesrv).timeout(self.timeout).producer_group("ogive-cli"))
    }

    async fn connect(&self) -> Result<Client> {
        connect(self.client()).await
    }

    fn output(&self) -> Output {
        Output { json: self.json }
    }
}

async fn connect(client: ClientBuilder) -> Result<Client> {
    const NEXT: &str = "start one with `ogive`, or name yours with -n HOST:PORT or NAMESRV_ADDR";
    client.connect().await.map_err(|error| match error {
        ogive_client::Error::Local { .. } => Failure::usage(error.to_string()).into(),
        _ => Failure::from(error).about("no name server").next(NEXT).into(),
    })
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
    async fn run(self, run: impl AsyncFnOnce(A, &Admin, Output) -> Result<()>) -> Result<()> {
        let admin = self.common.connect().await?.admin();
        let admin = self.cluster.into_iter().fold(admin, Admin::on_cluster);
        let admin = self.broker.into_iter().fold(admin, Admin::on_broker);
        admin.brokers().await.map_err(|error| match error {
            ogive_client::Error::Refused { .. } => Failure::from(error),
            _ => Failure::from(error).next("`ogive cluster show` shows the brokers that have registered"),
        })?;
        run(self.action, &admin, self.common.output()).await
    }
}

impl Command {
    /// Runs it, and reports any failure on standard error. `root` describes the whole program, for completions.
    pub fn run(self, root: clap::Command) -> ExitCode {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let result = runtime.map_err(Into::into).and_then(|runtime| {
            let result = runtime.block_on(self.dispatch(root));
            // A look-up of a host's name may still hang.
            runtime.shutdown_background();
            result
        });
        result.map_or_else(failure::report, |()| ExitCode::SUCCESS)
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
            Self::Cluster(manage) => manage.run(cluster::Action::run).await,
            Self::Doctor(doctor) => doctor.run().await,
            Self::Completions { shell } => {
                let (name, mut script) = (root.get_name().to_owned(), Vec::new());
                clap_complete::generate(shell, &mut root, name, &mut script);
                output::write(&script)
            }
        }
    }
}

/// Reads `NAME=VALUE`.
fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

/// Reads a file, or standard input for `-`, unless it is too large to send.
fn read_file(path: &std::path::Path) -> Result<Vec<u8>> {
    use std::io::Read;
    let mut content = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(MAX_INPUT_BYTES + 1).read_to_end(&mut content);
    let size = if path == "-" {
        read(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| read(&mut file))
    };
    match size {
        Ok(size) if size as u64 <= MAX_INPUT_BYTES => Ok(content),
        Ok(_) => Err(Failure::usage(format!("{} holds more than {MAX_INPUT_BYTES} bytes", path.display())).into()),
        Err(error) => Err(Failure::usage(format!("cannot read {}: {error}", path.display())).into()),
    }
}

/// The most that a consumer inflates. A broker's own limit, on the compressed size, is usually 4 MiB.
const MAX_INPUT_BYTES: u64 = 64 << 20;
