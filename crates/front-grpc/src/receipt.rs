//! Receipt handles and transaction ids. Each holds all that it takes to find its message, at whichever endpoint.

use ogive_model::Position;
use ogive_service::operations::ReceiptHandle;

/// One delivery of one message: what a receipt handle stands for.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub shard: String,
    pub receipt: ReceiptHandle,
}

impl Delivery {
    /// A checksum ties the handle to its group and topic. Whether its lease runs is for the shard to say.
    pub fn to_handle(&self, group: &str, topic: &str) -> String {
        let ReceiptHandle { queue, offset, stamp_ms } = self.receipt;
        let text = format!("{queue} {offset} {stamp_ms} {}", self.shard);
        format!("{:x} {text}", checksum(group, topic, &text))
    }

    /// Reads a handle, if it was made for this group and topic.
    pub fn from_handle(handle: &str, group: &str, topic: &str) -> Option<Self> {
        let (given, text) = handle.split_once(' ')?;
        if u32::from_str_radix(given, 16) != Ok(checksum(group, topic, text)) {
            return None;
        }
        let mut parts = text.splitn(4, ' ');
        let queue = parts.next()?.parse().ok()?;
        let offset = parts.next()?.parse().ok()?;
        let stamp_ms = parts.next()?.parse().ok()?;
        Some(Self { shard: parts.next()?.into(), receipt: ReceiptHandle { queue, offset, stamp_ms } })
    }
}

fn checksum(group: &str, topic: &str, text: &str) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in [group, " ", topic, " ", text] {
        hasher.update(part.as_bytes());
    }
    hasher.finalize()
}

/// The id of the half message that lies at `position` in the log of `shard`.
pub(crate) fn transaction_id(shard: &str, position: Position) -> String {
    format!("{position}@{shard}")
}

/// The shard and the position that a [`transaction_id`] names.
pub(crate) fn parse_transaction_id(id: &str) -> Option<(&str, Position)> {
    let (position, shard) = id.split_once('@')?;
    Some((shard, position.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clients hold handles while a shard is upgraded, so their form must not change.
    #[test]
    fn a_handle_of_an_earlier_release_is_read_and_written_alike() {
        let handle = format!("{:x} 3 17 1700000000000 broker-a", crc32fast::hash(b"g t 3 17 1700000000000 broker-a"));
        let delivery = Delivery::from_handle(&handle, "g", "t").unwrap();
        assert_eq!(delivery.shard, "broker-a");
        assert_eq!(delivery.receipt.queue, 3);
        assert_eq!(delivery.to_handle("g", "t"), handle);
        assert!(Delivery::from_handle(&handle, "other", "t").is_none());
        assert!(Delivery::from_handle(&handle, "g", "other").is_none());
    }
}
