//! Work on a store's folder by a process that does not run the store: check, dump, repair, backup and restore.

mod archive;
mod backup;
mod check;
mod erase;
mod findings;
mod inventory;
mod placeholders;
mod repair;
mod restore;
mod stopped;
mod walk;

pub use self::archive::UNFINISHED;
pub use self::backup::back_up;
pub use self::erase::{erase, finish_erasing, has_log};
pub use self::findings::{Findings, Flaw};
pub use self::restore::restore;
pub use self::stopped::StoppedStore;
pub use self::walk::{Hole, Piece};
