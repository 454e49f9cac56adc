//! `ogive user`.

mod grants;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ogive_client::Password;
use ogive_client::admin::{Admin, UserInfo};

pub use self::grants::is_default;
use self::grants::{ALLOW, DENY, Grants};
use crate::failure::Failure;
use crate::input::read_file;
use crate::output::{Cell, Consent, Output, row};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Add a user, and print the password that was made for it
    Add {
        /// The name, which clients call the access key
        name: String,
        /// Let it do anything
        #[arg(long = "super")]
        is_super: bool,
        #[command(flatten)]
        password: NewPassword,
        #[command(flatten)]
        grants: Grants,
    },
    /// List the users
    List,
    /// Show what a user may do
    Show(Name),
    /// Let a user do more
    Allow {
        /// The user
        name: String,
        #[command(flatten)]
        grants: Grants,
    },
    /// Make an exception to a wider grant
    Deny {
        /// The user
        name: String,
        #[command(flatten)]
        grants: Grants,
    },
    /// Forget what was allowed or denied for some resources
    Revoke {
        /// The user
        name: String,
        /// As `ogive user show` prints them, such as Topic:orders
        #[arg(required = true)]
        resources: Vec<String>,
    },
    /// Give a user a new password, and print it
    Password {
        /// The user
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Refuse a user's requests, and keep its grants
    Disable(Name),
    /// Take a disabled user's requests again
    Enable(Name),
    /// Delete a user and its grants
    Delete {
        /// The user
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Name {
    /// The user
    name: String,
}

#[derive(clap::Args)]
pub struct NewPassword {
    /// Take the password from this file, or from standard input for -
    #[arg(long, value_name = "FILE")]
    password_from: Option<PathBuf>,
}

impl NewPassword {
    /// Sets it, and returns it if it was made here.
    async fn set(self, admin: &Admin, user: UserInfo) -> Result<Option<String>> {
        let password = match &self.password_from {
            Some(path) => read_password(path)?,
            None => random_password()?,
        };
        admin.put_user(&UserInfo { password: Some(Password(password.clone())), ..user }).await?;
        if self.password_from.is_some() { Ok(None) } else { Ok(Some(password)) }
    }
}

fn read_password(path: &Path) -> Result<String> {
    let unusable = || Failure::usage("a password is one line of text in UTF-8");
    let text = String::from_utf8(read_file(path)?).map_err(|_| unusable())?;
    let password = text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']);
    if password.is_empty() || password.contains(char::is_control) {
        bail!(unusable());
    }
    Ok(password.into())
}

fn random_password() -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| Failure::failed(format!("no random bytes: {error}")))?;
    Ok(format!("{:032x}", u128::from_le_bytes(random)))
}

/// `super` or `normal`, or nothing if the broker does not say.
pub fn kind(user: &UserInfo) -> String {
    user.user_type.as_deref().unwrap_or_default().to_lowercase()
}

/// `enabled` or `disabled`, or nothing if the broker does not say.
pub fn status(user: &UserInfo) -> String {
    match &user.user_status {
        Some(verb) => format!("{verb}d").to_lowercase(),
        None => String::new(),
    }
}

/// The users of each broker, by its name.
struct Users(BTreeMap<String, Vec<UserInfo>>);

impl Users {
    fn find(&self, name: &str) -> Option<&UserInfo> {
        self.0.values().flatten().find(|user| user.username == name)
    }

    fn require(&self, name: &str) -> Result<&UserInfo, Failure> {
        let absent =
            || Failure::not_found(format!("user {name} does not exist")).next("`ogive user list` shows the users");
        self.find(name).ok_or_else(absent)
    }
}

/// An update of a user that changes nothing yet.
fn update_of(name: &str) -> UserInfo {
    UserInfo { username: name.into(), ..UserInfo::default() }
}

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let users = Users(admin.users().await?);
        match self {
            Self::List => list(&users, output),
            Self::Show(Name { name }) => show(admin, output, users.require(&name)?).await,
            Self::Add { name, is_super, password, grants } => {
                if users.find(&name).is_some() {
                    let next =
                        "`ogive user password` and `ogive user allow` change it, and --broker adds it to one broker";
                    bail!(Failure::failed(format!("user {name} exists already")).next(next));
                }
                let user_type = if is_super { "Super" } else { "Normal" };
                let user = UserInfo { user_type: Some(user_type.into()), ..update_of(&name) };
                add(admin, output, user, password, &grants).await
            }
            Self::Password { name, password } => {
                users.require(&name)?;
                let made = password.set(admin, update_of(&name)).await?;
                say_done(output, "updated", &name, made)
            }
            Self::Allow { name, grants } => grant(admin, output, users.require(&name)?, &grants, ALLOW).await,
            Self::Deny { name, grants } => grant(admin, output, users.require(&name)?, &grants, DENY).await,
            Self::Revoke { name, resources } => revoke(admin, output, users.require(&name)?, &resources).await,
            Self::Disable(Name { name }) => set_status(admin, output, users.require(&name)?, "disable").await,
            Self::Enable(Name { name }) => set_status(admin, output, users.require(&name)?, "enable").await,
            Self::Delete { name, consent } => {
                users.require(&name)?;
                consent.ask(format!("delete user {name} and its grants"))?;
                admin.delete_user(&name).await?;
                output.done(format!("deleted user {name}"), row![user: &name])
            }
        }
    }
}

fn say_done(output: Output, verb: &str, name: &str, made_password: Option<String>) -> Result<()> {
    let mut sentence = format!("{verb} user {name}");
    if let Some(password) = &made_password {
        sentence += &format!(" with the password {password}");
    }
    output.done(sentence, row![user: name, password: made_password.as_ref()])
}

/// If its grants are refused, the user is deleted again, so that the command can be repeated.
async fn add(admin: &Admin, output: Output, user: UserInfo, password: NewPassword, grants: &Grants) -> Result<()> {
    let name = user.username.clone();
    let made = password.set(admin, user).await?;
    if !grants.is_empty()
        && let Err(error) = grants.add(admin, &name, ALLOW).await
    {
        admin.delete_user(&name).await?;
        return Err(error);
    }
    say_done(output, "added", &name, made)
}

async fn grant(admin: &Admin, output: Output, user: &UserInfo, grants: &Grants, decision: &str) -> Result<()> {
    grants.add(admin, &user.username, decision).await?;
    show(admin, output, user).await
}

async fn revoke(admin: &Admin, output: Output, user: &UserInfo, resources: &[String]) -> Result<()> {
    let name = &user.username;
    let policies = admin.grants(name).await?;
    let entries: Vec<_> = policies.values().flatten().flat_map(|policy| &policy.entries).collect();
    for resource in resources {
        if entries.iter().all(|entry| entry.resource != *resource) {
            let cause = format!("user {name} has no grant for {resource}");
            bail!(Failure::not_found(cause).next(format!("`ogive user show {name}` shows its grants")));
        }
    }

    for resource in resources {
        admin.revoke(name, resource).await?;
    }
    show(admin, output, user).await
}

/// `verb` is `enable` or `disable`, which are also the brokers' words for the status.
async fn set_status(admin: &Admin, output: Output, user: &UserInfo, verb: &str) -> Result<()> {
    let name = &user.username;
    admin.put_user(&UserInfo { user_status: Some(verb.into()), ..update_of(name) }).await?;
    output.done(format!("{verb}d user {name}"), row![user: name])
}

/// What a list shows of a user. Brokers that agree on all of it share a row.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListedUser<'a> {
    name: &'a str,
    kind: String,
    status: String,
}

fn list(users: &Users, output: Output) -> Result<()> {
    let mut brokers_by_user = BTreeMap::<_, Vec<_>>::new();
    for (broker, users) in &users.0 {
        for user in users {
            let listed = ListedUser { name: &user.username, kind: kind(user), status: status(user) };
            brokers_by_user.entry(listed).or_default().push(broker);
        }
    }

    let mut rows = Vec::new();
    for (user, brokers) in brokers_by_user {
        rows.push(row![user: user.name, kind: &user.kind, status: &user.status, brokers: Cell::list(brokers)]);
    }
    output.list(rows, "There are no users.")
}

/// What is shown of a grant. Brokers that agree on all of it share a row, and rows are sorted by these fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListedGrant {
    policy_type: Option<String>,
    resource: String,
    decision: String,
    actions: Vec<String>,
    sources: Vec<String>,
}

async fn show(admin: &Admin, output: Output, user: &UserInfo) -> Result<()> {
    let mut brokers_by_grant = BTreeMap::<_, Vec<String>>::new();
    for (broker, policies) in admin.grants(&user.username).await? {
        for policy in policies {
            for entry in policy.entries {
                let grant = ListedGrant {
                    policy_type: policy.policy_type.clone(),
                    resource: entry.resource,
                    decision: entry.decision.to_lowercase(),
                    actions: entry.actions,
                    sources: entry.source_ips,
                };
                brokers_by_grant.entry(grant).or_default().push(broker.clone());
            }
        }
    }

    let mut rows = Vec::new();
    for (grant, brokers) in brokers_by_grant {
        rows.push(row![
            resource: &grant.resource,
            decision: &grant.decision,
            actions: Cell::list(grant.actions),
            from: Cell::list(grant.sources),
            policy: grant.policy_type.map(|policy| policy.to_lowercase()).as_ref(),
            brokers: Cell::list(brokers),
        ]);
    }
    output.show(row![user: &user.username, kind: &kind(user), status: &status(user)], vec![("grants", rows)])
}
