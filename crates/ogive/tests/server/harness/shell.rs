//! Commands typed at a shell beside a running server, and their transcript.

use std::fmt::Write as _;
use std::io::Write;
use std::process::{Child, Output, Stdio};

use serde_json::Value;

use super::{Home, Server};

/// What differs from run to run, and what stands for it: as wide as it is, where it stands in a table.
const VARYING: [(&str, &str); 9] = [
    (r"[0-9A-F]{32}", "[id............................]"),
    (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}", "[time.................]"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[time]"),
    (r"127\.0\.0\.1:\d{4,5}", "[address......]"),
    (r"  (\d+m)?\d+s\b", "  [age]"),
    (r#""behind":[\d.]+"#, r#""behind":[age]"#),
    (r" \(os error \d+\)", ""),
    (r"Ogive [\d.]+ .*", "Ogive [figures]"),
    (r"VERSION .*", "VERSION [figures]"),
];

pub struct Shell {
    pub server: Server,
    /// The folder in which commands run.
    pub home: Home,
    transcript: String,
}

impl Shell {
    pub fn new() -> Self {
        Self::at(Server::plain())
    }

    /// `server` is, or has, the name server.
    pub fn at(server: Server) -> Self {
        Self { server, home: Home::new(), transcript: String::new() }
    }

    /// Words are separated by spaces, except between single quotes.
    pub fn start(&self, line: &str) -> Child {
        let words = line.split('\'').enumerate().flat_map(|(index, part)| match index % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        });
        let mut command = self.home.bare();
        command.env("NAMESRV_ADDR", self.server.name_server_address().to_string()).env("TZ", "UTC0").args(words);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn output(&self, line: &str, input: &[u8]) -> Output {
        let mut child = self.start(line);
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    /// Runs a command that must succeed, off the record.
    pub fn quietly(&self, line: &str, input: &[u8]) -> Vec<u8> {
        let output = self.output(line, input);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_slice(&self.quietly(&format!("{line} --json"), b"")).unwrap()
    }

    pub fn pipe(&mut self, input: &[u8], line: &str) {
        let Output { status, stdout, stderr } = self.output(line, input);
        writeln!(self.transcript, "$ ogive {line}").unwrap();
        String::from_utf8(stderr).unwrap().lines().for_each(|line| writeln!(self.transcript, "! {line}").unwrap());
        self.transcript += str::from_utf8(&stdout).unwrap();
        self.transcript += &if status.success() { "\n".into() } else { format!("({status})\n\n") };
    }

    /// Runs each line.
    pub fn run(&mut self, lines: &str) {
        lines.lines().for_each(|line| self.pipe(b"", line.trim()));
    }

    /// Compares the transcript with `snapshots/NAME.snap`, which `INSTA_UPDATE=always` rewrites.
    pub fn check(&self, name: &str) {
        let mut settings = insta::Settings::new();
        settings.set_filters(VARYING);
        settings.set_omit_expression(true);
        settings.set_prepend_module_to_snapshot(false);
        settings.set_snapshot_path("../snapshots");
        settings.bind(|| insta::assert_snapshot!(name, self.transcript));
    }
}
