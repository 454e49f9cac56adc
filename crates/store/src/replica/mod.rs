//! Keeping one log a copy of another. Nothing here knows a network, or who leads.

mod edit;
mod history;
mod manifest;
mod transfer;

pub use self::edit::{Edit, Editor, StateOwner};
pub use self::history::{Comparison, History};
pub use self::manifest::{Manifest, SealedFile};
pub use self::transfer::Transfer;
pub(crate) use self::transfer::refuse_during_install;
