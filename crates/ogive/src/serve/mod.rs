//! Running a server as a process: its flags, logs, runtime and signals. The server itself is [`ogive_server`].

#[cfg(target_os = "linux")]
mod control_groups;
mod flags;
mod host;
mod logs;
mod process;
mod start_lines;

pub use self::flags::{BrokerCommand, BrokerFlags, NameServerCommand, with_long_names};
