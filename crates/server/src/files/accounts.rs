//! The accounts of Apache RocketMQ 4.x: `plain_acl.yml`, and the files of the folder `acl` beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ogive_model::access::{Actions, Grant, Password, Sources, User};
use ogive_model::name;
use serde::Deserialize;

use super::text;

const MAX_FILES: usize = 1000;
/// 4.x lets every account write this one, whatever `msgTraceTopicName` says.
const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

/// What the files say together.
#[derive(Default)]
pub struct Accounts {
    /// Each account as a user, by name.
    pub users: BTreeMap<String, Arc<User>>,
    /// The addresses from which nothing is checked.
    pub white_addresses: Sources,
    /// What does not count as it is written, or would not in Apache.
    notices: Vec<String>,
}

impl Accounts {
    /// Reads them for a broker of this cluster.
    pub fn read(file: &Path, cluster: &str) -> Result<Self> {
        AccountFiles::read(file)?.parse(cluster)
    }

    pub(crate) fn log_notices(&self) {
        for notice in &self.notices {
            tracing::warn!("{notice}");
        }
    }

    fn add(&mut self, account: Account, path: &Path, cluster: &str) -> Result<()> {
        let name = account.access_key.trim().to_owned();
        let place = format!("{}: account {name:?}", path.display());
        if self.users.contains_key(&name) {
            self.notices.push(format!(
                "{place} is listed twice, and as in Apache RocketMQ only the first counts. Its password works from \
                 every network, and whiteRemoteAddress takes several with commas"
            ));
            return Ok(());
        }
        for permission in account.misspelt_permissions() {
            self.notices
                .push(format!("{place}: the permission {permission:?} counts, though Apache RocketMQ would read DENY"));
        }
        let user = account.into_user(cluster).context(place)?;
        self.users.insert(name, Arc::new(user));
        Ok(())
    }
}

/// The path and the text of each file, in the order in which they count.
#[derive(Clone, PartialEq)]
pub(crate) struct AccountFiles(Vec<(PathBuf, String)>);

impl AccountFiles {
    /// Whether there is a file to read.
    pub fn exist(file: &Path) -> bool {
        file.exists() || !further_files(file).is_ok_and(|paths| paths.is_empty())
    }

    pub fn read(file: &Path) -> Result<Self> {
        let mut paths = further_files(file)?;
        if paths.is_empty() || file.exists() {
            paths.push(file.into());
        }
        let mut files = Vec::new();
        for path in paths {
            let text = text::read(&path)?;
            files.push((path, text));
        }
        Ok(Self(files))
    }

    pub fn parse(&self, cluster: &str) -> Result<Accounts> {
        let mut accounts = Accounts::default();
        let mut white_addresses = Vec::new();
        for (path, text) in &self.0 {
            let file = File::parse(text).with_context(|| path.display().to_string())?;
            let listed = file.global_white_remote_addresses.unwrap_or_default();
            let listed: Vec<String> = listed.into_iter().flatten().collect();
            Sources::parse(&listed).with_context(|| format!("{}: globalWhiteRemoteAddresses", path.display()))?;
            white_addresses.extend(listed);
            for account in file.accounts.unwrap_or_default() {
                accounts.add(account, path, cluster)?;
            }
        }
        accounts.white_addresses = Sources::parse(white_addresses)?;
        Ok(accounts)
    }
}

/// The YAML files in and below the folder `acl`.
fn further_files(file: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    let mut folders = vec![file.with_file_name("acl")];
    let mut count = 0;
    while let Some(folder) = folders.pop() {
        // Most brokers have no such folder.
        let Ok(entries) = std::fs::read_dir(folder) else { continue };
        for entry in entries.flatten() {
            count += 1;
            ensure!(count <= MAX_FILES, "the folder acl beside {} has over {MAX_FILES} files", file.display());
            let path = entry.path();
            // Kubernetes keeps a second copy of each mounted file in a hidden folder.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if path.extension().is_some_and(|end| end == "yml" || end == "yaml") {
                paths.push(path);
            } else if path.is_dir() && !is_hidden {
                folders.push(path);
            }
        }
    }
    paths.sort();
    Ok(paths)
}

/// A misspelt key could lose a denial, so no unknown one is passed over. A key with nothing after it is an empty list.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct File {
    global_white_remote_addresses: Option<Vec<Option<String>>>,
    accounts: Option<Vec<Account>>,
    /// Apache's tools count their edits in it.
    #[serde(rename = "dataVersion")]
    _version: serde::de::IgnoredAny,
}

impl File {
    fn parse(text: &str) -> Result<Self> {
        // Web pages bring spaces that do not break.
        match serde_yaml_ng::from_str::<Option<Self>>(&text.replace(":\u{A0}", ": ")) {
            Ok(Some(file)) => Ok(file),
            Ok(None) => Ok(Self::default()),
            Err(error) => Err(anyhow!(explain(&error, text))),
        }
    }
}

fn explain(error: &serde_yaml_ng::Error, text: &str) -> String {
    let mut explanation = error.to_string();
    // The parser quotes text that is out of place, which may hold a password.
    if let Some((before, _)) = explanation.split_once(" \"")
        && let Some((_, after)) = explanation.rsplit_once('"')
    {
        explanation = format!("{before}{after}");
    }
    if let Some(location) = error.location()
        && let Some(line) = text.lines().nth(location.line().saturating_sub(1))
        && line.trim_start_matches(' ').starts_with('\t')
    {
        explanation.push_str(" (YAML is indented with spaces, not tabs)");
    }
    explanation
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Account {
    access_key: String,
    secret_key: Option<String>,
    white_remote_address: Option<String>,
    admin: Option<String>,
    default_topic_perm: Option<String>,
    default_group_perm: Option<String>,
    topic_perms: Option<Vec<String>>,
    group_perms: Option<Vec<String>>,
}

impl Account {
    fn misspelt_permissions(&self) -> impl Iterator<Item = &str> {
        let defaults = self.default_topic_perm.iter().chain(&self.default_group_perm).map(String::as_str);
        let lines = self.topic_perms.iter().chain(&self.group_perms).flatten();
        let named = lines.filter_map(|line| line.split_once('=')).map(|(_, permission)| permission);
        let permissions = defaults.chain(named).map(str::trim);
        permissions.filter(|text| !["PUB", "SUB", "PUB|SUB", "SUB|PUB"].contains(text) && !is_denial(text))
    }

    fn into_user(self, cluster: &str) -> Result<User> {
        let password = self.secret_key.unwrap_or_default();
        ensure!(!text::is_unreadable(&self.access_key), "accessKey {}", text::IS_UNREADABLE);
        ensure!(!text::is_unreadable(&password), "secretKey {}", text::IS_UNREADABLE);
        let is_super = match self.admin.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => true,
            "false" | "no" | "off" | "" => false,
            other => bail!("admin is {other:?}, but must be true or false"),
        };

        let mut grants = grants_of_kind("Topic", self.default_topic_perm, self.topic_perms)?;
        grants.extend(grants_of_kind("Group", self.default_group_perm, self.group_perms)?);
        open_for_writing(&mut grants, TRACE_TOPIC);
        open_for_writing(&mut grants, &name::reply_topic(cluster));

        let user = User {
            name: self.access_key.trim().into(),
            password: Password(password),
            is_super,
            is_disabled: false,
            grants,
            trusted: Sources::parse(self.white_remote_address)?,
        };
        user.check()?;
        Ok(user)
    }
}

fn is_denial(permission: &str) -> bool {
    permission.is_empty() || permission.eq_ignore_ascii_case("DENY")
}

/// The grants for topics or for groups: those that `lines` name, and then the default, which denies unless it is given.
fn grants_of_kind(kind: &str, default: Option<String>, lines: Option<Vec<String>>) -> Result<Vec<Grant>> {
    let mut grants = Vec::new();
    for line in lines.unwrap_or_default() {
        ensure!(!text::is_unreadable(&line), "{line:?} {}", text::IS_UNREADABLE);
        let pair = line.split_once('=').filter(|(name, _)| !name.contains('*'));
        let (name, permission) = pair.with_context(|| format!("{line:?} must be like orders=PUB|SUB"))?;
        grants.extend(grants_for(&format!("{kind}:{}", name.trim()), permission)?);
    }
    for mut grant in grants_for(&format!("{kind}:*"), &default.unwrap_or_default())? {
        grant.is_default = true;
        grants.push(grant);
    }
    Ok(grants)
}

/// A permission also denies what it leaves out, whatever the default is.
fn grants_for(resource: &str, permission: &str) -> Result<Vec<Grant>> {
    let none = Actions::default();
    let both = Actions::PUB | Actions::SUB;
    let allowed = match permission.replace(' ', "").to_ascii_uppercase().as_str() {
        "PUB" => Actions::PUB,
        "SUB" => Actions::SUB,
        "PUB|SUB" | "SUB|PUB" | "ANY" => both,
        "DENY" | "" => none,
        _ => bail!("the permission for {resource} is {permission:?}, but must be PUB, SUB, PUB|SUB or DENY"),
    };
    let denied = both.without(allowed);

    let mut grants = Vec::new();
    if allowed != none {
        grants.push(Grant::new(resource, allowed, true)?);
    }
    if denied != none {
        grants.push(Grant::new(resource, denied, false)?);
    }
    Ok(grants)
}

/// Clients write traces and replies of their own accord, and 4.x asks no permission for either. Only a line that denies
/// the topic outright keeps it closed.
fn open_for_writing(grants: &mut Vec<Grant>, topic: &str) {
    // A cluster with too long a name has no topic for replies.
    let Ok(open) = Grant::new(&format!("Topic:{topic}"), Actions::PUB, true) else { return };
    let is_about_writing = |grant: &Grant| grant.resource() == open.resource() && grant.actions == Actions::PUB;
    grants.retain(|grant| !is_about_writing(grant));
    grants.push(open);
}
