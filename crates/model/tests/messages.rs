//! A message that is written is read back, and no input panics.

use std::io::Write;

use ogive_model::message::{BatchEntry, Message, Stamp, compression, property, system_flag};
use ogive_model::{Offset, Position, name};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_message_survives_and_takes_its_stamp(
        born: std::net::IpAddr, store: std::net::IpAddr, body: Vec<u8>, properties in ".{0,40}", offset: u64, stored_ms: i64,
        noise in any::<(prop::sample::Index, u8)>(),
    ) {
        let message = Message {
            topic: "T", stamp: Stamp::default(), flag: 7, system_flag: 0x31, born_ms: 5, born_host: (born, 1).into(),
            store_host: (store, 2).into(), reconsume_times: 3, half_position: Position(4), body: &body, properties: &properties,
        };
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        prop_assert_eq!(bytes.len(), message.size());
        let stamp = Stamp { queue: 9, offset: Offset(offset), position: Position(77), stored_ms };
        stamp.write(&mut bytes);
        let system_flag = 1 | i32::from(born.is_ipv6()) << 4 | i32::from(store.is_ipv6()) << 5;
        prop_assert_eq!(Message::decode(&mut &bytes[..]), Ok(Message { stamp, system_flag, ..message }));

        *noise.0.get_mut(&mut bytes) = noise.1;
        _ = (Message::decode(&mut &bytes[..]), BatchEntry::decode(&mut &bytes[..]));
    }
}

#[test]
fn properties_read_as_in_a_clients_map() {
    let properties = "a\x011\x02empty\x01\x02\x02junk\x02a\x012\x013";
    assert_eq!(property::iter(properties).collect::<Vec<_>>(), [("a", "1"), ("a", "2\x013")]);
    assert_eq!(property::get(properties, "a"), Some("2\x013"));
    assert_eq!(property::with("a\x011\x02b\x012", &[("a", ""), ("c", "3")]), "b\x012\x02c\x013\x02");
}

#[test]
fn names_cannot_be_paths() {
    assert!(name::check_topic("ns%orders|eu-1_a").is_ok());
    assert!(name::check_topic(&name::retry_topic(&"g".repeat(120))).is_ok());
    for bad in ["", "../x", "a b", "é", &"t".repeat(128)] {
        assert!(name::check_topic(bad).is_err(), "{bad}");
    }
}

#[test]
fn inflates_every_format_up_to_a_limit() {
    let plain = vec![7; 5000];
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    zlib.write_all(&plain).unwrap();
    lz4.write_all(&plain).unwrap();
    let zstd = zstd::encode_all(&plain[..], 1).unwrap();
    for (bits, body) in
        [(0, zlib.finish().unwrap()), (system_flag::LZ4, lz4.finish().unwrap()), (system_flag::ZSTD, zstd)]
    {
        assert_eq!(compression::inflate(&body, bits | 1, 5000).unwrap(), plain);
        assert!(compression::inflate(&body, bits | 1, 4999).is_err());
    }
}
