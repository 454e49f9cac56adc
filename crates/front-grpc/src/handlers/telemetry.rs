//! The stream on which a client sends its settings, and gets the shards' notices.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use ogive_model::message::Message;
use tokio::time::sleep;

use super::{Outcome, settings};
use crate::clients::{Client, Notice, SILENCE};
use crate::context::Context;
use crate::http2::{Call, Failure};
use crate::message;
use crate::proto::telemetry_frame::Content;
use crate::proto::{Code, LiteTopicLost, Settings, Status, TelemetryFrame, TransactionCheck};
use crate::sdk::{Sdk, SdkKind};

/// Node overlooks settings that come while it still fetches routes, and then never starts. So it gets them again after
/// each of these pauses.
const REPEAT_PAUSES: [Duration; 4] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30)];

/// The stream ends with its connection's GOAWAY, and the client opens another wherever it connects next.
pub(super) async fn serve(context: &Context, call: &mut Call) -> Outcome {
    // Rust's id is only a host, a process and a count, so a container that restarts has the same again. It must not
    // inherit leases on messages that it has never seen. Its next call connects anew.
    if context.client.sdk.kind == SdkKind::Rust && std::mem::take(&mut context.client.profile().renews) {
        for shard in context.client.connections.all().await {
            shard.close();
        }
    }
    let result = tokio::select! {
        biased;
        result = converse(context, call) => {
            context.note_cut_off();
            result
        }
        () = context.connection.closing.cancelled() => Ok(()),
    };
    context.stop_checks().await;
    result?;
    Ok(Code::Ok)
}

/// Answers each of the client's settings, and passes the shards' notices on to it.
async fn converse(context: &Context, call: &mut Call) -> Result<(), Failure> {
    let mut notices = context.client.profile().open_stream(context.connection.source);
    let mut disused = pin!(disused(&context.client));
    let mut last_answer = TelemetryFrame::default();
    let mut pauses: &[Duration] = &[];
    loop {
        let repeat = OptionFuture::from(pauses.first().copied().map(sleep));
        tokio::select! {
            biased;
            () = &mut disused => return Ok(()),
            notice = notices.recv() => {
                let Some(notice) = notice else { return Ok(()) };
                call.write(&encode(notice, context.client.sdk)).await?;
            }
            Some(()) = repeat => {
                pauses.split_off_first();
                call.write(&last_answer).await?;
            }
            frame = call.next::<TelemetryFrame>() => {
                let Some(frame) = frame? else { return Ok(()) };
                if let Some(Content::Settings(settings)) = frame.content {
                    pauses = if settings::is_old_node(&settings) { &REPEAT_PAUSES } else { &[] };
                    last_answer = answer_settings(context, call, settings).await?;
                }
            }
        }
    }
}

/// Completes when a client has no more use for a stream.
async fn disused(client: &Client) {
    client.left.cancelled().await;
    client.forgotten.run_until_cancelled(sleep(SILENCE)).await;
}

/// Writes the answer, and gives it.
async fn answer_settings(context: &Context, call: &mut Call, settings: Settings) -> Result<TelemetryFrame, Failure> {
    let refusal = match settings::complete(context, settings).await {
        Ok(settings) => {
            let answer = TelemetryFrame { status: Some(Status::ok()), content: Some(Content::Settings(settings)) };
            call.write(&answer).await?;
            return Ok(answer);
        }
        Err(refusal) => refusal,
    };
    let answer = TelemetryFrame { status: Some(refusal.clone()), content: None };
    call.write(&answer).await?;
    // Go goes on waiting for settings unless the stream fails. Node would take a failure for a reason to try again.
    if context.client.sdk.kind == SdkKind::Node { Ok(answer) } else { Err(Failure::invalid(refusal.message)) }
}

fn encode(notice: Notice, sdk: Sdk) -> TelemetryFrame {
    let content = match notice {
        Notice::Check { transaction_id, half } => {
            #[expect(clippy::expect_used, reason = "the client's channel has encoded it")]
            let stored = Message::decode(&mut &half[..]).expect("a notice holds a whole message");
            Content::Check(TransactionCheck { message: Some(message::deliver(&stored, &half, sdk)), transaction_id })
        }
        Notice::LiteTopicLost(lite_topic) => Content::LiteTopicLost(LiteTopicLost { lite_topic }),
    };
    TelemetryFrame { status: None, content: Some(content) }
}
