//! Send requests as the Java client writes them, copied from a template, and the check that a message is one of them.
//!
//! Messages are numbered from 0. The number is the end of the unique key and both ends of the body, so a message that
//! comes back says which one it is, and everything else about it is known.

use anyhow::{Result, ensure};
use ogive_protocol::code::request;
use ogive_protocol::frame::{MAX_FRAME_BYTES, MAX_HEADER_BYTES};
use ogive_protocol::message::{BatchEntry, Message, system_flag};
use ogive_protocol::{VERSION, property};

use crate::clock::Schedule;
use crate::topic::{GROUP, Names};

const TAG: &str = "TagA";
/// Stands for a value in the header's text.
const HOLE: char = '\0';
/// The hex digits that end a unique key.
const NUMBER_DIGITS: usize = 8;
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
        let Names { run, topic, broker, queues } = names;
        let key_prefix = format!("{run:024X}");
        let tag = format!(r"TAGS\u0001{TAG}\u0002");
        let (code, flag, properties) = match kind {
            Kind::Plain => (request::SEND_V2, 0, format!("{tag}{HOLE}")),
            Kind::Batch(_) => (request::SEND_BATCH, 0, HOLE.into()),
            Kind::Transaction => {
                let half = format!(r"{tag}TRAN_MSG\u0001true\u0002PGROUP\u0001{GROUP}\u0002{HOLE}");
                (request::SEND_V2, system_flag::HALF, half)
            }
            Kind::Timer(_) => (request::SEND_V2, 0, format!(r"{tag}TIMER_DELIVER_MS\u0001{HOLE}\u0002")),
        };
        let (batch, broker) = (code == request::SEND_BATCH, serde_json::to_string(broker)?);
        let header = [
            format!(r#"{{"code":{code},"extFields":{{"a":"{GROUP}","b":"{topic}","c":"TBW102","d":"4","e":"{HOLE}","#),
            format!(r#""f":"{flag}","g":"{HOLE}","h":"0","#),
            format!(r#""i":"UNIQ_KEY\u0001{key_prefix}{HOLE}\u0002WAIT\u0001true\u0002{properties}","#),
            format!(r#""j":"0","k":"false","m":"{batch}","n":{broker}}},"flag":0,"language":"JAVA","opaque":{HOLE},"#),
            format!(r#""serializeTypeCurrentRPC":"JSON","version":{VERSION}}}"#),
        ];
        let header = header.concat().split(HOLE).map(String::from).collect();
        let (body, mut entry) = (noise(*run, size), Vec::new());
        let properties = format!("WAIT\x01true\x02TAGS\x01{TAG}\x02UNIQ_KEY\x01{key_prefix}{:NUMBER_DIGITS$}\x02", 0);
        BatchEntry { flag: 0, body: &body, properties: &properties }.encode(&mut entry);
        let template = Self { kind, queues: *queues, header, key_prefix, body, entry };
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
        let [mut queue, mut born, mut due, mut opaque] = [itoa::Buffer::new(); 4];
        let batch = matches!(self.kind, Kind::Batch(_));
        let values = [
            queue.format(self.queue(first)).as_bytes(),
            born.format(born_ms).as_bytes(),
            // A batch has a key of its own, which no message shares.
            &hex(if batch { !first } else { first }),
            if let Kind::Timer(timers) = self.kind { due.format(timers.due_us(first) / 1000).as_bytes() } else { b"" },
            opaque.format(first).as_bytes(),
            b"",
        ];
        let start = out.len();
        out.extend_from_slice(&[0; 8]);
        for (text, value) in self.header.iter().zip(values) {
            out.extend_from_slice(text.as_bytes());
            out.extend_from_slice(value);
        }
        patch(out, start + 4, |end| ((end - start - 8) as u32).to_be_bytes());
        for number in first..first + messages {
            let body = out.len() + if batch { ENTRY_BODY } else { 0 };
            out.extend_from_slice(if batch { &self.entry } else { &self.body });
            patch(out, body, |_| number.to_be_bytes());
            patch(out, body + self.body.len() - 4, |_| number.to_be_bytes());
            if batch {
                let key = out.len() - 1 - NUMBER_DIGITS;
                patch(out, key, |_| hex(number));
            }
        }
        patch(out, start, |end| ((end - start - 4) as u32).to_be_bytes());
    }

    /// The number of a message whose body, key and tag are exactly as they were sent.
    pub fn identify(&self, message: &Message<'_>) -> Option<u32> {
        let (head, rest) = message.body.split_first_chunk()?;
        let (middle, tail) = rest.split_last_chunk()?;
        let number = u32::from_be_bytes(*head);
        let (mut keyed, mut tagged) = (false, false);
        for (name, value) in property::iter(message.properties) {
            match name {
                property::UNIQUE_ID => keyed = value.strip_prefix(&self.key_prefix)?.as_bytes() == hex(number),
                property::TAG => tagged = value == TAG,
                _ => {}
            }
        }
        (keyed && tagged && head == tail && self.body.get(4..self.body.len() - 4)? == middle).then_some(number)
    }
}

/// Overwrites bytes at `at` with a function of the buffer's length.
fn patch<const N: usize>(out: &mut [u8], at: usize, bytes: impl FnOnce(usize) -> [u8; N]) {
    let bytes = bytes(out.len());
    if let Some(slot) = out.get_mut(at..at + N) {
        slot.copy_from_slice(&bytes);
    }
}

fn hex(number: u32) -> [u8; NUMBER_DIGITS] {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'A' - 10 };
    std::array::from_fn(|place| digit((number >> (28 - 4 * place)) as u8 & 0xF))
}

/// Bytes without a pattern, so that a shifted or zeroed stretch of a body is noticed.
fn noise(mut state: u64, size: u32) -> Vec<u8> {
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..size).map(next).collect()
}

#[cfg(test)]
pub mod tests {
    use ogive_protocol::frame::{self, Header};
    use ogive_protocol::message::Stamp;

    use super::*;

    pub fn template(kind: Kind) -> Template {
        Template::new(&Names { run: 7, topic: "T".into(), broker: "b\"1".into(), queues: 16 }, kind, 100).unwrap()
    }

    /// The header and body of a request that was appended after other bytes.
    pub fn request(template: &Template, first: u32, messages: u32) -> (Header, Vec<u8>) {
        let (mut out, mut header) = (vec![0xFF; 3], Header::default());
        template.append(first, messages, 1_700_000_000_000, &mut out);
        assert_eq!(frame::size(&out[3..]), Ok(Some(out.len() - 3)));
        let body = header.decode(&out[3..]).unwrap().to_vec();
        (header, body)
    }

    pub fn stored<'a>(body: &'a [u8], properties: &'a str, queue: u32, offset: u64) -> Message<'a> {
        let host = ([127, 0, 0, 1], 1).into();
        Message {
            topic: "T",
            stamp: Stamp { queue, offset, ..Stamp::default() },
            flag: 0,
            system_flag: 0,
            born_ms: 0,
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            half_position: 0,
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
            assert_eq!(template.identify(&stored(&body, &properties, 0, 0)), Some(number));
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
            assert_eq!(template.identify(&stored(entry.body, entry.properties, 0, 0)), Some(number));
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
