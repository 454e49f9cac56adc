//! The ids of messages and clients, and Java's hash of a text.

use std::net::IpAddr;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ogive_model::message::push_hex;
use parking_lot::Mutex;

/// Makes 32-digit message ids. Java's tools read the milliseconds since the start of the local month out of digits 21
/// to 28, and search for the message from that time on.
pub(crate) struct MessageIds {
    sender: [u8; 10],
    state: Mutex<State>,
}

struct State {
    /// The month of the latest id, in milliseconds since 1970.
    month: Range<i64>,
    counter: u16,
}

impl MessageIds {
    pub fn new() -> Self {
        let sender = std::array::from_fn(|_| fastrand::u8(..));
        Self { sender, state: Mutex::new(State { month: 0..0, counter: 0 }) }
    }

    pub fn next(&self, now_ms: i64) -> String {
        let mut state = self.state.lock();
        if !state.month.contains(&now_ms) {
            // A clock beyond the calendar's range must not stop sends.
            state.month = month_around(now_ms).unwrap_or(now_ms..now_ms + 1);
        }
        state.counter = state.counter.wrapping_add(1);
        let ms_in_month = (now_ms - state.month.start) as u32;

        let mut id = String::with_capacity(32);
        push_hex(&mut id, &self.sender);
        push_hex(&mut id, &ms_in_month.to_be_bytes());
        push_hex(&mut id, &state.counter.to_be_bytes());
        id
    }
}

fn month_around(ms: i64) -> Result<Range<i64>, jiff::Error> {
    let now = Timestamp::from_millisecond(ms)?.to_zoned_datetime(TimeZone::system());
    let start = now.first_of_month()?.start_of_day()?;
    let end = now.last_of_month()?.tomorrow()?.start_of_day()?;
    Ok(start.timestamp().as_millisecond()..end.timestamp().as_millisecond())
}

/// An id that differs for every client and consumer, even among containers with one address and one process id.
pub(crate) fn client_id(host: IpAddr) -> String {
    format!("{host}@{}#{:08x}", std::process::id(), fastrand::u32(..))
}

/// Java's `String.hashCode`, by which its clients place keys and Apache's broker compares tags.
pub(crate) fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_as_java_does() {
        assert_eq!(["", "hello", "polygenelubricants", "😀"].map(java_hash), [0, 99_162_322, i32::MIN, 1_772_899]);
    }

    #[test]
    fn ids_of_one_millisecond_differ() {
        let ids = MessageIds::new();
        let first = ids.next(1_798_175_990_344);
        let second = ids.next(1_798_175_990_344);
        assert_eq!((first.len(), &first[..28]), (32, &second[..28]));
        assert_ne!(first, second);
    }
}
