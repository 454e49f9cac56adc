//! A node's reply to a client.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;

pub struct Reply {
    pub command: Command,
    pub node: usize,
    /// The request was carried out between these two times.
    pub began: Duration,
    pub ended: Duration,
}

impl Reply {
    pub fn code(&self) -> i32 {
        self.command.header.code
    }

    pub fn is_ok(&self) -> bool {
        self.code() == reply::SUCCESS
    }

    /// Whether it tells of a node's trouble, and not of the request. A write may have been carried out all the same.
    pub fn is_trouble(&self) -> bool {
        matches!(self.code(), reply::ERROR | reply::BUSY | reply::UNAVAILABLE)
    }

    pub fn field<T: FromStr>(&self, name: &str) -> T {
        self.command.header.fields.required(name).unwrap()
    }

    pub fn time(&self) -> Range<Duration> {
        self.began..self.ended
    }

    pub fn describe(&self) -> String {
        let header = &self.command.header;
        format!("n{} answers {} {:?} {:?}", self.node, header.code, header.remark, header.fields)
    }
}
