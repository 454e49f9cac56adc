//! Starting and stopping the binary.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::{NamedTempFile, TempDir};

use super::{Client, PATIENCE, POLL, own_host};

/// Small segments, and sends that are accepted on a developer's crowded and slow disk.
pub const STORE: &str = "mappedFileSizeCommitLog=262144,diskSpaceWarningLevelRatio=99,syncFlushTimeout=25000";

/// The one that was built with the tests, unless a variable names another, such as an optimised one.
fn binary() -> String {
    std::env::var("OGIVE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_ogive").into())
}

/// A process's working and home folder. Its commands take free ports on loopback, and inherit no variables.
/// Its brokers and name servers have a host of their own, so no other test's server takes the port of one that has ended.
pub struct Home {
    folder: TempDir,
    host: Ipv4Addr,
}

impl Home {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), host: own_host() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.folder.path()).current_dir(self.folder.path());
        command
    }

    fn listening(&self) -> String {
        format!("listenPort=0,bindAddress={}", self.host)
    }

    /// With no arguments, so not yet on free ports.
    pub fn bare(&self) -> Command {
        self.command(&binary())
    }

    pub fn plain(&self) -> Command {
        let mut command = self.bare();
        command.args(["--set", "listenPort=0,namesrvListenPort=0", "--set", STORE]);
        command
    }

    pub fn broker(&self) -> Command {
        let mut command = self.bare();
        command.args(["broker", "--set", &self.listening(), "--set", STORE]);
        command
    }

    pub fn name_server(&self) -> Command {
        let mut command = self.bare();
        command.args(["namesrv", "--set", &self.listening()]);
        command
    }

    /// Plain `ogive` after `ulimit LIMIT`.
    pub fn limited(&self, limit: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh", &binary()]).args(self.plain().get_args());
        command
    }
}

/// A running process, killed when it is dropped.
pub struct Server {
    child: Child,
    output: NamedTempFile,
    log: NamedTempFile,
    /// Its folder, unless the test keeps that.
    home: Option<Home>,
}

impl Server {
    /// Plain `ogive` in a folder of its own.
    pub fn plain() -> Self {
        Self::with(&[])
    }

    /// The same, with more arguments.
    pub fn with(arguments: &[&str]) -> Self {
        let home = Home::new();
        let mut server = Self::start(home.plain().args(arguments));
        server.home = Some(home);
        server
    }

    /// Returns once the process has said that it is ready.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let (server, exit) = Self::launch(command);
        assert_eq!(exit, None, "it did not start");
        server
    }

    /// Returns once the process is ready, or has ended.
    pub fn launch(command: &mut Command) -> (Self, Option<ExitStatus>) {
        let output = NamedTempFile::new().unwrap();
        let log = NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(output.reopen().unwrap()).stderr(log.reopen().unwrap());
        let mut server = Self { child: command.spawn().unwrap(), output, log, home: None };
        let exit = server.wait(|server| server.output().contains("ogive is ready\n"));
        (server, exit)
    }

    /// Waits until the process has ended or `done` holds.
    fn wait(&mut self, done: impl Fn(&Self) -> bool) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            let exit = self.child.try_wait().unwrap();
            if exit.is_some() || done(self) {
                return exit;
            }
            assert!(start.elapsed() < PATIENCE, "the process hangs");
            std::thread::sleep(POLL);
        }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    pub fn printed_address(&self, label: &str) -> SocketAddr {
        let output = self.output();
        let rest = output.lines().find_map(|line| line.strip_prefix(label)).expect(label);
        rest.split_whitespace().next().unwrap().rsplit("://").next().unwrap().parse().unwrap()
    }

    pub fn broker_address(&self) -> SocketAddr {
        self.printed_address("broker")
    }

    pub fn name_server_address(&self) -> SocketAddr {
        self.printed_address("name server")
    }

    pub async fn broker(&self) -> Client {
        Client::connect(self.broker_address()).await
    }

    pub async fn name_server(&self) -> Client {
        Client::connect(self.name_server_address()).await
    }

    /// Where Linux describes it.
    #[cfg(target_os = "linux")]
    pub fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id())
    }

    /// What it holds outside the page cache.
    #[cfg(target_os = "linux")]
    pub fn memory_bytes(&self) -> usize {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")).unwrap();
        kibibytes.trim().parse::<usize>().unwrap() << 10
    }

    /// After [`Signal::STOP`], it has stopped.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            assert!(waitid(WaitId::Pid(pid), until).unwrap().is_some_and(|status| status.stopped()));
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for its end, which must be a clean one.
    pub fn expect_exit(mut self) {
        assert_eq!(self.wait(|_| false).and_then(|exit| exit.code()), Some(0));
    }

    /// A node of a group would wait for its clients after the first signal, so it is sent more.
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        let began = Instant::now();
        self.wait(|server| {
            if began.elapsed().as_secs() > 0 {
                server.signal(Signal::TERM);
            }
            false
        });
        self.expect_exit();
    }

    /// As `kill -9` does.
    pub fn kill(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}{}", self.output(), self.log());
        }
    }
}

/// What a command prints that must fail to start.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let (server, exit) = Server::launch(command);
    assert_eq!(exit.and_then(|exit| exit.code()), Some(1), "it was not refused");
    server.log()
}
