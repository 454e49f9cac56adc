//! `ogive cluster dev`: a joined cluster of three nodes on this machine, each a process of its own.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ogive_client::Client;
use ogive_model::name::TEMPLATE_TOPIC;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, note};
use crate::{joined, output};

const HOSTS: [&str; 3] = ["127.0.0.1", "127.0.0.2", "127.0.0.3"];
const NAME_SERVER_PORT: u16 = 9876;
const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// The nodes of a folder that began as one broker group with automatic failover, which the cluster adopts.
const GROUP_NODES: [&str; 3] = ["n0", "n1", "n2"];
const GROUP_NAME: &str = "broker-a";
/// A server ends a line of its standard output with this word once it takes connections.
const READY: &str = "ready";
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// This is long enough to see the cluster do without a node.
const RESTART_AFTER: Duration = Duration::from_secs(10);
/// A node that is told to stop forwards for its clients until it is told again.
const HAND_OVER_TIME: Duration = Duration::from_secs(2);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Dev {
    /// The folder for the nodes' data and logs, which is kept
    #[arg(long, value_name = "FOLDER", default_value = "ogive-cluster")]
    data: PathBuf,
}

/// A child process that can be started again. It is killed when this is dropped.
struct Process {
    name: &'static str,
    address: String,
    command: Command,
    log: PathBuf,
    child: Option<Child>,
    ended_at: Instant,
}

impl Dev {
    pub async fn run(&self) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        create_private_folder(&self.data).with_context(|| format!("cannot create {}", self.data.display()))?;
        let mut processes = self.processes()?;

        let result = tokio::select! {
            // Ctrl-C reaches the children too, whose end is then no news.
            biased;
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
            result = self.supervise(&mut processes) => result,
        };

        stop(&mut processes, HAND_OVER_TIME).await;
        stop(&mut processes, STOP_TIMEOUT).await;
        result
    }

    fn processes(&self) -> Result<Vec<Process>> {
        let program = std::env::current_exe().context("cannot find this program")?;
        let began_as_group = self.data.join(GROUP_NODES[0]).is_dir();
        let names = if began_as_group { GROUP_NODES } else { NODES };

        let mut processes = Vec::new();
        for (name, host) in names.into_iter().zip(HOSTS) {
            let mut node = self.process(&program, name, host);
            if began_as_group {
                node.command.args(["--set", &format!("brokerName={GROUP_NAME}")]);
            }
            processes.push(node);
        }
        Ok(processes)
    }

    fn process(&self, program: &Path, name: &'static str, host: &str) -> Process {
        let mut command = Command::new(program);
        // Settings meant for one server would be wrong for three.
        for (variable, _) in std::env::vars_os() {
            if variable.as_encoded_bytes().starts_with(b"OGIVE_") || variable == "NAMESRV_ADDR" {
                command.env_remove(variable);
            }
        }
        command.args(["--listen", host, "--join", &HOSTS.join(","), "--node", name]);
        command.arg("--data").arg(self.data.join(name));
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        let log = self.data.join(format!("{name}.log"));
        Process { name, address: name_server(host), command, log, child: None, ended_at: Instant::now() }
    }

    /// Ends only if the cluster cannot be started.
    async fn supervise(&self, processes: &mut [Process]) -> Result<()> {
        for process in processes.iter_mut() {
            process.start().await?;
        }
        let late = |_| Failure::failed("the nodes have formed no cluster").next(self.about_logs());
        timeout(START_TIMEOUT, until_formed()).await.map_err(late)??;
        say(format_args!("ready; {}", self.about_logs()));
        say(format_args!("So that commands work without the first node: export NAMESRV_ADDR='{}'", name_servers()));
        say("Kill a node to see the others take over, and look with `ogive cluster show`. Ctrl-C ends them all.");
        loop {
            sleep(LOOK_EVERY).await;
            for process in processes.iter_mut() {
                process.restart_if_ended().await;
            }
        }
    }

    fn about_logs(&self) -> String {
        format!("the logs are in {}", self.data.display())
    }
}

fn name_server(host: &str) -> String {
    format!("{host}:{NAME_SERVER_PORT}")
}

fn name_servers() -> String {
    HOSTS.map(name_server).join(";")
}

/// Tells those that run to stop, and waits up to `limit` for their end.
async fn stop(processes: &mut [Process], limit: Duration) {
    for process in processes.iter_mut() {
        if process.is_running() {
            process.terminate();
        }
    }
    let deadline = Instant::now() + limit;
    while processes.iter_mut().any(Process::is_running) && Instant::now() < deadline {
        sleep(LOOK_EVERY).await;
    }
}

/// Creates a folder for its owner alone, or leaves one that exists to its owner.
fn create_private_folder(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mode = fs::metadata(path)?.permissions().mode();
    fs::set_permissions(path, Permissions::from_mode(mode & !0o077))
}

fn open_private_log(path: &Path) -> std::io::Result<File> {
    let log = File::options().create(true).append(true).mode(0o600).open(path)?;
    log.set_permissions(Permissions::from_mode(0o600))?;
    Ok(log)
}

/// Waits until a send can create its topic, and every shard has its three copies.
async fn until_formed() -> Result<()> {
    let client = Client::connect(name_servers()).await?;
    while !is_formed(&client).await {
        sleep(LOOK_EVERY).await;
    }
    Ok(())
}

async fn is_formed(client: &Client) -> bool {
    let Ok(status) = client.admin().cluster_status().await else { return false };
    joined::is_settled(&status) && client.queues(TEMPLATE_TOPIC).await.is_ok()
}

/// Reads until the process is ready, or has closed its output.
fn says_ready(stdout: ChildStdout) -> bool {
    BufReader::new(stdout).lines().map_while(Result::ok).any(|line| line.ends_with(READY))
}

/// A closed standard output is no reason to stop.
fn say(line: impl std::fmt::Display) {
    _ = output::write(format!("{line}\n").as_bytes());
}

impl Process {
    async fn start(&mut self) -> Result<()> {
        let log = open_private_log(&self.log).with_context(|| format!("cannot write {}", self.log.display()))?;
        let child = self.command.stderr(log).spawn().context("cannot start a process")?;
        let child = self.child.insert(child);
        let pid = child.id();
        let stdout = child.stdout.take().context("a process has no output")?;

        let ready = timeout(START_TIMEOUT, tokio::task::spawn_blocking(|| says_ready(stdout))).await;
        if !matches!(ready, Ok(Ok(true))) {
            self.kill();
            let cause = self.last_log_line().unwrap_or_else(|| "it says nothing".into());
            let failure = Failure::failed(format!("{} did not start: {cause}", self.name));
            bail!(failure.next(format!("see {}", self.log.display())));
        }
        say(format_args!("{:<8} {:<16} pid {pid}", self.name, self.address));
        Ok(())
    }

    fn last_log_line(&self) -> Option<String> {
        let log = fs::read_to_string(&self.log).ok()?;
        Some(log.lines().last()?.trim_start_matches("ogive: ").into())
    }

    /// Notices its end, and starts it again after a while.
    async fn restart_if_ended(&mut self) {
        if let Some(child) = &mut self.child {
            if let Ok(Some(status)) = child.try_wait() {
                self.child = None;
                self.ended_at = Instant::now();
                say(format_args!("{} has ended ({status}), and starts again in {RESTART_AFTER:?}", self.name));
            }
        } else if self.ended_at.elapsed() >= RESTART_AFTER
            && let Err(error) = self.start().await
        {
            self.ended_at = Instant::now();
            note(format_args!("ogive: {error:#}"));
        }
    }

    fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    fn terminate(&self) {
        if let Some(child) = &self.child {
            // It may have ended already.
            _ = kill_process(Pid::from_child(child), Signal::TERM);
        }
    }

    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // It may have ended already.
            _ = child.kill();
            _ = child.wait();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
