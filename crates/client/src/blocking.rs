//! The client for programs without `async`. It runs on a thread of its own, and must not be used inside a runtime.
//!
//! ```no_run
//! use ogive_client::{Message, blocking};
//!
//! # fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = blocking::Client::connect("localhost:9876")?;
//! client.send(Message::new("orders", "2 apples"))?;
//! for delivery in client.consume(client.inner().consumer("billing").subscribe("orders", "*"))? {
//!     delivery?.ack();
//! }
//! # Ok(()) }
//! ```

use std::sync::Arc;

use futures_util::StreamExt;
use tokio::runtime::{Builder, Runtime};

use crate::{ClientBuilder, ConsumerBuilder, Delivery, Error, Message, Receipt, Result, SendError};

/// A [`crate::Client`] whose calls block.
#[derive(Debug, Clone)]
pub struct Client {
    inner: crate::Client,
    runtime: Arc<Runtime>,
}

impl Client {
    /// See [`crate::Client::connect`].
    pub fn connect(name_servers: impl Into<String>) -> Result<Self> {
        Self::with(crate::Client::builder(name_servers))
    }

    /// Connects with these settings.
    pub fn with(settings: ClientBuilder) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("ogive-client").enable_all().build();
        let runtime = runtime.map_err(|cause| Error::local("cannot start the client's thread", cause))?;
        let inner = runtime.block_on(settings.connect())?;
        Ok(Self { inner, runtime: Arc::new(runtime) })
    }

    /// See [`crate::Client::send`].
    pub fn send(&self, message: Message) -> Result<Receipt, SendError> {
        self.wait(self.inner.send(message))
    }

    /// See [`crate::Client::send_batch`].
    pub fn send_batch(&self, messages: Vec<Message>) -> Result<Vec<Receipt>, SendError<Vec<Message>>> {
        self.wait(self.inner.send_batch(messages))
    }

    /// Starts a consumer.
    pub fn consume(&self, settings: ConsumerBuilder) -> Result<Consumer> {
        let inner = self.wait(settings.start())?;
        Ok(Consumer { inner, client: self.clone() })
    }

    /// The asynchronous client, any of whose calls [`Client::wait`] can run.
    pub fn inner(&self) -> &crate::Client {
        &self.inner
    }

    /// Runs any other call to its end, as in `client.wait(delivery.retry())`.
    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }
}

/// A [`crate::Consumer`] as an endless iterator.
pub struct Consumer {
    inner: crate::Consumer,
    client: Client,
}

impl Consumer {
    /// See [`crate::Consumer::shutdown`].
    pub fn shutdown(self) -> Result<()> {
        self.client.wait(self.inner.shutdown())
    }
}

impl Iterator for Consumer {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Self::Item> {
        self.client.wait(self.inner.next())
    }
}
