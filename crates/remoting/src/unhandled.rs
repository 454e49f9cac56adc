//! Requests that could not be parsed or are not supported. Many clients say nothing of such a refusal, so the server
//! tells its operator: it logs each case once, counts them all, and keeps the recent ones for the doctor.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ogive_model::Source;
use ogive_protocol::body::UnhandledRequest;
use ogive_protocol::frame::Header;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::log_limit::LogLimit;

/// A case that has not come again for this long is forgotten. Clients repeat their heartbeats twice a minute.
const RECENT: Duration = Duration::from_mins(15);
/// Further cases are only counted, so that clients fill neither the memory nor the log.
const MAX_CASES: usize = 1_000;
/// How often a full table is searched for cases to forget.
const SWEEP_PERIOD: Duration = Duration::from_secs(10);
const MAX_TEXT_CHARS: usize = 300;

/// Why a request was not handled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    /// It could not be parsed.
    Malformed,
    /// It asks for something that is not built.
    Unsupported,
}

/// One kind of request from one client. A client is an address and a program, since its port changes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Case {
    address: IpAddr,
    untrusted_proxy: Option<IpAddr>,
    program: String,
    request: String,
    reason: Reason,
}

impl Case {
    /// `program` is the client's language and version, and `request` is like `request 34`.
    pub fn new(client: Source, program: &str, request: &str, reason: Reason) -> Self {
        Self {
            address: client.address().ip(),
            untrusted_proxy: client.untrusted_proxy(),
            program: printable(program),
            request: printable(request),
            reason,
        }
    }

    fn client(&self) -> Source {
        Source::new((self.address, 0).into(), self.untrusted_proxy)
    }

    /// Operators search for this line as the documentation shows it, so its values are a part of the sentence.
    fn log(&self, error: &str) {
        let Self { program, request, .. } = self;
        let client = self.client();
        let verdict = match self.reason {
            Reason::Malformed => "cannot be parsed",
            Reason::Unsupported => "is not supported",
        };
        tracing::warn!("{request} from {client} ({program}) {verdict}, and repeats are only counted: {error}");
    }

    fn describe(&self, seen: &Occurrences, now: Instant) -> UnhandledRequest {
        UnhandledRequest {
            client: self.client().to_string(),
            program: self.program.clone(),
            request: self.request.clone(),
            is_malformed: self.reason == Reason::Malformed,
            error: seen.last_error.clone(),
            count: seen.count,
            age_ms: (now - seen.last).as_millis() as u64,
        }
    }
}

struct Occurrences {
    count: u64,
    last: Instant,
    last_error: String,
}

#[derive(Default)]
struct Table {
    cases: HashMap<Case, Occurrences>,
    swept_at: Option<Instant>,
    malformed: u64,
    unsupported: u64,
}

impl Table {
    /// Returns whether there is room for another case.
    fn make_room(&mut self, now: Instant) -> bool {
        if self.cases.len() == MAX_CASES && self.swept_at.is_none_or(|swept| now - swept >= SWEEP_PERIOD) {
            self.swept_at = Some(now);
            self.cases.retain(|_, seen| now - seen.last < RECENT);
        }
        self.cases.len() < MAX_CASES
    }
}

/// What a server has not handled.
#[derive(Clone, Default)]
pub struct Unhandled {
    table: Arc<Mutex<Table>>,
    overflow_log: Arc<LogLimit>,
}

impl Unhandled {
    /// Notes a Remoting request. `error` is what its client is told.
    pub fn note_request(&self, client: Source, header: &Header, reason: Reason, error: &str) {
        let program = format!("{} {}", header.language.name(), header.version);
        self.note(Case::new(client, &program, &format!("request {}", header.code), reason), error);
    }

    /// Notes a request of any protocol.
    pub fn note(&self, case: Case, error: &str) {
        let now = Instant::now();
        let error = printable(error);
        let mut table = self.table.lock();
        match case.reason {
            Reason::Malformed => table.malformed += 1,
            Reason::Unsupported => table.unsupported += 1,
        }

        if let Some(seen) = table.cases.get_mut(&case) {
            *seen = Occurrences { count: seen.count + 1, last: now, last_error: error };
            return;
        }
        if !table.make_room(now) {
            drop(table);
            if self.overflow_log.allows() {
                tracing::warn!(
                    limit = MAX_CASES,
                    "requests that are malformed or unsupported have come in too many kinds or from too many clients, \
                     and further ones are only counted"
                );
            }
            return;
        }
        table.cases.insert(case.clone(), Occurrences { count: 1, last: now, last_error: error.clone() });
        drop(table);
        case.log(&error);
    }

    /// How many requests there have been for this reason.
    pub fn count(&self, reason: Reason) -> u64 {
        let table = self.table.lock();
        match reason {
            Reason::Malformed => table.malformed,
            Reason::Unsupported => table.unsupported,
        }
    }

    /// The recent cases, the most frequent first.
    pub fn recent(&self) -> Vec<UnhandledRequest> {
        let table = self.table.lock();
        let now = Instant::now();
        let mut recent = Vec::new();
        for (case, seen) in &table.cases {
            if now - seen.last < RECENT {
                recent.push(case.describe(seen, now));
            }
        }
        recent.sort_by_key(|case| std::cmp::Reverse(case.count));
        recent
    }
}

/// A client's text as one short line.
fn printable(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    fn note(unhandled: &Unhandled, port: u16, request: &str) {
        let client = SocketAddr::from(([10, 0, 0, 1], port)).into();
        unhandled.note(Case::new(client, "CPP 63", request, Reason::Unsupported), "one\ntwo");
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_is_the_same_on_a_new_connection_and_is_forgotten_when_it_stops() {
        let unhandled = Unhandled::default();
        note(&unhandled, 1, "request 7");
        note(&unhandled, 2, "request 7");
        let [case] = &unhandled.recent()[..] else { unreachable!() };
        assert_eq!((case.client.as_str(), case.count, case.error.as_str()), ("10.0.0.1", 2, "one\u{fffd}two"));
        tokio::time::advance(RECENT).await;
        assert_eq!(unhandled.recent(), []);
        assert_eq!(unhandled.count(Reason::Unsupported), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_table_counts_and_later_makes_room() {
        let unhandled = Unhandled::default();
        for code in 0..MAX_CASES + 5 {
            note(&unhandled, 1, &format!("request {code}"));
        }
        assert_eq!(unhandled.recent().len(), MAX_CASES);
        assert_eq!(unhandled.count(Reason::Unsupported), MAX_CASES as u64 + 5);
        tokio::time::advance(RECENT).await;
        note(&unhandled, 1, "another");
        assert_eq!(unhandled.recent().into_iter().map(|case| case.request).collect::<Vec<_>>(), ["another"]);
    }
}
