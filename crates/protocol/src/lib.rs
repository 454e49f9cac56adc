//! RocketMQ wire formats.
