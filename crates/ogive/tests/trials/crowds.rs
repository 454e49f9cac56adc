//! Many connections, and clients that read nothing, send slowly, or ask without end.

use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use ogive_protocol::code::pull_flag::{HOLD, SUBSCRIPTION};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::sleep;

use crate::harness::{Client, Raw, Server, bodies, frame, pull, send};
use crate::requests::{put_topic, read};
use crate::support::{mebibytes, setting};

/// What a broker may grow by whoever connects: its ring of recent frames, and its threads' arenas.
const SLACK_BYTES: usize = 12 << 20;

/// A broker, and a client that behaves.
struct Scene {
    server: Server,
    bystander: Client,
    idle_bytes: usize,
    peak_bytes: usize,
    slowest: Duration,
}

impl Scene {
    async fn new() -> Self {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let server = Server::with(&["--flush", "async", "--set", "mappedFileSizeCommitLog=16777216"]);
        let bystander = server.broker().await;
        bystander.ok(put_topic("empty", 1, "")).await;
        bystander.ok(send("large", 0, "", vec![0; 256 << 10])).await;
        bystander.ok(read("large", 0, 0)).await;
        Self { idle_bytes: server.memory_bytes(), peak_bytes: 0, slowest: Duration::ZERO, server, bystander }
    }

    fn crowd(&self, count: usize) -> Vec<Raw> {
        let address = self.server.broker_address();
        (0..count).map(|_| Raw::connect(address)).collect()
    }

    /// The bystander sends a message and gets it back.
    async fn serve_bystander(&mut self) {
        let began = Instant::now();
        let offset = self.bystander.number("queueOffset", send("quiet", 0, "", "hello")).await;
        assert_eq!(bodies(&self.bystander.ok(read("quiet", 0, offset)).await), ["hello"]);
        self.slowest = self.slowest.max(began.elapsed());
        self.peak_bytes = self.peak_bytes.max(self.server.memory_bytes());
    }

    /// Has each client repeat a request until the broker has read nothing from any of them for a second.
    async fn flood(&mut self, crowd: &mut [Raw], request: &Command) {
        let run = frame(request).repeat(256);
        let mut written = vec![0; crowd.len()];
        let mut quiet = 0;
        crowd.iter().for_each(|raw| raw.0.set_nonblocking(true).unwrap());
        while quiet < 20 {
            quiet += 1;
            for (raw, written) in crowd.iter_mut().zip(&mut written) {
                while let Ok(count) = raw
                    .0
                    .write(&run[*written % run.len()..])
                    .map_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock))
                {
                    (*written, quiet) = (*written + count, 0);
                    assert!(*written < 256 << 20, "the broker goes on reading");
                }
            }
            self.serve_bystander().await;
            sleep(Duration::from_millis(50)).await;
        }
    }

    #[track_caller]
    fn assert_each_takes_at_most(&self, count: usize, bytes: usize) {
        let grown = self.peak_bytes.saturating_sub(self.idle_bytes);
        println!("{count} clients took {}, and a send and a pull at most {:?}", mebibytes(grown), self.slowest);
        assert!(grown <= SLACK_BYTES + count * bytes);
    }
}

fn held_pull() -> Command {
    pull("empty", 0, 0, SUBSCRIPTION | HOLD).field("suspendTimeoutMillis", 60_000)
}

#[tokio::test]
async fn one_message_reaches_a_crowd_that_waits_for_it() {
    let mut scene = Scene::new().await;
    let mut crowd = scene.crowd(setting("CONNECTIONS", 300));
    // Requests are read in order, so the second one's reply shows that the pull has come.
    let requests = [frame(&held_pull()), frame(&Command::new(request::BROKER_SYSTEM_TOPICS))].concat();
    crowd.iter_mut().for_each(|raw| raw.write(&requests));
    scene.serve_bystander().await;
    crowd.iter_mut().for_each(|raw| assert_eq!(raw.code(), Some(reply::SUCCESS)));
    scene.serve_bystander().await;
    scene.bystander.ok(send("empty", 0, "", "news")).await;
    scene.serve_bystander().await;
    crowd.iter_mut().for_each(|raw| assert_eq!(bodies(&raw.read().unwrap()), ["news"]));
    scene.assert_each_takes_at_most(crowd.len(), 32 << 10);
}

#[tokio::test]
async fn clients_that_send_a_byte_a_second_take_only_what_they_have_sent() {
    let mut scene = Scene::new().await;
    let mut crowd = scene.crowd(setting("CONNECTIONS", 300));
    let bytes = frame(&send("slow", 0, "", vec![0; 4 << 20]));
    // The frame's length comes first, and claims megabytes.
    let (start, rest) = bytes.split_at(8);
    let (dribbled, rest) = rest.split_at(setting("SECONDS", 2));
    for part in [start].into_iter().chain(dribbled.chunks(1)) {
        crowd.iter_mut().for_each(|raw| raw.write(part));
        scene.serve_bystander().await;
        sleep(Duration::from_secs(1)).await;
    }
    scene.assert_each_takes_at_most(crowd.len(), 32 << 10);
    crowd[0].write(rest);
    assert_eq!(crowd[0].code(), Some(reply::SUCCESS));
}

#[tokio::test]
async fn clients_that_never_read_hold_bounded_memory() {
    let mut scene = Scene::new().await;
    let mut crowd = scene.crowd(setting("DEAF", 4));
    scene.flood(&mut crowd, &read("large", 0, 0)).await;
    scene.assert_each_takes_at_most(crowd.len(), 16 << 20);
}

#[tokio::test]
async fn held_pulls_count_with_the_memory_that_they_take() {
    let mut scene = Scene::new().await;
    scene.flood(&mut scene.crowd(1), &held_pull()).await;
    scene.assert_each_takes_at_most(1, 32 << 20);
}

#[tokio::test]
async fn one_connection_holds_pulls_for_10_000_queues() {
    let scene = Scene::new().await;
    let pulls = frame(&held_pull()).repeat(10_000);
    let mut raw = scene.crowd(1).remove(0);
    raw.write(&[pulls, frame(&Command::new(request::BROKER_SYSTEM_TOPICS))].concat());
    assert_eq!(raw.code(), Some(reply::SUCCESS));
}

#[tokio::test]
async fn held_pops_count_with_the_memory_that_they_take() {
    let mut scene = Scene::new().await;
    let held = crate::requests::pop("poppers", "empty", 1, 1000);
    scene.bystander.expect(reply::POP_TIMEOUT, held.clone()).await;
    scene.flood(&mut scene.crowd(1), &held.field("pollTime", 60_000)).await;
    scene.assert_each_takes_at_most(1, 32 << 20);
}
