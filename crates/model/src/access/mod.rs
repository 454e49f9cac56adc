//! Users and what they may do. The log holds these types by the order of their fields, so that order must not change.

mod grant;
mod sources;
mod user;

pub use self::grant::{Actions, Grant, Resource, ResourceName, grants_allow};
pub use self::sources::Sources;
pub use self::user::{Password, User};
