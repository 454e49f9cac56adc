//! The body of a broker's registration, plain or as Apache's `compressedRegister` writes it.

use ogive_protocol::body::{Registration, TopicConfig, TopicTable};
use ogive_protocol::message::system_flag;
use ogive_protocol::{Malformed, compression, json};

const MAX_INFLATED_BYTES: usize = 64 << 20;

pub(super) fn decode(body: &[u8], compressed: bool) -> Result<TopicTable, Malformed> {
    if body.is_empty() {
        Ok(TopicTable::default())
    } else if compressed {
        let body = compression::inflate(body, system_flag::COMPRESSED, MAX_INFLATED_BYTES)?;
        unpack(&body).ok_or_else(|| Malformed::new("the compressed registration is broken"))
    } else {
        Ok(json::from_slice::<Registration>(body)?.topic_config_serialize_wrapper)
    }
}

/// The data version, a count, and that many topics, each part after its length.
fn unpack(mut body: &[u8]) -> Option<TopicTable> {
    fn number(body: &mut &[u8]) -> Option<usize> {
        Some(u32::from_be_bytes(body.split_off(..4)?.try_into().ok()?) as usize)
    }
    fn part<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
        number(body).and_then(|length| body.split_off(..length))
    }
    let data_version = json::from_slice(part(&mut body)?).ok()?;
    let topics = (0..number(&mut body)?).map(|_| {
        let mut words = str::from_utf8(part(&mut body)?).ok()?.split(' ');
        let name = words.next()?;
        let mut next = || words.next()?.parse().ok();
        let (read_queue_nums, write_queue_nums, perm) = (next()?, next()?, next()?);
        Some((name.to_owned(), TopicConfig { read_queue_nums, write_queue_nums, perm, ..TopicConfig::new(name, 0) }))
    });
    Some(TopicTable { data_version, topic_config_table: topics.collect::<Option<_>>()? })
}
