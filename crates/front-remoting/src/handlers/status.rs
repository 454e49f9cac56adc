//! A shard's figures, under the names that mqadmin, the dashboard and the exporter read.

use std::time::Duration;

use ogive_model::{Error, ErrorKind, Result};
use ogive_protocol::VERSION;
use ogive_protocol::body::{Figure, Span, Table};
use ogive_protocol::frame::Command;
use ogive_service::operations::{Amount, GetCounter, GetStatus, RateCounter, Status};

use crate::request::Request;

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

/// Figures of parts that Ogive does not have, in which therefore nothing ever waits. The exporter needs them all.
const NEVER_WAITING: [&str; 12] = [
    "dispatchBehindBytes",
    "dispatchMaxBuffer",
    "pageCacheLockTimeMills",
    "remainTransientStoreBufferNumbs",
    "sendThreadPoolQueueCapacity",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueCapacity",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "timerOffsetBehind",
];

#[derive(Default)]
struct Figures(Table);

impl Figures {
    fn put(&mut self, name: &str, value: impl ToString) {
        self.0.table.insert(name.into(), value.to_string());
    }

    fn put_node(&mut self, status: &Status) {
        let stats = &status.stats;
        self.put("ogiveVersion", env!("CARGO_PKG_VERSION"));
        self.put("brokerVersion", VERSION);
        self.put("brokerVersionDesc", "V5_5_0");
        self.put("brokerActive", status.leads);
        self.put("drained", status.is_drained);
        self.put("bootTimestamp", stats.started_ms);
        self.put("startAcceptSendRequestTimeStamp", stats.started_ms);
        self.put("topicCount", stats.topics);
        self.put("groupCount", stats.groups);
        self.put("undecidedTransactions", stats.undecided);
        self.put("sendThreadPoolQueueSize", stats.queued_writes);
        self.put("sendThreadPoolQueueHeadWaitTimeMills", stats.oldest_write.as_millis());
        for name in NEVER_WAITING {
            self.put(name, 0);
        }
    }

    fn put_traffic(&mut self, status: &Status, now_ms: i64) {
        let activity = &status.stats.activity;
        let sent = &activity.sent;
        let pulled = &activity.pulled;
        let missed = &activity.missed;
        self.put("putTps", rates(|span| sent.rate(span)));
        self.put("getTransferredTps", rates(|span| pulled.rate(span)));
        self.put("getTransferedTps", rates(|span| pulled.rate(span)));
        self.put("getFoundTps", rates(|span| request_rate(pulled, span)));
        self.put("getMissTps", rates(|span| request_rate(missed, span)));
        self.put("getTotalTps", rates(|span| request_rate(pulled, span) + request_rate(missed, span)));
        self.put("putMessageTimesTotal", sent.total.count);
        self.put("putMessageSizeTotal", sent.total.bytes);
        self.put("putMessageAverageSize", format!("{:.1}", sent.total.bytes as f64 / sent.total.count.max(1) as f64));
        self.put("putMessageEntireTimeMax", activity.slowest_write.as_millis());
        self.put("getMessageEntireTimeMax", activity.slowest_read.as_millis());
        self.put("putMessageDistributeTime", "null");

        // Days begin at midnight UTC.
        let today = Duration::from_millis(now_ms.rem_euclid(DAY.as_millis() as i64).unsigned_abs());
        for (prefix, tally) in [("msgPut", sent), ("msgGet", pulled)] {
            let total_before = |span| tally.total.count - tally.within(span).0.count;
            self.put(&format!("{prefix}TotalYesterdayMorning"), total_before(today + DAY));
            self.put(&format!("{prefix}TotalTodayMorning"), total_before(today));
            self.put(&format!("{prefix}TotalTodayNow"), tally.total.count);
        }
    }

    fn put_timers(&mut self, status: &Status, now_ms: i64) {
        let stats = &status.stats;
        let overdue_ms = status.next_timer_ms.map_or(0, |due_ms| now_ms.saturating_sub(due_ms).max(0));
        self.put("timerCongestNum", stats.totals.timers);
        self.put("timerReadBehind", overdue_ms / 1000);
        self.put("timerEnqueueTps", format!("{:.2}", stats.activity.scheduled.rate(MINUTE)));
        self.put("timerDequeueTps", format!("{:.2}", stats.activity.fired.rate(MINUTE)));
    }

    fn put_log(&mut self, status: &Status, now_ms: i64) {
        let stats = &status.stats;
        let space = &stats.space;
        self.put("earliestMessageTimeStamp", stats.totals.earliest_ms.unwrap_or(now_ms));
        self.put("commitLogMinOffset", stats.positions.first);
        self.put("commitLogMaxOffset", stats.positions.committed);
        self.put("commitLogSegments", stats.totals.segments);
        self.put("commitLogBytes", stats.totals.bytes);
        self.put("remainHowManyDataToFlush", size(stats.positions.written.beyond(stats.positions.flushed)));
        self.put("commitLogDiskRatio", format!("{:.4}", space.used_share()));
        self.put("consumeQueueDiskRatio", format!("{:.4}", space.used_share()));
        self.put(
            "commitLogDirCapacity",
            format!("Total : {}, Free : {}.", size(space.total_bytes()), size(space.free_bytes)),
        );
    }
}

/// As Apache writes it, which the exporter parses.
fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    match power.checked_sub(1).and_then(|prefix| "KMGTPE".chars().nth(prefix as usize)) {
        Some(prefix) => format!("{:.1} {prefix}iB", bytes as f64 / 1024_f64.powi(power as i32)),
        None => format!("{bytes} B"),
    }
}

/// Over ten seconds, a minute and ten minutes.
fn rates(rate: impl Fn(Duration) -> f64) -> String {
    [10, 60, 600].map(|seconds| format!("{:.2}", rate(Duration::from_secs(seconds)))).join(" ")
}

fn request_rate(tally: &RateCounter, span: Duration) -> f64 {
    let (amount, seconds) = tally.within(span);
    amount.requests as f64 / seconds
}

pub(super) fn status(request: &mut Request<'_>) -> Result<()> {
    let now_ms = request.client.service().now_ms();
    request.call(GetStatus, move |status| {
        let mut figures = Figures::default();
        figures.put_node(&status);
        figures.put_traffic(&status, now_ms);
        figures.put_timers(&status, now_ms);
        figures.put_log(&status, now_ms);
        Command::success().json(&figures.0)
    })
}

/// The counter that Apache has under this name. Its key is `TOPIC` or `TOPIC@GROUP`.
fn counter(name: &str, key: &str) -> Option<GetCounter> {
    let topic_and_group = key.split_once('@').map(|(topic, group)| (topic.to_owned(), group.to_owned()));
    match name {
        "BROKER_PUT" => Some(GetCounter::Sent),
        "BROKER_GET" => Some(GetCounter::Pulled),
        "TOPIC_PUT" => Some(GetCounter::SentTo { topic: key.into() }),
        "GROUP_GET" => topic_and_group.map(|(topic, group)| GetCounter::PulledBy { topic, group }),
        "SNDBCK_PUT" => topic_and_group.map(|(topic, group)| GetCounter::RetriedBy { topic, group }),
        _ => None,
    }
}

fn not_counted(name: &str, key: &str) -> Error {
    ErrorKind::Failed.because(format!("nothing has been counted under {name} for {key}"))
}

pub(super) fn figure(request: &mut Request<'_>) -> Result<()> {
    let name = request.text("statsName")?;
    let key = request.text("statsKey")?;
    let (counter, part): (_, fn(Amount) -> u64) = match name.rsplit_once('_') {
        Some((kind, "NUMS")) => (counter(kind, &key), |amount| amount.count),
        Some((kind, "SIZE")) => (counter(kind, &key), |amount| amount.bytes),
        _ => return Err(not_counted(&name, &key)),
    };
    request.try_call(counter.ok_or_else(|| not_counted(&name, &key))?, move |tally| {
        if tally.total.requests == 0 {
            return Err(not_counted(&name, &key));
        }
        let [stats_minute, stats_hour, stats_day] = [MINUTE, HOUR, DAY].map(|span| {
            let (amount, seconds) = tally.within(span);
            let sum = part(amount);
            Span { sum, tps: sum as f64 / seconds, avgpt: sum as f64 / amount.requests.max(1) as f64 }
        });
        Ok(Command::success().json(&Figure { stats_minute, stats_hour, stats_day }))
    })
}
