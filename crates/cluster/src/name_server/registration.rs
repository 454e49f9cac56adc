//! The body of a broker's registration, plain or as Apache's `compressedRegister` writes it.

use ogive_protocol::body::{QueueMapping, Registration, TopicConfig, TopicTable};
use ogive_protocol::message::system_flag;
use ogive_protocol::{Malformed, compression, json};

const MAX_INFLATED_BYTES: usize = 64 << 20;

/// Each static topic's mapping is moved into its settings.
pub(super) fn decode(body: &[u8], compressed: bool) -> Result<TopicTable, Malformed> {
    let mut table = read(body, compressed)?;
    for (name, topic) in &mut table.topic_config_table {
        topic.queue_mapping = table.topic_queue_mapping_info_map.remove(name).map(Box::new);
    }
    Ok(table)
}

fn read(body: &[u8], compressed: bool) -> Result<TopicTable, Malformed> {
    if body.is_empty() {
        Ok(TopicTable::default())
    } else if compressed {
        let body = compression::inflate(body, system_flag::COMPRESSED, MAX_INFLATED_BYTES)?;
        unpack(&body).ok_or_else(|| Malformed::new("the compressed registration is broken"))
    } else {
        Ok(json::from_slice::<Registration>(body)?.topic_config_serialize_wrapper)
    }
}

/// The data version, a count, that many topics, the filter servers, and from 5.0 on a count and that many mappings of
/// static topics. Each part comes after its length.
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
    let mut table =
        TopicTable { data_version, topic_config_table: topics.collect::<Option<_>>()?, ..TopicTable::default() };
    let _filter_servers = part(&mut body);
    for _ in 0..number(&mut body).unwrap_or(0) {
        let mapping: QueueMapping = json::from_slice(part(&mut body)?).ok()?;
        table.topic_queue_mapping_info_map.insert(mapping.topic.clone(), mapping);
    }
    Some(table)
}
