//! What parsers cost at ten times a size, and past their limits. Memory is asserted. Time depends on the machine, so it
//! is only printed: see it with `--nocapture`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ogive_filter::Selector;
use ogive_model::message::compression::{Compression, inflate};
use ogive_model::message::{BatchEntry, property};
use ogive_protocol::frame::{self, Command, Format, Header};
use ogive_protocol::{body, json};
use ogive_server::{Accounts, Assignment, Config, Role, SimulatedHost};

type Parse = fn(&[u8]) -> anyhow::Result<()>;
/// An input of so many times the usual size.
type Make = fn(usize) -> Vec<u8>;

const MIB: usize = 1 << 20;

struct Cost {
    refusal: Option<String>,
    /// The most memory that Rust held at once.
    bytes: usize,
    time: Duration,
}

fn measure(parse: impl Fn() -> anyhow::Result<()>) -> Cost {
    let mut result = Ok(());
    let began = Instant::now();
    let memory = allocation_counter::measure(|| result = parse());
    let refusal = result.err().map(|error| format!("{error:#}"));
    Cost { refusal, bytes: memory.bytes_max as usize, time: began.elapsed() }
}

/// `count` copies of `item`, each with its number for `#`, in place of the `@` in `around`.
fn list(around: &str, item: &str, count: usize) -> Vec<u8> {
    let items = (0..count).map(|nth| item.replace('#', &format!("{nth:06}")));
    around.replace('@', &String::from_iter(items)).into()
}

fn frame_with(format: Format, fields: usize, value_bytes: usize) -> Vec<u8> {
    let mut command = Command::new(10);
    command.header.format = format;
    for _ in 0..fields {
        command.header.fields.push("a", "\x01".repeat(value_bytes));
    }
    let mut bytes = Vec::new();
    command.encode_request(0, &mut bytes);
    bytes
}

fn entries(count: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    BatchEntry { flag: 0, body: b"body", properties: "a\x01b" }.encode(&mut bytes);
    bytes.repeat(count)
}

fn frame(input: &[u8]) -> anyhow::Result<()> {
    frame::size(input)?;
    Ok(Header::default().decode(input).map(drop)?)
}

fn batch(mut input: &[u8]) -> anyhow::Result<()> {
    while !input.is_empty() {
        BatchEntry::decode(&mut input)?;
    }
    Ok(())
}

fn properties(input: &[u8]) -> anyhow::Result<()> {
    property::with(str::from_utf8(input)?, &[("a", "b")]);
    Ok(())
}

fn json(input: &[u8]) -> anyhow::Result<()> {
    Ok(json::from_slice::<body::TopicStatus>(input).map(drop)?)
}

fn sql(input: &[u8]) -> anyhow::Result<()> {
    Ok(Selector::sql(str::from_utf8(input)?).map(drop)?)
}

fn tags(input: &[u8]) -> anyhow::Result<()> {
    Ok(Selector::tags(str::from_utf8(input)?).map(drop)?)
}

fn pairs(input: &[u8]) -> anyhow::Result<()> {
    Assignment::parse_pairs(str::from_utf8(input)?).map(drop)
}

fn as_file<T>(input: &[u8], read: fn(&std::path::Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("file"), input)?;
    read(&folder.path().join("file"))
}

fn configuration(input: &[u8]) -> anyhow::Result<()> {
    let assignments = as_file(input, Assignment::read_file)?;
    Config::new(Role::Both, Arc::new(SimulatedHost::default()), None, assignments).map(drop)
}

fn accounts(input: &[u8]) -> anyhow::Result<()> {
    as_file(input, |file| Accounts::read(file, "DefaultCluster")).map(drop)
}

#[test]
fn memory_grows_no_faster_than_the_input() {
    let cases: [(&str, Parse, Make); _] = [
        ("JSON header", frame, |times| frame_with(Format::Json, 25 * times, 500)),
        ("binary header", frame, |times| frame_with(Format::Binary, 25 * times, 500)),
        ("batch", batch, |times| entries(10_000 * times)),
        ("properties", properties, |times| list("@", "#\x01value\x02", 250 * times)),
        ("JSON body", json, |times| list(r#"{"offsetTable":{@{}:{}}}"#, "{\"topic\":\"#\"}:{},", 1000 * times)),
        ("SQL92 chain", sql, |times| list("@TRUE", "a = '#' OR ", 400 * times)),
        ("SQL92 list", sql, |times| list("a IN (@'')", "'#',", 700 * times)),
        ("tags", tags, |times| list("@", "#||", 800 * times)),
        ("configuration", configuration, |times| list("@", "; 配置\nbrokerName=b#\n", 500 * times)),
        ("--set", pairs, |times| list("a=@", "=", 1000 * times)),
        ("accounts", accounts, |times| list("accounts:\n@", "- {accessKey: u#, secretKey: secret-#}\n", 200 * times)),
    ];
    for (name, parse, make) in cases {
        let inputs = [1, 10].map(make);
        let [small, large] = inputs.each_ref().map(|input| measure(|| parse(input)));
        for (input, Cost { refusal, bytes, time }) in inputs.iter().zip([&small, &large]) {
            println!("{name}: {} bytes take {bytes} and {time:?}", input.len());
            assert_eq!(*refusal, None, "{name}");
        }
        // Buffers grow by doubling.
        assert!(large.bytes <= 20 * small.bytes, "{name}");
    }
}

#[test]
fn past_a_limit_the_refusal_names_it_and_takes_little_memory() {
    let cases: [(Parse, Vec<u8>, &str); _] = [
        (frame, vec![0x7F; 8], "16777216"),
        (frame, frame_with(Format::Binary, 1, 15 * MIB), "exceeds 1048576"),
        (frame, frame_with(Format::Binary, 140_000, 0), "more than 256 fields"),
        (frame, frame_with(Format::Json, 140_000, 0), "more than 256 fields"),
        (json, vec![b'['; MIB], "nests deeper than 128"),
        (json, vec![b'{'; MIB], "nests deeper than 128"),
        (sql, vec![b'('; 65_536], "limit of 100 levels"),
        (sql, list("a@", "=a", 30_000), "limit of 100 levels"),
        (sql, vec![b'('; 15 * MIB], "limit of 65536"),
        (tags, vec![b'a'; 15 * MIB], "limit of 65536"),
        (configuration, vec![b'a'; 15 * MIB], "is over 1 MiB"),
        (accounts, vec![b'a'; 15 * MIB], "is over 1 MiB"),
    ];
    for (parse, input, cause) in cases {
        let Cost { refusal, bytes, time } = measure(|| parse(&input));
        println!("{} bytes take {bytes} and {time:?}: {refusal:?}", input.len());
        assert!(refusal.is_some_and(|refusal| refusal.contains(cause)) && bytes < 16 * MIB, "{cause}");
    }
}

#[test]
fn a_bomb_is_inflated_only_up_to_the_limit() {
    for kind in [Compression::Zlib, Compression::Lz4, Compression::Zstd] {
        let (bomb, flag) = kind.deflate(&vec![0; 16 * MIB]).unwrap();
        let Cost { refusal, bytes, time } = measure(|| Ok(inflate(&bomb, flag, MIB).map(drop)?));
        println!("{} bytes of {kind:?} take {bytes} and {time:?}", bomb.len());
        assert_eq!(refusal.unwrap(), "the body inflates to more than 1048576 bytes");
        // LZ4 has two blocks of 4 MiB beside it.
        assert!(bytes < 12 * MIB, "{kind:?}");
    }
}
