//! Stands in for the binary's module, so that no configuration makes a look-up or opens a socket.

use std::path::PathBuf;

pub fn name() -> String {
    "here".into()
}

pub fn home() -> PathBuf {
    "/home/ogive".into()
}

pub fn memory_bytes() -> Option<u64> {
    Some(16 << 30)
}

pub fn has(address: &str) -> bool {
    address.starts_with("127.")
}
