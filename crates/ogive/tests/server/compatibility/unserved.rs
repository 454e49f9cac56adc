//! What an operator is told of requests that cannot be parsed or are not supported.
