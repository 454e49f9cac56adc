//! The keys of a name server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::role::Role;
use crate::keys::Keys;
use crate::keys::value::{flag, millis, number};
use crate::machine::Host;

pub struct NameServerConfig {
    pub port: u16,
    pub kv_path: PathBuf,
    pub order_topics: bool,
    pub scan_interval: Duration,
}

impl NameServerConfig {
    pub fn defaults(host: &dyn Host) -> Self {
        Self {
            port: 9876,
            kv_path: host.home().join("namesrv/kvConfig.json"),
            order_topics: false,
            scan_interval: Duration::from_secs(5),
        }
    }

    pub fn read(&mut self, role: Role, data_folder: &Path, keys: &mut Keys) {
        if role == Role::Both {
            self.kv_path = data_folder.join("kvConfig.json");
        }
        keys.read(role.name_server_port_key(), &mut self.port, number(0..=u16::MAX));
        keys.read_path("kvConfigPath", &mut self.kv_path);
        keys.read("orderMessageEnable", &mut self.order_topics, flag());
        keys.read("scanNotActiveBrokerInterval", &mut self.scan_interval, millis(1));
        keys.refuse("enableControllerInNamesrv", Some("false"), super::NO_CONTROLLER);
    }
}
