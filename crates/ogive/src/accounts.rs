//! The accounts of Apache RocketMQ 4.x: `plain_acl.yml`, and the files of the folder `acl` beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ogive_broker::{Access, Actions, Broker, Grant, Sources, User};
use ogive_protocol::name;
use ogive_protocol::signature::Password;
use serde::Deserialize;

use crate::config::read_text;

/// A change counts once two looks in a row have found it, so that a file is not taken half written.
const LOOK_PERIOD: Duration = Duration::from_millis(500);
const MAX_FILES: usize = 1000;
/// 4.x lets every account write this one, whatever `msgTraceTopicName` says.
const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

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
    /// What does not count as it is written, or would not in Apache.
    notices: Vec<String>,
}

type Texts = Vec<(PathBuf, String)>;

impl Accounts {
    /// Whether there is a file to read.
    pub fn exist(file: &Path) -> bool {
        file.exists() || !further_files(file).is_ok_and(|paths| paths.is_empty())
    }

    /// For a broker of this cluster.
    pub fn read(file: &Path, cluster: &str) -> Result<Self> {
        Self::parse(&texts(file)?, cluster)
    }

    pub fn log_notices(&self) {
        for notice in &self.notices {
            tracing::warn!("{notice}");
        }
    }

    fn parse(texts: &Texts, cluster: &str) -> Result<Self> {
        let (mut users, mut trusted, mut notices) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (path, text) in texts {
            let path = path.display();
            let file = File::parse(text).with_context(|| path.to_string())?;
            let addresses: Vec<_> = file.global_white_remote_addresses.into_iter().flatten().flatten().collect();
            Sources::parse(&addresses).with_context(|| format!("{path}: globalWhiteRemoteAddresses"))?;
            trusted.extend(addresses);
            for account in file.accounts.into_iter().flatten() {
                let name = account.access_key.trim().to_owned();
                let place = format!("{path}: account {name:?}");
                if users.contains_key(&name) {
                    notices.push(format!(
                        "{place} is listed twice, and as in Apache RocketMQ only the first counts. Its password works \
                         from every network, and whiteRemoteAddress takes several with commas"
                    ));
                    continue;
                }
                notices.extend(account.misspelt_permissions().map(|permission| {
                    format!("{place}: the permission {permission:?} counts, though Apache RocketMQ would read DENY")
                }));
                users.insert(name, Arc::new(account.user(cluster).context(place)?));
            }
        }
        Ok(Self { users, trusted: Sources::parse(trusted)?, notices })
    }
}

/// The YAML files in and below the folder `acl`.
fn further_files(file: &Path) -> Result<Vec<PathBuf>> {
    let (mut paths, mut folders) = (Vec::new(), vec![file.with_file_name("acl")]);
    let mut count = 0;
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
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

fn texts(file: &Path) -> Result<Texts> {
    let mut paths = further_files(file)?;
    if paths.is_empty() || file.exists() {
        paths.push(file.into());
    }
    paths.into_iter().map(|path| read_text(&path).map(|text| (path, text))).collect()
}

impl Account {
    fn misspelt_permissions(&self) -> impl Iterator<Item = &str> {
        let defaults = self.default_topic_perm.iter().chain(&self.default_group_perm).map(String::as_str);
        let lines = self.topic_perms.iter().chain(&self.group_perms).flatten();
        let permissions = defaults.chain(lines.filter_map(|line| Some(line.split_once('=')?.1))).map(str::trim);
        permissions.filter(|text| !["PUB", "SUB", "PUB|SUB", "SUB|PUB"].contains(text) && !is_denial(text))
    }

    fn user(self, cluster: &str) -> Result<User> {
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
        for topic in [TRACE_TOPIC, &name::reply_topic(cluster)] {
            open_for_writing(&mut grants, topic);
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

fn is_denial(permission: &str) -> bool {
    permission.is_empty() || permission.eq_ignore_ascii_case("DENY")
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
            .and_then(|texts| Accounts::parse(texts, &broker.settings().cluster).map_err(|error| format!("{error:#}")))
        {
            Ok(Accounts { users, trusted, .. }) if users == old.listed && trusted == old.trusted => {}
            Ok(accounts) => {
                accounts.log_notices();
                let Accounts { users: listed, trusted, .. } = accounts;
                tracing::info!("{} has changed, and lists {} accounts", file.display(), listed.len());
                broker.protect(Access { listed, trusted, ..old });
            }
            Err(error) => tracing::error!("the accounts stay as they were: {error}"),
        }
    }
}
