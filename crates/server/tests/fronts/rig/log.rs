//! Keeping each node's log apart from the others', by the threads on which it runs.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

thread_local! {
    static CURRENT: RefCell<Option<Log>> = const { RefCell::new(None) };
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// Takes in all that this thread logs from now on.
    pub fn collect_this_thread(&self) {
        static SUBSCRIBER: Once = Once::new();
        SUBSCRIBER.call_once(|| {
            let lines = tracing_subscriber::fmt::layer().with_writer(|| CurrentLog).with_target(false);
            tracing_subscriber::registry().with(lines).with(Targets::new().with_target("ogive", Level::INFO)).init();
        });
        CURRENT.set(Some(self.clone()));
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into()
    }
}

/// Writes to the log of the node whose thread this is. What a test's own clients log is dropped.
struct CurrentLog;

impl Write for CurrentLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Ok(Some(log)) = CURRENT.try_with(|current| current.borrow().clone()) {
            log.0.lock().extend(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
