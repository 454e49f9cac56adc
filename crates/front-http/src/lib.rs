//! A node over HTTP: its API, the console that is built on that, and its metrics.
//!
//! Each route of the API decodes its parameters, hands one operation to the service, and encodes the reply. The service
//! checks access, decides which node carries the operation out, and waits for whatever must hold.
//!
//! | module | job |
//! |---|---|
//! | `http` | connections, who may ask, and turning an HTTP request into parameters |
//! | `api` | the table of routes and their handlers. The router and `/openapi.json` both read that table |
//! | `metrics` | the page for Prometheus |

mod api;
mod http;
mod metrics;
mod version;

pub use self::http::HttpFront;
