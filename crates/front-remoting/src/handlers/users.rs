//! Users and their grants, which RocketMQ calls an ACL.

use ogive_model::access::{Actions, Grant, Sources, User};
use ogive_model::{ErrorKind, Result};
use ogive_protocol::body::{Acl, Policy, PolicyEntry, SUBJECT_PREFIX, Table, UserInfo};
use ogive_protocol::frame::Command;
use ogive_service::access::UserChange;
use ogive_service::operations::{
    AddGrants, ChangeUser, CreateUser, DeleteUser, DigestPasswords, ListUsers, RevokeGrants,
};

use crate::request::Request;

/// RocketMQ's two words for a flag.
struct Words {
    no: &'static str,
    yes: &'static str,
}

const IS_SUPER: Words = Words { no: "Normal", yes: "Super" };
const IS_DISABLED: Words = Words { no: "enable", yes: "disable" };
const IS_DEFAULT: Words = Words { no: "Custom", yes: "Default" };
const ALLOWS: Words = Words { no: "Deny", yes: "Allow" };

impl Words {
    fn read(&self, text: Option<&str>) -> Result<Option<bool>> {
        let Self { no, yes } = self;
        match text.map(str::trim) {
            None | Some("") => Ok(None),
            Some(text) if text.eq_ignore_ascii_case(no) => Ok(Some(false)),
            Some(text) if text.eq_ignore_ascii_case(yes) => Ok(Some(true)),
            Some(text) => Err(ErrorKind::Invalid.because(format!("{text:?} is neither {no} nor {yes}"))),
        }
    }

    fn write(&self, flag: bool) -> String {
        if flag { self.yes } else { self.no }.into()
    }
}

/// What a request says of a user. The body's name counts before the field's.
fn user_change(request: &Request<'_>) -> Result<UserChange> {
    let mut given = UserInfo::default();
    if !request.body.is_empty() {
        // The parser's own complaint could quote the password.
        let wrong = "the body is no JSON of the texts username, password, userType and userStatus";
        given = request.json().map_err(|_| ErrorKind::Malformed.because(wrong))?;
    }
    Ok(UserChange {
        name: if given.username.is_empty() { request.text("username")? } else { given.username },
        password: given.password.filter(|password| !password.0.is_empty()),
        is_super: IS_SUPER.read(given.user_type.as_deref())?,
        is_disabled: IS_DISABLED.read(given.user_status.as_deref())?,
    })
}

pub(super) fn create(request: &mut Request<'_>) -> Result<()> {
    request.command(CreateUser(user_change(request)?))
}

pub(super) fn change(request: &mut Request<'_>) -> Result<()> {
    request.command(ChangeUser(user_change(request)?))
}

pub(super) fn delete(request: &mut Request<'_>) -> Result<()> {
    request.command(DeleteUser { name: user_change(request)?.name })
}

fn describe(user: &User) -> UserInfo {
    UserInfo {
        username: user.name.clone(),
        password: None,
        user_type: Some(IS_SUPER.write(user.is_super)),
        user_status: Some(IS_DISABLED.write(user.is_disabled)),
    }
}

/// Tools take an empty body for "none".
fn if_found(found: Option<impl serde::Serialize>) -> Command {
    match found {
        Some(found) => Command::success().json(&found),
        None => Command::success(),
    }
}

pub(super) fn get(request: &mut Request<'_>) -> Result<()> {
    request.call(ListUsers { name: Some(request.text("username")?) }, |users| if_found(users.first().map(describe)))
}

pub(super) fn list(request: &mut Request<'_>) -> Result<()> {
    let part = request.optional_text("filter").unwrap_or_default();
    request.call(ListUsers { name: None }, move |users| {
        let listed: Vec<_> = users.iter().filter(|user| user.name.contains(&part)).map(describe).collect();
        Command::success().json(&listed)
    })
}

pub(super) fn password_digests(request: &mut Request<'_>) -> Result<()> {
    request.call(DigestPasswords { salt: request.text("salt")? }, |table| Command::success().json(&Table { table }))
}

fn user_of(subject: &str) -> Result<String> {
    match subject.split_at_checked(SUBJECT_PREFIX.len()) {
        Some((kind, name)) if kind.eq_ignore_ascii_case(SUBJECT_PREFIX) => Ok(name.into()),
        _ => Err(ErrorKind::Invalid.because(format!("a subject is {SUBJECT_PREFIX}NAME, not {subject:?}"))),
    }
}

fn grant(policy: &Policy, entry: &PolicyEntry) -> Result<Grant> {
    let Some(allows) = ALLOWS.read(Some(&entry.decision))? else {
        return Err(ErrorKind::Invalid.because("the decision is missing"));
    };
    let mut grant = Grant::new(&entry.resource, Actions::parse(&entry.actions)?, allows)?;
    grant.sources = Sources::parse(&entry.source_ips)?;
    grant.is_default = IS_DEFAULT.read(policy.policy_type.as_deref())? == Some(true);
    Ok(grant)
}

pub(super) fn put_acl(request: &mut Request<'_>) -> Result<()> {
    let acl: Acl = request.json()?;
    let mut grants = Vec::new();
    for policy in &acl.policies {
        for entry in &policy.entries {
            grants.push(grant(policy, entry)?);
        }
    }
    let subject = if acl.subject.is_empty() { request.text("subject")? } else { acl.subject };
    request.command(AddGrants { name: user_of(&subject)?, grants })
}

pub(super) fn delete_acl(request: &mut Request<'_>) -> Result<()> {
    request.command(RevokeGrants {
        name: user_of(&request.text("subject")?)?,
        resource: request.optional_text("resource"),
        is_default: IS_DEFAULT.read(request.get("policyType"))?,
    })
}

fn describe_grant(grant: &Grant) -> PolicyEntry {
    PolicyEntry {
        resource: grant.resource().into(),
        actions: grant.actions.names().into_iter().map(String::from).collect(),
        source_ips: grant.sources.texts().into(),
        decision: ALLOWS.write(grant.allows),
    }
}

/// The user's grants whose resource holds `part`, if there are any.
fn acl_of(user: &User, part: &str) -> Option<Acl> {
    let mut policies = Vec::new();
    for is_default in [false, true] {
        let grants =
            user.grants.iter().filter(|grant| grant.is_default == is_default && grant.resource().contains(part));
        let entries: Vec<_> = grants.map(describe_grant).collect();
        if !entries.is_empty() {
            policies.push(Policy { policy_type: Some(IS_DEFAULT.write(is_default)), entries });
        }
    }
    if policies.is_empty() {
        return None;
    }
    Some(Acl { subject: format!("{SUBJECT_PREFIX}{}", user.name), policies })
}

pub(super) fn get_acl(request: &mut Request<'_>) -> Result<()> {
    let name = user_of(&request.text("subject")?)?;
    request.call(ListUsers { name: Some(name) }, |users| if_found(users.first().and_then(|user| acl_of(user, ""))))
}

pub(super) fn list_acls(request: &mut Request<'_>) -> Result<()> {
    let subject = request.optional_text("subjectFilter").unwrap_or_default();
    let resource = request.optional_text("resourceFilter").unwrap_or_default();
    request.call(ListUsers { name: None }, move |users| {
        let acls = users.iter().filter_map(|user| acl_of(user, &resource));
        let acls: Vec<_> = acls.filter(|acl| acl.subject.contains(&subject)).collect();
        Command::success().json(&acls)
    })
}
