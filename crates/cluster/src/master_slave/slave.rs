//! A slave's side: it finds its master, and appends that one's frames to its own log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ogive_store::{Edit, LogTime, NEWEST_FORMAT, split_frames};
use tokio::time::{Instant, sleep};

use super::FollowAnswer;
use crate::registration::Registrar;
use crate::replication::{DISK_CALL_TIMEOUT, Failure, NodeClient, RETRY_PAUSE, Replicator, Request, warn_rarely};

/// How often a slave does what it does beside following.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);

/// A later answer is a poor reading of the master's clock.
const LOG_TIME_TIMEOUT: Duration = Duration::from_millis(750);

/// A replica that follows a master.
pub struct Slave {
    /// `brokerId`.
    pub id: i64,
    /// `haMasterAddress`. Without it the name servers say where the master is.
    pub master: Option<String>,
    /// Its registration.
    pub registrar: Registrar,
}

impl Slave {
    /// Follows the master, and keeps trying while there is none.
    pub fn start(self, replicator: &Arc<Replicator>) {
        replicator.spawn(self.keep_following(replicator.clone()));
    }

    async fn keep_following(self, replicator: Arc<Replicator>) {
        loop {
            if let Some(address) = self.master.clone().or_else(|| self.registrar.master_replication_address()) {
                match self.follow(&replicator, &mut replicator.client(&address)).await {
                    Ok(failure) => return replicator.fail(failure),
                    Err(error) => warn_rarely!(
                        replicator,
                        "cannot follow the master, and will keep trying",
                        master = address,
                        error = error,
                    ),
                }
            }
            if self.master.is_none() {
                self.registrar.register_again();
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Ends with an error if trying again may help, and otherwise with the reason why it cannot.
    async fn follow(&self, replicator: &Replicator, master: &mut NodeClient) -> io::Result<Failure> {
        let mut next_upkeep = Instant::now();
        let mut is_same_log = false;
        // A connection of its own, which a master that does not know the request closes.
        let mut for_time = replicator.client(master.address());
        loop {
            if Instant::now() >= next_upkeep {
                next_upkeep = Instant::now() + UPKEEP_PERIOD;
                ask_log_time(replicator, &mut for_time).await;
                // A master that cannot log offsets, or has not checked whose log this is, can still be followed.
                replicator.report_offsets(master).await;
                if is_same_log {
                    self.tell_format(replicator, master.address()).await;
                    exchange_patches(replicator, master).await;
                }
            }

            // The master takes the request for a confirmation of all up to this tip.
            let tip = replicator.store().tip();
            replicator.wait_for_flush(tip.end).await?;
            let answer = master.call(&Request::Follow { broker_id: self.id, tip }, DISK_CALL_TIMEOUT).await?;
            is_same_log = matches!(answer, FollowAnswer::Frames(_));
            match answer {
                FollowAnswer::Frames(frames) => {
                    replicator.remove_copies().await;
                    if !frames.is_empty() {
                        replicator.edit(Edit::Append(split_frames(frames).collect())).await?;
                    }
                }
                FollowAnswer::TooOld => {
                    let mut copy = replicator.begin_copy(master.address()).await?;
                    while !replicator.continue_copy(&mut copy).await? {}
                    replicator.edit(Edit::Install(copy.manifest)).await?;
                }
                FollowAnswer::Diverged => return Ok(Failure::DivergedFromMaster { master: master.address().into() }),
            }
        }
    }

    async fn tell_format(&self, replicator: &Replicator, master: &str) {
        if replicator.store().format() < NEWEST_FORMAT {
            let request = Request::ReadsFormat { broker_id: self.id, format: NEWEST_FORMAT };
            // It goes over a connection of its own, which a master that does not know the request closes.
            _ = replicator.client(master).call::<()>(&request, DISK_CALL_TIMEOUT).await;
        }
    }
}

async fn ask_log_time(replicator: &Replicator, master: &mut NodeClient) {
    let asked_at = Instant::now();
    // A process that stalls can get an answer after its timeout.
    if let Ok(Some(time)) = master.call::<Option<LogTime>>(&Request::LogTime, LOG_TIME_TIMEOUT).await
        && asked_at.elapsed() < LOG_TIME_TIMEOUT
    {
        replicator.replica().note_log_time(time);
    }
}

async fn exchange_patches(replicator: &Replicator, master: &mut NodeClient) {
    replicator.patch_own_log(&[master.address().to_owned()]).await;
    if let Err(error) = replicator.patch_masters_log(master).await {
        warn_rarely!(replicator, "cannot mend the master's log", error = error);
    }
}
