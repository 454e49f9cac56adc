//! The flags that all commands on a data folder share.

use std::path::PathBuf;

use clap::Args;
use ogive_cli::output::Output;
use ogive_store::Options;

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

    pub fn output(&self) -> Output {
        Output { json: self.json }
    }
}
