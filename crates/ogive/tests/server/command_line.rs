//! The commands that talk to a running server. Most tests are a session at a shell, compared with its transcript.

use std::io::{BufRead, BufReader};

use ogive_client::{Client, Message};

use crate::harness::{Home, PATIENCE, Server, Shell, dead_address};

#[test]
fn send_and_tail() {
    let mut shell = Shell::new();
    std::fs::write(shell.home.path("binary"), b"\x1b[2J\xff\n").unwrap();
    shell.run(
        "topic create orders --queues 1
         send orders '2 apples' --tag paid --key order-17 --property region=eu
         send orders --file binary --json",
    );
    shell.pipe(b"\xef\xbb\xbfone\n\ntwo\r\nthree", "send orders --tag lines");
    shell.run(
        "tail orders --from start --count 5
         tail orders --from 1h --tag lines --count 2 --raw
         tail orders --from start --count 2 --json
         tail orders --from start --sql 'region IS NOT NULL' --count 1
         tail orders --from start --tag paid --no-follow
         tail orders --from end --no-follow
         tail absent --no-follow
         tail orders --sql 'region ='
         group list",
    );
    shell.check("send_and_tail");
}

#[test]
fn topics() {
    let mut shell = Shell::new();
    shell.run(
        "topic list
         topic create orders --queues 2
         topic create orders
         topic create orders --if-absent
         send orders x --order-by a
         topic list
         topic update orders --queues 3 --access read-only --attribute message.type=FIFO
         topic show orders
         send orders x
         topic update orders --queues 1
         topic update orders --write-queues 4
         topic list --json
         topic delete orders
         topic delete orders --yes
         topic show orders
         topic create orders --broker nobody
         cluster show",
    );
    shell.check("topics");
}

#[test]
fn groups() {
    let mut shell = Shell::new();
    shell.quietly("topic create orders --queues 1", b"");
    shell.quietly("send orders", b"0\n1\n2\n3\n4\n");
    shell.run(
        "tail orders --group billing --from start --count 2 --raw
         group show billing --json
         group reset billing orders --to start --dry-run
         group reset billing orders --to start
         group reset billing orders --to now --yes
         tail orders --group billing --count 1 --raw
         group reset billing orders --to 1h --yes
         tail orders --group billing --count 1 --raw
         group skip billing orders --yes
         group update billing --max-retries 3 --rate 500
         group pause billing
         group show billing
         group list
         group resume biling
         group delete billing --yes
         group list --json",
    );
    shell.check("groups");
}

#[test]
fn messages() {
    let mut shell = Shell::new();
    shell.quietly("topic create orders --queues 1", b"");
    let sent = shell.json("send orders '2 apples' --tag paid --key order-17 --property region=eu");
    let id = sent["id"].as_str().unwrap();
    let offset_id = sent["offset_id"].as_str().unwrap();
    assert_eq!(shell.json(&format!("message show {offset_id}"))["id"], id);
    shell.run(&format!(
        "message show {id}
         message find orders order-17
         message find orders order-17 --to yesterday
         message show nothing"
    ));
    shell.check("messages");
}

#[test]
fn timers() {
    let mut shell = Shell::new();
    let id =
        shell.json("send orders later --delay 1h --tag reminder --key order-17")["id"].as_str().unwrap().to_owned();
    shell.run(&format!(
        "send orders 'much later' --at 'tomorrow 23:59'
         timer list
         timer cancel orders {id} --yes
         timer cancel orders {id} --yes
         timer list orders --json"
    ));
    shell.check("timers");
}

#[test]
fn transactions() {
    let mut shell = Shell::at(Server::with(&["--set", "transactionTimeOut=3600000"]));
    shell.quietly("topic create orders --queues 1", b"");
    let settings = Client::builder(shell.server.name_server_address().to_string()).timeout(PATIENCE);
    let client = ogive_client::blocking::Client::with(settings.transaction_checker("shop", async |_| None)).unwrap();
    let prepare =
        |body| client.wait(client.inner().prepare(Message::new("orders", body))).unwrap().receipt().id.clone();
    let unwanted = prepare("unwanted");
    let wanted = prepare("wanted");
    drop(client);
    shell.run(&format!(
        "transaction list
         transaction rollback orders {unwanted} --yes
         transaction commit orders {unwanted} --yes
         transaction commit orders {wanted} --yes
         tail orders --from start --count 1 --raw
         transaction list"
    ));
    shell.check("transactions");
}

#[test]
fn filters() {
    let mut shell = Shell::new();
    let module = wat::parse_str(include_str!("../../../../examples/function-filter/filter.wat")).unwrap();
    std::fs::write(shell.home.path("urgent.wasm"), module).unwrap();
    shell.quietly("send orders --order-by a", b"dull\nurgent\n");
    shell.run(
        "filter set pager orders urgent.wasm
         filter list
         tail orders --group pager --from start --count 1 --raw
         filter remove pager orders --yes
         filter remove pager orders --yes
         filter set pager orders missing.wasm",
    );
    shell.check("filters");
}

#[test]
fn mistakes() {
    let mut shell = Shell::new();
    shell.run(
        "send orders x --delay 10
         send orders x --at 03/04/2027
         send orders x --at 2020-01-01
         send orders x --delay '30 days'
         send 'two words' x
         tail orders --from soon
         tail orders -n 5
         topic delete TBW102 --yes
         timer cancel orders ABC --yes
         cluster nodes",
    );
    let (_held, dead) = dead_address();
    shell.run(&format!("-n {dead} topic list"));
    shell.run(&format!("topic list -n {}", shell.server.broker_address()));
    shell.pipe(b"\xff\xfex\0\n\0", "send orders");
    shell.pipe(b"x\n", "send 'two words'");
    shell.check("mistakes");
}

#[test]
fn a_tail_waits_for_its_topic_and_ends_quietly_when_its_reader_does() {
    let shell = Shell::new();
    let mut tail = shell.start("tail orders --raw");
    let mut output = BufReader::new(tail.stdout.take().unwrap());
    let mut notes = BufReader::new(tail.stderr.take().unwrap()).lines();
    assert_eq!(notes.next().unwrap().unwrap(), "ogive: topic orders does not exist yet; waiting for it");
    shell.quietly("send orders --file -", b"\xff\x1b");
    let mut line = Vec::new();
    output.read_until(b'\n', &mut line).unwrap();
    assert_eq!(line, b"\xff\x1b\n");
    drop(output);
    shell.quietly("send orders unheard", b"");
    assert!(tail.wait().unwrap().success() && notes.next().is_none());
}

#[test]
fn a_tail_that_does_not_follow_prints_every_queue_and_commits_it() {
    let shell = Shell::new();
    let lines: Vec<_> = (0..3000).map(|number| format!("{number:04}\n")).collect();
    shell.quietly("send orders", lines.concat().as_bytes());
    let tail = || shell.quietly("tail orders --group billing --from start --no-follow --raw", b"");
    let mut printed: Vec<_> = str::from_utf8(&tail()).unwrap().split_inclusive('\n').map(String::from).collect();
    printed.sort();
    assert_eq!(printed, lines);
    assert_eq!(tail(), b"");
}

#[test]
fn a_tail_that_does_not_follow_does_not_wait_behind_a_message_that_its_filter_passes_over() {
    let shell = Shell::new();
    shell.quietly("topic create orders --queues 1", b"");
    shell.quietly("send orders first --tag unpaid", b"");
    let began = std::time::Instant::now();
    assert_eq!(shell.quietly("tail orders --no-follow --tag paid --raw", b""), b"");
    assert!(began.elapsed().as_secs() < 15, "it has waited for the end of a long poll");
}

#[test]
fn completions_know_every_command() {
    let help = String::from_utf8(Home::new().bare().arg("--help").output().unwrap().stdout).unwrap();
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.len() > 10, "{commands:?}");
    for shell in ["bash", "zsh", "fish"] {
        let script =
            String::from_utf8(Home::new().bare().args(["completions", shell]).output().unwrap().stdout).unwrap();
        assert!(commands.iter().chain(&["rollback", "dry-run"]).all(|word| script.contains(word)), "{shell}");
    }
}
