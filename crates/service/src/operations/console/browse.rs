//! Looking at messages without consuming them, and at what has become of one.

use ogive_broker::{Browse, History, Phase};
use ogive_model::access::Resource;
use ogive_model::message::{Message, OffsetId};
use ogive_model::{ErrorKind, Position, Result};

use crate::{Call, Operation, Service, Viewer};

/// Gives messages of a topic, one after another in their stored layout.
///
/// A key that no message has may be an offset id, unless the search is limited to some positions.
#[derive(Debug, Clone)]
pub struct BrowseMessages {
    /// The topic.
    pub topic: String,
    /// Which of its messages.
    pub browse: Browse,
}

impl BrowseMessages {
    /// The message whose offset id is the key.
    async fn by_offset_id(&self, call: &Call) -> Result<Option<Vec<u8>>> {
        if self.browse.positions != (Position::ZERO..Position::MAX) {
            return Ok(None);
        }
        let Some(key) = &self.browse.key else { return Ok(None) };
        let Ok(id) = key.parse::<OffsetId>() else { return Ok(None) };
        let Some(stored) = call.shard().lookup().message_at(call.connection(), id.position).await? else {
            return Ok(None);
        };

        let message = Message::decode(&mut stored.as_slice())?;
        let is_meant = message.topic == self.topic && message.offset_id().eq_ignore_ascii_case(key);
        Ok(if is_meant { Some(stored) } else { None })
    }
}

impl Operation for BrowseMessages {
    type Reply = Vec<u8>;

    async fn run(self, call: &Call) -> Result<Vec<u8>> {
        let Self { topic, browse } = self.clone();
        let messages = call.service().inspect(move |service| service.shard().lookup().browse(&topic, &browse)).await?;
        if messages.is_empty()
            && let Some(message) = self.by_offset_id(call).await?
        {
            return Ok(message);
        }
        Ok(messages)
    }
}

/// Gives a message, and what has become of it in each group that the caller may know.
#[derive(Debug, Clone)]
pub struct GetHistory {
    /// The message's topic.
    pub topic: String,
    /// Where it lies.
    pub position: Position,
}

/// A message's history, as its caller may see it.
pub struct VisibleHistory {
    /// The history, without the groups that the caller may not know.
    pub history: History,
    /// More groups read the topic than a history tells of.
    pub is_cut_short: bool,
}

impl GetHistory {
    fn gather(self, service: &Service, viewer: &Viewer) -> Result<VisibleHistory> {
        let Self { topic, position } = self;
        let shard = service.shard();
        let Some(mut history) = shard.histories().of(&topic, position)? else {
            return Err(ErrorKind::NoTopic.because(format!("topic {topic} has no message at position {position}")));
        };

        let readers = shard.offsets().groups_reading(&topic).len();
        let is_cut_short = history.phase == Phase::Queued && readers > history.groups.len();
        history.groups.retain(|in_group| viewer.knows(Resource::Group(&in_group.group)));
        Ok(VisibleHistory { history, is_cut_short })
    }
}

impl Operation for GetHistory {
    type Reply = VisibleHistory;

    async fn run(self, call: &Call) -> Result<VisibleHistory> {
        let viewer = call.viewer();
        call.service().inspect(move |service| self.gather(service, &viewer)).await
    }
}
