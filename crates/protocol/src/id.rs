//! Reading an offset id, which [`crate::message::push_offset_id`] writes.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::Malformed;

/// Where an offset id says that its message lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetId {
    /// The broker's address as clients know it.
    pub store_host: SocketAddr,
    /// The position in that broker's log.
    pub position: u64,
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
            Some(Self { store_host, position: u64::from_str_radix(position, 16).ok()? })
        };
        parse().ok_or_else(|| Malformed::new(format!("{id:?} is not an offset id")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::push_offset_id;

    #[test]
    fn reads_what_was_written_and_nothing_else() {
        for host in ["10.0.0.1:10911", "[2001:db8::1]:65535"] {
            let (written, mut id) = (OffsetId { store_host: host.parse().unwrap(), position: 0xABC }, String::new());
            push_offset_id(&mut id, written.store_host, written.position);
            assert_eq!(id.parse::<OffsetId>(), Ok(written));
            assert_eq!(id.to_lowercase().parse::<OffsetId>(), Ok(written));
            for wrong in ["", &id[1..], &format!("+{}", &id[1..]), &"é".repeat(16), &"F".repeat(32)] {
                assert!(wrong.parse::<OffsetId>().is_err(), "{wrong}");
            }
        }
    }
}
