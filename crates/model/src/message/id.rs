//! Offset ids, which name a message by its broker and its position.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::{Malformed, Position};

/// Where an offset id says that its message lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetId {
    /// The broker's address as clients know it.
    pub store_host: SocketAddr,
    /// The position in that broker's log.
    pub position: Position,
}

impl FromStr for OffsetId {
    type Err = Malformed;

    fn from_str(id: &str) -> Result<Self, Malformed> {
        let parse = || {
            let hex = Some(id).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
            let (ip, rest) = hex.split_at_checked(hex.len().checked_sub(24)?)?;
            let (port, position) = rest.split_at_checked(8)?;
            let ip = match ip.len() {
                8 => IpAddr::from(u32::from_str_radix(ip, 16).ok()?.to_be_bytes()),
                32 => IpAddr::from(u128::from_str_radix(ip, 16).ok()?.to_be_bytes()),
                _ => return None,
            };
            let store_host = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
            Some(Self { store_host, position: Position(u64::from_str_radix(position, 16).ok()?) })
        };
        parse().ok_or_else(|| Malformed::new(format!("{id:?} is not an offset id")))
    }
}

/// Appends an offset id: the store host, its port and a position, in upper-case hex.
pub fn push_offset_id(out: &mut String, store_host: SocketAddr, position: Position) {
    match store_host.ip() {
        IpAddr::V4(ip) => push_hex(out, &ip.octets()),
        IpAddr::V6(ip) => push_hex(out, &ip.octets()),
    }
    push_hex(out, &u32::from(store_host.port()).to_be_bytes());
    push_hex(out, &position.0.to_be_bytes());
}

/// Appends offset ids, separated by commas.
pub fn push_offset_ids(out: &mut String, store_host: SocketAddr, mut positions: impl Iterator<Item = Position>) {
    let Some(first) = positions.next() else { return };
    let start = out.len();
    push_offset_id(out, store_host, first);
    // The positions of a batch differ only in their last digits.
    let first_end = out.len();
    for position in positions {
        let same = (position.0 ^ first.0).leading_zeros() as usize / 8;
        out.push(',');
        out.extend_from_within(start..first_end - 2 * (8 - same));
        push_hex(out, position.0.to_be_bytes().split_at(same).1);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_was_written_and_nothing_else() {
        for host in ["10.0.0.1:10911", "[2001:db8::1]:65535"] {
            let written = OffsetId { store_host: host.parse().unwrap(), position: Position(0xABC) };
            let mut id = String::new();
            push_offset_id(&mut id, written.store_host, written.position);
            assert_eq!(id.parse::<OffsetId>(), Ok(written));
            assert_eq!(id.to_lowercase().parse::<OffsetId>(), Ok(written));
            for wrong in ["", &id[1..], &format!("+{}", &id[1..]), &"é".repeat(16), &"F".repeat(32)] {
                assert!(wrong.parse::<OffsetId>().is_err(), "{wrong}");
            }
        }
    }

    #[test]
    fn the_ids_of_a_batch_are_those_of_its_messages() {
        let positions = [0x1234_56FF, 0x1234_56FF, 0x1234_5700, 0x1235_0000, 0, u64::MAX].map(Position);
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
