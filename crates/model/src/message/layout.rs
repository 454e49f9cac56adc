//! The layout in which a message is stored. It is the one in which Remoting's consumers get it, so that a pull only
//! copies bytes.

use std::net::{IpAddr, SocketAddr};

use super::{Message, Stamp, system_flag};
use crate::reader::Reader;
use crate::{Malformed, Offset, Position};

const MAGIC: i32 = 0xDAA3_20A7_u32 as i32;
/// Marks a two-byte topic length. Apache writes it for topics of over 127 bytes.
const MAGIC_LONG_TOPIC: i32 = 0xDAA3_20AB_u32 as i32;

/// Where the fields lie that change after a message is encoded. Each IPv6 host moves those after it by [`V6_EXTRA`].
const QUEUE_AT: usize = 12;
const OFFSET_AT: usize = 20;
const POSITION_AT: usize = 28;
const SYSTEM_FLAG_AT: usize = 36;
const STORED_MS_AT: usize = 56;
const RECONSUME_TIMES_AT: usize = 72;
const V6_EXTRA: usize = 12;

/// The bytes of a field. Only a message that was encoded here, or whose checksum held, may be passed.
#[inline]
#[expect(clippy::expect_used, reason = "an encoded message has all its fixed fields")]
fn field<const N: usize>(message: &mut [u8], at: usize) -> &mut [u8; N] {
    message.get_mut(at..).and_then(<[u8]>::first_chunk_mut).expect("an encoded message has all its fixed fields")
}

/// How far the IPv6 hosts among `hosts` move the fields after them.
#[inline]
fn moved_by(message: &mut [u8], hosts: i32) -> usize {
    let flags = i32::from_be_bytes(*field(message, SYSTEM_FLAG_AT));
    V6_EXTRA * (flags & hosts).count_ones() as usize
}

impl Stamp {
    /// Writes these values into an encoded message.
    #[inline]
    pub fn write(&self, message: &mut [u8]) {
        let stored_ms_at = STORED_MS_AT + moved_by(message, system_flag::BORN_HOST_V6);
        *field(message, QUEUE_AT) = self.queue.to_be_bytes();
        *field(message, OFFSET_AT) = self.offset.0.to_be_bytes();
        *field(message, POSITION_AT) = self.position.0.to_be_bytes();
        *field(message, stored_ms_at) = self.stored_ms.to_be_bytes();
    }
}

impl<'a> Message<'a> {
    /// The length of the encoding.
    pub fn size(&self) -> usize {
        let v6_hosts = usize::from(self.born_host.is_ipv6()) + usize::from(self.store_host.is_ipv6());
        91 + V6_EXTRA * v6_hosts + self.body.len() + self.topic.len() + self.properties.len()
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
        head.put(self.stamp.offset.0.to_be_bytes());
        head.put(self.stamp.position.0.to_be_bytes());
        head.put((self.system_flag & !(BORN_HOST_V6 | STORE_HOST_V6) | hosts).to_be_bytes());
        head.put(self.born_ms.to_be_bytes());
        head.put_host(self.born_host);
        head.put(self.stamp.stored_ms.to_be_bytes());
        head.put_host(self.store_host);
        head.put(self.reconsume_times.to_be_bytes());
        head.put(self.half_position.0.to_be_bytes());
        head.put((self.body.len() as i32).to_be_bytes());
        out.reserve(self.size());
        out.extend_from_slice(head.bytes.split_at(head.length).0);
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
        let _checksum = reader.i32()?;
        let queue = reader.i32()? as u32;
        let flag = reader.i32()?;
        let offset = Offset(reader.i64()? as u64);
        let position = Position(reader.i64()? as u64);
        let system_flag = reader.i32()?;
        let born_ms = reader.i64()?;
        let born_host = read_host(&mut reader, system_flag & system_flag::BORN_HOST_V6 != 0)?;
        let stamp = Stamp { queue, offset, position, stored_ms: reader.i64()? };
        let store_host = read_host(&mut reader, system_flag & system_flag::STORE_HOST_V6 != 0)?;
        let reconsume_times = reader.i32()?;
        let half_position = Position(reader.i64()? as u64);
        let body = reader.run()?;
        let topic_length = if magic == MAGIC { reader.u8()?.into() } else { reader.i16()? };
        let topic = reader.take(topic_length)?;
        let properties = reader.short_run()?;
        let topic = reader.text(topic)?;
        let properties = reader.text(properties)?;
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
}

/// Counts more failures in an encoded message.
pub fn add_reconsume_times(message: &mut [u8], more: i32) {
    let at = RECONSUME_TIMES_AT + moved_by(message, system_flag::BORN_HOST_V6 | system_flag::STORE_HOST_V6);
    let times = field(message, at);
    *times = i32::from_be_bytes(*times).saturating_add(more).to_be_bytes();
}

/// The checksum of a body that consumers verify: CRC-32 without its top bit.
pub fn checksum(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

/// All that comes before a body. Filling it on the stack spares a vector's checks for each field.
struct Head {
    bytes: [u8; 112],
    length: usize,
}

impl Head {
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        *field(&mut self.bytes, self.length) = bytes;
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
