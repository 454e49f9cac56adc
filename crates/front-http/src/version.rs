//! The releases of RocketMQ's clients, which a heartbeat names by an ordinal.

const ORDINAL_OF_4_0_0: i32 = 212;

/// Such as `4.9.7`. From 4.0.0 on, each digit runs from 0 to 9, and each release has a snapshot before it.
pub fn release(ordinal: i32) -> Option<String> {
    if ordinal < ORDINAL_OF_4_0_0 {
        return None;
    }
    let nth = (ordinal - ORDINAL_OF_4_0_0) / 2;
    Some(format!("{}.{}.{}", 4 + nth / 100, nth / 10 % 10, nth % 10))
}
