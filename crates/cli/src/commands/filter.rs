//! `ogive filter`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ogive_client::admin::Admin;

use crate::failure::Failure;
use crate::input::read_file;
use crate::output::{Consent, Output, row};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Pass a group only those messages of a topic that a WebAssembly module keeps
    Set {
        /// The group, which is created if it does not exist
        group: String,
        /// The topic
        topic: String,
        /// The module, a .wasm file
        module: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the function filters
    List,
    /// Pass a group all messages of a topic again
    Remove {
        /// The group
        group: String,
        /// The topic
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

/// The modules, by group and topic.
type Filters = BTreeMap<(String, String), Vec<u8>>;

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let filters = admin.function_filters().await?;
        match self {
            Self::List => list(&filters, output),
            Self::Set { group, topic, module: path, consent } => {
                let module = read_module(&path)?;
                if filters.get(&(group.clone(), topic.clone())).is_some_and(|old| *old != module) {
                    consent.ask(format!("replace the filter of group {group} on topic {topic}"))?;
                }
                admin.set_function_filter(&group, &topic, Some(&module)).await?;
                let sentence = format!("set the filter of group {group} on topic {topic}");
                output.done(sentence, row![group: &group, topic: &topic])
            }
            Self::Remove { group, topic, consent } => {
                if !filters.contains_key(&(group.clone(), topic.clone())) {
                    let cause = format!("group {group} has no filter on topic {topic}");
                    bail!(Failure::not_found(cause).next("`ogive filter list` shows the filters"));
                }
                consent.ask(format!("remove the filter of group {group} on topic {topic}"))?;
                admin.set_function_filter(&group, &topic, None).await?;
                let sentence = format!("removed the filter of group {group} on topic {topic}");
                output.done(sentence, row![group: &group, topic: &topic])
            }
        }
    }
}

fn list(filters: &Filters, output: Output) -> Result<()> {
    let rows = filters.iter().map(|((group, topic), module)| row![group: group, topic: topic, bytes: module.len()]);
    output.list(rows.collect(), "There are no function filters.")
}

fn read_module(path: &Path) -> Result<Vec<u8>> {
    let module = read_file(path)?;
    if !module.starts_with(b"\0asm") {
        let cause = format!("{} is not a WebAssembly module", path.display());
        bail!(Failure::usage(cause).next("compile it for wasm32-unknown-unknown, or with wat2wasm"));
    }
    Ok(module)
}
