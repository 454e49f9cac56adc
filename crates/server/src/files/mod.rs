//! The formats that operators write: Java's properties, the JSON of Apache's proxy, and the accounts of 4.x.

mod accounts;
mod assignment;
pub(crate) mod classes;
mod properties;
mod proxy;
pub(crate) mod text;

pub(crate) use self::accounts::AccountFiles;
pub use self::accounts::Accounts;
pub use self::assignment::{Assignment, Origin};
pub use self::proxy::ProxyFile;
