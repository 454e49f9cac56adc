//! Backing up, checking and repairing a data folder, and what the broker makes of damage to each kind of file.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use ogive_model::message::{Message, Stamp};
use ogive_protocol::code::pull_flag;
use ogive_protocol::code::{reply, request};
use serde_json::Value;

use crate::harness::{
    Client, Home, SLOW_ELECTIONS, Server, assert_contains, bodies, eventually, group_of_three, offset, pull, refusal,
    send,
};

const MESSAGES: usize = 70;

/// The exit status, and standard output followed by standard error.
fn ogive(home: &Home, line: &str) -> (i32, String) {
    let output = home.bare().args(line.split(' ')).stdin(Stdio::null()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn expect(home: &Home, line: &str, status: i32, part: &str) -> String {
    let printed = ogive(home, line);
    assert_eq!(printed.0, status, "{line}: {}", printed.1);
    assert_contains(&printed.1, part);
    printed.1
}

fn body(number: usize) -> String {
    format!("{number:010000}")
}

/// A running broker with two sealed segments and an open one.
async fn filled(home: &Home) -> Server {
    let server = Server::start(home.plain().args(["--flush", "async"]));
    let client = server.broker().await;
    for number in 0..MESSAGES {
        client.ok(send("orders", 0, "", body(number))).await;
    }
    client.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 9)).await;
    server
}

/// The numbers of the messages that a consumer gets, and the error at which it is stuck.
async fn consume(client: &Client) -> (Vec<usize>, Option<String>) {
    let mut numbers = Vec::new();
    let mut next = 0;
    loop {
        let pulled = client.call(pull("orders", 0, next, pull_flag::SUBSCRIPTION)).await;
        match pulled.header.code {
            reply::PULL_NOT_FOUND => return (numbers, None),
            reply::SUCCESS | reply::PULL_AGAIN => next = pulled.header.fields.required("nextBeginOffset").unwrap(),
            _ => return (numbers, Some(format!("{:?}", pulled.header))),
        }
        for found in bodies(&pulled) {
            numbers.push(found.parse().unwrap());
            assert_eq!(found, body(numbers[numbers.len() - 1]));
        }
    }
}

fn numbered_file(home: &Home, folder: &str, nth: usize) -> PathBuf {
    let paths = fs::read_dir(home.path("ogive-data").join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.file_stem().unwrap().len() == 20).collect();
    paths.sort();
    paths.remove(nth)
}

#[tokio::test]
async fn backup_of_a_running_broker_is_restored() {
    let home = Home::new();
    let other = Home::new();
    let server = filled(&home).await;
    expect(&home, "backup all.tar", 0, "backed up");
    expect(&home, "backup all.tar", 2, "all.tar exists");
    expect(&home, "store check", 1, "another process is using this folder");
    expect(&other, "backup none.tar", 1, "no log of an Ogive broker");
    let piped = home.bare().args(["backup", "-"]).output().unwrap().stdout;
    server.kill();

    fs::write(other.path("half.tar"), &piped[..piped.len() / 2]).unwrap();
    expect(&other, "restore half.tar", 1, "cut short");
    assert_contains(&refusal(&mut other.plain()), "was interrupted");
    let mut restore = other.bare();
    assert!(
        restore
            .args(["restore", "-"])
            .stdin(fs::File::open(home.path("all.tar")).unwrap())
            .output()
            .unwrap()
            .status
            .success()
    );
    let server = Server::start(&mut other.plain());
    let client = server.broker().await;
    assert_eq!(consume(&client).await, ((0..MESSAGES).collect(), None));
    assert_eq!(client.number("offset", offset(request::GROUP_OFFSET, "orders", 0)).await, 9);
}

#[tokio::test]
async fn repair_names_its_cost_and_asks_first() {
    let home = Home::new();
    filled(&home).await.stop();
    expect(&home, "store repair", 0, "sound     yes");
    let dump = expect(&home, "store dump --json --topic orders --bodies", 0, "");
    let records: Vec<Value> = dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((records.len(), &records[3]["offset"], &records[3]["body"]), (MESSAGES, &3.into(), &body(3).into()));
    expect(&home, "store dump", 0, r#""topicName":"orders""#);

    let segment = numbered_file(&home, "commitlog", 0);
    let position = records[3]["position"].as_u64().unwrap();
    let mut damaged = fs::read(&segment).unwrap();
    damaged[position as usize + 500] ^= 1;
    fs::write(&segment, &damaged).unwrap();
    expect(&home, &format!("store dump --from {position}"), 0, &format!("position: {position}  kind: DAMAGED"));
    expect(&home, "store check", 1, &format!("the record at position {position} fails its checksum  a message"));
    assert_contains(&expect(&home, "store repair", 2, "add --yes"), "offset 3 of queue 0 of orders");
    assert_eq!(fs::read(&segment).unwrap(), damaged);

    expect(&home, "store repair --yes", 0, "repaired");
    let aside = fs::read_dir(home.path("ogive-data/damaged")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read(aside.join(segment.file_name().unwrap())).unwrap(), damaged);
    let server = Server::start(&mut home.plain());
    assert_eq!(consume(&server.broker().await).await, ((0..MESSAGES).filter(|number| *number != 3).collect(), None));
}

#[tokio::test]
async fn topic_whose_creation_is_lost_is_made_again() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    server.broker().await.ok(send("orders", 0, "", body(0))).await;
    server.stop();
    let segment = numbered_file(&home, "commitlog", 0);
    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(8).position(|window| window == b"\"orders\"").unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, bytes).unwrap();

    assert_contains(&refusal(&mut home.plain()), "is damaged at byte");
    expect(&home, "store repair --yes", 0, "the settings of topic orders, which is made again");
    assert_eq!(consume(&Server::start(&mut home.plain()).broker().await).await, (vec![0], None));
}

#[tokio::test]
async fn damage_to_each_kind_of_file_is_mended_or_reported_and_never_delivered() {
    let original = Home::new();
    filled(&original).await.stop();
    expect(&original, "backup all.tar", 0, "");
    let harms: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, at| bytes[at] ^= 4,
        |bytes, at| bytes.truncate(at),
        |bytes, at| bytes[at..].iter_mut().take(30_000).zip(1_u32..).for_each(|(byte, n)| *byte = (n * n / 7) as u8),
    ];
    let files =
        [("commitlog", Some(1)), ("commitlog", Some(2)), ("index", Some(0)), ("checkpoint.0", None), ("flushed", None)];
    for ((name, nth), harm) in files.into_iter().flat_map(|file| harms.map(|harm| (file, harm))) {
        let home = Home::new();
        expect(&home, &format!("restore {}", original.path("all.tar").display()), 0, "sound     yes");
        let path = nth.map_or(home.path("ogive-data").join(name), |nth| numbered_file(&home, name, nth));
        let mut bytes = fs::read(&path).unwrap();
        let file = path.file_name().unwrap().to_str().unwrap();
        let middle = bytes.len() / 2;
        harm(&mut bytes, middle);
        fs::write(&path, bytes).unwrap();
        expect(&home, "store check", 1, file);

        let (numbers, complaint) = match Server::launch(&mut home.plain()) {
            (server, None) => consume(&server.broker().await).await,
            (server, Some(_)) => (Vec::new(), Some(server.log())),
        };
        assert_eq!(numbers, (0..numbers.len()).collect::<Vec<_>>());
        if name != "commitlog" {
            assert_eq!((numbers.len(), complaint), (MESSAGES, None), "{file}");
            continue;
        }
        assert_contains(&complaint.unwrap(), &format!("{file} is damaged at byte"));
        expect(&home, "store repair --yes", 0, "repaired");
        let (numbers, complaint) = consume(&Server::start(&mut home.plain()).broker().await).await;
        assert!(complaint.is_none() && numbers.is_sorted() && (MESSAGES - 14..MESSAGES).contains(&numbers.len()));
    }
}

#[test]
fn import_names_a_folder_that_is_no_store() {
    let home = Home::new();
    fs::create_dir(home.path("store")).unwrap();
    expect(&home, "import --from store --data new", 1, "is not the store of an Apache RocketMQ broker");
    expect(&home, "import --from store --data new --peers n0", 2, "n0-HOST:PORT");
    assert!(!home.path("new").exists());
}

/// An Apache store with one message, at offset 0 of `orders`.
fn write_apache_store(home: &Home) {
    let host = "127.0.0.1:10911".parse().unwrap();
    let body = body(0);
    let mut log = Vec::new();
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let message = Message {
        topic: "orders",
        stamp: Stamp { stored_ms: now_ms, ..Stamp::default() },
        flag: 0,
        system_flag: 0,
        born_ms: now_ms,
        born_host: host,
        store_host: host,
        reconsume_times: 0,
        half_position: ogive_model::Position::ZERO,
        body: body.as_bytes(),
        properties: "",
    };
    message.encode(&mut log);
    for (name, bytes) in [
        ("config/topics.json", br#"{"topicConfigTable":{"orders":{}}}"#.to_vec()),
        ("consumequeue/orders/0/00000000000000000000", [0, 0, log.len() as u32, 0, 0].map(u32::to_be_bytes).concat()),
        ("commitlog/00000000000000000000", log),
    ] {
        let path = home.path("apache").join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, bytes)).unwrap();
    }
}

#[tokio::test]
async fn group_with_automatic_failover_starts_from_an_import_and_from_a_backup() {
    let source = Home::new();
    let (host, peers) = group_of_three();
    write_apache_store(&source);
    expect(&source, &format!("import --from apache --data ogive-data --peers {peers}"), 0, "messages      1");

    for round in [1, 2] {
        let homes = [(); 3].map(|()| Home::new());
        let start = |(home, node): (&Home, usize)| {
            if round == 1 {
                let mut copy = std::process::Command::new("cp");
                assert!(copy.arg("-R").arg(source.path("ogive-data")).arg(home.path("")).status().unwrap().success());
            } else {
                expect(
                    home,
                    &format!("restore {} --peers {peers}", source.path("2.tar").display()),
                    0,
                    "sound     yes",
                );
            }
            let mut command = home.broker();
            command.args(["--data", "ogive-data", "--listen", &host, "--set", SLOW_ELECTIONS]);
            Server::start(command.args(["--peers", &peers, "--node", &format!("n{node}")]))
        };
        let nodes: Vec<_> = homes.iter().zip(0..).map(start).collect();
        let client = nodes[0].broker().await;
        let is_stored = async || client.call(send("orders", 0, "", body(round))).await.header.code == reply::SUCCESS;
        eventually("the group has a leader", is_stored).await;
        for node in &nodes {
            // A send that failed as the leader changed may have been kept.
            let has_all = async || {
                let (mut numbers, _) = consume(&node.broker().await).await;
                numbers.dedup();
                numbers == (0..=round).collect::<Vec<_>>()
            };
            eventually("each node has the messages", has_all).await;
        }
        expect(&homes[2], &format!("backup {}", source.path(&format!("{}.tar", round + 1)).display()), 0, "");
    }
}
