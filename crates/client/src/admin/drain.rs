//! Draining a broker group before it is removed. Only Ogive has these requests: Apache gives [`Error::Unsupported`].
//!
//! [`Error::Unsupported`]: crate::Error::Unsupported

use ogive_protocol::body::Holdings;
use ogive_protocol::code::request::{HOLDINGS, SET_DRAINED};
use ogive_protocol::json;

use super::Admin;
use crate::Result;
use crate::routing::request;

impl Admin {
    /// Has the routes offer none of the topics of the group `broker` for writing, or offer them again. It lasts through
    /// restarts and changes of leader.
    pub async fn set_drained(&self, broker: &str, is_drained: bool) -> Result<()> {
        let master = self.master(broker).await?;
        self.call(&master, &request(SET_DRAINED).field("drained", is_drained)).await?;
        Ok(())
    }

    /// What the group `broker` still holds, drained or not.
    pub async fn holdings(&self, broker: &str) -> Result<Holdings> {
        let master = self.master(broker).await?;
        let reply = self.call(&master, &request(HOLDINGS)).await?;
        Ok(json::from_slice(&reply.body)?)
    }
}
