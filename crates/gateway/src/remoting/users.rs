//! Users and their grants, which RocketMQ calls an ACL. No reply holds a password.

use ogive_broker::{Actions, Cause, Grant, Result, Sources, User};
use ogive_protocol::body::{Acl, Policy, PolicyEntry, SUBJECT_PREFIX, Table, UserInfo};
use ogive_protocol::frame::{Command, Fields};
use ogive_protocol::json;
use ogive_protocol::signature::{Credentials, SIGNATURE};

use super::{Answer, Context};

/// The words for false and for true.
type Words = [&'static str; 2];
const USER_TYPES: Words = ["Normal", "Super"];
const STATUSES: Words = ["enable", "disable"];
const POLICY_TYPES: Words = ["Custom", "Default"];
const DECISIONS: Words = ["Deny", "Allow"];

fn read(words: Words, text: Option<&str>) -> Result<Option<bool>> {
    let ([no, yes], Some(text)) = (words, text.map(str::trim).filter(|text| !text.is_empty())) else { return Ok(None) };
    let found = words.iter().position(|word| word.eq_ignore_ascii_case(text));
    Ok(Some(found.ok_or_else(|| Cause::Invalid.because(format!("{text:?} is neither {no} nor {yes}")))? == 1))
}

fn word([no, yes]: Words, value: bool) -> String {
    if value { yes } else { no }.into()
}

/// The user that a request is about. The body's name counts before the field's.
pub(super) fn described(fields: &Fields, body: &[u8]) -> Result<UserInfo> {
    // The parser's own complaint could quote the password.
    let wrong =
        |_| Cause::Malformed.because("the body is no JSON of the texts username, password, userType and userStatus");
    let mut user: UserInfo =
        if body.is_empty() { UserInfo::default() } else { json::from_slice(body).map_err(wrong)? };
    if user.username.is_empty() {
        user.username = fields.text("username")?.into();
    }
    Ok(user)
}

pub(super) fn is_super(user: &UserInfo) -> Result<Option<bool>> {
    read(USER_TYPES, user.user_type.as_deref())
}

fn update(user: &mut User, given: UserInfo) -> Result<()> {
    user.is_super = is_super(&given)?.unwrap_or(user.is_super);
    user.is_disabled = read(STATUSES, given.user_status.as_deref())?.unwrap_or(user.is_disabled);
    if let Some(password) = given.password.filter(|password| !password.0.is_empty()) {
        user.password = password;
    }
    Ok(())
}

fn describe(user: &User) -> UserInfo {
    let (user_type, user_status) = (Some(word(USER_TYPES, user.is_super)), Some(word(STATUSES, user.is_disabled)));
    UserInfo { username: user.name.clone(), password: None, user_type, user_status }
}

pub(super) async fn create(context: &Context, request: &Command) -> Answer {
    let given = described(&request.header.fields, &request.body)?;
    let mut user = User { name: given.username.clone(), ..User::default() };
    update(&mut user, given)?;
    context.broker.create_user(user).await?;
    Ok(Command::success())
}

pub(super) async fn change(context: &Context, request: &Command) -> Answer {
    let given = described(&request.header.fields, &request.body)?;
    context.broker.change_user(&given.username.clone(), |user| update(user, given)).await?;
    Ok(Command::success())
}

pub(super) async fn delete(context: &Context, request: &Command) -> Answer {
    context.broker.delete_user(&described(&request.header.fields, &request.body)?.username).await?;
    Ok(Command::success())
}

/// Tools take an empty body for "none".
fn some<T: serde::Serialize>(found: Option<T>) -> Answer {
    Ok(found.iter().fold(Command::success(), Command::json))
}

pub(super) async fn user(context: &Context, request: &Command) -> Answer {
    some(context.broker.user(request.header.fields.text("username")?).map(|user| describe(&user)))
}

pub(super) async fn users(context: &Context, request: &Command) -> Answer {
    let (all, part) = (context.broker.users(), request.header.fields.get("filter").unwrap_or_default());
    some(Some(all.iter().filter(|user| user.name.contains(part)).map(|user| describe(user)).collect::<Vec<_>>()))
}

/// For each user, 24 bits of its signature of the request's salt. That tells whether two brokers have one password, and
/// is too little to sign with or to single out a password.
pub(super) async fn password_digests(context: &Context, request: &Command) -> Answer {
    const DIGEST_CHARACTERS: usize = 4;
    let salted = Command::success().field("salt", request.header.fields.text("salt")?);
    let mut digests = Table::default();
    for user in context.broker.users() {
        let signed = Credentials { user: user.name.clone(), password: user.password.clone() }.sign(&salted);
        let digest = signed.header.fields.text(SIGNATURE)?.chars().take(DIGEST_CHARACTERS).collect();
        digests.table.insert(user.name.clone(), digest);
    }
    Ok(Command::success().json(&digests))
}

fn user_of(subject: &str) -> Result<&str> {
    let parts =
        subject.split_at_checked(SUBJECT_PREFIX.len()).filter(|(kind, _)| kind.eq_ignore_ascii_case(SUBJECT_PREFIX));
    Ok(parts.ok_or_else(|| Cause::Invalid.because(format!("a subject is {SUBJECT_PREFIX}NAME, not {subject:?}")))?.1)
}

fn grant(policy: &Policy, entry: &PolicyEntry) -> Result<Grant> {
    let allows =
        read(DECISIONS, Some(&entry.decision))?.ok_or_else(|| Cause::Invalid.because("the decision is missing"))?;
    let mut grant = Grant::new(&entry.resource, Actions::parse(&entry.actions)?, allows)?;
    grant.sources = Sources::parse(&entry.source_ips)?;
    grant.is_default = read(POLICY_TYPES, policy.policy_type.as_deref())?.unwrap_or(false);
    Ok(grant)
}

pub(super) async fn put_acl(context: &Context, request: &Command) -> Answer {
    let acl: Acl = json::from_slice(&request.body)?;
    let grants = acl.policies.iter().flat_map(|policy| policy.entries.iter().map(move |entry| grant(policy, entry)));
    let grants = grants.collect::<Result<Vec<_>>>()?;
    let subject = if acl.subject.is_empty() { request.header.fields.text("subject")? } else { &acl.subject };
    context.broker.grant(user_of(subject)?, grants).await?;
    Ok(Command::success())
}

pub(super) async fn delete_acl(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let resource = fields.get("resource").map(Grant::spelled).transpose()?;
    let is_default = read(POLICY_TYPES, fields.get("policyType"))?;
    let is_meant = move |grant: &Grant| {
        resource.as_ref().is_none_or(|resource| resource == grant.resource())
            && is_default.is_none_or(|is_default| is_default == grant.is_default)
    };
    let revoke = move |user: &mut User| {
        user.grants.retain(|grant| !is_meant(grant));
        Ok(())
    };
    context.broker.change_user(user_of(fields.text("subject")?)?, revoke).await?;
    Ok(Command::success())
}

/// The user's grants whose resource holds `part`, if there are any.
fn acl_of(user: &User, part: &str) -> Option<Acl> {
    let entry = |grant: &Grant| PolicyEntry {
        resource: grant.resource().into(),
        actions: grant.actions.names().into_iter().map(String::from).collect(),
        source_ips: grant.sources.texts().into(),
        decision: word(DECISIONS, grant.allows),
    };
    let policy = |is_default| {
        let grants =
            user.grants.iter().filter(|grant| grant.is_default == is_default && grant.resource().contains(part));
        Policy { policy_type: Some(word(POLICY_TYPES, is_default)), entries: grants.map(entry).collect() }
    };
    let policies: Vec<_> = [false, true].map(policy).into_iter().filter(|policy| !policy.entries.is_empty()).collect();
    (!policies.is_empty()).then(|| Acl { subject: format!("{SUBJECT_PREFIX}{}", user.name), policies })
}

pub(super) async fn acl(context: &Context, request: &Command) -> Answer {
    some(context.broker.user(user_of(request.header.fields.text("subject")?)?).and_then(|user| acl_of(&user, "")))
}

pub(super) async fn acls(context: &Context, request: &Command) -> Answer {
    let [subject, resource] =
        ["subjectFilter", "resourceFilter"].map(|name| request.header.fields.get(name).unwrap_or(""));
    let all = context.broker.users();
    some(Some(
        all.iter()
            .filter_map(|user| acl_of(user, resource))
            .filter(|acl| acl.subject.contains(subject))
            .collect::<Vec<_>>(),
    ))
}
