//! Reading a backup of a joined cluster's shards, and of its catalog, while they run.

use std::time::Duration;

use bytes::Bytes;
use ogive_protocol::code::request::READ_BACKUP;
use ogive_protocol::frame::Command;
use tokio::time::{Instant, sleep};

use super::Admin;
use crate::routing::request;
use crate::{Error, Result};

/// The pause after a reply without bytes.
const POLL: Duration = Duration::from_millis(20);
/// For how long a broker may answer without bytes.
const MAX_STALL: Duration = Duration::from_secs(300);

/// A tar archive such as `ogive backup` writes, as it comes from a broker.
#[derive(Debug)]
pub struct Backup {
    admin: Admin,
    address: String,
    /// There is none after the last reply.
    next_request: Option<Command>,
    damage: Option<String>,
}

impl Admin {
    /// A backup of one shard. Reading it takes a super user.
    pub async fn shard_backup(&self, shard: &str) -> Result<Backup> {
        let master = self.master(shard).await?;
        Ok(self.backup_at(master.address, request(READ_BACKUP)))
    }

    /// A backup of the catalog, which any `shard` of the cluster passes on. Reading it takes a super user.
    pub async fn catalog_backup(&self, shard: &str) -> Result<Backup> {
        let master = self.master(shard).await?;
        Ok(self.backup_at(master.address, request(READ_BACKUP).field("catalog", true)))
    }

    fn backup_at(&self, address: String, first_request: Command) -> Backup {
        Backup { admin: self.clone(), address, next_request: Some(first_request), damage: None }
    }
}

impl Backup {
    /// The next bytes, or `None` at the end. After an error, which a change of leader causes too, or after a call that
    /// was cancelled, bytes may be lost: begin a new backup.
    pub async fn next_bytes(&mut self) -> Result<Option<Bytes>> {
        let began = Instant::now();
        while let Some(question) = &self.next_request {
            let reply = self.admin.call_at(&self.address, question).await?;
            let fields = &reply.header.fields;
            if fields.required("isLast")? {
                self.next_request = None;
                self.damage = fields.get("damage").filter(|damage| !damage.is_empty()).map(String::from);
            } else {
                self.next_request = Some(request(READ_BACKUP).field("backup", fields.text("backup")?));
            }

            if !reply.body.is_empty() {
                return Ok(Some(reply.body));
            }
            if began.elapsed() > MAX_STALL {
                return Err(Error::unanswered(&self.address, format!("no bytes of the backup came in {MAX_STALL:?}")));
            }
            sleep(POLL).await;
        }
        Ok(None)
    }

    /// What is wrong with the data in the archive, which is whole all the same. It is known at the end.
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }
}
