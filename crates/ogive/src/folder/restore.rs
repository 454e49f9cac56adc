//! `ogive restore`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use ogive_cli::failure::note;
use ogive_cli::output::progress;
use ogive_store::OsDisk;

use super::place::Place;
use super::{check, failover};

#[derive(Args)]
pub struct Restore {
    /// The backup, a tar archive; `-` is standard input. With --peers it may be left out, to use the folder as it is
    #[arg(required_unless_present = "peers")]
    file: Option<PathBuf>,
    /// Restore a whole group with automatic failover, as these nodes: n0-HOST:PORT;…. Run it on each of them
    #[arg(long, value_name = "NODES")]
    peers: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let peers = self.peers.as_deref().map(failover::peers).transpose()?;
        if let Some(file) = &self.file {
            self.unpack(file)?;
            let findings = check::check(&self.place)?;
            if findings.has_failover && peers.is_none() {
                note(
                    "this node will vote once it has caught up with its group's leader. To restore the whole group, \
                     run `ogive restore --peers NODES` on each of its nodes",
                );
            }
        }
        if let Some(peers) = peers {
            failover::restore(&self.place, &peers)?;
        }
        Ok(())
    }

    fn unpack(&self, file: &Path) -> Result<()> {
        let backup: Box<dyn Read> = if file == Path::new("-") {
            Box::new(io::stdin().lock())
        } else {
            Box::new(File::open(file).with_context(|| file.display().to_string())?)
        };
        let bar = progress("MiB restored:", None);
        let mut bytes = 0;
        ogive_store::restore(Arc::new(OsDisk), &self.place.options(), backup, &mut |more| {
            bytes += more;
            bar.set_position(bytes >> 20);
        })?;
        Ok(())
    }
}
