//! The file of a name server's values, which is the one that Apache's name server keeps them in.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use ogive_model::message;
use serde::{Deserialize, Serialize};

const MAX_FILE_BYTES: usize = 4 << 20;
/// The name of the folder that a name server makes for the file by default. Any other may be shared, as `/tmp` is.
const OWN_FOLDER: &str = "namesrv";

pub(super) type Namespace = BTreeMap<String, String>;
pub(super) type Values = BTreeMap<String, Namespace>;

/// A table under a damaged name must not pass for an empty one, which the next change would save over it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Content {
    config_table: Values,
    /// Apache's files have none.
    checksum: Option<u32>,
}

/// Reads the file, if there is one, and keeps other accounts from reading it.
pub(super) fn load(path: &Path) -> io::Result<Values> {
    let values = match fs::read(path) {
        Ok(text) => decode(&text),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Values::new()),
        Err(error) => Err(error),
    };
    let remedy = "mend the file, or delete it to start without its values";
    let values = values.map_err(|error| io::Error::other(format!("{}: {error}: {remedy}", path.display())))?;

    restrict_to_owner(path);
    if let Some(folder) = path.parent()
        && folder.ends_with(OWN_FOLDER)
    {
        restrict_to_owner(folder);
    }
    Ok(values)
}

pub(super) fn encode(values: &Values) -> io::Result<Vec<u8>> {
    let content = Content { config_table: values.clone(), checksum: Some(checksum(values)?) };
    let text = serde_json::to_vec(&content)?;
    if text.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("a name server's values take at most {MAX_FILE_BYTES} bytes")));
    }
    Ok(text)
}

/// Replaces the file with `text`, durably.
pub(super) fn save(path: &Path, text: &[u8]) -> io::Result<()> {
    replace(path, text)
        .map_err(|error| io::Error::other(format!("cannot save {} (kvConfigPath): {error}", path.display())))
}

fn checksum(values: &Values) -> io::Result<u32> {
    Ok(message::checksum(&serde_json::to_vec(values)?))
}

fn decode(text: &[u8]) -> io::Result<Values> {
    let content: Content = serde_json::from_slice(text)?;
    let actual = checksum(&content.config_table)?;
    if content.checksum.is_some_and(|expected| expected != actual) {
        return Err(io::Error::other("its values do not match its checksum, which an edit by hand must take out"));
    }
    Ok(content.config_table)
}

/// Leaves a file or a folder to its owner alone, if it exists.
fn restrict_to_owner(path: &Path) {
    let Ok(metadata) = fs::metadata(path) else { return };
    let mode = metadata.permissions().mode();
    if mode & 0o077 != 0
        && let Err(error) = fs::set_permissions(path, Permissions::from_mode(mode & !0o077))
    {
        tracing::warn!(?path, %error, "other accounts can read the name server's values, and that cannot be changed");
    }
}

fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;

    // Name servers on one machine share the default path, so each has a draft of its own.
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    if let Err(error) = write_and_rename(&draft, &path, text) {
        // The draft may never have been made, and the first error is the one that matters.
        _ = fs::remove_file(&draft);
        return Err(error);
    }
    File::open(folder)?.sync_all()
}

fn write_and_rename(draft: &Path, path: &Path, text: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(draft)?;
    file.write_all(text)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
