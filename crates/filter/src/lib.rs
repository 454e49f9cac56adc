//! Decides which messages a consumer gets: by tag or SQL92 with a [`Selector`], which the consumer chooses, and by a
//! WebAssembly [`Function`], which an operator attaches.
//!
//! ```
//! use ogive_filter::{Selector, tag_hash};
//!
//! let selector = Selector::tags("paid || shipped")?;
//! assert!(selector.may_match(tag_hash(Some("paid"))));
//! assert_eq!(selector, Selector::tags("shipped||paid")?);
//!
//! let error = Selector::sql("region LIKE 'eu%'").unwrap_err();
//! assert_eq!(error.to_string(), "expected an operator or the end, found `LIKE` at column 8");
//! # Ok::<(), ogive_filter::ParseError>(())
//! ```

mod error;
mod function;
mod selector;
mod sql;
mod tags;

pub use error::ParseError;
pub use function::{Function, FunctionError};
pub use selector::Selector;
pub use sql::Sql;
pub use tags::{Tags, tag_hash};

/// What a filter sees of a message.
pub trait Subject {
    /// The value of one property. The tag is `TAGS`, and the keys are `KEYS`.
    fn property(&self, name: &str) -> Option<&str>;

    /// Every property as it is stored: name, 0x01, value, 0x02, and so on.
    fn properties(&self) -> &[u8];

    /// The body, already decompressed. Only a [`Function`] asks for it.
    fn body(&self) -> &[u8];
}
