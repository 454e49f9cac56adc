//! The layout in which messages are stored and pulled, the entries of a batch, and the ids made from them.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use crate::reader::Reader;
use crate::{Malformed, property};

const MAGIC: i32 = 0xDAA3_20A7_u32 as i32;
/// Marks a two-byte topic length. Apache writes it for topics of over 127 bytes.
const MAGIC_LONG_TOPIC: i32 = 0xDAA3_20AB_u32 as i32;

/// The bits of a message's `sysFlag`.
#[expect(missing_docs, reason = "the names say it")]
pub mod system_flag {
    pub const COMPRESSED: i32 = 0x1;
    /// Masks the next three.
    pub const TRANSACTION: i32 = 0xC;
    pub const HALF: i32 = 0x4;
    pub const COMMITTED: i32 = 0x8;
    pub const ROLLED_BACK: i32 = 0xC;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    /// The body is a batch that is stored as one message, for consumers to unpack.
    pub const INNER_BATCH: i32 = 0x80;
    /// Masks the next three. Zero means zlib too.
    pub const COMPRESSION: i32 = 0x700;
    pub const LZ4: i32 = 0x100;
    pub const ZSTD: i32 = 0x200;
    pub const ZLIB: i32 = 0x300;
}

/// The bits of a pull's `sysFlag`.
pub mod pull_flag {
    /// Store `commitOffset`.
    pub const COMMIT: i32 = 1;
    /// The pull may be held until a message comes.
    pub const HOLD: i32 = 2;
    /// The filter is in the request, not in the heartbeat.
    pub const SUBSCRIPTION: i32 = 4;
}

/// One message, borrowing its text and body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    /// At most 127 bytes.
    pub topic: &'a str,
    /// Where and when it was stored.
    pub stamp: Stamp,
    /// The user's own.
    pub flag: i32,
    /// See [`system_flag`]. The IPv6 bits follow from the hosts.
    pub system_flag: i32,
    /// When the producer made it, by the producer's clock.
    pub born_ms: i64,
    /// The producer's socket.
    pub born_host: SocketAddr,
    /// The broker's address as clients know it.
    pub store_host: SocketAddr,
    /// How often consuming it has failed.
    pub reconsume_times: i32,
    /// For a committed transaction, the position of its half message.
    pub half_position: u64,
    /// As the producer sent it, compressed or not.
    pub body: &'a [u8],
    /// See [`property`]. At most [`property::MAX_BYTES`].
    pub properties: &'a str,
}

/// What a broker decides when it stores a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The queue within the topic.
    pub queue: u32,
    /// The offset within the queue.
    pub offset: u64,
    /// The position in the broker's log.
    pub position: u64,
    /// The store time.
    pub stored_ms: i64,
}

impl Stamp {
    /// Writes these values into an encoded message.
    pub fn write(&self, message: &mut [u8]) {
        let born_v6 = message.get(39).is_some_and(|flag| i32::from(*flag) & system_flag::BORN_HOST_V6 != 0);
        let mut put =
            |at: usize, bytes: &[u8]| message.get_mut(at..at + bytes.len()).map(|to| to.copy_from_slice(bytes));
        put(12, &self.queue.to_be_bytes());
        put(20, &self.offset.to_be_bytes());
        put(28, &self.position.to_be_bytes());
        put(if born_v6 { 68 } else { 56 }, &self.stored_ms.to_be_bytes());
    }
}

impl<'a> Message<'a> {
    /// The length of the encoding.
    pub fn size(&self) -> usize {
        let v6_hosts = usize::from(self.born_host.is_ipv6()) + usize::from(self.store_host.is_ipv6());
        91 + 12 * v6_hosts + self.body.len() + self.topic.len() + self.properties.len()
    }

    /// Appends the encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        use system_flag::{BORN_HOST_V6, STORE_HOST_V6};
        let bit = |host: SocketAddr, bit| if host.is_ipv6() { bit } else { 0 };
        let hosts = bit(self.born_host, BORN_HOST_V6) | bit(self.store_host, STORE_HOST_V6);
        let mut head = Head { bytes: [0; _], length: 0 };
        head.put((self.size() as i32).to_be_bytes());
        head.put(MAGIC.to_be_bytes());
        head.put(checksum(self.body).to_be_bytes());
        head.put(self.stamp.queue.to_be_bytes());
        head.put(self.flag.to_be_bytes());
        head.put(self.stamp.offset.to_be_bytes());
        head.put(self.stamp.position.to_be_bytes());
        head.put((self.system_flag & !(BORN_HOST_V6 | STORE_HOST_V6) | hosts).to_be_bytes());
        head.put(self.born_ms.to_be_bytes());
        head.put_host(self.born_host);
        head.put(self.stamp.stored_ms.to_be_bytes());
        head.put_host(self.store_host);
        head.put(self.reconsume_times.to_be_bytes());
        head.put(self.half_position.to_be_bytes());
        head.put((self.body.len() as i32).to_be_bytes());
        out.reserve(self.size());
        out.extend_from_slice(head.bytes.get(..head.length).unwrap_or_default());
        out.extend_from_slice(self.body);
        out.push(self.topic.len() as u8);
        out.extend_from_slice(self.topic.as_bytes());
        out.extend_from_slice(&(self.properties.len() as i16).to_be_bytes());
        out.extend_from_slice(self.properties.as_bytes());
    }

    /// Takes one message from the front of `bytes`. The body's checksum is not verified.
    pub fn decode(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes, "a message");
        let size = reader.i32()?;
        let message = reader.take(size.saturating_sub(4))?;
        *bytes = std::mem::replace(&mut reader.rest, message);
        let magic = reader.i32()?;
        if magic != MAGIC && magic != MAGIC_LONG_TOPIC {
            return Err(Malformed::new(format!("a message cannot start with {magic:08X}")));
        }
        let (_checksum, queue, flag) = (reader.i32()?, reader.i32()? as u32, reader.i32()?);
        let (offset, position) = (reader.i64()? as u64, reader.i64()? as u64);
        let (system_flag, born_ms) = (reader.i32()?, reader.i64()?);
        let born_host = read_host(&mut reader, system_flag & system_flag::BORN_HOST_V6 != 0)?;
        let stamp = Stamp { queue, offset, position, stored_ms: reader.i64()? };
        let store_host = read_host(&mut reader, system_flag & system_flag::STORE_HOST_V6 != 0)?;
        let (reconsume_times, half_position, body) = (reader.i32()?, reader.i64()? as u64, reader.run()?);
        let topic_length = if magic == MAGIC { reader.u8()?.into() } else { reader.i16()? };
        let (topic, properties) = (reader.take(topic_length)?, reader.short_run()?);
        let (topic, properties) = (reader.text(topic)?, reader.text(properties)?);
        Ok(Self {
            topic,
            stamp,
            flag,
            system_flag,
            born_ms,
            born_host,
            store_host,
            reconsume_times,
            half_position,
            body,
            properties,
        })
    }

    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        property::get(self.properties, name)
    }

    /// The id that names its broker and position.
    pub fn offset_id(&self) -> String {
        let mut id = String::new();
        push_offset_id(&mut id, self.store_host, self.stamp.position);
        id
    }
}

/// One message of a batch that a producer sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchEntry<'a> {
    /// The user's own.
    pub flag: i32,
    /// Compressed if the batch's `sysFlag` says so, which then holds for all its entries.
    pub body: &'a [u8],
    /// See [`property`].
    pub properties: &'a str,
}

impl<'a> BatchEntry<'a> {
    /// Appends the encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32((22 + self.body.len() + self.properties.len()) as i32);
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_i32(self.body.len() as i32);
        out.extend_from_slice(self.body);
        out.put_i16(self.properties.len() as i16);
        out.extend_from_slice(self.properties.as_bytes());
    }

    /// Takes one entry from the front of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes, "a batch entry");
        reader.take(12)?;
        let (flag, body, properties) = (reader.i32()?, reader.run()?, reader.short_run()?);
        *bytes = reader.rest;
        Ok(Self { flag, body, properties: reader.text(properties)? })
    }
}

/// Counts more failures in an encoded message.
pub fn add_reconsume_times(message: &mut [u8], more: i32) {
    let v6_hosts = message
        .get(39)
        .map_or(0, |flag| (i32::from(*flag) & (system_flag::BORN_HOST_V6 | system_flag::STORE_HOST_V6)).count_ones());
    if let Some(times) = message.get_mut(72 + 12 * v6_hosts as usize..).and_then(<[u8]>::first_chunk_mut) {
        *times = i32::from_be_bytes(*times).saturating_add(more).to_be_bytes();
    }
}

/// RocketMQ's checksum of a body: CRC-32 without its top bit.
pub fn checksum(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

/// Appends an offset id: the store host, its port and a position, in upper-case hex.
pub fn push_offset_id(out: &mut String, store_host: SocketAddr, position: u64) {
    match store_host.ip() {
        IpAddr::V4(ip) => push_hex(out, &ip.octets()),
        IpAddr::V6(ip) => push_hex(out, &ip.octets()),
    }
    push_hex(out, &u32::from(store_host.port()).to_be_bytes());
    push_hex(out, &position.to_be_bytes());
}

/// Appends offset ids, separated by commas.
pub fn push_offset_ids(out: &mut String, store_host: SocketAddr, mut positions: impl Iterator<Item = u64>) {
    let Some(first) = positions.next() else { return };
    let start = out.len();
    push_offset_id(out, store_host, first);
    // The positions of a batch differ only in their last digits.
    let first_end = out.len();
    for position in positions {
        let same = (position ^ first).leading_zeros() as usize / 8;
        out.push(',');
        out.extend_from_within(start..first_end - 2 * (8 - same));
        push_hex(out, position.to_be_bytes().get(same..).unwrap_or_default());
    }
}

/// Appends bytes in upper-case hex.
pub fn push_hex(out: &mut String, bytes: &[u8]) {
    let digit = |nibble: u8| char::from((nibble + if nibble < 10 { b'0' } else { b'A' - 10 }) & 0x7F);
    for byte in bytes {
        out.push(digit(byte >> 4));
        out.push(digit(byte & 0xF));
    }
}

/// All that comes before a body. Filling it on the stack spares a vector's checks for each field.
struct Head {
    bytes: [u8; 112],
    length: usize,
}

impl Head {
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        if let Some(room) = self.bytes.get_mut(self.length..self.length + N) {
            room.copy_from_slice(&bytes);
        }
        self.length += N;
    }

    #[inline(always)]
    fn put_host(&mut self, host: SocketAddr) {
        match host.ip() {
            IpAddr::V4(ip) => self.put(ip.octets()),
            IpAddr::V6(ip) => self.put(ip.octets()),
        }
        self.put(u32::from(host.port()).to_be_bytes());
    }
}

fn read_host(reader: &mut Reader<'_>, v6: bool) -> Result<SocketAddr, Malformed> {
    let ip = if v6 { IpAddr::from(reader.array::<16>()?) } else { IpAddr::from(reader.array::<4>()?) };
    Ok(SocketAddr::new(ip, reader.i32()? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ids_of_a_batch_are_those_of_its_messages() {
        let positions = [0x1234_56FF, 0x1234_56FF, 0x1234_5700, 0x1235_0000, 0, u64::MAX];
        for host in ["10.0.0.7:10911", "[fe80::1]:1"].map(|host| host.parse().unwrap()) {
            let alone = positions.map(|position| {
                let mut id = String::new();
                push_offset_id(&mut id, host, position);
                id
            });
            let mut ids = String::from("before ");
            push_offset_ids(&mut ids, host, positions.into_iter());
            assert_eq!(ids, format!("before {}", alone.join(",")));
        }
    }
}
