//! A broker's configuration and figures, under the names that mqadmin reads.

use ogive_broker::{Rates, Stats};
use ogive_protocol::VERSION;
use ogive_protocol::body::Table;
use ogive_protocol::frame::Command;

use super::{Answer, Context};

pub(super) async fn config(context: &Context, _: &Command) -> Answer {
    Ok(Command::success().field("version", "{}").body(context.gateway.shown_config.clone()))
}

fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    match power.checked_sub(1).and_then(|prefix| "KMGTPE".chars().nth(prefix as usize)) {
        Some(prefix) => format!("{:.1} {prefix}iB", bytes as f64 / 1024_f64.powi(power as i32)),
        None => format!("{bytes} B"),
    }
}

fn per_second(rates: &[Rates]) -> String {
    let total = |span: usize| rates.iter().filter_map(|rates| rates.per_second.get(span)).sum::<f64>();
    format!("{:.2} {:.2} {:.2}", total(0), total(1), total(2))
}

pub(super) async fn status(context: &Context, _: &Command) -> Answer {
    let Stats { started_ms, sent, pulled, missed, topics, groups, undecided, positions, totals, space } =
        context.broker.stats()?;
    let figures: [(&str, &dyn ToString); _] = [
        ("ogiveVersion", &env!("CARGO_PKG_VERSION")),
        ("brokerVersion", &VERSION),
        ("brokerVersionDesc", &"V5_5_0"),
        ("brokerActive", &true),
        ("bootTimestamp", &started_ms),
        ("topicCount", &topics),
        ("groupCount", &groups),
        ("undecidedTransactions", &undecided),
        ("putTps", &per_second(&[sent])),
        ("getTransferredTps", &per_second(&[pulled])),
        ("getTransferedTps", &per_second(&[pulled])),
        ("getMissTps", &per_second(&[missed])),
        ("putMessageTimesTotal", &sent.count),
        ("putMessageSizeTotal", &sent.bytes),
        ("putMessageAverageSize", &format!("{:.1}", sent.bytes as f64 / sent.count.max(1) as f64)),
        ("msgPutTotalTodayNow", &sent.count),
        ("msgGetTotalTodayNow", &pulled.count),
        ("earliestMessageTimeStamp", &totals.earliest_ms.unwrap_or(-1)),
        ("commitLogMinOffset", &positions.first),
        ("commitLogMaxOffset", &positions.committed),
        ("commitLogSegments", &totals.segments),
        ("commitLogBytes", &totals.bytes),
        ("remainHowManyDataToFlush", &size(positions.written - positions.flushed)),
        // Messages are indexed as they are written.
        ("dispatchBehindBytes", &0),
        ("commitLogDiskRatio", &format!("{:.4}", space.used_share())),
        ("consumeQueueDiskRatio", &format!("{:.4}", space.used_share())),
        ("commitLogDirCapacity", &format!("Total : {}, Free : {}.", size(space.total_bytes()), size(space.free_bytes))),
    ];
    Ok(Command::success()
        .json(&Table { table: figures.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect() }))
}
