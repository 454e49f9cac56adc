//! Reading a node's registration, whose body is plain or as Apache's `compressedRegister` writes it.

use std::time::Duration;

use ogive_model::Malformed;
use ogive_model::message::{self, compression, system_flag};
use ogive_model::reader::Reader;
use ogive_protocol::body::{self, QueueMapping, TopicConfig, TopicTable, table_part};
use ogive_protocol::frame::Fields;
use ogive_protocol::json;

const MAX_INFLATED_BYTES: usize = 64 << 20;
/// How long a node may be silent, unless it names its own limit.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// What a node says of itself and of its shard.
pub(super) struct Registration<'a> {
    pub cluster: &'a str,
    pub shard: &'a str,
    pub broker_id: i64,
    pub address: &'a str,
    pub replication_address: &'a str,
    /// How long the node may be silent.
    pub timeout: Duration,
    pub is_standby: bool,
    /// Each static topic's mapping is in its settings.
    pub table: TopicTable,
    /// A master's whole table of topics begins with this part.
    pub is_first_part: bool,
    /// It ends with this one.
    pub is_last_part: bool,
}

impl<'a> Registration<'a> {
    pub fn decode(fields: &'a Fields, body: &[u8]) -> Result<Self, Malformed> {
        let is_set = |name| Ok::<_, Malformed>(fields.optional(name)? == Some(true));
        Ok(Self {
            cluster: fields.text("clusterName")?,
            shard: fields.text("brokerName")?,
            address: fields.text("brokerAddr")?,
            broker_id: fields.required("brokerId")?,
            table: decode_table(fields, body)?,
            replication_address: fields.get("haServerAddr").unwrap_or_default(),
            timeout: fields.optional("heartbeatTimeoutMillis")?.map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            is_standby: is_set("standbyRoute")?,
            is_first_part: is_set(table_part::IS_FIRST)?,
            is_last_part: is_set(table_part::IS_LAST)?,
        })
    }
}

fn decode_table(fields: &Fields, body: &[u8]) -> Result<TopicTable, Malformed> {
    let checksum: Option<u32> = fields.optional("bodyCrc32")?;
    if checksum.is_some_and(|checksum| checksum != 0 && checksum != message::checksum(body)) {
        return Err(Malformed::new("the body does not match bodyCrc32"));
    }

    let is_compressed = fields.optional("compressed")? == Some(true);
    let mut table = if body.is_empty() {
        TopicTable::default()
    } else if is_compressed {
        let body = compression::inflate(body, system_flag::COMPRESSED, MAX_INFLATED_BYTES)?;
        unpack(&body).ok_or_else(|| Malformed::new("the compressed registration is broken"))?
    } else {
        json::from_slice::<body::Registration>(body)?.topic_config_serialize_wrapper
    };

    for (name, topic) in &mut table.topic_config_table {
        topic.queue_mapping = table.topic_queue_mapping_info_map.remove(name).map(Box::new);
    }
    Ok(table)
}

/// Reads the data version, a count, that many topics, the filter servers, and from 5.0 on a count and that many
/// mappings of static topics. Each part comes after its length.
fn unpack(body: &[u8]) -> Option<TopicTable> {
    let mut reader = Reader::new(body, "a registration");
    let data_version = json::from_slice(reader.run().ok()?).ok()?;
    let mut table = TopicTable { data_version, ..TopicTable::default() };

    for _ in 0..read_count(&mut reader)? {
        let topic = unpack_topic(reader.run().ok()?)?;
        table.topic_config_table.insert(topic.topic_name.clone(), topic);
    }

    let _filter_servers = reader.run();
    let Some(mappings) = read_count(&mut reader) else { return Some(table) };
    for _ in 0..mappings {
        let mapping: QueueMapping = json::from_slice(reader.run().ok()?).ok()?;
        table.topic_queue_mapping_info_map.insert(mapping.topic.clone(), mapping);
    }
    Some(table)
}

fn read_count(reader: &mut Reader<'_>) -> Option<u32> {
    reader.array().ok().map(u32::from_be_bytes)
}

/// Reads `NAME READ_QUEUES WRITE_QUEUES PERMISSION`, and passes over what follows.
fn unpack_topic(bytes: &[u8]) -> Option<TopicConfig> {
    let mut words = str::from_utf8(bytes).ok()?.split(' ');
    let mut topic = TopicConfig::new(words.next()?, 0);
    topic.read_queue_nums = words.next()?.parse().ok()?;
    topic.write_queue_nums = words.next()?.parse().ok()?;
    topic.perm = words.next()?.parse().ok()?;
    Some(topic)
}
