//! The keys that name Java classes, in a broker's file and in a proxy's.

pub const KEYS: [&str; 6] = [
    "authenticationProvider",
    "authenticationMetadataProvider",
    "authenticationStrategy",
    "authorizationProvider",
    "authorizationMetadataProvider",
    "authorizationStrategy",
];

/// Why any other class is refused.
pub const ONLY_APACHES: &str = "Ogive runs no Java classes, and does only what Apache's own do";

pub fn is_apaches(class: &str) -> bool {
    class.starts_with("org.apache.rocketmq.")
}
