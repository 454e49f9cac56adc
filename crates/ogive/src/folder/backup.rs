//! `ogive backup`.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ogive_cli::failure::Failure;
use ogive_cli::output::{counted, progress};
use ogive_cli::row;
use ogive_store::{Disk, Error, OsDisk};

use super::cells::size;
use super::place::Place;

#[derive(Args)]
pub struct Backup {
    /// The backup, a tar archive; `-` is standard output
    file: PathBuf,
    #[command(flatten)]
    place: Place,
}

/// A backup that has been written.
struct Written {
    bytes: u64,
    /// What is wrong with each damaged segment in it.
    damage: Vec<Error>,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        self.place.refuse_joined("`ogive cluster backup FOLDER` backs up the whole cluster")?;
        if self.file == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), Failure::usage("a backup is not for a terminal").next("name a file"));
            return self.write(io::stdout().lock())?.ensure_sound();
        }
        let name = self.file.display().to_string();
        ensure!(!self.file.exists(), Failure::usage(format!("{name} exists")).next("choose another name"));

        let draft = self.file.with_added_extension("part");
        let written = self.write_and_rename(&draft);
        if written.is_err() {
            // The draft may never have been made, and the first error is the one that matters.
            _ = fs::remove_file(&draft);
        }
        let written = written?;
        written.ensure_sound()?;

        let sentence = format!("backed up {} to {name}", indicatif::HumanBytes(written.bytes));
        self.place.output().done(sentence, row! { file: &name, bytes: size(written.bytes) })
    }

    fn write_and_rename(&self, draft: &Path) -> Result<Written> {
        // It holds the users' secrets.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(draft);
        let file = file.with_context(|| draft.display().to_string())?;
        let written = self.write(&file)?;
        file.sync_all()?;

        fs::rename(draft, &self.file)?;
        if let Some(folder) = std::path::absolute(&self.file)?.parent() {
            OsDisk.sync_folder(folder)?;
        }
        Ok(written)
    }

    fn write(&self, out: impl Write) -> Result<Written> {
        let bar = progress("MiB backed up:", None);
        let mut bytes = 0;
        let damage = ogive_store::back_up(Arc::new(OsDisk), &self.place.options(), BufWriter::new(out), &mut |more| {
            bytes += more;
            bar.set_position(bytes >> 20);
        })?;
        Ok(Written { bytes, damage })
    }
}

impl Written {
    /// A backup with damage in it is kept, since it may be all that there is.
    fn ensure_sound(&self) -> Result<()> {
        let Some(first) = self.damage.first() else { return Ok(()) };
        let segments = counted(self.damage.len(), "segment");
        let failure =
            Failure::failed(format!("the backup is written, but has the folder's damage in {segments}: {first}"));
        Err(failure.next("back up a replica instead, or see `ogive store check`").into())
    }
}
