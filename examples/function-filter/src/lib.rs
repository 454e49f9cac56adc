//! A function filter: keeps a message if its tag is `alert` or its body contains `urgent`.
//!
//! To write your own, change `wanted`. `docs/guides/function-filters.md` says how to build the module and
//! attach it to a group.

#![no_std]

fn wanted(message: &Message) -> bool {
    message.tag == b"alert" || message.body.windows(6).any(|word| word == b"urgent")
}

/// What the broker shows of a message. A part that the message lacks is empty.
pub struct Message<'a> {
    pub tag: &'a [u8],
    /// Separated by spaces.
    pub keys: &'a [u8],
    /// Name, 0x01, value, 0x02, and so on.
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl Message<'_> {
    /// The value of one property.
    pub fn property(&self, name: &str) -> Option<&[u8]> {
        let mut pairs = self.properties.split(|&byte| byte == 2);
        pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(&[1]))
    }
}

/// The broker calls this once for each message, and skips the message if it returns 0.
///
/// # Safety
///
/// Each pointer must lead to as many bytes as the length after it says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn keep(
    tag: *const u8,
    tag_len: usize,
    keys: *const u8,
    keys_len: usize,
    properties: *const u8,
    properties_len: usize,
    body: *const u8,
    body_len: usize,
) -> i32 {
    // SAFETY: the broker wrote these bytes into pages that it added for them, and that nothing else uses.
    let bytes = |start, len| unsafe { core::slice::from_raw_parts(start, len) };
    i32::from(wanted(&Message {
        tag: bytes(tag, tag_len),
        keys: bytes(keys, keys_len),
        properties: bytes(properties, properties_len),
        body: bytes(body, body_len),
    }))
}

/// A panic becomes a trap, on which the broker delivers the message.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}
