//! Access control: who is asking, and whether they may.
//!
//! Each front checks its own kind of proof, such as a signature, and so gets a [`Caller`]. What that caller may do is
//! decided here, by the operation's row in the table.

mod caller;
mod check;
mod control;
mod settings;
mod users;
mod viewer;

pub use self::caller::Caller;
pub(crate) use self::check::Remaining;
pub use self::check::{Check, Need};
pub use self::control::AccessControl;
pub use self::settings::{AccessSettings, RequestCodes};
pub use self::users::UserChange;
pub use self::viewer::Viewer;
