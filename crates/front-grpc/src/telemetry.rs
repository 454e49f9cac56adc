//! The stream on which a client sends its settings, and gets the brokers' commands.

use std::pin::pin;
use std::time::Duration;

use ogive_broker::Actions;
use ogive_broker::Resource::Topic;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::call::{Call, Failure, frame};
use super::caller::Caller;
use super::client::Client;
use super::presence::SILENCE;
use super::settings::{complete, is_old_node};
use super::status::Code;
use super::wire::{self, Status, Telemetry};

/// Commands that wait for a client to read them.
const MAX_UNSENT: usize = 256;
/// Of one client. It needs one, but the end of an earlier one may not have been seen. A further one ends the oldest.
const MAX_STREAMS: usize = 4;
/// Node overlooks settings that come while it still fetches routes, and then never starts. So it gets them again after
/// each of these pauses.
const REPEATS_MS: [u64; 4] = [200, 1000, 5000, 30_000];

/// The stream ends with its connection's GOAWAY, and the client opens another wherever it connects next.
pub(super) async fn serve(caller: &Caller, call: &mut Call) -> Result<(), Failure> {
    // Rust's id is only a host, a process and a count, so a container that restarts has the same again. It must not
    // inherit leases on messages that it has never seen.
    if caller.client.sdk.language == "RUST" && std::mem::take(&mut caller.client.profile.lock().renews) {
        caller.client.close_links().await;
    }
    let result = tokio::select! {
        biased;
        result = converse(caller, call) => {
            caller.note_cut_off();
            result
        }
        () = caller.connection.closing.cancelled() => Ok(()),
    };
    caller.stop_checks().await;
    result
}

fn open(client: &Client) -> mpsc::Receiver<Telemetry> {
    let (sender, commands) = mpsc::channel(MAX_UNSENT);
    let mut profile = client.profile.lock();
    profile.streams.retain(|stream| !stream.is_closed());
    if profile.streams.len() == MAX_STREAMS {
        profile.streams.pop_front();
    }
    profile.streams.push_back(sender);
    profile.tell_displaced();
    commands
}

/// Completes when a client has no more use for a stream.
async fn disused(client: &Client) {
    client.left.cancelled().await;
    client.forgotten.run_until_cancelled(sleep(SILENCE)).await;
}

/// A half message is shown only to an address from which its topic may be written.
fn may_see(caller: &Caller, command: &Telemetry) -> bool {
    let half = command.check.as_ref().and_then(|check| check.message.as_ref());
    half.is_none_or(|half| caller.may(Actions::PUB, [Topic(wire::name(&half.topic))]).is_ok())
}

/// Answers each of the client's settings, and passes the brokers' commands on to it.
async fn converse(caller: &Caller, call: &mut Call) -> Result<(), Failure> {
    let mut commands = open(&caller.client);
    let mut disused = pin!(disused(&caller.client));
    let (mut answer, mut pauses_ms) = (Telemetry::default(), &REPEATS_MS[..0]);
    loop {
        let pause = Duration::from_millis(pauses_ms.first().copied().unwrap_or_default());
        let command = tokio::select! {
            command = commands.recv() => match command {
                Some(command) if may_see(caller, &command) => command,
                Some(_) => continue,
                None => return Ok(()),
            },
            () = &mut disused => return Ok(()),
            () = sleep(pause), if !pauses_ms.is_empty() => {
                pauses_ms.split_off_first();
                answer.clone()
            }
            command = call.next() => match command? {
                Some(Telemetry { settings: Some(settings), .. }) => {
                    pauses_ms = if is_old_node(&settings) { &REPEATS_MS } else { &[] };
                    answer = match complete(caller, settings).await {
                        Ok(settings) => Telemetry { status: Status::ok(), settings: Some(settings), ..answer },
                        Err(status) => Telemetry { status: Some(status), ..Telemetry::default() },
                    };
                    answer.clone()
                }
                Some(_) => continue,
                None => return Ok(()),
            },
        };
        let mut frames = Vec::new();
        frame(&command, &mut frames);
        call.write(frames).await?;
        // Go goes on waiting for settings unless the stream fails. Node would take a failure for a reason to try again.
        if let Some(refusal) =
            command.status.filter(|status| !status.is(Code::Ok) && caller.client.sdk.language != "NODE_JS")
        {
            return Err(Failure::invalid(refusal.message));
        }
    }
}
