//! How a command fails: the cause, the next step, and an exit code that scripts can trust.

use std::io::{self, Write};
use std::process::ExitCode;

use ogive_client::admin::Missing;
use ogive_client::{Error, ErrorDetail, SendError};
use ogive_protocol::code::reply;

use crate::output::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Failed = 1,
    /// The code that clap uses too.
    Usage = 2,
    NotFound = 3,
    Unreachable = 4,
    /// It may or may not have been done.
    Unknown = 5,
    Unsupported = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    exit: Exit,
    cause: String,
    next: Option<String>,
}

impl Failure {
    pub fn failed(cause: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, cause: cause.into(), next: None }
    }

    pub fn usage(cause: impl Into<String>) -> Self {
        Self { exit: Exit::Usage, ..Self::failed(cause) }
    }

    pub fn not_found(cause: impl Into<String>) -> Self {
        Self { exit: Exit::NotFound, ..Self::failed(cause) }
    }

    pub fn unreachable(cause: impl Into<String>) -> Self {
        Self { exit: Exit::Unreachable, ..Self::failed(cause) }
    }

    /// The failure of a command that has left out some shards or name servers. The first of them decides the exit code.
    pub fn partial(missing: &[Missing]) -> Self {
        let parts: Vec<_> = missing.iter().map(|one| format!("{} ({})", one.name, one.cause)).collect();
        let cause = format!("this leaves out {}", parts.join(" and "));
        let Some(first) = missing.first() else { return Self::failed(cause) };
        let failure = Self { cause, ..Self::from(first.cause.clone()) };

        match failure.exit {
            Exit::Unreachable if missing.iter().all(|one| one.is_name_server) => failure
                .next("repeat the command when every name server is back, or leave one that is gone for good out of -n"),
            Exit::Unreachable => failure.next(
                "repeat the command when all are back. --broker keeps it to one broker, and `ogive cluster forget BROKER` \
                 removes one that is gone for good",
            ),
            // Scripts must not take a partial answer for "does not exist".
            Exit::NotFound => Self::failed(failure.cause),
            _ => failure,
        }
    }

    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { cause: format!("{subject}: {}", self.cause), ..self }
    }

    pub fn next(self, step: impl Into<String>) -> Self {
        Self { next: Some(step.into()), ..self }
    }

    pub fn may_be_done(&self) -> bool {
        self.exit == Exit::Unknown
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if let Error::Partial { missing, .. } = &error {
            return Self::partial(missing);
        }
        Self { exit: exit_of(&error), cause: error.to_string(), next: next_step(&error).map(String::from) }
    }
}

fn exit_of(error: &Error) -> Exit {
    match error {
        Error::Invalid(_) | Error::Refused { code: reply::BAD_FILTER, .. } => Exit::Usage,
        Error::NoTopic(_) | Error::NoGroup(_) | Error::NotFound(_) => Exit::NotFound,
        Error::Unreachable { .. } => Exit::Unreachable,
        Error::Unanswered { .. } => Exit::Unknown,
        Error::Unsupported { .. } => Exit::Unsupported,
        _ => Exit::Failed,
    }
}

fn next_step(error: &Error) -> Option<&'static str> {
    Some(match (error, error.detail()) {
        (_, Some(ErrorDetail::NoMaster)) => "start its master or, with automatic failover, a majority of its nodes",
        (_, Some(ErrorDetail::ConnectionLost)) => "see whether it was done; a server that takes only TLS needs --tls",
        (_, Some(ErrorDetail::BadCredentials)) => "set OGIVE_USER and OGIVE_PASSWORD, or give --user and --password",
        (Error::NoTopic(_), _) => "`ogive topic list` shows the topics, and `ogive topic create` makes one",
        (Error::NoGroup(_), _) => "`ogive group list` shows the groups",
        (Error::ReadOnly(_), _) => {
            "`ogive topic update TOPIC --access read-write` opens it. If `ogive cluster show` says that its brokers \
             are drained, `ogive cluster drain BROKER --undo` does"
        }
        (Error::Unreachable { .. }, _) => {
            "`ogive cluster show` shows each broker's address, which must be reachable from here"
        }
        (Error::Unanswered { .. }, _) => "see whether it was done, or wait longer with --timeout",
        (Error::Unsupported { .. }, _) => "this needs an Ogive broker of this release; --broker keeps a command to one",
        (Error::Refused { code: reply::BAD_FILTER, .. }, _) => {
            "a condition looks like \"region = 'eu' AND total > 100\""
        }
        _ => return None,
    })
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        let failure = Self { cause: error.to_string(), ..Self::from(error.cause().clone()) };
        if error.may_be_stored()
            && let Some(id) = error.into_message().id()
        {
            let next = format!("`ogive message show {id}` tells whether it was");
            return Self { exit: Exit::Unknown, ..failure }.next(next);
        }
        failure
    }
}

/// Nobody reads standard output any more.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

/// Says something to the person, beside the output.
pub fn note(text: impl std::fmt::Display) {
    // If standard error is closed, there is nowhere to say so.
    _ = writeln!(io::stderr(), "{}", printable(text.to_string().as_bytes()));
}

/// Fails a command that has left something out, whatever else became of it. What it says does not exist may be there.
pub fn unless_partial(result: anyhow::Result<()>, missing: &[Missing]) -> anyhow::Result<()> {
    if missing.is_empty() {
        return result;
    }
    let partial = Failure::partial(missing);
    let failure = match result {
        Err(error) if !error.is::<ClosedPipe>() => failure_of(error),
        _ => return Err(partial.into()),
    };

    if failure.exit == Exit::NotFound {
        note(format_args!("ogive: as far as can be seen, {failure}"));
        Err(partial.into())
    } else {
        note(format_args!("ogive: {partial}"));
        Err(failure.into())
    }
}

fn failure_of(error: anyhow::Error) -> Failure {
    let error = match error.downcast::<Failure>() {
        Ok(failure) => return failure,
        Err(other) => other,
    };
    match error.downcast::<Error>() {
        Ok(of_client) => Failure::from(of_client),
        Err(other) => Failure::failed(format!("{other:#}")),
    }
}

/// Tells the person of an error, and gives the exit code for it.
pub fn report(error: anyhow::Error) -> ExitCode {
    if error.is::<ClosedPipe>() {
        return ExitCode::SUCCESS;
    }
    let failure = failure_of(error);
    note(format_args!("ogive: {failure}"));
    if let Some(next) = &failure.next {
        note(format_args!("next: {next}"));
    }
    ExitCode::from(failure.exit as u8)
}
