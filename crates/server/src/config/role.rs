//! The three ways to run a node.

/// What a node runs, which also decides its defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A name server and a shard, as plain `ogive` does: safe, local, and with every feature on.
    Both,
    /// A name server, with Apache's defaults.
    NameServer,
    /// A shard, with Apache's defaults but for those that can lose a message or waste a disk.
    Broker,
}

impl Role {
    pub(crate) fn name_server_port_key(self) -> &'static str {
        if self == Self::Both { "namesrvListenPort" } else { "listenPort" }
    }
}
