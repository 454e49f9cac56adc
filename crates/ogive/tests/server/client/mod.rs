//! `ogive-client` against a server for each test, or against the cluster whose name server `OGIVE_TEST_NAMESRV` names.
//! That one needs `enablePropertyFilter` and `recallMessageEnable`, and should check transactions every second.

mod admin;
mod consume;
mod failure;
mod pull;
mod send;
mod support;
