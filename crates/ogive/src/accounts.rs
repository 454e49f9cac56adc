//! The accounts of Apache RocketMQ 4.x: `plain_acl.yml`, and the files of the folder `acl` beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ogive_broker::{Access, Actions, Broker, Grant, Sources, User};
use ogive_protocol::signature::Password;
use serde::Deserialize;

use crate::config::read_text;

/// A change counts once two looks in a row have found it, so that a file is not taken half written.
const LOOK_PERIOD: Duration = Duration::from_millis(500);
const MAX_FILES: usize = 1000;

/// A misspelt key could lose a denial, so no unknown one is passed over.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct File {
    global_white_remote_addresses: Option<Vec<Option<String>>>,
    accounts: Option<Vec<Account>>,
    /// Apache's tools count their edits in it.
    #[serde(rename = "dataVersion")]
    _version: serde::de::IgnoredAny,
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

impl File {
    fn parse(text: &str) -> Result<Self> {
        // Web pages bring spaces that do not break.
        let parsed = serde_yaml_ng::from_str::<Option<Self>>(&text.replace(":\u{A0}", ": "));
        parsed.map(Option::unwrap_or_default).map_err(|error| {
            let line = error.location().and_then(|at| text.lines().nth(at.line().checked_sub(1)?));
            let has_tab = line.is_some_and(|line| line.trim_start_matches(' ').starts_with('\t'));
            let error = format!("{error}{}", if has_tab { " (YAML is indented with spaces, not tabs)" } else { "" });
            // The parser quotes text that is out of place, which may hold a password.
            let around = error.split_once(" \"").zip(error.rsplit_once('"'));
            anyhow!(around.map_or(error.clone(), |((before, _), (_, after))| format!("{before}{after}")))
        })
    }
}

#[derive(Default)]
pub struct Accounts {
    pub users: BTreeMap<String, Arc<User>>,
    pub trusted: Sources,
}

type Texts = Vec<(PathBuf, String)>;

impl Accounts {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(&texts(file)?)
    }

    fn parse(texts: &Texts) -> Result<Self> {
        let (mut users, mut trusted) = (BTreeMap::new(), Vec::new());
        for (path, text) in texts {
            let path = path.display();
            let file = File::parse(text).with_context(|| path.to_string())?;
            let addresses: Vec<_> = file.global_white_remote_addresses.into_iter().flatten().flatten().collect();
            Sources::parse(&addresses).with_context(|| format!("{path}: globalWhiteRemoteAddresses"))?;
            trusted.extend(addresses);
            for account in file.accounts.into_iter().flatten() {
                let name = account.access_key.trim().to_owned();
                let user = account.user().with_context(|| format!("{path}: account {name:?}"))?;
                ensure!(
                    users.insert(name.clone(), Arc::new(user)).is_none(),
                    "{path}: account {name:?} is listed twice"
                );
            }
        }
        Ok(Self { users, trusted: Sources::parse(trusted)? })
    }
}

fn texts(file: &Path) -> Result<Texts> {
    let others =
        std::fs::read_dir(file.with_file_name("acl")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> =
        others.filter(|path| path.extension().is_some_and(|end| end == "yml" || end == "yaml")).collect();
    ensure!(paths.len() <= MAX_FILES, "the folder acl beside {} has over {MAX_FILES} files", file.display());
    paths.sort();
    if paths.is_empty() || file.exists() {
        paths.push(file.into());
    }
    paths.into_iter().map(|path| read_text(&path).map(|text| (path, text))).collect()
}

impl Account {
    fn user(self) -> Result<User> {
        let is_super = match self.admin.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => true,
            "false" | "no" | "off" | "" => false,
            other => bail!("admin is {other:?}, but must be true or false"),
        };
        let mut grants = Vec::new();
        for (kind, default, named) in
            [("Topic", self.default_topic_perm, self.topic_perms), ("Group", self.default_group_perm, self.group_perms)]
        {
            for line in named.iter().flatten() {
                let pair = line.split_once('=').filter(|(name, _)| !name.contains('*'));
                let (name, permission) = pair.with_context(|| format!("{line:?} must be like orders=PUB|SUB"))?;
                grants.extend(grants_for(&format!("{kind}:{}", name.trim()), permission)?);
            }
            for mut grant in grants_for(&format!("{kind}:*"), &default.unwrap_or_default())? {
                grant.is_default = true;
                grants.push(grant);
            }
        }
        let user = User {
            name: self.access_key.trim().into(),
            password: Password(self.secret_key.unwrap_or_default()),
            is_super,
            is_disabled: false,
            grants,
            trusted: Sources::parse(self.white_remote_address)?,
        };
        Ok(user.check().map(|()| user)?)
    }
}

/// A permission also denies what it leaves out, whatever the default is.
fn grants_for(resource: &str, permission: &str) -> Result<Vec<Grant>> {
    let both = Actions::PUB | Actions::SUB;
    let allowed = match permission.replace(' ', "").to_ascii_uppercase().as_str() {
        "PUB" => Actions::PUB,
        "SUB" => Actions::SUB,
        "PUB|SUB" | "SUB|PUB" | "ANY" => both,
        "DENY" | "" => Actions::default(),
        _ => bail!("the permission for {resource} is {permission:?}, but must be PUB, SUB, PUB|SUB or DENY"),
    };
    let sides =
        [(allowed, true), (both.without(allowed), false)].into_iter().filter(|(some, _)| *some != Actions::default());
    Ok(sides.map(|(actions, allows)| Grant::new(resource, actions, allows)).collect::<Result<_, _>>()?)
}

/// Keeps the broker's listed users those of the files. While the files are wrong, the last good ones count.
pub async fn follow(broker: Arc<Broker>, file: PathBuf) {
    let (mut seen, mut judged) = (None, None);
    loop {
        tokio::time::sleep(LOOK_PERIOD).await;
        let found = Some(tokio::task::block_in_place(|| texts(&file)).map_err(|error| format!("{error:#}")));
        if std::mem::replace(&mut seen, found) != seen || seen == judged {
            continue;
        }
        judged.clone_from(&seen);
        let Some(texts) = &judged else { continue };
        let old = Access::clone(&broker.protection());
        match texts
            .as_ref()
            .map_err(String::clone)
            .and_then(|texts| Accounts::parse(texts).map_err(|error| format!("{error:#}")))
        {
            Ok(Accounts { users, trusted }) if users == old.listed && trusted == old.trusted => {}
            Ok(Accounts { users: listed, trusted }) => {
                tracing::info!("{} has changed, and lists {} accounts", file.display(), listed.len());
                broker.protect(Access { listed, trusted, ..old });
            }
            Err(error) => tracing::error!("the accounts stay as they were: {error}"),
        }
    }
}
