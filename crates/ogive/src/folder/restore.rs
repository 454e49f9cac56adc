//! `ogive restore`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ogive_cli::failure::{Failure, note};
use ogive_cli::output::progress;
use ogive_store::OsDisk;

use super::place::Place;
use super::{check, cluster, failover};

#[derive(Args)]
pub struct Restore {
    /// The backup: a tar archive, `-` for standard input, or a folder of `ogive cluster backup`. With --peers or
    /// --new-cluster it may be left out, to use the data folder as it is
    #[arg(required_unless_present_any = ["peers", "new_cluster"])]
    file: Option<PathBuf>,
    /// Restore a whole group with automatic failover, as these nodes: n0-HOST:PORT;…. Run it on each of them
    #[arg(long, value_name = "NODES")]
    peers: Option<String>,
    /// Begin a cluster anew from the copies that this stopped node has, when a majority of the nodes is lost
    #[arg(long, conflicts_with_all = ["file", "peers"])]
    new_cluster: bool,
    /// Of a cluster, only these shards, and `catalog` if it is named; the others go to other nodes
    #[arg(long, value_name = "SHARDS", value_delimiter = ',', conflicts_with = "peers")]
    only: Vec<String>,
    #[command(flatten)]
    place: Place,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        match &self.file {
            Some(backup) if backup.is_dir() => {
                ensure!(
                    self.peers.is_none(),
                    Failure::usage("--peers is for a broker group, and this backup is of a cluster")
                );
                return cluster::restore(backup, &self.only, &self.place);
            }
            None if self.new_cluster => return cluster::begin_anew(&self.only, &self.place),
            _ => ensure!(
                self.only.is_empty(),
                Failure::usage("--only is for the backup of a cluster, which is a folder")
            ),
        }
        self.place.refuse_joined("`ogive restore --new-cluster` begins its cluster anew")?;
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
