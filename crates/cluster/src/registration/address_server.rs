//! An HTTP server that the operator runs, which lists the name servers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ogive_remoting::{Dialer, Network};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::Registrar;

const PERIOD: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// Where the list is: `http://ADDRESS/rocketmq/SUBGROUP`.
#[derive(Debug, Clone)]
pub struct AddressServer {
    /// `HOST:PORT`.
    pub address: String,
    /// The last part of the path.
    pub subgroup: String,
}

impl AddressServer {
    /// Keeps `registrar` on the listed name servers until it is stopped. While the server fails, the last list stays.
    pub async fn follow(self, registrar: Registrar, network: Arc<dyn Network>) {
        // It is plain HTTP, even where name servers are called with TLS.
        let dialer = Dialer::new(network);
        registrar.0.stopping.run_until_cancelled(self.keep_fetching(&registrar, &dialer)).await;
    }

    async fn keep_fetching(&self, registrar: &Registrar, dialer: &Dialer) {
        // Until the first list comes, the node counts as unregistered.
        registrar.set_name_servers(&[]).await;
        let mut is_failing = false;
        loop {
            let fetched = self.fetch(dialer).await;
            match &fetched {
                // The next fetch does not wait for the first registrations.
                Ok(addresses) => drop(registrar.set_name_servers(addresses)),
                Err(_) if is_failing => {}
                Err(error) => {
                    tracing::warn!(address = self.address, %error, "the address server failed, so the last list stays");
                }
            }
            is_failing = fetched.is_err();
            sleep(PERIOD).await;
        }
    }

    async fn fetch(&self, dialer: &Dialer) -> io::Result<Vec<String>> {
        let answer = timeout(TIMEOUT, self.get(dialer)).await??;
        parse_answer(&answer)
    }

    /// HTTP/1.0 keeps the answer in one plain piece that ends with the connection.
    async fn get(&self, dialer: &Dialer) -> io::Result<String> {
        let mut stream = dialer.dial(&self.address, TIMEOUT).await?;
        let request = format!("GET /rocketmq/{} HTTP/1.0\r\nHost: {}\r\n\r\n", self.subgroup, self.address);
        stream.write_all(request.as_bytes()).await?;
        let mut answer = String::new();
        stream.take(MAX_ANSWER_BYTES).read_to_string(&mut answer).await?;
        Ok(answer)
    }
}

fn parse_answer(answer: &str) -> io::Result<Vec<String>> {
    // What is not HTTP has no status, and is refused for that.
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    if head.split(' ').nth(1) != Some("200") {
        return Err(io::Error::other(format!("it answered {:?}", first_line(head))));
    }

    let line = first_line(body.trim_start_matches('\u{FEFF}').trim());
    let items = line.split(';').map(str::trim);
    let addresses: Vec<String> = items.filter(|item| !item.is_empty()).map(String::from).collect();
    if addresses.is_empty() || !addresses.iter().all(|address| has_port(address)) {
        return Err(io::Error::other("its answer is not a line of HOST:PORT addresses separated by ;"));
    }
    Ok(addresses)
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or("")
}

fn has_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}
