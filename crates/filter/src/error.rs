//! The refusal of an expression.

/// Why an expression was refused, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause} at column {column}")]
pub struct ParseError {
    cause: String,
    /// In characters from the start of the expression, which is 1.
    column: usize,
}

impl ParseError {
    pub(crate) fn new(expression: &str, at_byte: usize, cause: impl Into<String>) -> Self {
        let before = expression.char_indices().take_while(|&(index, _)| index < at_byte).count();
        Self { cause: cause.into(), column: before + 1 }
    }
}
