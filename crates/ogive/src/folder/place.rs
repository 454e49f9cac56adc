//! The flags that all commands on a data folder share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use ogive_cli::failure::{Failure, note};
use ogive_cli::output::Output;
use ogive_server::is_joined_folder;
use ogive_store::{Options, OsDisk};

#[derive(Args)]
pub struct Place {
    /// The data folder (storePathRootDir)
    #[arg(long = "data", global = true, value_name = "FOLDER", env = "OGIVE_DATA", default_value = "ogive-data")]
    pub folder: PathBuf,
    /// The log's folder, if it is elsewhere (storePathCommitLog)
    #[arg(long, global = true, value_name = "FOLDER")]
    commitlog: Option<PathBuf>,
    /// Print JSON, for programs
    #[arg(long, global = true)]
    json: bool,
}

impl Place {
    pub fn options(&self) -> Options {
        let usual = Options::new(&self.folder);
        Options { log_folder: self.commitlog.clone().unwrap_or(usual.log_folder), ..usual }
    }

    /// Refuses the folder of a cluster's node, which holds several logs.
    pub fn refuse_joined(&self, next: &str) -> Result<()> {
        let cause = format!("{} is the folder of a cluster's node", self.folder.display());
        ensure!(!is_joined_folder(&OsDisk, &self.folder)?, Failure::usage(cause).next(next));
        Ok(())
    }

    /// The same, unless the node has brought a log, which is then meant.
    pub fn refuse_joined_without_log(&self) -> Result<()> {
        if !self.folder.is_dir() {
            return Ok(());
        }
        if !ogive_store::has_log(&OsDisk, &self.options())? {
            self.refuse_joined("give --data one of its logs: the folder `catalog` in it, or one in `shards`")?;
        } else if is_joined_folder(&OsDisk, &self.folder)? {
            note(
                "ogive: this covers only the shard that the node has brought, and not the logs in `catalog` and `shards`",
            );
        }
        Ok(())
    }

    pub fn output(&self) -> Output {
        Output { json: self.json }
    }
}
