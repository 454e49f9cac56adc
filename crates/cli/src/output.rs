//! What commands print: tables for people or JSON for programs, and never a raw control character.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, presets};
use serde_json::Value;

pub use crate::consent::Consent;
use crate::failure::ClosedPipe;
pub use crate::progress::{each, progress};
use crate::when;

/// Whether a terminal would act on it, or reorder the text around it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with escapes for control characters and for bytes that are not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_unsafe(character) { text.extend(character.escape_default()) } else { text.push(character) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// One line of JSON. JSON itself asks only for the first 32 control characters to be escaped.
pub fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if is_unsafe(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        result => result.context("cannot write the output"),
    }
}

/// A value, as people and as programs want it.
pub struct Cell {
    text: String,
    json: Value,
}

impl Cell {
    pub fn new(text: impl AsRef<[u8]>, json: impl Into<Value>) -> Self {
        Self { text: printable(text.as_ref()), json: json.into() }
    }

    pub fn size(bytes: u64) -> Self {
        Self::new(indicatif::HumanBytes(bytes).to_string(), bytes)
    }

    /// A part of a whole, from 0 to 1.
    pub fn percent(ratio: f64) -> Self {
        Self::new(format!("{:.0}%", ratio * 100.0), ratio)
    }

    pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> Self {
        let items: Vec<_> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
        Self::new(items.join(", "), items)
    }

    pub fn pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let mut pairs: Vec<_> =
            pairs.into_iter().map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned())).collect();
        pairs.sort();
        let lines: Vec<_> = pairs.iter().map(|(name, value)| printable(format!("{name}={value}").as_bytes())).collect();
        Self { text: lines.join("\n"), json: pairs.into_iter().collect() }
    }
}

macro_rules! cells {
    ($($kind:ty: |$value:ident| $text:expr, $json:expr;)*) => {$(
        impl From<$kind> for Cell {
            fn from($value: $kind) -> Self {
                Self::new($text, $json)
            }
        }
    )*};
}
cells! {
    &str: |text| text, text;
    &String: |text| text, text.as_str();
    bool: |flag| if flag { "yes" } else { "no" }, flag;
    i32: |number| number.to_string(), number;
    i64: |number| number.to_string(), number;
    u32: |number| number.to_string(), number;
    u64: |number| number.to_string(), number;
    usize: |number| number.to_string(), number;
    SystemTime: |time| when::local(time), when::utc(time);
    Duration: |duration| when::roughly(duration), duration.as_secs_f64();
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        match value {
            Some(value) => value.into(),
            None => Self::new("", Value::Null),
        }
    }
}

/// Named values. A name is a JSON key, and in capitals a heading.
pub type Row = Vec<(&'static str, Cell)>;

#[doc(hidden)]
#[macro_export]
macro_rules! row {
    ($($name:ident: $value:expr),* $(,)?) => { vec![$((stringify!($name), $crate::output::Cell::from($value))),*] };
}
pub(crate) use row;

pub fn object(row: Row) -> Value {
    row.into_iter().map(|(name, cell)| (name, cell.json)).collect()
}

fn shown(cell: &Cell) -> &str {
    if cell.text.is_empty() { "-" } else { &cell.text }
}

fn render(mut table: comfy_table::Table) -> String {
    table.load_style(presets::NOTHING);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

/// A table with the first row's names as its headings, and numbers to the right.
fn columns(rows: &[Row]) -> String {
    let mut table = comfy_table::Table::new();
    if let Some(first) = rows.first() {
        table.set_header(first.iter().map(|(name, _)| name.replace('_', " ").to_uppercase()));
    }
    for row in rows {
        table.add_row(row.iter().map(|(_, cell)| shown(cell)));
    }

    for (index, column) in table.column_iter_mut().enumerate() {
        let has_number = rows.iter().filter_map(|row| row.get(index)).any(|(_, cell)| cell.json.is_number());
        if has_number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    render(table)
}

fn array(rows: Vec<Row>) -> Value {
    rows.into_iter().map(object).collect()
}

fn write_json(value: &Value) -> Result<()> {
    write(json_line(value).as_bytes())
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// A table, or a JSON array. People are told `if_empty` rather than shown nothing.
    pub fn list(self, rows: Vec<Row>, if_empty: &str) -> Result<()> {
        if self.json {
            write_json(&array(rows))
        } else if rows.is_empty() {
            crate::failure::note(if_empty);
            Ok(())
        } else {
            write(columns(&rows).as_bytes())
        }
    }

    /// One thing's values, and tables of its parts, or one JSON object with all of them.
    pub fn show(self, mut values: Row, tables: Vec<(&'static str, Vec<Row>)>) -> Result<()> {
        if self.json {
            for (name, rows) in tables {
                values.push((name, Cell::new("", array(rows))));
            }
            return write_json(&object(values));
        }

        let mut head = comfy_table::Table::new();
        head.add_rows(values.iter().map(|(name, cell)| [name.replace('_', " "), shown(cell).into()]));
        let mut parts = vec![render(head)];
        for (_, rows) in &tables {
            if !rows.is_empty() {
                parts.push(columns(rows));
            }
        }
        write(parts.join("\n").as_bytes())
    }

    /// One of a stream of things, on a line of its own.
    pub fn line(self, values: Row) -> Result<()> {
        if self.json {
            return write_json(&object(values));
        }
        let shown = values.iter().filter(|(_, cell)| !cell.text.is_empty());
        let shown: Vec<_> = shown.map(|(name, cell)| format!("{name}: {}", cell.text.replace('\n', ", "))).collect();
        write((shown.join("  ") + "\n").as_bytes())
    }

    /// Says what was changed.
    pub fn done(self, sentence: String, values: Row) -> Result<()> {
        if self.json {
            return write_json(&object(values));
        }
        let line = printable(sentence.as_bytes()) + "\n";
        write(line.as_bytes())
    }

    /// Shows on standard error what a question is about.
    pub fn preview(rows: &[Row]) {
        // If standard error is closed, the question that follows fails.
        _ = io::stderr().write_all(columns(rows).as_bytes());
    }
}

/// A count with its noun, as in `1 queue` or `2 queues`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_is_left() {
        assert_eq!(printable(b"a\x1b[2J\n\xff\xc2\x9b \xe2\x80\xae\xc3\xa9"), r"a\u{1b}[2J\n\xff\u{9b} \u{202e}é");
        assert_eq!(json_line(&"\x1b\x7f\u{9b}é".into()), "\"\\u001b\\u007f\\u009bé\"\n");
    }
}
