//! RocketMQ's Remoting protocol as bytes: frames, headers and the JSON dialect, to and from the model. No I/O.

pub mod body;
pub mod code;
pub mod error;
pub mod frame;
pub mod json;
pub mod recall;
pub mod signature;
mod text;

use ogive_model::Malformed;

/// The release ordinal that Ogive announces: that of RocketMQ 5.5.0. Java refuses SQL92 below 232.
pub const VERSION: i32 = 513;
