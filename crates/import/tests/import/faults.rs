//! Crashed and damaged stores, interrupted imports, and folders that are not fit.

use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use ogive_broker::{ReplicationMode, Shard, ShardOptions};
use ogive_node::{Node, OsThreads, Settings, SystemClock};
use ogive_store::{OsDisk, UNFINISHED};

use crate::apache::{Apache, LOG_FILE_BYTES, assert_names, contents, numbered};

fn filled(count: u64) -> (Apache, Vec<u64>) {
    let mut apache = Apache::with_topics(&["orders"]);
    let positions = apache.send_numbered("orders", 0, count);
    (apache, positions)
}

/// Why no shard opens on the imported folder.
fn refusal_to_start(apache: &Apache) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let threads = OsThreads::new(runtime.handle().clone());
    let node = Node::new(Settings::default(), Arc::new(SystemClock::default()), Arc::new(threads));
    let options =
        ShardOptions { name: "broker-a".into(), mode: ReplicationMode::Master, store: apache.import.to.clone() };
    Shard::open(node, Arc::new(OsDisk), options).err().unwrap().text
}

#[test]
fn after_a_crash_the_log_counts_and_not_the_queues() {
    for dledger in [false, true] {
        let mut apache = Apache::with_topics(&["orders"]);
        apache.dledger = dledger;
        for (number, body) in numbered(0..80).iter().enumerate() {
            apache.listing = number < 10;
            apache.send("orders", 0, body);
        }
        apache.send("orders", 1, "in a queue with no file");
        apache.listing = true;
        let torn = apache.send("orders", 2, "torn");
        apache.overwrite_log(torn + 60, &[0; 80]);
        apache.write("abort", "");

        assert_names(&apache.run().omissions, &["offsets 0 to 0 of queue 2 of orders, which the crash kept"]);
        let imported = apache.imported();
        assert_eq!(imported.bodies("orders", 0), numbered(0..80));
        assert_eq!((imported.bounds("orders", 1), imported.bounds("orders", 2)), (0..1, 0..0));
    }
}

#[test]
fn damaged_message_stops_the_import_until_it_is_given_up() {
    let (mut apache, positions) = filled(100);
    apache.overwrite_log(positions[70] + 100, b"?");
    let at = positions[70] % LOG_FILE_BYTES;
    let base = positions[70] - at;
    let place = format!("{base:020} is damaged at byte {at}: the body fails its checksum");
    assert_names(&[apache.refusal()], &["offset 70 of queue 0 of orders", &place, "--skip-damaged"]);

    apache.import.skip_damaged = true;
    let report = apache.run();
    assert_eq!(report.messages, 99);
    assert_names(&report.omissions, &["offsets 70 to 70 of queue 0 of orders", &place]);
    assert_eq!(
        apache.imported().bodies("orders", 0),
        [numbered(0..70), vec!["lost".into()], numbered(71..100)].concat()
    );
}

#[test]
fn file_that_is_missing_or_cut_short_is_noticed() {
    for (file, size, cause) in [
        ("commitlog/00000000000000004096", None, "no file of the commit log has position 4096"),
        ("commitlog/00000000000000004096", Some(2000), "cut short"),
        ("commitlog/00000000000000012288", Some(100), "cut short"),
        ("consumequeue/orders/0/00000000000000001000", None, "has no entry"),
        ("consumequeue/orders/0/00000000000000002000", Some(100), "cut short, at 100 bytes"),
        ("config/topics.json", Some(30), "topics.json: the JSON body is wrong"),
        ("config/topics.json", None, "is not the store of an Apache RocketMQ broker"),
    ] {
        let (apache, _) = filled(120);
        match size {
            Some(size) => File::options().write(true).open(apache.path(file)).unwrap().set_len(size).unwrap(),
            None => fs::remove_file(apache.path(file)).unwrap(),
        }
        assert_names(&[apache.refusal()], &[cause]);
    }
}

#[test]
fn zeros_within_a_queue_are_not_its_end() {
    let (apache, _) = filled(45);
    let path = apache.path(&format!("consumequeue/orders/0/{:020}", 0));
    let mut entries = fs::read(&path).unwrap();
    entries[20 * 20..30 * 20].fill(0);
    fs::write(path, entries).unwrap();
    assert_names(&[apache.refusal()], &["offset 20 of queue 0 of orders cannot be read"]);
}

#[test]
fn store_or_folder_that_is_not_fit_is_refused() {
    let (mut apache, _) = filled(1);
    apache.run();
    assert_names(&[apache.refusal()], &["is not empty"]);
    apache.import.to.folder = apache.path("within/data");
    assert_names(&[apache.refusal()], &["is within Apache's store"]);
    fs::remove_dir_all(apache.path("consumequeue")).unwrap();
    assert_names(&[apache.refusal()], &["no consumequeue folder"]);
    apache.write("abort", "");
    assert_names(&[apache.refusal()], &["no consumequeue folder"]);
    fs::create_dir(apache.path("consumequeue")).unwrap();
    assert_names(&[apache.refusal()], &["or an empty one"]);
    apache.write("consumequeue/CURRENT", "");
    assert_names(&[apache.refusal()], &["consumequeue is a RocksDB database"]);
}

#[test]
fn interrupted_import_goes_on_and_no_broker_starts_before_its_end() {
    let (mut apache, _) = filled(400);
    for body in numbered(0..3) {
        apache.delay(&body, 9000);
    }
    apache.half("open");
    let mut firsts = Vec::new();
    for stop in [1, 150, 300, 400] {
        let mut first = None;
        let interrupt = |progress: ogive_import::Progress| {
            first.get_or_insert(progress.done);
            if progress.done == stop {
                resume_unwind(Box::new(()));
            }
        };
        assert!(catch_unwind(AssertUnwindSafe(|| apache.import.run(interrupt))).is_err());
        firsts.extend(first);
    }
    assert_eq!(firsts, [1, 1, 150, 300]);
    assert_names(&[refusal_to_start(&apache)], &["was interrupted"]);

    let marker = apache.import.to.folder.join(UNFINISHED);
    let claim = fs::read(&marker).unwrap();
    let report = apache.run();
    assert_eq!((report.messages, report.timers, report.transactions), (400, 3, 1));
    // As if it had been stopped at its very end.
    fs::write(&marker, &claim).unwrap();
    assert_eq!(apache.run(), report);
    assert_eq!(apache.imported().bodies("orders", 0), numbered(0..400));

    fs::write(&marker, &claim).unwrap();
    apache.send("orders", 0, "since");
    assert_names(&[apache.refusal()], &["the store has changed since"]);
}

#[test]
fn no_garbage_makes_it_panic_or_hang() {
    let (mut apache, _) = filled(60);
    apache.delay("delayed", 9000);
    apache.half("open");
    apache.write("config/consumerOffset.json", r#"{"offsetTable":{"orders@billing":{0:9}}}"#);
    apache.import.skip_damaged = true;
    let sound = contents(&apache.path(""));
    let mut imported = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (path, original) = random.choice(&sound).unwrap();
        let mut bytes = original.clone();
        let at = random.usize(..bytes.len());
        match seed % 3 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << random.u8(..8),
            _ => random.fill(&mut bytes[at..]),
        }
        fs::write(path, bytes).unwrap();
        if seed == 30 {
            apache.write("abort", "");
        }
        if apache.import.run(|_| {}).is_ok_and(|report| report.messages > 0 && report.offsets > 0) {
            let bodies = apache.imported().bodies("orders", 0);
            assert!(bodies.iter().all(|body| body == "lost" || numbered(0..60).contains(body)), "seed {seed}");
            imported += 1;
        }
        fs::write(path, original).unwrap();
        _ = fs::remove_dir_all(&apache.import.to.folder);
    }
    assert!(imported > 30, "{imported}");
}
