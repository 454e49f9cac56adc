//! Requests and bodies as old clients and those of other languages write and read them.
