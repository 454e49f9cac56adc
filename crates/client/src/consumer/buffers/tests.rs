use std::time::Duration;

use bytes::Bytes;
use ogive_model::Position;
use ogive_model::message::{Message, Stamp};

use super::*;

const ID: BufferId = 1;

fn message(offset: u64) -> Received {
    let host = "127.0.0.1:1".parse().unwrap();
    let body = Bytes::from_static(b"0123456789");
    let message = Message {
        topic: "T",
        stamp: Stamp { offset: Offset(offset), ..Stamp::default() },
        flag: 0,
        system_flag: 0,
        born_ms: 0,
        born_host: host,
        store_host: host,
        reconsume_times: 0,
        half_position: Position::ZERO,
        body: &body,
        properties: "",
    };
    Received::new(&message, &body, Arc::default())
}

/// One buffer, with these offsets pulled and everything before 10 scanned.
fn pulled(limits: FlowControl, concurrency: Concurrency, offsets: &[u64]) -> Buffers {
    let mut buffers = Buffers::new(limits, concurrency, Arc::default());
    assert_eq!(buffers.add(QueueBuffer::new(Arc::default(), Offset::ZERO, Arc::default())), ID);
    buffers.fill(ID, 0, offsets.iter().copied().map(message).collect(), Offset(10));
    buffers
}

fn take(buffers: &mut Buffers, count: usize) -> Vec<DeliveryId> {
    let mut deliveries = Vec::new();
    buffers.take(count, Instant::now, |delivery, _| deliveries.push(delivery));
    deliveries
}

#[test]
fn the_offset_never_passes_an_unsettled_message() {
    let mut buffers = pulled(FlowControl::default(), Concurrency::Concurrent, &[1, 4, 7]);
    let deliveries = take(&mut buffers, 3);
    for (index, committable) in [(1, 1), (0, 7), (2, 10)] {
        buffers.settle(deliveries[index]);
        assert_eq!(buffers.own(ID).committable(), Offset(committable));
    }
}

#[test]
fn each_limit_stops_the_pulls_until_the_oldest_is_settled() {
    let wide = FlowControl::default();
    let narrow =
        [FlowControl { messages: 3, ..wide }, FlowControl { bytes: 30, ..wide }, FlowControl { span: 6, ..wide }];
    for limits in narrow {
        let mut buffers = pulled(limits, Concurrency::Concurrent, &[1, 4, 7]);
        let oldest = take(&mut buffers, 1)[0];
        assert!(buffers.next_pull(ID).is_none());
        buffers.settle(oldest);
        assert!(buffers.next_pull(ID).is_some());
    }
}

#[test]
fn an_orderly_consumer_repeats_a_failed_batch_before_the_rest() {
    let mut buffers = pulled(FlowControl::default(), Concurrency::Orderly, &[0, 1, 2]);
    let batch = take(&mut buffers, 2);
    assert!(take(&mut buffers, 1).is_empty());

    assert!(buffers.put_back(batch[0], message(0)));
    assert!(!buffers.put_back(batch[1], message(1)));
    assert!(take(&mut buffers, 1).is_empty());

    buffers.resume(ID);
    let offsets: Vec<_> = take(&mut buffers, 9).iter().map(|delivery| delivery.offset).collect();
    assert_eq!(offsets, [0, 1, 2].map(Offset));
}

#[test]
fn a_seek_voids_what_was_in_flight_or_being_pulled() {
    let mut buffers = pulled(FlowControl::default(), Concurrency::Concurrent, &[0, 1]);
    let old = take(&mut buffers, 1)[0];
    buffers.own(ID).seek(Offset::ZERO);
    buffers.fill(ID, 0, vec![message(10)], Offset(11));
    buffers.fill(ID, 1, vec![message(0)], Offset(1));
    buffers.settle(old);
    assert_eq!(buffers.own(ID).committable(), Offset::ZERO);
    assert_eq!(buffers.own(ID).next, Offset(1));
}

#[test]
fn nothing_is_handed_out_under_a_lock_that_has_run_out() {
    let end_of_lock = Instant::now() + Duration::from_secs(30);
    for (now, is_handed_out) in [(end_of_lock - Duration::from_secs(1), true), (end_of_lock, false)] {
        let mut buffers = pulled(FlowControl::default(), Concurrency::Orderly, &[0]);
        buffers.own(ID).locked_until = Some(end_of_lock);
        assert_eq!(buffers.take(1, || now, |_, _| {}), is_handed_out);
    }
}
