//! Send requests as the Java client writes them, copied from a template, and the check that a message is one of them.
//!
//! Messages are numbered from 0. The number is the end of the unique key and both ends of the body, so a message that
//! comes back says which one it is, and everything else about it is known.

use anyhow::{Result, ensure};
use ogive_model::message::{BatchEntry, Message, property, system_flag};
use ogive_protocol::VERSION;
use ogive_protocol::code::request;
use ogive_protocol::frame::{MAX_FRAME_BYTES, MAX_HEADER_BYTES};

use crate::clock::Schedule;
use crate::topic::{GROUP, Names};

const TAG: &str = "TagA";
/// Stands for a value in the header's text.
const HOLE: char = '\0';
/// The hex digits that end a unique key.
const NUMBER_DIGITS: usize = 8;
/// The bytes of a message's number, at each end of its body.
const NUMBER_BYTES: usize = 4;
/// Where a batch entry's body starts.
const ENTRY_BODY: usize = 20;

/// What a request sends.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Plain,
    Batch(u32),
    /// A half message, which is committed once it is stored.
    Transaction,
    Timer(Schedule),
}

pub struct Template {
    pub kind: Kind,
    queues: u32,
    /// The JSON header around its five holes: queue, birth time, key, due time and opaque.
    header: Vec<String>,
    key_prefix: String,
    body: Vec<u8>,
    /// One message of a batch. Its unique key comes last.
    entry: Vec<u8>,
}

impl Template {
    pub fn new(names: &Names, kind: Kind, size: u32) -> Result<Self> {
        let key_prefix = format!("{:024X}", names.run);
        let header = header_with_holes(names, kind, &key_prefix)?.split(HOLE).map(String::from).collect();
        let body = noise(names.run, size);

        let mut entry = Vec::new();
        let properties = format!("WAIT\x01true\x02TAGS\x01{TAG}\x02UNIQ_KEY\x01{key_prefix}{:NUMBER_DIGITS$}\x02", 0);
        BatchEntry { flag: 0, body: &body, properties: &properties }.encode(&mut entry);

        let template = Self { kind, queues: names.queues, header, key_prefix, body, entry };
        let bytes = template.entry.len() as u64 * u64::from(template.batch());
        ensure!(bytes <= (MAX_FRAME_BYTES - MAX_HEADER_BYTES) as u64, "a batch of {bytes} bytes does not fit a frame");
        Ok(template)
    }

    /// The messages in a full request.
    pub fn batch(&self) -> u32 {
        if let Kind::Batch(messages) = self.kind { messages } else { 1 }
    }

    /// Requests go to the queues in turn.
    pub fn queue(&self, number: u32) -> u32 {
        number / self.batch() % self.queues
    }

    pub fn key(&self, number: u32) -> String {
        format!("{}{number:0NUMBER_DIGITS$X}", self.key_prefix)
    }

    /// Appends the request for `messages` messages from number `first`, which is also its opaque.
    pub fn append(&self, first: u32, messages: u32, born_ms: u64, out: &mut Vec<u8>) {
        let start = out.len();
        // The lengths of the frame and of the header are filled in once they are known.
        out.extend_from_slice(&[0; 8]);
        self.append_header(first, born_ms, out);
        let header_length = out.len() - start - 8;
        overwrite(out, start + 4, (header_length as u32).to_be_bytes());

        for number in first..first + messages {
            if self.is_batch() { self.append_entry(number, out) } else { self.append_body(number, out) }
        }
        let frame_length = out.len() - start - 4;
        overwrite(out, start, (frame_length as u32).to_be_bytes());
    }

    fn is_batch(&self) -> bool {
        matches!(self.kind, Kind::Batch(_))
    }

    fn append_header(&self, first: u32, born_ms: u64, out: &mut Vec<u8>) {
        let [mut queue, mut born, mut due, mut opaque] = [itoa::Buffer::new(); 4];
        // A batch has a key of its own, which no message shares.
        let key = hex(if self.is_batch() { !first } else { first });
        let due_ms = match self.kind {
            Kind::Timer(timers) => due.format(timers.due_us(first) / 1000),
            _ => "",
        };
        let values = [
            queue.format(self.queue(first)).as_bytes(),
            born.format(born_ms).as_bytes(),
            &key,
            due_ms.as_bytes(),
            opaque.format(first).as_bytes(),
            // No hole follows the last piece of the text.
            b"",
        ];
        for (text, value) in self.header.iter().zip(values) {
            out.extend_from_slice(text.as_bytes());
            out.extend_from_slice(value);
        }
    }

    fn append_body(&self, number: u32, out: &mut Vec<u8>) {
        let body_start = out.len();
        out.extend_from_slice(&self.body);
        self.number_body(number, body_start, out);
    }

    fn append_entry(&self, number: u32, out: &mut Vec<u8>) {
        let body_start = out.len() + ENTRY_BODY;
        out.extend_from_slice(&self.entry);
        self.number_body(number, body_start, out);
        // Only a separator follows the key.
        let digits_start = out.len() - 1 - NUMBER_DIGITS;
        overwrite(out, digits_start, hex(number));
    }

    fn number_body(&self, number: u32, body_start: usize, out: &mut [u8]) {
        overwrite(out, body_start, number.to_be_bytes());
        overwrite(out, body_start + self.body.len() - NUMBER_BYTES, number.to_be_bytes());
    }

    /// The number of a message whose body, key and tag are exactly as they were sent.
    pub fn identify(&self, message: &Message<'_>) -> Option<u32> {
        let (head, rest) = message.body.split_first_chunk::<NUMBER_BYTES>()?;
        let (middle, tail) = rest.split_last_chunk()?;
        let number = u32::from_be_bytes(*head);

        let mut has_key = false;
        let mut has_tag = false;
        for (name, value) in property::iter(message.properties) {
            match name {
                property::UNIQUE_ID => has_key = value.strip_prefix(&self.key_prefix)?.as_bytes() == hex(number),
                property::TAG => has_tag = value == TAG,
                _ => {}
            }
        }

        #[expect(clippy::indexing_slicing, reason = "--size leaves room for both numbers")]
        let sent_middle = &self.body[NUMBER_BYTES..self.body.len() - NUMBER_BYTES];
        let is_intact = has_key && has_tag && head == tail && middle == sent_middle;
        if is_intact { Some(number) } else { None }
    }
}

fn header_with_holes(names: &Names, kind: Kind, key_prefix: &str) -> Result<String> {
    let is_batch = matches!(kind, Kind::Batch(_));
    let code = if is_batch { request::SEND_BATCH } else { request::SEND_V2 };
    let flag = if matches!(kind, Kind::Transaction) { system_flag::HALF } else { 0 };
    let tag = format!(r"TAGS\u0001{TAG}\u0002");
    // Every kind has the hole for a due time, which only a timer fills.
    let properties = match kind {
        Kind::Plain => format!("{tag}{HOLE}"),
        Kind::Batch(_) => HOLE.into(),
        Kind::Transaction => format!(r"{tag}TRAN_MSG\u0001true\u0002PGROUP\u0001{GROUP}\u0002{HOLE}"),
        Kind::Timer(_) => format!(r"{tag}TIMER_DELIVER_MS\u0001{HOLE}\u0002"),
    };

    let topic = &names.topic;
    let broker = serde_json::to_string(&names.broker)?;
    let pieces = [
        format!(r#"{{"code":{code},"extFields":{{"a":"{GROUP}","b":"{topic}","c":"TBW102","d":"4","e":"{HOLE}","#),
        format!(r#""f":"{flag}","g":"{HOLE}","h":"0","#),
        format!(r#""i":"UNIQ_KEY\u0001{key_prefix}{HOLE}\u0002WAIT\u0001true\u0002{properties}","#),
        format!(r#""j":"0","k":"false","m":"{is_batch}","n":{broker}}},"flag":0,"language":"JAVA","opaque":{HOLE},"#),
        format!(r#""serializeTypeCurrentRPC":"JSON","version":{VERSION}}}"#),
    ];
    Ok(pieces.concat())
}

#[expect(clippy::indexing_slicing, reason = "it overwrites only what has just been appended")]
fn overwrite<const N: usize>(out: &mut [u8], at: usize, bytes: [u8; N]) {
    out[at..at + N].copy_from_slice(&bytes);
}

fn hex(number: u32) -> [u8; NUMBER_DIGITS] {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'A' - 10 };
    std::array::from_fn(|place| digit((number >> (28 - 4 * place)) as u8 & 0xF))
}

/// Bytes without a pattern, so that a shifted or zeroed stretch of a body is noticed.
fn noise(mut state: u64, size: u32) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size as usize);
    for _ in 0..size {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        bytes.push((state >> 56) as u8);
    }
    bytes
}

#[cfg(test)]
pub mod tests {
    use ogive_model::message::Stamp;
    use ogive_model::{Offset, Position};
    use ogive_protocol::frame::{self, Header};

    use super::*;

    pub fn template(kind: Kind) -> Template {
        Template::new(&Names { run: 7, topic: "T".into(), broker: "b\"1".into(), queues: 16 }, kind, 100).unwrap()
    }

    /// The header and body of a request that was appended after other bytes.
    pub fn request(template: &Template, first: u32, messages: u32) -> (Header, Vec<u8>) {
        let mut out = vec![0xFF; 3];
        let mut header = Header::default();
        template.append(first, messages, 1_700_000_000_000, &mut out);
        assert_eq!(frame::size(&out[3..]), Ok(Some(out.len() - 3)));
        let body = header.decode(&out[3..]).unwrap().to_vec();
        (header, body)
    }

    pub fn stored<'a>(body: &'a [u8], properties: &'a str, offset: Offset) -> Message<'a> {
        let host = ([127, 0, 0, 1], 1).into();
        Message {
            topic: "T",
            stamp: Stamp { queue: 0, offset, ..Stamp::default() },
            flag: 0,
            system_flag: 0,
            born_ms: 0,
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            half_position: Position::ZERO,
            body,
            properties,
        }
    }

    #[test]
    fn a_send_decodes_whatever_the_width_of_its_numbers() {
        let template = template(Kind::Plain);
        for (number, queue) in [(0, "0"), (11, "11"), (199_999_999, "15")] {
            let (header, body) = request(&template, number, 1);
            assert_eq!((header.code, header.opaque, header.language.name()), (310, number as i32, "JAVA"));
            let fields = ["b", "e", "g", "m", "n", "i"].map(|name| header.fields.text(name).unwrap());
            let properties = format!("UNIQ_KEY\x01{}\x02WAIT\x01true\x02TAGS\x01TagA\x02", template.key(number));
            assert_eq!(fields, ["T", queue, "1700000000000", "false", "b\"1", &properties]);
            assert_eq!((body.len(), template.key(number).len()), (100, 32));
            assert_eq!(template.identify(&stored(&body, &properties, Offset::ZERO)), Some(number));
        }
    }

    #[test]
    fn each_message_of_a_batch_is_its_own() {
        let template = template(Kind::Batch(10));
        let (header, body) = request(&template, 30, 3);
        assert_eq!((header.code, header.fields.get("m"), header.fields.get("e")), (320, Some("true"), Some("3")));
        let mut rest = body.as_slice();
        for number in 30..33 {
            let entry = BatchEntry::decode(&mut rest).unwrap();
            assert_eq!(template.identify(&stored(entry.body, entry.properties, Offset::ZERO)), Some(number));
        }
        assert!(rest.is_empty());
    }

    #[test]
    fn timers_and_half_messages_carry_their_properties() {
        let timers = Schedule { first_us: 5_000_000, messages: 3, span_us: 1_000_000, grain_us: 1000 };
        let (header, _) = request(&template(Kind::Timer(timers)), 2, 1);
        assert_eq!(property::get(header.fields.text("i").unwrap(), property::DELIVER_MS), Some("5666"));
        assert_eq!(timers.due_us(2), 5_666_000);

        let (header, _) = request(&template(Kind::Transaction), 2, 1);
        let value = |name| property::get(header.fields.text("i").unwrap(), name);
        assert_eq!((value(property::TRANSACTIONAL), value(property::PRODUCER_GROUP)), (Some("true"), Some(GROUP)));
        assert_eq!(header.fields.get("f"), Some("4"));
    }
}
