//! Keeping a node's accounts those of the 4.x files. While the files are wrong, the last good ones count.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ogive_node::Node;
use ogive_service::{AccessControl, AccessSettings};

use crate::files::{AccountFiles, Accounts};

/// A change counts once two looks in a row have found it, so that a file is not taken half written.
const LOOK_PERIOD: Duration = Duration::from_millis(500);

/// What the files held at one look, or why they could not be read.
type Look = Result<AccountFiles, String>;

pub async fn follow(node: Arc<Node>, access: Arc<AccessControl>, file: PathBuf) {
    let mut previous: Option<Look> = None;
    let mut judged: Option<Look> = None;
    loop {
        tokio::time::sleep(LOOK_PERIOD).await;
        let path = file.clone();
        let read = move || AccountFiles::read(&path).map_err(|error| format!("{error:#}"));
        // It fails only while the node shuts down.
        let Ok(look) = node.threads().run_blocking(read).await else { return };

        let is_steady = previous.as_ref() == Some(&look);
        if is_steady && judged.as_ref() != Some(&look) {
            match parse(&look, &node.settings().cluster) {
                Ok(accounts) => adopt(&access, accounts, &file),
                Err(error) => tracing::error!(%error, "the accounts stay as they were"),
            }
            judged = Some(look.clone());
        }
        previous = Some(look);
    }
}

fn parse(look: &Look, cluster: &str) -> Result<Accounts, String> {
    let files = look.as_ref().map_err(String::clone)?;
    files.parse(cluster).map_err(|error| format!("{error:#}"))
}

fn adopt(access: &AccessControl, accounts: Accounts, file: &Path) {
    let old = AccessSettings::clone(&access.settings());
    if accounts.users == old.accounts && accounts.white_addresses == old.white_addresses {
        return;
    }
    accounts.log_notices();
    tracing::info!(?file, accounts = accounts.users.len(), "the file of accounts has changed");
    access.reconfigure(AccessSettings { accounts: accounts.users, white_addresses: accounts.white_addresses, ..old });
}
