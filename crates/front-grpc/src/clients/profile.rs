//! What a client has said of itself, and what is kept for it between its calls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use ogive_model::Source;
use tokio::sync::mpsc;

use crate::proto::Filter;
use crate::receipt::Delivery;

/// Of one client.
pub(crate) const MAX_LITE_TOPICS: usize = 2000;
/// Of one client. It needs one, but the end of an earlier one may not have been seen. A further one ends the oldest.
const MAX_STREAMS: usize = 4;
/// The notices that wait for a client to read them.
const MAX_UNSENT_NOTICES: usize = 256;
/// How many of a client's receives can be repeated by their attempt ids.
const MAX_ATTEMPTS: usize = 64;
/// Of an attempt id or a message id that is kept. SDKs make them about as long as a UUID.
const MAX_ID_BYTES: usize = 256;
/// How many handles are kept for a client. C++ holds 1,024 messages of an assignment.
const MAX_HANDLES: usize = 4096;

/// What a client is told without having asked.
pub(crate) enum Notice {
    /// It is asked for its verdict on a half message, which is in the layout in which it is stored.
    Check { transaction_id: String, half: Bytes },
    /// Another member of its group has claimed this lite topic.
    LiteTopicLost(String),
}

/// The writing end of one of a client's telemetry streams.
#[derive(Clone)]
pub(super) struct TelemetryStream {
    notices: mpsc::Sender<Notice>,
    /// Where its call came from.
    pub source: Source,
}

impl TelemetryStream {
    /// False if the stream has ended, or the client is behind in reading it.
    pub fn offer(&self, notice: Notice) -> bool {
        self.notices.try_send(notice).is_ok()
    }
}

/// What one receive was given.
struct Attempt {
    id: String,
    deliveries: Vec<Delivery>,
}

struct KeptHandle {
    message_id: String,
    handle: String,
}

/// Any call may be the first that fills it, because a client does not notice a restart.
#[derive(Default)]
pub(crate) struct Profile {
    /// Those that it sends to. While it has a stream, each is also its producer group, and it is asked about the
    /// topic's transactions.
    pub topics: BTreeSet<String>,
    /// Set for a consumer.
    pub group: Option<String>,
    pub subscriptions: BTreeMap<String, Filter>,
    /// How long a receive waits that does not say, as those of Go's simple consumer do not.
    pub hold: Option<Duration>,
    /// It has asked for leases that are renewed while it lives.
    pub renews: bool,
    /// Set for a consumer of lite topics.
    lite_topics: Option<BTreeSet<String>>,
    /// The lite topics that it has lost to another member, and could not yet be told of.
    lost_lite_topics: BTreeSet<String>,
    /// Its last receives, newest first.
    attempts: VecDeque<Attempt>,
    /// Set for a consumer that gives a message up by its id alone. The oldest comes first.
    handles: Option<VecDeque<KeptHandle>>,
    /// The oldest comes first.
    streams: VecDeque<TelemetryStream>,
}

impl Profile {
    /// Roughly what its topics and filters take.
    pub(super) fn bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 64;
        let topics = self.topics.iter().chain(self.subscriptions.keys()).chain(self.lite_topics.iter().flatten());
        let filters = self.subscriptions.values().map(|filter| &filter.expression);
        topics.chain(filters).map(|text| ENTRY_BYTES + text.len()).sum()
    }

    /// Gives the notices for a new stream. They end when the client has opened too many others.
    pub fn open_stream(&mut self, source: Source) -> mpsc::Receiver<Notice> {
        self.streams.retain(|stream| !stream.notices.is_closed());
        if self.streams.len() == MAX_STREAMS {
            self.streams.pop_front();
        }
        let (notices, receiver) = mpsc::channel(MAX_UNSENT_NOTICES);
        self.streams.push_back(TelemetryStream { notices, source });
        self.tell_lost_lite_topics();
        receiver
    }

    /// The newest that is open.
    pub(super) fn newest_stream(&self) -> Option<&TelemetryStream> {
        self.streams.iter().rfind(|stream| !stream.notices.is_closed())
    }

    pub fn has_stream(&self) -> bool {
        self.newest_stream().is_some()
    }

    /// Set for a consumer of lite topics.
    pub fn lite_topics(&self) -> Option<&BTreeSet<String>> {
        self.lite_topics.as_ref()
    }

    /// Makes it a consumer of lite topics, which has chosen none unless it was one before.
    pub fn consume_lite_topics(&mut self) {
        self.lite_topics.get_or_insert_default();
    }

    pub fn choose_lite_topics(&mut self, chosen: BTreeSet<String>) {
        self.lost_lite_topics.retain(|name| !chosen.contains(name));
        // A client that reads no stream is not owed more notices than it can have lite topics.
        while self.lost_lite_topics.len() > MAX_LITE_TOPICS {
            self.lost_lite_topics.pop_first();
        }
        self.lite_topics = Some(chosen);
    }

    /// False only for a lite topic that a consumer of lite topics has not chosen.
    pub fn wants(&self, lite_topic: Option<&str>) -> bool {
        match (&self.lite_topics, lite_topic) {
            (Some(chosen), Some(name)) => chosen.contains(name),
            _ => true,
        }
    }

    /// Gives lite topics up to another member of its group.
    pub(super) fn give_up_lite_topics(&mut self, claimed: &[String]) {
        let Some(chosen) = &mut self.lite_topics else { return };
        for name in claimed {
            if chosen.remove(name) {
                self.lost_lite_topics.insert(name.clone());
            }
        }
        self.tell_lost_lite_topics();
    }

    /// Tells the client of the lite topics that it has lost, as far as its stream takes that now.
    pub fn tell_lost_lite_topics(&mut self) {
        while let Some(name) = self.lost_lite_topics.first()
            && let Some(stream) = self.newest_stream()
            && stream.offer(Notice::LiteTopicLost(name.clone()))
        {
            self.lost_lite_topics.pop_first();
        }
    }

    /// Notes what a receive was given, in case its answer is lost and the client repeats its attempt id.
    pub fn keep_attempt(&mut self, id: String, deliveries: Vec<Delivery>) {
        if id.is_empty() || id.len() > MAX_ID_BYTES || deliveries.is_empty() {
            return;
        }
        self.attempts.truncate(MAX_ATTEMPTS - 1);
        self.attempts.push_front(Attempt { id, deliveries });
    }

    /// What an earlier receive with this attempt id was given, if there was one.
    pub fn take_attempt(&mut self, id: &str) -> Option<Vec<Delivery>> {
        let index = self.attempts.iter().position(|attempt| attempt.id == id)?;
        Some(self.attempts.remove(index)?.deliveries)
    }

    /// From now on, the handles of its deliveries are kept for it.
    pub fn start_keeping_handles(&mut self) {
        self.handles.get_or_insert_default();
    }

    /// Keeps the handle of a delivery, if the client is one that needs it.
    pub fn keep_handle(&mut self, message_id: &str, handle: &str) {
        self.drop_handle(message_id);
        let Some(handles) = &mut self.handles else { return };
        if message_id.len() > MAX_ID_BYTES {
            return;
        }
        if handles.len() == MAX_HANDLES {
            handles.pop_front();
        }
        handles.push_back(KeptHandle { message_id: message_id.into(), handle: handle.into() });
    }

    pub fn kept_handle(&self, message_id: &str) -> Option<String> {
        let kept = self.handles.as_ref()?.iter().find(|kept| kept.message_id == message_id)?;
        Some(kept.handle.clone())
    }

    pub fn drop_handle(&mut self, message_id: &str) {
        if let Some(handles) = &mut self.handles {
            handles.retain(|kept| kept.message_id != message_id);
        }
    }
}
