//! TLS, on the same ports as plain connections: the first bytes tell which one a client speaks.

mod advice;
mod client;
mod files;
mod server;

pub use self::client::ClientTls;
pub(crate) use self::client::Connector;
pub use self::files::Certificate;
pub use self::server::{ServerTls, Tls, TlsMode};

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly and with only a C compiler")]
fn provider() -> tokio_rustls::rustls::crypto::CryptoProvider {
    tokio_rustls::rustls::crypto::ring::default_provider()
}
