//! Configuration files and command lines that Apache runs.
